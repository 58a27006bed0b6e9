GOLANGCI_LINT ?= golangci-lint

.PHONY: build test race race-build lint generate e2e e2e-clients e2e-full bench pgo

build:
	CGO_ENABLED=0 go build -o bin/quoin ./cmd/quoin

test:
	go test ./...

# The race detector needs cgo. The tag keeps Pebble on the same pure Go code as in a release.
RACE := -race -tags=pebblegozstd

race:
	CGO_ENABLED=1 go test $(RACE) -vet=off -short ./...

race-build:
	CGO_ENABLED=1 go list $(RACE) -export -test ./... >/dev/null

lint:
	go vet ./...
	$(GOLANGCI_LINT) run ./...
	cd e2e && go vet ./... && $(GOLANGCI_LINT) run ./...

generate:
	go generate ./...

e2e e2e-clients e2e-full:
	$(MAKE) -C e2e $@

# Quoin and etcd in turn: see docs/performance.md.
bench:
	cd e2e && go test ./bench -v -count=1 -timeout 0 -run SideBySide -rounds 3

# The profile that the compiler optimises the binary for. Take it again after a change to the path of a request.
pgo:
	cd e2e && go test ./bench -count=1 -timeout 0 -run SideBySide -rounds 1 -servers quoin -profile $(abspath cmd/quoin/default.pgo)

-include dist.mk
