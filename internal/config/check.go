package config

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/bcrypt"
)

const (
	maxElectionTimeout = 50 * time.Second
	// MaxRequestLimit is the most that MaxRequestBytes may be.
	MaxRequestLimit = 256 << 20
	// MaxSamplingRate is the TracingSamplingRate at which every call is traced.
	MaxSamplingRate = 1_000_000
	minMemoryBudget = 32 << 20
	maxCertYears    = 1000
	forever         = time.Duration(math.MaxInt64)
)

func within[T integer | time.Duration](name string, v, least, most T) error {
	switch {
	case v < least:
		return badSetting(name, "%v is too small: the least is %v", v, least)
	case v > most:
		return badSetting(name, "%v is too large: the most is %v", v, most)
	}
	return nil
}

func (c *Config) checkNumbers() error {
	if err := cmp.Or(
		within("heartbeat-interval", c.HeartbeatInterval, time.Millisecond, maxElectionTimeout),
		within("election-timeout", c.ElectionTimeout, time.Millisecond, maxElectionTimeout),
		within("bootstrap-expect", c.BootstrapExpect, 0, math.MaxInt32),
		within("max-learners", c.MaxLearners, 0, math.MaxInt32),
		within("max-level", c.MaxLevel, 0, math.MaxInt32),
		within("remove-dead-after", c.RemoveDeadAfter, 0, forever),
		within("upgrade-soak", c.UpgradeSoak, 0, forever),
		within("memory-budget", c.MemoryBudget, minMemoryBudget, 1<<50),
		within("auto-compaction-retention", c.CompactAfter, 0, forever),
		within("auto-compaction-retention", c.CompactKeepRevisions, 0, math.MaxInt64),
		within("scrub-interval", c.ScrubInterval, 0, forever),
		within("max-request-bytes", c.MaxRequestBytes, 1, MaxRequestLimit),
		within("max-txn-ops", c.MaxTxnOps, 1, math.MaxInt32),
		within("auth-token-ttl", c.AuthTokenTTL, 0, forever),
		within("bcrypt-cost", c.BcryptCost, bcrypt.MinCost, bcrypt.MaxCost),
		within("self-signed-cert-validity", c.SelfSignedCertYears, 1, maxCertYears),
		within("backup-interval", c.BackupInterval, time.Millisecond, forever),
		within("backup-ship-interval", c.BackupShipInterval, 0, forever),
		within("backup-retain", c.BackupRetain, 1, math.MaxInt32),
		within("distributed-tracing-sampling-rate", c.TracingSamplingRate, 0, MaxSamplingRate),
	); err != nil {
		return err
	}
	switch {
	case c.Migrate != "" && c.Migrate != MigrateRolling:
		return badSetting("migrate", "%q is not known: give %q, or leave it out to move all members at once", c.Migrate, MigrateRolling)
	case c.ElectionTimeout < 5*c.HeartbeatInterval:
		return fmt.Errorf("--election-timeout (%v) must be at least 5 times --heartbeat-interval (%v)", c.ElectionTimeout, c.HeartbeatInterval)
	case c.CompactAfter > 0 && c.CompactKeepRevisions > 0:
		return badSetting("auto-compaction-retention", "history is kept by time or by revisions, not both")
	}
	return nil
}

// logFiles returns the LogOutputs that are files.
func logFiles(c Config) []string {
	return slices.DeleteFunc(slices.Clone(c.LogOutputs), func(output string) bool {
		return output == "stderr" || output == "default" || output == "stdout" || output == "systemd/journal"
	})
}

func (c *Config) checkLogs() error {
	r := c.LogRotation
	switch {
	case !slices.Contains(logLevels, c.LogLevel):
		return badSetting("log-level", "%q is none of %s", c.LogLevel, strings.Join(logLevels, ", "))
	case c.LogFormat != "json" && c.LogFormat != "console":
		return badSetting("log-format", "%q is neither json nor console", c.LogFormat)
	case c.EnableLogRotation && len(logFiles(*c)) != 1:
		return badSetting("enable-log-rotation", "it needs exactly one file in --log-outputs")
	case min(r.MaxSize, r.MaxAge, r.MaxBackups) < 0:
		return badSetting("log-rotation-config-json", "its numbers cannot be negative")
	case c.AuditLogWrites && c.AuditLog == "":
		return badSetting("audit-log-writes", "it needs --audit-log")
	}
	return nil
}

// TLSVersion returns crypto/tls's number for a version's name, and 0 for any other text.
func TLSVersion(name string) uint16 {
	return map[string]uint16{"TLS1.2": tls.VersionTLS12, "TLS1.3": tls.VersionTLS13}[name]
}

// CipherSuiteIDs returns crypto/tls's numbers for the names of cipher suites.
func CipherSuiteIDs(names []string) ([]uint16, error) {
	var known []string
	byName := make(map[string]uint16)
	for _, s := range append(tls.CipherSuites(), tls.InsecureCipherSuites()...) {
		known, byName[s.Name] = append(known, s.Name), s.ID
		if strings.Contains(s.Name, "WITH_CHACHA20") {
			byName[strings.TrimSuffix(s.Name, "_SHA256")] = s.ID // its name before Go 1.14
		}
	}
	var ids []uint16
	for _, name := range names {
		id, ok := byName[strings.ToUpper(name)]
		if !ok {
			return nil, fmt.Errorf("unknown cipher suite %q%s", name, didYouMean(nearest(name, known)))
		}
		ids = append(ids, id)
	}
	return ids, nil
}

// A side is one TLS and the URLs that it secures.
type side struct {
	TLS
	name   string // "client" or "peer"
	prefix string // of its flags
	urls   []URL
	// main are those of --listen-client-urls or --listen-peer-urls.
	main []URL
}

func isTLS(u URL) bool { return u.TLS }

func (c *Config) sides() []side {
	clients, peers := URLs(c.ListenClientURLs), URLs(c.ListenPeerURLs)
	return []side{
		{c.ClientTLS, "client", "", URLs(c.ListenClientURLs, c.ListenClientHTTPURLs, c.ListenMetricsURLs), clients},
		{c.PeerTLS, "peer", "peer-", peers, peers},
	}
}

func (c *Config) checkTLS(stopped bool) error {
	oldest, newest := TLSVersion(c.TLSMinVersion), TLSVersion(cmp.Or(c.TLSMaxVersion, "TLS1.3"))
	if _, err := CipherSuiteIDs(c.CipherSuites); err != nil {
		return &settingError{"cipher-suites", err}
	}
	switch {
	case oldest == 0:
		return badSetting("tls-min-version", "%q is neither TLS1.2 nor TLS1.3", c.TLSMinVersion)
	case newest < oldest:
		return badSetting("tls-max-version", "%q is not a version from %s on", c.TLSMaxVersion, c.TLSMinVersion)
	case oldest == tls.VersionTLS13 && len(c.CipherSuites) > 0:
		return badSetting("cipher-suites", "the suites of TLS1.3 cannot be chosen, and --tls-min-version allows no other")
	}
	for _, s := range c.sides() {
		if err := s.check(stopped); err != nil {
			return err
		}
	}
	return nil
}

// restriction returns a flag that restricts who may call, or "".
func (s side) restriction() string {
	switch {
	case s.ClientCertAuth:
		return "--" + s.prefix + "client-cert-auth"
	case len(s.AllowedCNs) > 0:
		return "--" + s.name + "-cert-allowed-cn"
	case len(s.AllowedHostnames) > 0:
		return "--" + s.name + "-cert-allowed-hostname"
	}
	return ""
}

func (s side) check(stopped bool) error {
	secure := slices.IndexFunc(s.urls, isTLS)
	switch {
	case len(s.AllowedCNs) > 0 && len(s.AllowedHostnames) > 0:
		return fmt.Errorf("--%[1]s-cert-allowed-cn and --%[1]s-cert-allowed-hostname exclude each other", s.name)
	case s.restriction() != "" && !stopped && !slices.ContainsFunc(s.main, isTLS):
		return fmt.Errorf("%s would keep nobody out, because --listen-%s-urls has no https or unixs URL: use one, or drop the setting", s.restriction(), s.name)
	case secure < 0 && s.name == "client": // a member without TLS may still dial https peers
		return nil
	case (s.CertFile == "") != (s.KeyFile == ""):
		return fmt.Errorf("--%[1]scert-file and --%[1]skey-file go together: one is missing", s.prefix)
	case (s.ClientCertFile == "") != (s.ClientKeyFile == ""):
		return fmt.Errorf("--%[1]sclient-cert-file and --%[1]sclient-key-file go together: one is missing", s.prefix)
	case secure < 0:
		return nil
	case s.CertFile == "" && !s.Auto:
		return fmt.Errorf("%s needs a certificate: give --%[2]scert-file and --%[2]skey-file, or --%[2]sauto-tls", s.urls[secure], s.prefix)
	case s.TrustedCAFile != "":
		return nil
	case s.ClientCertAuth:
		return fmt.Errorf("--%[1]sclient-cert-auth needs --%[1]strusted-ca-file: without it, a certificate from any public CA would be accepted", s.prefix)
	case s.restriction() != "" || s.CRLFile != "":
		return errors.New("a list of allowed or revoked " + s.name + " certificates has no effect while no certificate is required: give --" + s.prefix + "trusted-ca-file")
	}
	return nil
}

// tlsWarnings names TLS settings that do less than they seem to.
func (c *Config) tlsWarnings() []string {
	var warnings []string
	for _, s := range c.sides() {
		if s.CertFile == "" && s.KeyFile == "" && s.TrustedCAFile == "" && s.CRLFile == "" && !s.Auto {
			continue
		}
		for _, u := range s.urls {
			if !u.TLS && !slices.Contains(c.ListenMetricsURLs, u.String()) {
				warnings = append(warnings, fmt.Sprintf("%s is served without TLS and checks no certificate: the %s TLS settings apply only to https and unixs URLs", u, s.name))
			}
		}
	}
	return warnings
}
