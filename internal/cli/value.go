package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/cli/kube"
)

// A valueViewer shows values to a person: Kubernetes' objects as YAML, and anything else as it is.
type valueViewer struct {
	app         *app
	showSecrets bool
	// piped keeps to what a script can read: JSON as it is stored, and one line for each key or change.
	piped bool
}

func (a *app) valueFlags(cmd *cobra.Command) *valueViewer {
	v := &valueViewer{app: a}
	cmd.Flags().BoolVar(&v.showSecrets, "show-secrets", false, "do not mask the data of Kubernetes Secrets")
	return v
}

// forScriptsToo is for a command whose text is also read by programs.
func (v *valueViewer) forScriptsToo() *valueViewer {
	_, onScreen := terminal(v.app.stdout)
	v.piped = !onScreen
	return v
}

func (v *valueViewer) object(key, value []byte) (kube.Object, bool) {
	if v.piped && json.Valid(value) && !v.masks(key, value) {
		return kube.Object{}, false
	}
	return kube.Decode(key, value, v.showSecrets)
}

// masks reports whether some of a value is not to be shown.
func (v *valueViewer) masks(key, value []byte) bool {
	return kube.Describe(key, value, nil, v.showSecrets).Masked
}

// text returns a value on lines, with no final newline.
func (v *valueViewer) text(key, value []byte) string {
	text := string(value)
	if o, ok := v.object(key, value); ok {
		text = o.YAML()
	}
	return escapeLines(strings.TrimSuffix(text, "\n"))
}

// line returns a value on one line, where a Kubernetes object gives only its kind.
func (v *valueViewer) line(key, value []byte) (text string, isObject bool) {
	o, ok := v.object(key, value)
	if !ok {
		return escape(string(value)), false
	}
	return escape("(" + strings.Join(strings.Fields(o.APIVersion+" "+o.Kind+" "+o.Note), " ") + ")"), true
}

// fields returns those that differ, and reports false unless both values are Kubernetes objects.
func (v *valueViewer) fields(key, before, after []byte) (lines []string, ok bool) {
	was, wasObject := v.object(key, before)
	is, isObject := v.object(key, after)
	if !wasObject || !isObject {
		return nil, false
	}
	for _, c := range kube.Compare(was, is) {
		switch path, from, to := escape(c.Path), escape(c.From), escape(c.To); {
		case from == "":
			lines = append(lines, v.app.paint(good, "+"+path+": "+to))
		case to == "":
			lines = append(lines, v.app.paint(bad, "-"+path+": "+from))
		default:
			lines = append(lines, path+": "+v.app.paint(bad, from)+" → "+v.app.paint(good, to))
		}
	}
	return lines, true
}

// showDiff writes, indented, how one value differs from another.
func (v *valueViewer) showDiff(w io.Writer, key, before, after []byte) {
	if fields, ok := v.fields(key, before, after); ok {
		for _, field := range fields {
			fmt.Fprintln(w, "  "+field)
		}
		return
	}
	lines := strings.Split(string(diff.Diff("", v.asLines(key, before), "", v.asLines(key, after))), "\n")
	if len(lines) == 1 && len(before) > 0 && len(after) > 0 && !bytes.Equal(before, after) {
		fmt.Fprintln(w, "  "+v.app.paint(dim, "(only white space differs)"))
	}
	// The first three lines name the files, and the fourth opens the first hunk.
	for _, line := range lines[min(4, len(lines)-1) : len(lines)-1] {
		if s, marked := map[byte]style{'+': good, '-': bad, '@': dim}[line[0]]; marked {
			fmt.Fprintln(w, "  "+v.app.paint(s, escapeLines(line)))
		} else {
			fmt.Fprintln(w, "  "+escapeLines(line))
		}
	}
}

// asLines spreads JSON over lines, so that a diff shows the field that changed.
func (v *valueViewer) asLines(key, value []byte) []byte {
	if len(value) == 0 {
		return nil
	}
	if o, ok := v.object(key, value); ok {
		return []byte(o.YAML())
	}
	// Indentation grows with the square of the depth.
	var spread bytes.Buffer
	if shallow := bytes.Count(value, []byte("["))+bytes.Count(value, []byte("{")) <= 2000; shallow && json.Indent(&spread, value, "", "  ") == nil {
		value = spread.Bytes()
	}
	return append(bytes.Clone(bytes.TrimSuffix(value, []byte("\n"))), '\n')
}
