package config

import (
	"fmt"
	"slices"
	"strings"
)

// A securityTypo is an unknown variable or key that looks like a security setting.
type securityTypo struct {
	// what names it, with its place and a suggestion.
	what  string
	meant *setting
}

func (s securityTypo) Error() string {
	return s.what + " looks like a misspelt security setting, so it is not ignored: correct or remove it"
}

// enables reports whether text would turn a security setting on.
func enables(text string) bool {
	on, err := parseBool(text)
	return clean(text) != "" && (on || err != nil) && clean(text) != "*"
}

// namesCA reports whether a name has the word "ca". Such variables are common beside etcd, for its clients, and
// lie within two letters of the settings for a certificate and a CRL.
func namesCA(name string) bool { return slices.Contains(strings.Split(name, "-"), "ca") }

// securitySettingIn returns the setting whose key words an unknown name has, however far it is from that in letters.
func securitySettingIn(name string) string {
	side := ""
	if strings.HasPrefix(name, "peer-") {
		side = "peer-"
	}
	switch {
	case strings.Contains(name, "trusted-ca"):
		return side + "trusted-ca-file"
	case strings.Contains(name, "cert-auth"), strings.HasSuffix(name, "client-auth"):
		return side + "client-cert-auth"
	case strings.HasPrefix(name, "encryption-key"):
		return "encryption-key-file"
	case name == "audit-log-file", name == "audit-log-path":
		return "audit-log"
	}
	return ""
}

// checkSecurityTypos refuses a typo, unless the setting that was meant is on anyway, or is a file that no URL would use.
func (l *loader) checkSecurityTypos() error {
	for _, s := range l.securityTypos {
		if !l.inForce(s.meant) && !l.unusedFile(s.meant) {
			return s
		}
	}
	return nil
}

func (l *loader) inForce(s *setting) bool { return l.given(s.name) && enables(l.chosen[s.name].text) }

// unusedFile reports whether s names a file for the TLS of a side that has no TLS URL.
func (l *loader) unusedFile(s *setting) bool {
	return s.value.kind == kindPath && slices.ContainsFunc(l.sides(), func(side side) bool {
		return strings.HasPrefix(s.nested, side.name+"-") && !slices.ContainsFunc(side.urls, isTLS)
	})
}

// reportReplaced names the flags and variables that a config file has replaced,
// and refuses to start without a security setting that one of them turned on.
func (l *loader) reportReplaced(replaced map[string]assignment) error {
	var sources []string
	for _, s := range l.rows {
		a, ok := replaced[s.name]
		if !ok {
			continue
		}
		sources = append(sources, a.source)
		if l.drops(a) && (!l.unusedFile(s) || hasTLSURL(replaced)) {
			return fmt.Errorf("%s is a security setting, but %s replaces all flags and variables and leaves it off: set %s in the file",
				a.source, l.configFile, s.yamlKey())
		}
	}
	if len(sources) > 0 {
		l.warn("%s replaces all flags and variables, so these are ignored: %s", l.configFile, strings.Join(sources, ", "))
	}
	return nil
}

func asksForTLS(name, text string) bool {
	return strings.HasPrefix(name, "listen-") && (strings.Contains(text, "https:") || strings.Contains(text, "unixs:"))
}

func hasTLSURL(replaced map[string]assignment) bool {
	for name, a := range replaced {
		if asksForTLS(name, a.text) {
			return true
		}
	}
	return false
}

// drops reports whether a turns on a security setting that is off in the end.
func (l *loader) drops(a assignment) bool {
	if !a.setting.security {
		return false
	}
	inForce := a.setting.value.format()
	a.setting = newTable().byName[a.setting.name]
	v := a.setting.value
	off := v.format()
	return inForce == off && (apply(a) != nil || v.format() != off && v.format() != "*")
}

// checkOverruled refuses a file in which a line that does not count turns on a security setting that is then off.
func (l *loader) checkOverruled() error {
	for _, a := range l.overruled {
		if l.drops(a) {
			return fmt.Errorf("%s is a security setting, but is overridden: give each key once, in one YAML document", a.source)
		}
	}
	return nil
}
