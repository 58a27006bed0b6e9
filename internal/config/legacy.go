package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// etcd's settings that tune what Quoin does not have, or ask for what it
// always does. They are accepted, and named once in the log.
var (
	idleSwitches = []string{
		"enable-distributed-tracing", "initial-election-tick-advance", "memory-mlock", "pre-vote",
		"socket-reuse-address", "discovery-insecure-transport", "discovery-insecure-skip-tls-verify",
		// Spelled as feature gates since etcd 3.6.
		"initial-corrupt-check", "compact-hash-check-enabled", "enable-lease-checkpoint",
		"enable-lease-checkpoint-persist", "stop-grpc-service-on-defrag", "txn-mode-write-with-shared-buffer",
		// Ignored by etcd too.
		"cluster-active-size", "cluster-remove-delay", "cluster-sync-interval", "force", "max-result-buffer",
		"max-retry-attempts", "peer-heartbeat-interval", "peer-election-timeout", "retry-interval", "snapshot", "v", "vv",
	}
	idleSettings = []string{
		"backend-batch-interval", "backend-batch-limit", "backend-bbolt-freelist-type",
		"bootstrap-defrag-threshold-megabytes", "client-cert-file", "client-key-file", "compact-hash-check-time",
		"compaction-batch-limit", "compaction-sleep-interval", "corrupt-check-time", "discovery-cacert",
		"discovery-cert", "discovery-dial-timeout", "discovery-fallback", "discovery-keepalive-time",
		"discovery-keepalive-timeout", "discovery-key", "discovery-password", "discovery-request-timeout",
		"discovery-user", "distributed-tracing-address", "distributed-tracing-instance-id",
		"distributed-tracing-sampling-rate", "distributed-tracing-service-name", "downgrade-check-time",
		"log-package-levels", "logger", "max-snapshots", "max-wals", "proxy-dial-timeout", "proxy-failure-wait",
		"proxy-read-timeout", "proxy-refresh-interval", "proxy-write-timeout", "raft-read-timeout",
		"raft-write-timeout", "v2-deprecation", "wait-cluster-ready-timeout", "warning-apply-duration",
	}
	featureGates = []string{
		"AllAlpha", "AllBeta", "CompactHashCheck", "FastLeaseKeepAlive", "InitialCorruptCheck", "LeaseCheckpoint",
		"LeaseCheckpointPersist", "PriorityRequest", "SetMemberLocalAddr", "StopGRPCServiceOnDefrag",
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
	noV2        = "Quoin serves etcd's v3 API only"
	noDiscovery = "Quoin has no discovery service: give every server --join and --bootstrap-expect"
)

// A refusal is a setting of etcd's that Quoin accepts only when it is off.
type refusal struct {
	name, reason string
	isSwitch     bool
}

var refusals = []refusal{
	{name: "discovery", reason: noDiscovery},
	{name: "discovery-endpoints", reason: noDiscovery},
	{name: "discovery-proxy", reason: noDiscovery},
	{name: "discovery-token", reason: noDiscovery},
	{name: "enable-v2", reason: noV2, isSwitch: true},
	{name: "enable-v2v3", reason: noV2},
	{name: "proxy", reason: noV2 + ", and has no v2 proxy"},
}

func (r refusal) check(s string) error {
	if on, err := parseBool(s); err == nil && !on {
		return nil
	}
	return errors.New(r.reason)
}

// legacySettings returns the rows that the help text leaves out.
func (d *draft) legacySettings() []setting {
	accept := func(string) error { return nil }
	rows := []setting{
		{name: "feature-gates", value: value{set: checkGates, idle: true, kind: kindList}},
		{name: "skip-client-san-verification", value: value{set: accept, idle: true, kind: kindSwitch}},
		{name: "debug", value: value{set: d.setDebug, kind: kindSwitch}},
	}
	for _, name := range idleSwitches {
		rows = append(rows, setting{name: name, value: value{set: accept, idle: true, kind: kindSwitch}})
	}
	for _, name := range idleSettings {
		rows = append(rows, setting{name: name, value: value{set: accept, idle: true}})
	}
	for _, r := range refusals {
		v := value{set: r.check, idle: true, kind: kindList}
		if r.isSwitch {
			v.kind = kindSwitch
		}
		rows = append(rows, setting{name: r.name, value: v})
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

func checkGates(s string) error {
	for _, item := range splitList(s) {
		name, state, _ := strings.Cut(item, "=")
		name = strings.TrimSpace(name)
		if !slices.Contains(featureGates, name) {
			return &UsageError{fmt.Sprintf("unknown feature gate %q%s", name, didYouMean(nearest(name, featureGates)))}
		}
		if _, err := parseBool(clean(state)); err != nil {
			return &UsageError{fmt.Sprintf("write the feature gate as %[1]s=true or %[1]s=false", name)}
		}
	}
	return nil
}
