package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/bcrypt"
)

// A value that any etcd since 3.4 starts with is refused only if it would turn off a security setting, lose data or form
// the wrong cluster. Any other such value is replaced, with a warning. Resolve stays strict: Go callers never ran on etcd.

// ownSettings are those that no etcd has, so that no existing deployment relies on an odd value for one.
var ownSettings = []string{
	"audit-log", "audit-log-writes", "backup-interval", "backup-retain", "backup-ship-interval", "backup-url",
	"bootstrap-expect", "convert-from", "encryption-key-file", "founder-wait", "initial-root-users-file", "join", "join-token-file", "max-level",
	"memory-budget", "pace-floods", relativePathsKey, "remove-dead-after", "scrub-interval", "ui", "upgrade-soak",
}

// tolerable is an error in a value that etcd accepts. Load warns of it, and uses another value.
type tolerable struct {
	error
	// instead is the text to use. Empty leaves the default.
	instead string
	// fileOnly is set if etcd accepts the value in YAML, and not as a flag.
	fileOnly bool
}

// orDefault makes every error of v tolerable.
func orDefault(v value) value {
	set := v.set
	v.set = func(s string) error {
		if err := set(s); err != nil {
			return &tolerable{error: err}
		}
		return nil
	}
	return v
}

// applyLeniently is apply, but only warns of a value that etcd accepts.
func (l *loader) applyLeniently(a assignment) error {
	err := apply(a)
	d, isTolerable := errors.AsType[*tolerable](err)
	switch {
	case err == nil:
		return nil
	case l.isWrapperVariable(a):
		d = new(tolerable)
	case !isTolerable || d.fileOnly && !a.inFile || slices.Contains(ownSettings, a.setting.name):
		return err
	}
	if d.instead != "" && a.setting.value.set(d.instead) != nil {
		return err
	}
	l.warn("%v; using %s", err, cmp.Or(d.instead, "the default"))
	return nil
}

// isWrapperVariable reports whether a is a variable that etcd ignores, and that scripts around it use for other things.
func (l *loader) isWrapperVariable(a assignment) bool {
	name := a.setting.name
	return !a.inFile && strings.HasPrefix(a.source, "ETCD_") &&
		(name == "ui" || name == "debug" || strings.HasPrefix(name, "backup-") && !l.given("backup-url"))
}

// replaceBadValues replaces the values that etcd accepts and Resolve would not.
func (l *loader) replaceBadValues() {
	d := Default()
	replaceOutside(l, "bcrypt-cost", &l.BcryptCost, bcrypt.MinCost, bcrypt.MaxCost, d.BcryptCost, d.BcryptCost)
	replaceOutside(l, "max-request-bytes", &l.MaxRequestBytes, 1, MaxRequestLimit, d.MaxRequestBytes, MaxRequestLimit)
	replaceOutside(l, "max-txn-ops", &l.MaxTxnOps, 1, math.MaxInt32, d.MaxTxnOps, math.MaxInt32)
	replaceOutside(l, "max-learners", &l.MaxLearners, 0, math.MaxInt32, d.MaxLearners, math.MaxInt32)
	replaceOutside(l, "self-signed-cert-validity", &l.SelfSignedCertYears, 0, maxCertYears, d.SelfSignedCertYears, maxCertYears)
	replaceOutside(l, "distributed-tracing-sampling-rate", &l.TracingSamplingRate, 0, MaxSamplingRate, 0, MaxSamplingRate)
	r := &l.LogRotation
	for _, n := range []*int{&r.MaxSize, &r.MaxAge, &r.MaxBackups} {
		replaceOutside(l, "log-rotation-config-json", n, 0, math.MaxInt, 0, 0)
	}
	if a, ok := l.chosen["backup-retain"]; ok && l.BackupRetain < 1 && l.isWrapperVariable(a) {
		replaceOutside(l, "backup-retain", &l.BackupRetain, 1, math.MaxInt, d.BackupRetain, 0)
	}
	if a, ok := l.chosen["backup-interval"]; ok && l.BackupInterval == 0 && l.isWrapperVariable(a) {
		l.BackupInterval = d.BackupInterval
	}
	if l.EnableLogRotation && len(logFiles(l.Config)) == 0 {
		l.warn("%s has no effect, because --log-outputs names no file", l.chosen["enable-log-rotation"].source)
		l.EnableLogRotation = false
	}
	l.CORS = slices.DeleteFunc(l.CORS, func(origin string) bool {
		u, err := url.Parse(origin)
		hostless := err == nil && u.Hostname() == "" && (u.Port() != "" || strings.HasPrefix(u.Scheme, "unix"))
		if hostless {
			l.warn("%s: no web page has the origin %q, so it is ignored", l.chosen["cors"].source, origin)
		}
		return hostless
	})
	// etcd takes its default list for none, also where a sample file has spelt it out.
	if own := l.InitialCluster["default"]; len(l.InitialCluster) == 1 && slices.Equal(own, []string{defaultPeerURL}) &&
		(l.Name != "default" || l.DiscoverySRV != "" || l.discovers != "") {
		l.InitialCluster = nil
	}
}

// replaceOutside replaces a number that is below least or above most.
func replaceOutside(l *loader, name string, n *int, least, most, ifBelow, ifAbove int) {
	given := *n
	switch {
	case given < least:
		*n = ifBelow
	case given > most:
		*n = ifAbove
	default:
		return
	}
	l.warn("%s: %d is not from %d to %d, so %d is used", l.chosen[name].source, given, least, most, *n)
}

// readRetention reads --auto-compaction-retention by its mode. It never keeps less history than etcd would.
func (l *loader) readRetention() (err error) {
	text, source := l.retention, l.chosen["auto-compaction-retention"].source
	if n, err := strconv.ParseUint(text, 10, 63); err == nil {
		text = strconv.FormatUint(n, 10) // etcd reads this one in decimal, whatever zeros lead it
	}
	byRevision := l.compactionMode == "revision"
	switch d, notTime := time.ParseDuration(text); {
	case notTime == nil && d < 0:
		l.warn("%s: %s is negative, so nothing is compacted", source, text)
	case notTime == nil && d > 0 && byRevision:
		l.CompactKeepRevisions = int64(d)
		l.warn("%s: %s is a time, but --auto-compaction-mode is revision, so as in etcd %d revisions are kept", source, text, int64(d))
	case notTime == nil && d == 0:
	case byRevision:
		l.CompactKeepRevisions, err = parseNumber(text)
	default:
		l.CompactAfter, err = parseDuration(text, time.Hour)
	}
	if err != nil {
		return &settingError{"auto-compaction-retention", err}
	}
	return nil
}

// tolerateURLs makes err tolerable if the URLs are good but for a user, a query, a fragment or an empty port, to none of
// which etcd objects.
func tolerateURLs(texts []string, err error) error {
	bare := make([]string, len(texts))
	for i, s := range texts {
		u, notURL := url.Parse(s)
		if notURL != nil {
			return err
		}
		if strings.HasSuffix(u.Host, ":") {
			u.Host += "0"
		}
		bare[i] = (&url.URL{Scheme: u.Scheme, Opaque: u.Opaque, Host: u.Host, Path: u.Path}).String()
	}
	return &tolerable{error: err, instead: strings.Join(bare, ",")}
}

// ambiguousNumber returns the error for a number that people and etcd may read differently.
func ambiguousNumber(s string) error {
	err := fmt.Errorf("%q is ambiguous: write the number with no leading zero and no separator", s)
	if n, notOctal := strconv.ParseInt(s, 0, 64); notOctal == nil {
		return &tolerable{error: err, instead: strconv.FormatInt(n, 10)}
	}
	if n, ok := scale(s, 1); ok && n.IsInt() {
		return &tolerable{error: err, instead: n.Num().String(), fileOnly: true}
	}
	return err
}
