GOLANGCI_LINT ?= golangci-lint

.PHONY: build test race lint generate e2e e2e-clients

build:
	CGO_ENABLED=0 go build -o bin/quoin ./cmd/quoin

test:
	go test ./...

# The race detector needs cgo.
race:
	CGO_ENABLED=1 go test -race -short ./...

lint:
	go vet ./...
	$(GOLANGCI_LINT) run ./...
	cd e2e && go vet ./... && $(GOLANGCI_LINT) run ./...

generate:
	go generate ./...

e2e e2e-clients:
	$(MAKE) -C e2e $@
