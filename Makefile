GOLANGCI_LINT ?= golangci-lint
GOVULNCHECK   ?= go run golang.org/x/vuln/cmd/govulncheck@v1.11.0
VULNDB        ?= https://vuln.go.dev

# What the compiler optimises the binary for. Named default.pgo, it would make `go test ./...` compile everything twice.
PROFILE := cmd/quoin/cpu.pgo

.PHONY: build console-check test race race-build lint vuln generate e2e e2e-clients e2e-full bench pgo

build:
	CGO_ENABLED=0 go build -pgo=$(PROFILE) -o bin/quoin ./cmd/quoin

# The console's bundle is committed, so that nothing else needs Node.
console-check:
	cd internal/api/console/web && npm ci && npm run typecheck && npm run lint && npm run build
	@! git status --porcelain -- internal/api/console/assets | grep . || { echo "The console's bundle is not current: commit these files."; exit 1; }

test:
	go test ./...

# The race detector needs cgo. The tag keeps Pebble on the same pure Go code as in a release.
RACE := -race -tags=pebblegozstd

# The detector crashes when two threads run the timers of one synctest bubble (go.dev/issue/78156), so those tests get one.
PACKAGES = go list -f '{{.ImportPath}} {{.TestImports}} {{.XTestImports}}' ./...

race:
	CGO_ENABLED=1 go test $(RACE) -vet=off -short $$($(PACKAGES) | grep -v testing/synctest | cut -d' ' -f1)
	CGO_ENABLED=1 go test $(RACE) -vet=off -short -cpu 1 $$($(PACKAGES) | grep testing/synctest | cut -d' ' -f1)

race-build:
	CGO_ENABLED=1 go list $(RACE) -export -test ./... >/dev/null

lint:
	go vet ./...
	$(GOLANGCI_LINT) run ./...
	cd e2e && go vet ./... && $(GOLANGCI_LINT) run ./...

# Findings fail this. A machine that cannot reach the database says so, and goes on.
vuln:
	@curl --version >/dev/null
	@if why=$$(curl -fsS -m 10 -o /dev/null $(VULNDB)/index/db.json 2>&1); then $(GOVULNCHECK) -db $(VULNDB) ./...; \
	else echo "SKIPPED govulncheck: its database at $(VULNDB) is out of reach ($$why)"; fi

generate:
	go generate ./...

e2e e2e-clients e2e-full:
	$(MAKE) -C e2e $@

# Quoin and etcd in turn: see docs/performance.md.
BENCH ?= -run SideBySide -rounds 3

bench: build
	cd e2e && QUOIN_E2E_BIN=$(abspath bin) go test ./bench -v -count=1 -timeout 0 $(BENCH)

# Takes the profile again, which is due after a change to the path of a request.
pgo:
	$(MAKE) bench BENCH='-run SideBySide -rounds 1 -servers quoin -profile $(abspath $(PROFILE))'

-include dist.mk
