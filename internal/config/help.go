package config

import (
	"fmt"
	"strings"
)

const helpWidth = 100

// Help returns the server's flags, grouped, for --help.
func Help() string {
	var b strings.Builder
	for _, g := range newDraft().groups() {
		fmt.Fprintf(&b, "%s:\n", g.title)
		for _, s := range g.settings {
			fmt.Fprintf(&b, "  --%s", s.name)
			if s.value.kind != kindSwitch {
				fmt.Fprintf(&b, " %s", s.placeholder())
			}
			if d := s.shownDefault(); d != "" {
				fmt.Fprintf(&b, "  (default %s)", d)
			}
			b.WriteString("\n" + wrap(s.help, "        "))
		}
		b.WriteString("\n")
	}
	b.WriteString(wrap("Each flag is also a variable (--data-dir is QUOIN_DATA_DIR or ETCD_DATA_DIR) and a key in "+
		"--config-file. etcd's other flags are accepted, and have no effect. "+
		"`quoin config check` shows the settings that result.", ""))
	return b.String()
}

// A Flag is what a shell needs to complete one of the flags in Help.
type Flag struct {
	Name, Help string
	// Choices are its values, if there are only a few, and Path is whether it takes a file's name.
	Choices []string
	Path    bool
}

// Flags returns the flags in Help.
func Flags() (flags []Flag) {
	for _, g := range newDraft().groups() {
		for _, s := range g.settings {
			flags = append(flags, Flag{s.name, s.help, s.value.choices, s.value.kind == kindPath})
		}
	}
	return flags
}

func (s *setting) placeholder() string {
	if len(s.value.choices) > 0 {
		return strings.Join(s.value.choices, "|")
	}
	return string(s.value.kind)
}

// shownDefault returns the value in a fresh draft, unless that is off or empty.
func (s *setting) shownDefault() string {
	switch d := s.value.format(); d {
	case "0", "0s", "false":
		return ""
	default:
		return d
	}
}

func wrap(text, indent string) string {
	var b strings.Builder
	line := indent
	for word := range strings.FieldsSeq(text) {
		if line != indent && len(line)+len(word) > helpWidth {
			b.WriteString(strings.TrimRight(line, " ") + "\n")
			line = indent
		}
		line += word + " "
	}
	return b.String() + strings.TrimRight(line, " ") + "\n"
}
