package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Load returns these when the arguments ask for no server to be run.
var (
	ErrHelp    = errors.New("help requested")
	ErrVersion = errors.New("version requested")
)

// A UsageError is a flag or feature gate that does not exist, or a flag with
// no value. etcd exits with 2 for these, and with 1 for a bad value.
type UsageError struct{ Message string }

func (e *UsageError) Error() string { return e.Message }

// Loaded is a resolved Config, and how it came about.
type Loaded struct {
	Config Config
	// Settings has every setting of the table, in the table's order.
	Settings []Setting
	// Warnings are sentences for the log, about what was given and has no effect.
	Warnings []string
	// DefaultDataDir is --default-data-dir, whether it was used or not.
	DefaultDataDir string
}

// A Setting is one effective value. It holds no secret.
type Setting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	// Source is a flag, a variable, a file and line, [SourceDefault] or [SourceDerived].
	Source string `json:"source"`
}

// The sources of values that nobody gave.
const (
	SourceDefault = "default"
	SourceDerived = "derived" // follows from other settings, or from the machine
)

// An assignment is one mention of a setting in one source.
type assignment struct {
	setting *setting
	text    string
	items   []string // set beside text if the source is a YAML list or map
	source  string
	inFile  bool
}

func (a assignment) empty() bool { return clean(a.text) == "" }

// A table is every row, bound to one draft.
type table struct {
	*draft
	rows   []*setting
	byName map[string]*setting
}

func newTable() *table {
	t := &table{draft: newDraft(), byName: make(map[string]*setting)}
	for _, g := range append(t.groups(), group{settings: t.etcdSettings()}) {
		for i := range g.settings {
			s := &g.settings[i]
			t.rows = append(t.rows, s)
			t.byName[s.name] = s
			if s.nested != "" {
				section, _, _ := strings.Cut(s.nested, ".")
				t.byName[s.nested], t.byName[section+"."+s.name] = s, s
			}
		}
	}
	for other, name := range otherNames {
		t.byName[other] = t.byName[name]
	}
	return t
}

func (t *table) find(name string) *setting {
	return t.byName[strings.TrimPrefix(name, "experimental-")]
}

// suggest returns the flag that name is probably a typo for, or "".
func (t *table) suggest(name string) string {
	names := make([]string, len(t.rows))
	for i, s := range t.rows {
		names[i] = s.name
	}
	return nearest(strings.TrimPrefix(name, "experimental-"), names)
}

// A loader is one run of Load.
type loader struct {
	*table
	chosen        map[string]assignment // by the setting's name
	warnings      []string
	securityTypos []securityTypo
	// misspelt are the settings that unknown variables seem to mean.
	misspelt []string
	// overruled are lines of the file that another line, or an earlier document, wins over.
	overruled []assignment
}

func newLoader() *loader { return &loader{table: newTable(), chosen: make(map[string]assignment)} }

func (l *loader) warn(format string, args ...any) {
	l.warnings = append(l.warnings, fmt.Sprintf(format, args...))
}

func (l *loader) given(name string) bool {
	_, ok := l.chosen[name]
	return ok
}

// Load reads the server's arguments and environment, and the file that they
// may name. A flag beats a QUOIN_ variable, which beats an ETCD_ variable. As
// in etcd, a config file replaces all three, but for two settings.
func Load(args, environ []string) (*Loaded, error) { return newLoader().load(args, environ) }

// LoadStopped is Load for a command that works on a stopped member's files. That may be given the member's
// certificates without its listen URLs.
func LoadStopped(args, environ []string) (*Loaded, error) {
	l := newLoader()
	l.stopped = true
	return l.load(args, environ)
}

func (l *loader) load(args, environ []string) (*Loaded, error) {
	flags, err := l.readFlags(args)
	if err != nil {
		return nil, err
	}
	l.choose(l.readVariables(environ, "ETCD_"))
	l.choose(l.readVariables(environ, "QUOIN_"))
	l.choose(flags)

	replaced, err := l.replaceByFile()
	if err != nil {
		return nil, err
	}
	if err := l.applyChosen(); err != nil {
		return nil, err
	}
	if err := cmp.Or(l.checkSecurityTypos(), l.checkOverruled(), l.reportReplaced(replaced)); err != nil {
		return nil, err
	}
	if err := l.finishWithSource(); err != nil {
		return nil, err
	}
	return &Loaded{Config: l.Config, Settings: l.effective(), Warnings: l.warnings, DefaultDataDir: l.defaultDataDir}, nil
}

// replaceByFile replaces all flags and variables with a config file, if one was chosen, and returns them.
func (l *loader) replaceByFile() (replaced map[string]assignment, err error) {
	file, ok := l.chosen["config-file"]
	if !ok {
		return nil, nil
	}
	if err := apply(file); err != nil {
		return nil, err
	}
	inFile, err := l.readFile(l.configFile)
	if err != nil {
		return nil, err
	}
	replaced, l.chosen = l.chosen, map[string]assignment{"config-file": file}
	delete(replaced, "config-file")
	l.choose(inFile)
	// These count beside a file: two are for a single start, and the other is a container image's default.
	for _, name := range []string{"force-new-cluster", "migrate", "default-data-dir"} {
		if a, ok := replaced[name]; ok {
			delete(replaced, name)
			l.choose([]assignment{a})
		}
	}
	delete(replaced, "default-listen-client-urls") // not the user's, so not worth a warning
	return replaced, nil
}

// finishWithSource is finish, with an error that names the source of the setting at fault.
func (l *loader) finishWithSource() error {
	l.quotaUnset = !l.given("quota-backend-bytes") || l.QuotaBytes == 0
	err := l.finish()
	if bad, ok := errors.AsType[*settingError](err); ok && l.given(bad.name) {
		return fmt.Errorf("%s: %w", l.chosen[bad.name].source, bad.cause)
	}
	return err
}

// choose lets one source override those before it. Within a source the last
// mention wins, and an empty value is no mention.
func (l *loader) choose(source []assignment) {
	last := make(map[*setting]int)
	for i, a := range source {
		last[a.setting] = i
	}
	for i, a := range source {
		if last[a.setting] != i || a.empty() {
			continue
		}
		if lost, ok := l.chosen[a.setting.name]; ok {
			l.warn("%s is ignored, because %s is set too", lost.source, a.source)
		}
		l.chosen[a.setting.name] = a
	}
}

func apply(a assignment) error {
	var err error
	if v := a.setting.value; a.items != nil && v.setItems != nil {
		err = v.setItems(a.items)
	} else {
		err = v.set(a.text)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", a.source, err)
	}
	return nil
}

func (l *loader) applyChosen() error {
	var ignored []string
	for _, s := range l.rows {
		a, ok := l.chosen[s.name]
		if !ok {
			continue
		}
		if err := l.applyLeniently(a); err != nil {
			return err
		}
		if s.value.ignored && (s.name != "feature-gates" || !l.DialFromPeerURL) {
			ignored = append(ignored, a.source)
		}
	}
	if len(ignored) > 0 {
		l.warn("these settings are accepted, but have no effect in Quoin: %s", strings.Join(ignored, ", "))
	}
	return nil
}

// finish turns the draft into a resolved Config.
func (l *loader) finish() (err error) {
	l.ExtensiveMetrics = l.metrics == "extensive"
	if err := l.readRetention(); err != nil {
		return err
	}
	l.replaceBadValues()
	l.applyImageDefaults()
	l.checkUnsupportedBootstrap()
	if err := l.advertiseAsEtcd(); err != nil {
		return err
	}
	if l.Config, err = resolve(l.Config, l.stopped); err != nil {
		return err
	}
	l.warnings = append(l.warnings, l.tlsWarnings()...)
	if l.RequireData != "" {
		l.warn("this member starts only if it has data already: %s", l.RequireData)
	}
	return nil
}

// advertiseAsEtcd applies etcd's defaults for the advertised URLs, which do
// not follow the listen URLs.
func (l *loader) advertiseAsEtcd() error {
	if l.AdvertisePeerURLs == nil && !l.joins() {
		l.AdvertisePeerURLs = []string{defaultPeerURL}
	}
	if l.AdvertiseClientURLs != nil || !l.given("listen-client-urls") {
		return nil
	}
	if l.configFile == "" && l.discovers == "" {
		return errors.New("--advertise-client-urls is required when --listen-client-urls is set: it tells clients where to reach this member")
	}
	l.AdvertiseClientURLs = []string{defaultClientURL}
	if !slices.Equal(l.ListenClientURLs, l.AdvertiseClientURLs) {
		l.warn("advertise-client-urls is not set, so clients are told %s", defaultClientURL)
	}
	return nil
}

func (l *loader) effective() []Setting {
	var all []Setting
	defaults := newTable()
	for _, s := range l.rows {
		if s.value.format == nil {
			continue
		}
		e := Setting{Name: s.name, Value: s.value.format(), Source: SourceDefault}
		if a, ok := l.chosen[s.name]; ok {
			e.Source = a.source
		} else if e.Value != defaults.byName[s.name].value.format() {
			e.Source = SourceDerived
		}
		all = append(all, e)
	}
	return all
}

// safe returns a name from outside as it is, or quoted if it is odd.
func safe(name string) string {
	if len(name) > longestName {
		return strconv.Quote(name[:longestName]) + "…"
	}
	if quoted := strconv.Quote(name); name == "" || quoted[1:len(quoted)-1] != name {
		return quoted
	}
	return name
}
