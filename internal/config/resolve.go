package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"
)

const (
	minProgressInterval = 100 * time.Millisecond
	// noQuota leaves room to add a request's size without overflow.
	noQuota = math.MaxInt64 / 2
)

// A settingError names the setting at fault, so that Load can say where it came from.
type settingError struct {
	name  string
	cause error
}

func (e *settingError) Error() string { return "--" + e.name + ": " + e.cause.Error() }
func (e *settingError) Unwrap() error { return e.cause }

func badSetting(name, format string, args ...any) error {
	return &settingError{name, fmt.Errorf(format, args...)}
}

// Resolve checks c, and returns it with its URLs in one spelling and every
// setting that was left to a default filled in. Resolving twice changes nothing.
func Resolve(c Config) (Config, error) { return resolve(c, false) }

func resolve(c Config, stopped bool) (Config, error) {
	c.fillDefaults()
	for _, step := range []func() error{
		c.resolveURLs, c.resolveCluster, c.resolveOrigins, c.checkNumbers, c.checkLogs, func() error { return c.checkTLS(stopped) },
	} {
		if err := step(); err != nil {
			return Config{}, err
		}
	}
	return c, nil
}

// fillDefaults replaces the zeros that etcd also takes to mean the default.
func (c *Config) fillDefaults() {
	d := Default()
	c.Name = cmp.Or(c.Name, d.Name)
	c.InitialClusterState = cmp.Or(c.InitialClusterState, d.InitialClusterState)
	c.SnapshotCount = cmp.Or(c.SnapshotCount, d.SnapshotCount)
	c.SnapshotCatchupEntries = cmp.Or(c.SnapshotCatchupEntries, d.SnapshotCatchupEntries)
	c.MaxConcurrentStreams = cmp.Or(c.MaxConcurrentStreams, d.MaxConcurrentStreams)
	c.WatchProgressNotifyInterval = max(minProgressInterval, cmp.Or(c.WatchProgressNotifyInterval, d.WatchProgressNotifyInterval))
	c.AuthTokenTTL = cmp.Or(c.AuthTokenTTL, d.AuthTokenTTL)
	c.SlowRequest = cmp.Or(c.SlowRequest, d.SlowRequest)
	c.TLSMinVersion = cmp.Or(c.TLSMinVersion, d.TLSMinVersion)
	c.SelfSignedCertYears = cmp.Or(c.SelfSignedCertYears, d.SelfSignedCertYears)
	if c.QuotaBytes = cmp.Or(c.QuotaBytes, d.QuotaBytes); c.QuotaBytes < 0 {
		c.QuotaBytes = noQuota
	}
	if c.MemoryBudget == 0 {
		c.MemoryBudget = defaultMemoryBudget(os.DirFS("/"))
	}
	if c.DataDir == "" {
		c.DataDir = c.Name + ".quoin"
		if theirs := c.Name + ".etcd"; !exists(c.DataDir) && exists(theirs) {
			c.DataDir = theirs
		}
	}
	outputs := slices.Clone(c.LogOutputs)
	for i, output := range outputs {
		if outputs[i] = strings.TrimPrefix(output, "file://"); output == "default" {
			outputs[i] = "stderr"
		}
	}
	if c.LogOutputs = distinct(outputs); c.LogOutputs == nil {
		c.LogOutputs = d.LogOutputs
	}
}

func exists(name string) bool {
	_, err := os.Stat(name)
	return !errors.Is(err, fs.ErrNotExist)
}

func (c *Config) joins() bool { return len(c.Join) > 0 || c.BootstrapExpect > 0 }

func (c *Config) resolveURLs() (err error) {
	for _, l := range []struct {
		name     string
		urls     *[]string
		required bool
	}{
		{"listen-client-urls", &c.ListenClientURLs, true},
		{"listen-peer-urls", &c.ListenPeerURLs, true},
		{"listen-client-http-urls", &c.ListenClientHTTPURLs, false},
		{"listen-metrics-urls", &c.ListenMetricsURLs, false},
	} {
		if *l.urls, err = normalURLs(*l.urls); err != nil {
			return &settingError{l.name, err}
		}
		if l.required && len(*l.urls) == 0 {
			return badSetting(l.name, "at least one URL is needed")
		}
		for _, u := range URLs(*l.urls) {
			if _, err := netip.ParseAddr(u.Host()); err != nil && !u.Local() {
				return badSetting(l.name, "%q must have an IP address or localhost to listen on; a host name belongs in the advertised URLs", u)
			}
		}
	}
	if c.AdvertisePeerURLs == nil && len(c.Join) > 0 {
		for _, u := range URLs(c.ListenPeerURLs) {
			if ip, err := netip.ParseAddr(u.Host()); err == nil && ip.IsUnspecified() {
				return badSetting("initial-advertise-peer-urls", "it is needed, because other members cannot dial %s", u)
			}
		}
	}
	if c.AdvertiseClientURLs, err = advertised(c.AdvertiseClientURLs, c.ListenClientURLs); err != nil {
		return &settingError{"advertise-client-urls", err}
	}
	if c.AdvertisePeerURLs, err = advertised(c.AdvertisePeerURLs, c.ListenPeerURLs); err != nil {
		return &settingError{"initial-advertise-peer-urls", err}
	}
	return nil
}

func advertised(given, listen []string) ([]string, error) {
	if len(given) == 0 {
		given = listen
	}
	normal, err := normalURLs(given)
	slices.Sort(normal)
	return normal, err
}

// withPeerScheme completes "host" and "host:port" after this member's own peer URL.
func (c *Config) withPeerScheme(addresses []string) []string {
	own, err := url.Parse(c.AdvertisePeerURLs[0])
	if err != nil || !strings.HasPrefix(own.Scheme, "http") {
		return addresses
	}
	full := slices.Clone(addresses)
	for i, a := range full {
		if strings.Contains(a, "/") {
			continue
		}
		if full[i] = own.Scheme + "://" + a; !strings.Contains(a, ":") {
			full[i] += ":" + own.Port()
		}
	}
	return full
}

// resolveOrigins spells CORS as browsers spell the Origin header.
func (c *Config) resolveOrigins() error {
	origins := slices.Clone(c.CORS)
	for i, s := range origins {
		if s == "*" {
			continue
		}
		u, err := url.Parse(strings.ToLower(s))
		if err != nil || u.Scheme == "" || u.Hostname() == "" || strings.Trim(u.Path, "/") != "" {
			return badSetting("cors", "%q is neither * nor an origin like https://example.com", s)
		}
		usualPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
		origins[i] = (&url.URL{Scheme: u.Scheme, Host: strings.TrimSuffix(u.Host, usualPort)}).String()
	}
	c.CORS = distinct(origins)
	return nil
}
