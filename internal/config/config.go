// Package config turns flags, ETCD_* and QUOIN_* variables and a YAML file
// into one Config.
//
// Every setting is one row of a table, from which the three spellings, the
// help text and docs/configuration.md all come. [Load] reads the sources and
// remembers where each value came from; [Resolve] checks a Config and fills in
// what follows from it. Neither changes a file or opens a socket.
//
// The table is in settings.go. Load takes these steps:
//
//  1. Read flags and variables (args.go) and the file (file.go), and choose one mention of each setting (load.go).
//  2. Parse each into its field (values.go). An odd value that etcd accepts gets a warning (lenient.go).
//  3. Refuse to start without a security setting that was misspelt or overridden (security.go).
//  4. Resolve (resolve.go, formation.go, check.go).
package config

import (
	"log/slog"
	"math"
	"time"
)

// Config is everything that one member is told at start. Begin with the
// defaults and change what differs: the zero value is not valid.
//
// URLs have the form http://host:port, https://host:port, unix:///path or
// unixs:///path. Port 0 in a listen URL picks a free port.
type Config struct {
	// Name identifies the member to people, and in InitialCluster.
	Name string
	// DataDir holds the member's files. Empty means Name + ".quoin", or
	// Name + ".etcd" if only that exists.
	DataDir string
	// WALDir holds the Raft log. Empty keeps it in DataDir.
	WALDir string

	// ListenClientURLs serve gRPC, and HTTP too unless ListenClientHTTPURLs is set.
	ListenClientURLs []string
	// ListenClientHTTPURLs serve HTTP apart from gRPC.
	ListenClientHTTPURLs []string
	// ListenPeerURLs serve the other members.
	ListenPeerURLs []string
	// ListenMetricsURLs serve only metrics and health checks.
	ListenMetricsURLs []string
	// AdvertiseClientURLs are where clients reach this member. Empty means ListenClientURLs.
	AdvertiseClientURLs []string
	// AdvertisePeerURLs are where members reach this one. Empty means ListenPeerURLs.
	AdvertisePeerURLs []string
	// SocketReusePort sets SO_REUSEPORT on the listeners.
	SocketReusePort bool

	// InitialCluster maps each member's name to its peer URLs. Empty means this
	// member alone, unless DiscoverySRV, Join or BootstrapExpect is set. It is
	// read only while DataDir is empty. Members that have been added and have
	// yet to start share the empty name.
	InitialCluster map[string][]string
	// InitialClusterState is "new" to found InitialCluster, or "existing" to
	// enter a running cluster to which this member has been added.
	InitialClusterState string
	// InitialClusterToken makes the IDs of a new cluster differ from those of
	// an earlier one with the same URLs.
	InitialClusterToken string
	// RequireData, unless it is empty, is why the member must not start with an
	// empty DataDir. A fault in the settings that form a cluster sets it.
	RequireData string
	// DiscoverySRV is a DNS domain whose SRV records list the founders.
	DiscoverySRV string
	// DiscoverySRVName is a suffix for the service name in those records.
	DiscoverySRVName string
	// Join lists peer URLs through which to find the cluster.
	Join []string
	// JoinTokenFile holds the secret that servers prove to each other to join.
	JoinTokenFile string
	// BootstrapExpect is how many servers must meet to found a cluster.
	BootstrapExpect int
	// FounderWait is how long a server with no data listens for a cluster that lists it, before it founds one.
	FounderWait time.Duration
	// RemoveDeadAfter is how long a voter may be dead before a replacement
	// takes its place. Zero means never.
	RemoveDeadAfter time.Duration
	// StrictReconfigCheck refuses membership changes that would cost the quorum.
	StrictReconfigCheck bool
	// MaxLearners bounds the number of learners.
	MaxLearners int
	// UpgradeSoak is how long all members must run a newer version before the
	// cluster's level rises by itself. Zero means only on command.
	UpgradeSoak time.Duration
	// MaxLevel holds the member at a cluster level. Zero means the highest it has.
	MaxLevel int
	// ConvertFrom names the member whose copy is kept when etcd's data
	// directories are converted and their contents disagree.
	ConvertFrom string
	// Migrate is "rolling" to take an etcd member's place while the others run on,
	// or empty to convert together with them.
	Migrate string
	// ForceNewCluster drops every other member from the data at start.
	ForceNewCluster bool

	// HeartbeatInterval is the time between a leader's heartbeats.
	HeartbeatInterval time.Duration
	// ElectionTimeout is how long a follower waits for a silent leader.
	ElectionTimeout time.Duration
	// SnapshotCount is how many entries are applied between compactions of the Raft log.
	SnapshotCount uint64
	// SnapshotCatchupEntries is how many entries such a compaction keeps for slow followers.
	SnapshotCatchupEntries uint64
	// UnsafeNoFsync acknowledges writes that a power cut would lose.
	UnsafeNoFsync bool

	// QuotaBytes bounds the keys and values of all uncompacted revisions.
	// Zero means 100 GiB.
	QuotaBytes int64
	// quotaUnset says that a command line gave none, so that etcd would have its own default.
	quotaUnset bool
	// MemoryBudget is the memory, in bytes, that the member plans with. Zero
	// means three quarters of a cgroup's limit, or else a quarter of the machine's.
	MemoryBudget int64
	// CompactAfter compacts history older than this. Zero means never.
	CompactAfter time.Duration
	// CompactKeepRevisions compacts all but this many revisions. Zero means never.
	CompactKeepRevisions int64
	// ScrubInterval is the time between comparisons of the members' whole
	// state as it lies on disk. Zero means never.
	ScrubInterval time.Duration

	// MaxRequestBytes bounds one write.
	MaxRequestBytes int
	// MaxTxnOps bounds the operations in one transaction.
	MaxTxnOps int
	// MaxConcurrentStreams bounds the open calls on one connection.
	MaxConcurrentStreams uint32
	// PaceFloods keeps short the queues that a busy client's writes and scans
	// put before the calls of others.
	PaceFloods bool
	// WatchProgressNotifyInterval is the time between progress notifications.
	WatchProgressNotifyInterval time.Duration
	// GRPCKeepaliveMinTime is the shortest time allowed between a client's pings.
	GRPCKeepaliveMinTime time.Duration
	// GRPCKeepaliveInterval is how long a connection is silent before it is pinged.
	// Zero means never.
	GRPCKeepaliveInterval time.Duration
	// GRPCKeepaliveTimeout is how long a ping may go unanswered.
	GRPCKeepaliveTimeout time.Duration

	// EnableGateway serves the API as JSON under /v3/.
	EnableGateway bool
	// UI serves the web console under /ui/.
	UI bool
	// EnablePprof serves Go's profiles under /debug/pprof/.
	EnablePprof bool
	// CORS lists the other origins whose pages may call this member, or "*".
	CORS []string
	// HostWhitelist lists the Host names accepted without TLS. "*" means any. Empty holds only browsers to the member's own.
	HostWhitelist []string

	// ClientTLS secures the https and unixs client and metrics URLs.
	ClientTLS TLS
	// PeerTLS secures the https and unixs peer URLs.
	PeerTLS TLS
	// DialFromPeerURL has connections to peers start at the first advertised peer address that is an IP address, and not
	// a loopback one. It is etcd's feature gate SetMemberLocalAddr.
	DialFromPeerURL bool
	// CipherSuites lists the TLS 1.2 suites allowed. Empty means Go's choice.
	CipherSuites []string
	// TLSMinVersion is "TLS1.2" or "TLS1.3".
	TLSMinVersion string
	// TLSMaxVersion is "TLS1.2", "TLS1.3", or empty for the newest.
	TLSMaxVersion string
	// SelfSignedCertYears is how long a certificate made by TLS.Auto lasts.
	SelfSignedCertYears int

	// InitialRootUsersFile lists the users that a new cluster is founded with, and turns auth on in it. It is read
	// only while DataDir is empty.
	InitialRootUsersFile string
	// AuthToken is "simple", or "jwt," followed by its options.
	AuthToken string
	// AuthTokenTTL is how long an unused simple token lasts.
	AuthTokenTTL time.Duration
	// BcryptCost is the cost at which new passwords are hashed.
	BcryptCost int
	// AuditLog is a file that gets one line for each login, refusal, and change
	// of auth or membership.
	AuditLog string
	// AuditLogWrites adds every write to AuditLog.
	AuditLogWrites bool
	// EncryptionKeyFile holds the key-encryption key, and turns on encryption at rest.
	EncryptionKeyFile string

	// BackupURL is the directory or s3:// URL that the cluster backs itself up to.
	BackupURL string
	// BackupInterval is the time between full backups.
	BackupInterval time.Duration
	// BackupShipInterval is the time between shipments of the changes since
	// the last full backup. Zero means never.
	BackupShipInterval time.Duration
	// BackupRetain is how many full backups are kept.
	BackupRetain int

	// Logger, if set, gets the member's log, and the Log settings are not used.
	// Its handler must not block.
	Logger *slog.Logger
	// LogLevel is "debug", "info", "warn" or "error".
	LogLevel string
	// LogFormat is "json" or "console".
	LogFormat string
	// LogOutputs lists "stderr", "stdout", "systemd/journal" and file names.
	LogOutputs []string
	// EnableLogRotation rotates the file among LogOutputs.
	EnableLogRotation bool
	// LogRotation says when, and what is kept.
	LogRotation LogRotation
	// SlowRequest is how long a request may take before it is logged.
	SlowRequest time.Duration
	// ExtensiveMetrics adds a latency histogram for each gRPC method.
	ExtensiveMetrics bool

	// EnableTracing sends spans to the OpenTelemetry collector at TracingAddress.
	EnableTracing bool
	// TracingAddress is a host:port that takes OTLP over gRPC, without TLS.
	TracingAddress string
	// TracingServiceName and TracingInstanceID are the spans' service.name and service.instance.id.
	TracingServiceName, TracingInstanceID string
	// TracingSamplingRate is how many of a million calls are traced, among those that come with no trace of their own.
	TracingSamplingRate int
}

// TLS is the certificates and checks of one side of a member: its clients or
// its peers. All files are read again when they change.
type TLS struct {
	// CertFile and KeyFile are what the member presents.
	CertFile, KeyFile string
	// ClientCertFile and ClientKeyFile, if set, are presented when it dials.
	ClientCertFile, ClientKeyFile string
	// TrustedCAFile holds the authorities that sign the other end's
	// certificate. Setting it makes a certificate compulsory.
	TrustedCAFile string
	// ClientCertAuth makes a certificate compulsory, and a client's common
	// name its user name. It needs TrustedCAFile, and a URL with TLS.
	ClientCertAuth bool
	// CRLFile lists revoked certificates.
	CRLFile string
	// AllowedCNs, if set, are the only common names accepted.
	AllowedCNs []string
	// AllowedHostnames, if set, are names of which a certificate must cover one.
	AllowedHostnames []string
	// SkipSANVerification accepts a peer whose certificate does not name the
	// address that it calls from. Clients are never checked for that.
	SkipSANVerification bool
	// Auto makes a self-signed certificate if CertFile is empty. It hides the
	// traffic, and proves nobody's identity.
	Auto bool
}

// LogRotation says when a log file is replaced by a new one.
type LogRotation struct {
	// MaxSize is the size of a full file, in megabytes.
	MaxSize int `json:"maxsize"`
	// MaxAge is how many days old files are kept. Zero means for ever.
	MaxAge int `json:"maxage"`
	// MaxBackups is how many old files are kept. Zero means all.
	MaxBackups int `json:"maxbackups"`
	// LocalTime names old files by local time, not UTC.
	LocalTime bool `json:"localtime"`
	// Compress gzips old files.
	Compress bool `json:"compress"`
}

const (
	defaultClientURL  = "http://localhost:2379"
	defaultPeerURL    = "http://localhost:2380"
	defaultQuotaBytes = 100 << 30
)

// Default returns the settings of a single member on localhost.
func Default() Config {
	return Config{
		Name:                        "default",
		ListenClientURLs:            []string{defaultClientURL},
		ListenPeerURLs:              []string{defaultPeerURL},
		InitialClusterState:         "new",
		InitialClusterToken:         "etcd-cluster",
		FounderWait:                 time.Second,
		StrictReconfigCheck:         true,
		MaxLearners:                 1,
		UpgradeSoak:                 24 * time.Hour,
		HeartbeatInterval:           100 * time.Millisecond,
		ElectionTimeout:             time.Second,
		SnapshotCount:               10000,
		SnapshotCatchupEntries:      5000,
		QuotaBytes:                  defaultQuotaBytes,
		ScrubInterval:               time.Hour,
		MaxRequestBytes:             1536 << 10,
		MaxTxnOps:                   128,
		MaxConcurrentStreams:        math.MaxUint32,
		PaceFloods:                  true,
		WatchProgressNotifyInterval: 10 * time.Minute,
		GRPCKeepaliveMinTime:        5 * time.Second,
		GRPCKeepaliveInterval:       2 * time.Hour,
		GRPCKeepaliveTimeout:        20 * time.Second,
		EnableGateway:               true,
		UI:                          true,
		TLSMinVersion:               "TLS1.2",
		SelfSignedCertYears:         1,
		AuthToken:                   "simple",
		AuthTokenTTL:                5 * time.Minute,
		BcryptCost:                  10,
		BackupInterval:              time.Hour,
		BackupShipInterval:          5 * time.Second,
		BackupRetain:                24,
		LogLevel:                    "info",
		LogFormat:                   "json",
		LogOutputs:                  []string{"stderr"},
		LogRotation:                 LogRotation{MaxSize: 100},
		SlowRequest:                 300 * time.Millisecond,
		TracingAddress:              "localhost:4317",
		TracingServiceName:          "etcd",
	}
}

// MigrateRolling is the one value of Config.Migrate.
const MigrateRolling = "rolling"

// EtcdQuotaBytes returns the quota that etcd would have with the same settings.
func (c Config) EtcdQuotaBytes() int64 {
	if c.quotaUnset {
		return 2 << 30
	}
	return c.QuotaBytes
}

// MinLeaseTTL is the least TTL that is granted, in seconds. A lease must be able to outlast an election.
func (c Config) MinLeaseTTL() int64 { return int64(math.Ceil(1.5 * c.ElectionTimeout.Seconds())) }
