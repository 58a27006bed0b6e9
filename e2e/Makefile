# make e2e          real processes, against real etcd where that helps; needs only Go
# make e2e-clients  the tests named TestClient…, which need other programs; installs them first
# make e2e-full     both, with all of etcd's own suite and the slowest commands

BIN   := $(abspath ../bin/e2e)
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/quoin-e2e
SUDO  := $(if $(filter 0,$(shell id -u)),,sudo)

DEBIAN := chromium patroni postgresql python3-etcd python3-etcd3 python3-etcd3gw strace systemd
# Each is a directory under TOOLS, and with "=" for "@" a conda-forge package.
CONDA  := kubernetes-client@1.34 kubernetes-server@1.34 kubernetes-helm@4.2 etcd@3.4.16 seaweedfs@4.18
OLDER  := 3.5 3.6

# The tests mostly wait, so more run at once than there are cores.
TEST := QUOIN_E2E_BIN=$(BIN) go test -count=1 -vet=off -p 3 -parallel 3 -timeout 40m

.PHONY: e2e e2e-clients e2e-full programs older debian tools

e2e: programs
	$(TEST) -skip '^TestClient' ./...

e2e-clients: programs older debian tools
	QUOIN_E2E_CLIENTS=1 PATH="$(TOOLS)/bin:$$PATH" $(TEST) -run '^TestClient' ./...

e2e-full: export QUOIN_E2E_FULL = 1
e2e-full: e2e e2e-clients

programs:
	cd .. && go build -pgo=cmd/quoin/cpu.pgo -o $(BIN)/quoin ./cmd/quoin
	go build -o $(BIN)/etcd go.etcd.io/etcd/server/v3
	go build -o $(BIN)/etcdctl go.etcd.io/etcd/etcdctl/v3
	go build -o $(BIN)/etcdutl go.etcd.io/etcd/etcdutl/v3
	go test -c -vet=off -tags=e2e -o $(BIN)/etcd-suite go.etcd.io/etcd/tests/v3/common

# A module holds one version of etcd, so each older one has its own.
older:
	for v in $(OLDER); do \
		go -C etcd-$$v build -o $(TOOLS)/bin/etcd-$$v go.etcd.io/etcd/server/v3 && \
		go -C etcd-$$v build -o $(TOOLS)/bin/etcdutl-$$v go.etcd.io/etcd/etcdutl/v3 || exit; \
	done

debian:
	@if [ "$$(dpkg-query -W -f '$${db:Status-Status}\n' $(DEBIAN) 2>&1 | sort -u)" != installed ]; then \
		$(SUDO) apt-get update -q && \
		$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends --no-upgrade $(DEBIAN); \
	fi

tools: $(CONDA:%=$(TOOLS)/%/installed) $(TOOLS)/bin/prometheus
	find $(CONDA:%=$(TOOLS)/%/bin) \( -name kubectl -o -name kube-apiserver -o -name kube-controller-manager -o -name helm -o -name weed \) -exec ln -sf {} $(TOOLS)/bin \;
	ln -sf $(TOOLS)/etcd@3.4.16/bin/etcd $(TOOLS)/bin/etcd-3.4
	ln -sf $(TOOLS)/etcd@3.4.16/bin/etcdctl $(TOOLS)/bin/etcdctl-3.4

$(TOOLS)/%/installed:
	rm -rf $(@D)
	micromamba create -qy -p $(@D) -c conda-forge $(subst @,=,$*)
	touch $@

# Unpacked and not installed, because the package would start a Prometheus server.
$(TOOLS)/bin/prometheus:
	mkdir -p $(@D)
	$(SUDO) apt-get update -q
	cd $(TOOLS) && rm -f prometheus_*.deb && apt-get download prometheus
	dpkg-deb --fsys-tarfile $(TOOLS)/prometheus_*.deb | tar -x -C $(TOOLS) --strip-components=2 ./usr/bin/promtool ./usr/bin/prometheus
	rm $(TOOLS)/prometheus_*.deb
