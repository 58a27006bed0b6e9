package config

import (
	"time"
)

// A setting is one row of the table.
type setting struct {
	name  string // the flag's name without dashes, and the YAML key
	value value
	help  string
	// nested is the key under which etcd's YAML has it, if not its name.
	nested string
	// security marks a setting that must never be dropped with only a warning.
	security bool
}

type group struct {
	title    string
	settings []setting
}

// A draft is a Config being read, with the settings that are no field of it.
type draft struct {
	Config
	// stopped says that the member will not run: see LoadStopped.
	stopped        bool
	configFile     string
	compactionMode string
	retention      string
	metrics        string

	defaultDataDir    string
	defaultClientURLs []string
	// discovers names a setting that asks for etcd's discovery service, and proxies is its v2 proxy mode.
	discovers string
	proxies   bool
}

func newDraft() *draft {
	return &draft{Config: Default(), compactionMode: "periodic", retention: "0", metrics: "basic"}
}

const (
	clientSection = "client-transport-security"
	peerSection   = "peer-transport-security"
)

// groups returns the table, with each value bound to its field of d.
func (d *draft) groups() []group {
	client, peer := &d.ClientTLS, &d.PeerTLS
	return []group{
		{"Member", []setting{
			{name: "name", value: text(&d.Name), help: "The member's name, unique in its cluster."},
			{name: "data-dir", value: filename(&d.DataDir), help: "Directory for the member's data. By default NAME.quoin, or NAME.etcd if only that exists."},
			{name: "wal-dir", value: filename(&d.WALDir), help: "Directory for the Raft log, to put it on a disk of its own."},
			{name: "config-file", value: filename(&d.configFile), help: "YAML file to read settings from, in place of all other flags and variables but --force-new-cluster, --migrate and --default-data-dir."},
			{name: relativePathsKey, value: boolean(new(bool)), help: "In a config file: its relative paths start at its own directory, and not at the working directory."},
		}},
		{"Defaults of an image", []setting{
			{name: "default-data-dir", value: filename(&d.defaultDataDir), help: "The data directory if --data-dir is not given, and neither NAME.quoin nor NAME.etcd exists. It also applies with --config-file."},
			{name: "default-listen-client-urls", value: urls(&d.defaultClientURLs), help: "Where to serve clients if neither --listen-client-urls nor any client TLS setting is given. With it, --advertise-client-urls follows the listen URLs."},
		}},
		{"Addresses", []setting{
			{name: "listen-client-urls", value: urls(&d.ListenClientURLs), help: "Where to serve clients: gRPC and HTTP on one port."},
			{name: "advertise-client-urls", value: urls(&d.AdvertiseClientURLs), help: "Where clients reach this member. Required with --listen-client-urls."},
			{name: "listen-peer-urls", value: urls(&d.ListenPeerURLs), help: "Where to serve the other members."},
			{name: "initial-advertise-peer-urls", value: exactURLs(&d.AdvertisePeerURLs), help: "Where the other members reach this one. By default " + defaultPeerURL + "; with --join or --bootstrap-expect, the listen URLs."},
			{name: "listen-client-http-urls", value: urls(&d.ListenClientHTTPURLs), help: "Serve HTTP here, and only gRPC on the client URLs."},
			{name: "listen-metrics-urls", value: urls(&d.ListenMetricsURLs), help: "More addresses, for /metrics and the health checks alone."},
			{name: "socket-reuse-port", value: boolean(&d.SocketReusePort), nested: "socket-options.reuse-port", help: "Set SO_REUSEPORT on the listeners."},
		}},
		{"Forming a cluster", []setting{
			{name: "founder-wait", value: duration(&d.FounderWait), help: "Before founding a cluster, listen this long for one that has this server as a member already."},
			{name: "bootstrap-expect", value: number(&d.BootstrapExpect), help: "Found a cluster once this many servers have met through --join."},
			{name: "join", value: list(&d.Join), help: "Peer URLs through which to find the cluster. A name may have many addresses."},
			{name: "join-token-file", value: filename(&d.JoinTokenFile), security: true, help: "File with a secret that servers must prove to join, unless they have peer certificates."},
			{name: "initial-cluster", value: members(&d.InitialCluster), help: "Every member as NAME=PEER-URL. By default this member alone. Read only while the data directory is empty."},
			{name: "initial-cluster-state", value: choice(&d.InitialClusterState, "new", "existing"), help: "Whether to found --initial-cluster, or join it after `quoin member add`."},
			{name: "initial-cluster-token", value: text(&d.InitialClusterToken), help: "Makes a new cluster's IDs differ from an earlier one's."},
			{name: "discovery-srv", value: text(&d.DiscoverySRV), help: "DNS domain whose SRV records list the founders."},
			{name: "discovery-srv-name", value: text(&d.DiscoverySRVName), help: "Suffix for the service name in those records."},
		}},
		{"Membership and upgrades", []setting{
			{name: "strict-reconfig-check", value: boolean(&d.StrictReconfigCheck), help: "Refuse a membership change that would cost the quorum."},
			{name: "max-learners", value: number(&d.MaxLearners), help: "Most learners at one time."},
			{name: "remove-dead-after", value: duration(&d.RemoveDeadAfter), help: "Remove a voter dead for this long, once a replacement is ready. 0 is never."},
			{name: "upgrade-soak", value: duration(&d.UpgradeSoak), help: "Raise the cluster's level once every member has run a newer version for this long. 0 waits for `quoin upgrade finalize`."},
			{name: "max-level", value: number(&d.MaxLevel), help: "Hold this member at a cluster level. 0 is the highest it has."},
			{name: "migrate", value: text(&d.Migrate), help: "With `rolling`, take over etcd's data directory while the other members run on. It does nothing on Quoin's own."},
			{name: "convert-from", value: text(&d.ConvertFrom), help: "Name or ID of the member whose copy to keep, when etcd's data directories disagree."},
			{name: "force-new-cluster", value: boolean(&d.ForceNewCluster), help: "Drop every other member from the data at start, to recover from a lost quorum. It acts once, however long it is left on."},
		}},
		{"Replication", []setting{
			{name: "heartbeat-interval", value: durationIn(&d.HeartbeatInterval, time.Millisecond), help: "Time between a leader's heartbeats. A bare number is milliseconds."},
			{name: "election-timeout", value: durationIn(&d.ElectionTimeout, time.Millisecond), help: "How long a follower waits for a silent leader: from 5 heartbeats to 50s. A bare number is milliseconds."},
			{name: "snapshot-count", value: number(&d.SnapshotCount), help: "Entries applied between compactions of the Raft log."},
			{name: "snapshot-catchup-entries", value: number(&d.SnapshotCatchupEntries), help: "Entries that a compaction of the Raft log keeps for slow followers."},
			{name: "unsafe-no-fsync", value: boolean(&d.UnsafeNoFsync), help: "Never sync to disk. A power cut then loses acknowledged writes."},
		}},
		{"Storage", []setting{
			{name: "quota-backend-bytes", value: size(&d.QuotaBytes), help: "Most bytes of keys and values, over all uncompacted revisions. Negative is no limit."},
			{name: "memory-budget", value: size(&d.MemoryBudget), help: "Memory that the member aims to stay within, at least 32MiB. By default three quarters of a cgroup's limit, or else a quarter of the machine's."},
			{name: "auto-compaction-mode", value: choice(&d.compactionMode, "periodic", "revision"), help: "Whether --auto-compaction-retention is a time or a number of revisions."},
			{name: "auto-compaction-retention", value: text(&d.retention), help: "History to keep. In periodic mode a bare number is hours. 0 keeps everything."},
			{name: "scrub-interval", value: duration(&d.ScrubInterval), help: "Time between comparisons of the members' whole state, read from disk. 0 is never."},
		}},
		{"Backups", []setting{
			{name: "backup-url", value: secretURL(&d.BackupURL), security: true, help: "Directory or s3:// URL that the cluster backs itself up to."},
			{name: "backup-interval", value: duration(&d.BackupInterval), help: "Time between full backups."},
			{name: "backup-ship-interval", value: duration(&d.BackupShipInterval), help: "Time between shipments of the changes since the last full backup. 0 is never."},
			{name: "backup-retain", value: number(&d.BackupRetain), help: "Full backups to keep."},
		}},
		{"Requests", []setting{
			{name: "max-request-bytes", value: size(&d.MaxRequestBytes), help: "Largest write."},
			{name: "max-txn-ops", value: number(&d.MaxTxnOps), help: "Most operations in a transaction."},
			{name: "max-concurrent-streams", value: number(&d.MaxConcurrentStreams), help: "Most open calls on one connection."},
			{name: "pace-floods", value: boolean(&d.PaceFloods), help: "Pace a busy client's writes and scans, so that other clients' requests do not queue behind them."},
			{name: "watch-progress-notify-interval", value: duration(&d.WatchProgressNotifyInterval), help: "Time between progress notifications to an idle watch that asks for them."},
			{name: "grpc-keepalive-min-time", value: duration(&d.GRPCKeepaliveMinTime), help: "Shortest time allowed between a client's pings."},
			{name: "grpc-keepalive-interval", value: duration(&d.GRPCKeepaliveInterval), help: "Ping a client after this much silence. 0 is never."},
			{name: "grpc-keepalive-timeout", value: duration(&d.GRPCKeepaliveTimeout), help: "Close a connection whose ping goes unanswered for this long."},
		}},
		{"HTTP", []setting{
			{name: "enable-grpc-gateway", value: boolean(&d.EnableGateway), help: "Serve the API as JSON under /v3/."},
			{name: "ui", value: boolean(&d.UI), help: "Serve the web console under /ui/."},
			{name: "enable-pprof", value: boolean(&d.EnablePprof), help: "Serve Go's profiles under /debug/pprof/."},
			{name: "cors", value: list(&d.CORS), help: "Other origins whose web pages may call this member, or *."},
			{name: "host-whitelist", value: list(&d.HostWhitelist), security: true, help: "The only host names accepted in HTTP requests without TLS, or *. By default browsers must use an address or a name of the member, and others may use any."},
		}},
		{"TLS for clients", []setting{
			{name: "cert-file", value: filename(&client.CertFile), nested: clientSection + ".cert-file", security: true, help: "Certificate presented to clients."},
			{name: "key-file", value: filename(&client.KeyFile), nested: clientSection + ".key-file", security: true, help: "Its private key."},
			{name: "trusted-ca-file", value: filename(&client.TrustedCAFile), nested: clientSection + ".trusted-ca-file", security: true, help: "Require a client certificate signed by one of these CAs."},
			{name: "client-cert-auth", value: boolean(&client.ClientCertAuth), nested: clientSection + ".client-cert-auth", security: true, help: "Require a client certificate, and take its common name as the user. Needs --trusted-ca-file and an https URL."},
			{name: "client-crl-file", value: filename(&client.CRLFile), nested: clientSection + ".crl-file", security: true, help: "List of revoked client certificates."},
			{name: "client-cert-allowed-cn", value: list(&client.AllowedCNs), nested: clientSection + ".allowed-cn", security: true, help: "Accept only client certificates with one of these common names."},
			{name: "client-cert-allowed-hostname", value: list(&client.AllowedHostnames), nested: clientSection + ".allowed-hostname", security: true, help: "Accept only client certificates that cover one of these names."},
			{name: "auto-tls", value: boolean(&client.Auto), nested: clientSection + ".auto-tls", security: true, help: "Make a self-signed certificate for the client URLs."},
		}},
		{"TLS for peers", []setting{
			{name: "peer-cert-file", value: filename(&peer.CertFile), nested: peerSection + ".cert-file", security: true, help: "Certificate presented to peers."},
			{name: "peer-key-file", value: filename(&peer.KeyFile), nested: peerSection + ".key-file", security: true, help: "Its private key."},
			{name: "peer-client-cert-file", value: filename(&peer.ClientCertFile), nested: peerSection + ".client-cert-file", security: true, help: "Another certificate, presented when dialling a peer."},
			{name: "peer-client-key-file", value: filename(&peer.ClientKeyFile), nested: peerSection + ".client-key-file", security: true, help: "Its private key."},
			{name: "peer-trusted-ca-file", value: filename(&peer.TrustedCAFile), nested: peerSection + ".trusted-ca-file", security: true, help: "Require a peer certificate signed by one of these CAs."},
			{name: "peer-client-cert-auth", value: boolean(&peer.ClientCertAuth), nested: peerSection + ".client-cert-auth", security: true, help: "Require a certificate from a peer that dials in. Needs --peer-trusted-ca-file and an https URL."},
			{name: "peer-crl-file", value: filename(&peer.CRLFile), nested: peerSection + ".crl-file", security: true, help: "List of revoked peer certificates."},
			{name: "peer-cert-allowed-cn", value: list(&peer.AllowedCNs), nested: peerSection + ".allowed-cn", security: true, help: "Accept only peer certificates with one of these common names."},
			{name: "peer-cert-allowed-hostname", value: list(&peer.AllowedHostnames), nested: peerSection + ".allowed-hostname", security: true, help: "Accept only peer certificates that cover one of these names."},
			{name: "peer-skip-client-san-verification", value: boolean(&peer.SkipSANVerification), nested: peerSection + ".skip-client-san-verification", help: "Accept a peer whose certificate does not name the address it dials from."},
			{name: "peer-auto-tls", value: boolean(&peer.Auto), nested: peerSection + ".auto-tls", security: true, help: "Make a self-signed certificate for the peer URLs, and verify no peer."},
		}},
		{"TLS for both", []setting{
			{name: "tls-min-version", value: choice(&d.TLSMinVersion, "TLS1.2", "TLS1.3"), security: true, help: "Oldest version accepted."},
			{name: "tls-max-version", value: choice(&d.TLSMaxVersion, "TLS1.2", "TLS1.3"), help: "Newest version accepted."},
			{name: "cipher-suites", value: list(&d.CipherSuites), security: true, help: "TLS 1.2 cipher suites, by Go's names. By default Go's choice."},
			{name: "self-signed-cert-validity", value: number(&d.SelfSignedCertYears), help: "Years that a self-signed certificate lasts."},
		}},
		{"Auth and encryption", []setting{
			{name: "initial-root-users-file", value: filename(&d.InitialRootUsersFile), security: true, help: "Found a cluster with auth on, and the root role for each NAME or NAME:BCRYPT-HASH in this file. It changes no cluster that exists."},
			{name: "auth-token", value: text(&d.AuthToken), help: "Kind of token: simple, or jwt,sign-method=RS256,pub-key=FILE,priv-key=FILE,ttl=5m."},
			{name: "auth-token-ttl", value: durationIn(&d.AuthTokenTTL, time.Second), help: "How long an unused simple token lasts. A bare number is seconds."},
			{name: "bcrypt-cost", value: number(&d.BcryptCost), help: "Cost at which new passwords are hashed, from 4 to 31."},
			{name: "audit-log", value: filename(&d.AuditLog), security: true, help: "File that gets a JSON line for each login, refusal, and change of auth or membership."},
			{name: "audit-log-writes", value: boolean(&d.AuditLogWrites), security: true, help: "Add every write to the audit log."},
			{name: "encryption-key-file", value: filename(&d.EncryptionKeyFile), security: true, help: "Encrypt data at rest under the key in this file, made by `quoin keyring generate`."},
		}},
		{"Logs and metrics", []setting{
			{name: "log-level", value: orDefault(logLevel(&d.LogLevel)), help: "Least severe messages to log."},
			{name: "log-format", value: orDefault(choice(&d.LogFormat, "json", "console")), help: "How a line is written."},
			{name: "log-outputs", value: list(&d.LogOutputs), help: "Any of stderr, stdout, systemd/journal and file names."},
			{name: "enable-log-rotation", value: boolean(&d.EnableLogRotation), help: "Rotate the one file in --log-outputs."},
			{name: "log-rotation-config-json", value: orDefault(rotation(&d.LogRotation)), help: "When to rotate (maxsize, in megabytes) and what to keep (maxage, in days; maxbackups). 0 keeps all."},
			{name: "warning-unary-request-duration", value: duration(&d.SlowRequest), help: "Log requests that take longer than this."},
			{name: "metrics", value: orDefault(choice(&d.metrics, "basic", "extensive")), help: "extensive adds a latency histogram for each gRPC method."},
		}},
		{"Tracing", []setting{
			{name: "enable-distributed-tracing", value: boolean(&d.EnableTracing), help: "Send OpenTelemetry spans of calls to a collector."},
			{name: "distributed-tracing-address", value: text(&d.TracingAddress), help: "HOST:PORT of the collector, for OTLP over gRPC without TLS."},
			{name: "distributed-tracing-service-name", value: text(&d.TracingServiceName), help: "The spans' service.name, which all members should share."},
			{name: "distributed-tracing-instance-id", value: text(&d.TracingInstanceID), help: "The spans' service.instance.id, which should differ for each member."},
			{name: "distributed-tracing-sampling-rate", value: orDefault(number(&d.TracingSamplingRate)), help: "Calls to trace in a million. A call with a traceparent follows that instead."},
		}},
	}
}
