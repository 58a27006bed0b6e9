package config

import (
	"fmt"
	"slices"
	"strings"
)

// etcd's settings that tune what Quoin does not have, or ask for what it
// always does. They are accepted, and named once in the log.
var (
	ignoredSwitches = []string{
		"enable-v2", "initial-election-tick-advance", "memory-mlock", "pre-vote",
		"socket-reuse-address", "discovery-insecure-transport", "discovery-insecure-skip-tls-verify",
		// Spelled as feature gates since etcd 3.6.
		"initial-corrupt-check", "compact-hash-check-enabled", "enable-lease-checkpoint",
		"enable-lease-checkpoint-persist", "stop-grpc-service-on-defrag", "txn-mode-write-with-shared-buffer",
		// Ignored by etcd too.
		"cluster-active-size", "cluster-remove-delay", "cluster-sync-interval", "force", "max-result-buffer",
		"max-retry-attempts", "peer-heartbeat-interval", "peer-election-timeout", "retry-interval", "snapshot", "v", "vv",
	}
	ignoredSettings = []string{
		"backend-batch-interval", "backend-batch-limit", "backend-bbolt-freelist-type",
		"bootstrap-defrag-threshold-megabytes", "client-cert-file", "client-key-file", "compact-hash-check-time",
		"compaction-batch-limit", "compaction-sleep-interval", "corrupt-check-time", "discovery-cacert",
		"discovery-cert", "discovery-dial-timeout", "discovery-fallback", "discovery-keepalive-time",
		"discovery-keepalive-timeout", "discovery-key", "discovery-password", "discovery-request-timeout",
		"discovery-proxy", "enable-v2v3", "test.coverprofile", "test.outputdir",
		"discovery-user", "downgrade-check-time",
		"log-package-levels", "logger", "max-snapshots", "max-wals", "proxy-dial-timeout", "proxy-failure-wait",
		"proxy-read-timeout", "proxy-refresh-interval", "proxy-write-timeout", "raft-read-timeout",
		"raft-write-timeout", "v2-deprecation", "wait-cluster-ready-timeout", "warning-apply-duration",
	}
	featureGates = []string{
		"AllAlpha", "AllBeta", "CompactHashCheck", "FastLeaseKeepAlive", "InitialCorruptCheck", "LeaseCheckpoint",
		"LeaseCheckpointPersist", "PriorityRequest", "StopGRPCServiceOnDefrag",
		"TxnModeWriteWithSharedBuffer",
	}
)

// otherNames maps older spellings, and etcd's nested YAML keys for what is
// not in the table, to today's flags. The prefix "experimental-" needs no entry.
var otherNames = map[string]string{
	"log-output":                                    "log-outputs",
	"snapshot-catch-up-entries":                     "snapshot-catchup-entries",
	"socket-options.reuse-address":                  "socket-reuse-address",
	clientSection + ".client-cert-file":             "client-cert-file",
	clientSection + ".client-key-file":              "client-key-file",
	clientSection + ".skip-client-san-verification": "skip-client-san-verification",
	"discovery-config.token":                        "discovery-token",
	"discovery-config.client.endpoints":             "discovery-endpoints",
}

const (
	noProxy     = "Quoin has no v2 proxy: point its clients at the members"
	noDiscovery = "Quoin has no discovery service: give every server --join and --bootstrap-expect"
)

// discoverySettings ask for etcd's discovery service.
var discoverySettings = []string{"discovery", "discovery-endpoints", "discovery-token"}

// etcdSettings returns the rows that the help text leaves out.
func (d *draft) etcdSettings() []setting {
	accept := func(string) error { return nil }
	rows := []setting{
		{name: "feature-gates", value: value{set: d.setGates, ignored: true, kind: kindList}},
		{name: "set-member-localaddr", value: value{set: boolean(&d.DialFromPeerURL).set, kind: kindSwitch}},
		{name: "skip-client-san-verification", value: value{set: accept, ignored: true, kind: kindSwitch}},
		{name: "proxy", value: value{set: d.setProxy, ignored: true}},
		{name: "debug", value: value{set: d.setDebug, kind: kindSwitch}},
	}
	for _, name := range ignoredSwitches {
		rows = append(rows, setting{name: name, value: value{set: accept, ignored: true, kind: kindSwitch}})
	}
	for _, name := range ignoredSettings {
		rows = append(rows, setting{name: name, value: value{set: accept, ignored: true}})
	}
	for _, name := range discoverySettings {
		note := func(s string) error {
			if enables(s) {
				d.discovers = name
			}
			return nil
		}
		rows = append(rows, setting{name: name, value: value{set: note, ignored: true, kind: kindList}})
	}
	return rows
}

func (d *draft) setDebug(s string) error {
	on, err := parseBool(s)
	if on {
		d.LogLevel = "debug"
	}
	return err
}

func (d *draft) setProxy(s string) error {
	on, _ := parseBool(s) // other text is some other program's ETCD_PROXY
	d.proxies = on || clean(s) == "readonly"
	return nil
}

// localAddrGate is the one feature gate that has an effect.
const localAddrGate = "SetMemberLocalAddr"

func (d *draft) setGates(s string) error {
	for _, item := range splitList(s) {
		name, state, _ := strings.Cut(item, "=")
		name = strings.TrimSpace(name)
		if !slices.Contains(featureGates, name) && name != localAddrGate {
			return &UsageError{fmt.Sprintf("unknown feature gate %q%s", name, didYouMean(nearest(name, append([]string{localAddrGate}, featureGates...))))}
		}
		on, err := parseBool(clean(state))
		if err != nil {
			return &UsageError{fmt.Sprintf("write the feature gate as %[1]s=true or %[1]s=false", name)}
		}
		if name == localAddrGate {
			d.DialFromPeerURL = on
		}
	}
	return nil
}
