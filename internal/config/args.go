package config

import (
	"cmp"
	"fmt"
	"strings"
)

// readFlags reads Go's flag syntax: one dash or two, and the value after "="
// or, unless the flag is a switch, in the next argument.
func (t *table) readFlags(args []string) ([]assignment, error) {
	var found []assignment
	version := false
	for i := 0; i < len(args); i++ {
		if args[i] == "--" && i == len(args)-1 {
			break
		}
		name, text, hasValue, isFlag := splitFlag(args[i])
		if !isFlag {
			return nil, t.strayArgument(args[i], found)
		}
		s := t.findFlag(name)
		switch {
		case name == "h" || name == "help":
			return nil, ErrHelp
		case name == "version":
			version = text != "false"
			continue
		case s == nil:
			return nil, &UsageError{fmt.Sprintf("unknown flag --%s%s", safe(name), t.flagHint(name))}
		case s.value.kind == kindSwitch && !hasValue:
			text = "true"
		case s.value.kind == kindSwitch && clean(text) == "":
			// An unset shell variable must not quietly turn a security setting off.
			return nil, &UsageError{fmt.Sprintf("--%s= needs true or false", name)}
		case !hasValue:
			if i++; i == len(args) || t.isKnownFlag(args[i]) {
				return nil, &UsageError{fmt.Sprintf("--%s needs a value", name)}
			}
			text = args[i]
		}
		found = append(found, assignment{setting: s, text: text, source: "--" + name})
	}
	if version {
		return nil, ErrVersion
	}
	return found, nil
}

func splitFlag(arg string) (name, text string, hasValue, isFlag bool) {
	arg, isFlag = strings.CutPrefix(strings.TrimLeft(arg, " \t"), "-")
	name, text, hasValue = strings.Cut(strings.TrimPrefix(arg, "-"), "=")
	name = strings.TrimSpace(name)
	return name, text, hasValue, isFlag && name != ""
}

// findFlag is find without the nested YAML keys.
func (t *table) findFlag(name string) *setting {
	if strings.Contains(name, ".") && !strings.HasPrefix(name, "test.") {
		return nil
	}
	return t.find(name)
}

func (t *table) isKnownFlag(arg string) bool {
	name, _, _, _ := splitFlag(arg)
	return strings.HasPrefix(arg, "--") && t.findFlag(name) != nil
}

func (t *table) flagHint(name string) string {
	if first, _, spaced := strings.Cut(name, " "); spaced && t.findFlag(first) != nil {
		return " (join a flag and its value with \"=\")"
	}
	if near := t.suggest(name); near != "" {
		return didYouMean("--" + near)
	}
	return ""
}

func (t *table) strayArgument(arg string, before []assignment) error {
	name, _, _ := strings.Cut(arg, "=") // what follows may be a secret
	hint := t.flagHint(name)
	if len(before) > 0 {
		previous := before[len(before)-1]
		if _, err := parseBool(arg); err == nil && previous.setting.value.kind == kindSwitch {
			hint = didYouMean(previous.source + "=" + clean(arg))
		} else if strings.HasSuffix(previous.text, ",") {
			hint = " (a list with spaces in it needs quotes)"
		}
	}
	return fmt.Errorf("%q is not a valid flag%s", name, hint)
}

// readVariables reads the variables with a prefix. It never repeats the value
// of an unknown one, which may be a password meant for another program.
func (l *loader) readVariables(environ []string, prefix string) []assignment {
	var found []assignment
	var unknown []string
	for _, entry := range environ {
		variable, text, _ := strings.Cut(entry, "=")
		variable = clean(variable)
		rest, ok := strings.CutPrefix(variable, prefix)
		if !ok || clean(text) == "" {
			continue
		}
		name := strings.ToLower(strings.ReplaceAll(rest, "_", "-"))
		if s := l.findFlag(name); s != nil && variable == VariableName(prefix, name) {
			found = append(found, assignment{setting: s, text: text, source: variable})
		} else if near := cmp.Or(securitySettingIn(name), l.suggest(name)); near != "" {
			l.misspelt = append(l.misspelt, near)
			what := safe(variable) + didYouMean(VariableName(prefix, near))
			unknown = append(unknown, what)
			if meant := l.byName[near]; asksForTLS(near, text) || meant.security && enables(text) && (namesCA(near) || !namesCA(name)) {
				l.securityTypos = append(l.securityTypos, securityTypo{what: "unknown variable " + what, meant: meant})
			}
		} else {
			unknown = append(unknown, safe(variable))
		}
	}
	if len(unknown) > 0 {
		l.warn("these variables are not settings, and are ignored: %s", strings.Join(unknown, ", "))
	}
	return found
}

// VariableName spells a flag as an environment variable.
func VariableName(prefix, name string) string {
	return prefix + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}
