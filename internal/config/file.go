package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// maxFileBytes bounds a config file.
	maxFileBytes = 1 << 20
	// maxFileKeys bounds the keys read from it, which aliases can multiply.
	maxFileKeys = 2000
)

// sections are the keys of etcd's YAML that hold more keys.
var sections = []string{clientSection, peerSection, "socket-options", "discovery-config", "discovery-config.client"}

func (s *setting) yamlKey() string { return cmp.Or(s.nested, s.name) }

func (l *loader) readFile(name string) ([]assignment, error) {
	var data []byte
	f, err := os.Open(name)
	if err == nil {
		defer f.Close()
		data, err = io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the config file: %w", err)
	}
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("the config file %s is larger than %s", name, formatSize(maxFileBytes))
	}
	if clean(string(data)) == "" {
		l.warn("the config file %s is empty, so every setting has its default", name)
	}
	r := fileReader{loader: l, name: name}
	if err := r.read(data); err != nil {
		return nil, err
	}
	return r.found, r.anchorPaths()
}

// A fileReader walks YAML's node tree, which keeps line numbers and the text
// of each scalar as it was written.
type fileReader struct {
	*loader
	name  string
	found []assignment
	keys  int
	// surplus is set from the second document on. etcd reads only the first.
	surplus bool
}

func (r *fileReader) errorAt(n *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s", r.name, n.Line, fmt.Sprintf(format, args...))
}

func (r *fileReader) read(data []byte) error {
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	seen := false
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s is not YAML: %s%s", r.name, strings.TrimPrefix(err.Error(), "yaml: "), syntaxHint(data))
		}
		root := document.Content[0]
		switch {
		case isNull(root):
			continue
		case seen:
			r.surplus = true
			r.warn("%s:%d: a further YAML document begins here, and is ignored", r.name, root.Line)
			if root.Kind != yaml.MappingNode {
				continue
			}
		case root.Kind != yaml.MappingNode:
			return r.errorAt(root, "a config file has lines of the form \"key: value\", with a space after the colon%s", syntaxHint(data))
		}
		seen = true
		if err := r.mapping(root, ""); err != nil {
			return err
		}
	}
}

func syntaxHint(data []byte) string {
	switch {
	case bytes.Contains(data, []byte("\n\t")):
		return " (indent with spaces, not tabs)"
	case bytes.Contains(data, []byte("\u00a0")):
		return " (it holds a no-break space, as text copied from a web page may: type a plain one)"
	case bytes.Contains(data, []byte("```")):
		return " (remove the ``` lines)"
	case bytes.Contains(data, []byte(": *")):
		return ` (write "*" in quotes)`
	}
	return ""
}

func follow(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

// entries returns a mapping's keys and values in turn, with those that "<<"
// merges in unless the mapping has them itself.
func (r *fileReader) entries(n *yaml.Node) ([]*yaml.Node, error) {
	var all, merged []*yaml.Node
	has := make(map[string]bool)
	for pair := range slices.Chunk(n.Content, 2) {
		if r.keys++; r.keys > maxFileKeys {
			return nil, r.errorAt(pair[0], "the file has more than %d keys", maxFileKeys)
		}
		key, val := follow(pair[0]), follow(pair[1])
		switch {
		case key.Tag != "!!merge":
			all, has[key.Value] = append(all, key, val), true
		case val.Kind == yaml.SequenceNode && len(val.Content) <= maxFileKeys:
			merged = append(merged, val.Content...)
		default:
			merged = append(merged, val)
		}
	}
	for _, source := range merged {
		if source = follow(source); source.Kind != yaml.MappingNode {
			return nil, r.errorAt(source, "only a map can be merged with <<")
		}
		inherited, err := r.entries(source)
		if err != nil {
			return nil, err
		}
		for pair := range slices.Chunk(inherited, 2) {
			if !has[pair[0].Value] {
				all, has[pair[0].Value] = append(all, pair...), true
			}
		}
	}
	return all, nil
}

func (r *fileReader) mapping(n *yaml.Node, prefix string) error {
	entries, err := r.entries(n)
	if err != nil {
		return err
	}
	for pair := range slices.Chunk(entries, 2) {
		key, val := pair[0], pair[1]
		// etcd matches keys without regard to case.
		name := prefix + strings.ToLower(clean(key.Value))
		s, isSection := r.find(name), slices.Contains(sections, name)
		switch {
		case isSection && val.Kind == yaml.MappingNode:
			err = r.mapping(val, name+".")
		case isSection && !isNull(val):
			err = r.errorAt(key, "%s holds keys of its own, indented on the lines below it", name)
		case isSection:
		case s == nil || s.name == "config-file":
			err = r.unknown(key, val, prefix, name)
		default:
			err = r.assign(s, key, val, name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// unknown ignores a key with a warning, as files are shared between
// versions, unless it looks like a security setting.
func (r *fileReader) unknown(key, val *yaml.Node, prefix, name string) error {
	candidates := slices.Clone(sections)
	for _, s := range r.rows {
		if s.name != "config-file" {
			candidates = append(candidates, s.yamlKey(), s.name)
		}
	}
	near := nearest(strings.TrimPrefix(name, "experimental-"), candidates)
	if near == "" && r.find(clientSection+"."+name) != nil {
		near = clientSection + "." + name
	}
	inTLS := prefix == clientSection+"." || prefix == peerSection+"."
	if inTLS && name == prefix+"ca-file" { // its name until etcd 3.4
		near = prefix + "trusted-ca-file"
	}
	meant := r.find(near)
	security := inTLS || near == clientSection || near == peerSection || meant != nil && (meant.security || asksForTLS(meant.name, val.Value))
	if security && !isNull(val) && (enables(val.Value) || len(val.Content) > 0) {
		s := securityTypo{what: fmt.Sprintf("%s:%d: unknown key %s%s", r.name, key.Line, safe(name), didYouMean(near)), meant: meant}
		if meant == nil {
			return s
		}
		r.securityTypos = append(r.securityTypos, s)
	}
	if val.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(val.Content, 2) {
			if s := r.find(pair[0].Value); s != nil && s.security && val.Anchor == "" {
				return r.errorAt(pair[0], "%s is a security setting, but is nested under the unknown key %s", s.name, safe(name))
			}
		}
	}
	r.warn("%s:%d: unknown key %s is ignored%s", r.name, key.Line, safe(name), didYouMean(near))
	return nil
}

func (r *fileReader) assign(s *setting, key, val *yaml.Node, name string) (err error) {
	a := assignment{setting: s, inFile: true, source: fmt.Sprintf("%s:%d (%s)", r.name, key.Line, name)}
	isList := s.value.kind == kindList || s.value.kind == kindURLs
	switch {
	case isNull(val):
	case val.Kind == yaml.ScalarNode:
		a.text = val.Value
	case val.Kind == yaml.SequenceNode && isList:
		a.items, err = r.scalars(val)
	case val.Kind == yaml.MappingNode && (s.name == "initial-cluster" || s.name == "feature-gates"):
		a.items, err = r.pairs(val)
	case val.Kind == yaml.MappingNode && s.value.kind == kindJSON:
		a.text, err = r.asJSON(val)
	case s.value.ignored:
		r.warn("%s is ignored", a.source)
	default:
		err = r.errorAt(key, "%s cannot be a %s", name, map[yaml.Kind]string{yaml.SequenceNode: "list", yaml.MappingNode: "map"}[val.Kind])
	}
	if err != nil {
		return err
	}
	if a.items != nil {
		a.text = strings.Join(a.items, ",")
	}
	if a.empty() {
		return nil
	}
	i := slices.IndexFunc(r.found, func(earlier assignment) bool { return earlier.setting == s })
	switch {
	case r.surplus:
		r.overruled = append(r.overruled, a)
	case i < 0:
		r.found = append(r.found, a)
	case clean(r.found[i].text) != clean(a.text):
		// As in etcd the last counts, and a TLS key only in its own spelling.
		if s.nested == "" || name == s.nested || !strings.HasSuffix(r.found[i].source, "("+s.nested+")") {
			r.found[i], a = a, r.found[i]
		}
		r.warn("%s is ignored, because %s is set too", a.source, r.found[i].source)
		r.overruled = append(r.overruled, a)
	}
	return nil
}

// scalars returns the items of a list, or a scalar as its only item.
func (r *fileReader) scalars(n *yaml.Node) ([]string, error) {
	nodes := n.Content
	if n.Kind != yaml.SequenceNode {
		nodes = []*yaml.Node{n}
	}
	var items []string
	total := 0
	for _, item := range nodes {
		item = follow(item)
		if total += len(item.Value) + 1; item.Kind != yaml.ScalarNode || total > maxFileBytes/16 {
			return nil, r.errorAt(item, "a list holds plain values, up to %s in all", formatSize(maxFileBytes/16))
		}
		if s := clean(item.Value); s != "" && !isNull(item) {
			items = append(items, s)
		}
	}
	return items, nil
}

// pairs turns {a: x, b: [y, z]} into a=x, b=y, b=z.
func (r *fileReader) pairs(n *yaml.Node) ([]string, error) {
	entries, err := r.entries(n)
	if err != nil {
		return nil, err
	}
	var items []string
	for pair := range slices.Chunk(entries, 2) {
		values, err := r.scalars(pair[1])
		if err != nil {
			return nil, err
		}
		if values = splitEach(values); len(values) == 0 || len(pair[0].Value) > longestName || len(items)+len(values) > maxFileKeys {
			return nil, r.errorAt(pair[0], "%s needs a short name and a few values", safe(pair[0].Value))
		}
		for _, v := range values {
			items = append(items, pair[0].Value+"="+v)
		}
	}
	return items, nil
}

func (r *fileReader) asJSON(n *yaml.Node) (string, error) {
	rotation := Default().LogRotation
	if err := n.Decode(&rotation); err != nil {
		return "", r.errorAt(n, "maxsize, maxage and maxbackups are numbers, and localtime and compress are true or false")
	}
	encoded, err := json.Marshal(rotation)
	return string(encoded), err
}
