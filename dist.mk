# make dist  static binaries for every platform, Debian packages and their checksums, in dist/
# make deb   only the package for this machine's architecture

# A Debian version starts with a digit, so a commit with no tag behind it is 0.0.0+gHASH.
VERSION ?= $(shell git describe --tags --match 'v[0-9]*' 2>/dev/null | sed 's/^v//; s/-\([0-9]*\)-g/+\1.g/' | grep . || echo 0.0.0+g$$(git rev-parse --short HEAD))
VERSION := $(VERSION)
NFPM    ?= go run github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.41.3

PLATFORMS := linux_amd64 linux_arm64 darwin_amd64 darwin_arm64
BINARIES  := $(PLATFORMS:%=dist/quoin_$(VERSION)_%)
DEBS      := dist/quoin_$(VERSION)_amd64.deb dist/quoin_$(VERSION)_arm64.deb

# The binaries are phony because go build knows best what is out of date.
.PHONY: dist deb $(BINARIES)

dist: $(BINARIES) $(DEBS)
	cd dist && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) $(^F) > SHA256SUMS

deb: dist/quoin_$(VERSION)_$(shell go env GOARCH).deb

$(BINARIES): dist/quoin_$(VERSION)_%:
	CGO_ENABLED=0 GOOS=$(word 1,$(subst _, ,$*)) GOARCH=$(word 2,$(subst _, ,$*)) go build -trimpath -pgo=$(PROFILE) \
		-ldflags '-s -w -X github.com/quoinkv/quoin/internal/version.release=$(VERSION)' -o $@ ./cmd/quoin

$(DEBS): dist/quoin_$(VERSION)_%.deb: dist/quoin_$(VERSION)_linux_%
	BINARY=$< ARCH=$* VERSION=$(VERSION) $(NFPM) package --config deploy/debian/nfpm.yaml --target $@
