package kube

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A Change is a field that differs. Each text is one line. From is empty if the field was added, and To if it was removed.
type Change struct{ Path, From, To string }

// Compare lists the fields that differ, but for metadata.managedFields. If either object has a Note, the fields cannot be
// compared, and any difference is one Change with the path "(content)".
func Compare(before, after Object) []Change {
	if before.Note != "" || after.Note != "" {
		if before.sum == after.sum {
			return nil
		}
		change := Change{"(content)", before.summary(), after.summary()}
		if change.From == change.To {
			change.To = "(other bytes)"
		}
		return []Change{change}
	}
	var c comparison
	c.maps("", before.fields, after.fields)
	return c
}

func (o Object) summary() string {
	switch {
	case o.Note != "":
		return o.Note
	case o.fields == nil:
		return ""
	}
	return "a readable " + o.Kind
}

type comparison []Change

// absent stands for a field that one side lacks, which is not the same as null.
type absent struct{}

func (c *comparison) values(path string, from, to any) {
	fromMap, fromIsMap := from.(map[string]any)
	toMap, toIsMap := to.(map[string]any)
	fromList, fromIsList := from.([]any)
	toList, toIsList := to.([]any)
	added, removed := from == any(absent{}), to == any(absent{})
	switch {
	case path == "metadata.managedFields":
	case fromIsMap && toIsMap, added && len(toMap) > 0, removed && len(fromMap) > 0:
		c.maps(path, fromMap, toMap)
	case (fromIsList || added) && (toIsList || removed) && (slices.ContainsFunc(fromList, isMap) || slices.ContainsFunc(toList, isMap)):
		c.lists(path, fromList, toList)
	case !reflect.DeepEqual(from, to):
		*c = append(*c, change(path, from, to))
	}
}

func isMap(node any) bool {
	_, ok := node.(map[string]any)
	return ok
}

var plainKey = regexp.MustCompile(`^([\w-]+|\(unknown field [\d.]+\))$`)

func (c *comparison) maps(path string, from, to map[string]any) {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(from)), maps.Keys(to))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		child := path + "[" + strconv.Quote(key) + "]"
		if plainKey.MatchString(key) {
			child = strings.TrimPrefix(path+"."+key, ".")
		}
		c.values(child, lookUp(from, key), lookUp(to, key))
	}
}

func lookUp(m map[string]any, key string) any {
	if value, ok := m[key]; ok {
		return value
	}
	return absent{}
}

// listKeys are the fields by which Kubernetes' lists tell their items apart, in the order in which they are tried.
var listKeys = []string{"name", "type", "mountPath", "key", "ip", "containerPort", "port"}

func (c *comparison) lists(path string, from, to []any) {
	for _, key := range listKeys {
		fromOrder, fromItems := itemsBy(key, from)
		toOrder, toItems := itemsBy(key, to)
		if len(fromItems) < len(from) || len(toItems) < len(to) {
			continue
		}
		var keptFrom, keptTo []string
		for _, label := range fromOrder {
			c.values(path+"["+label+"]", fromItems[label], lookUp(toItems, label))
			if toItems[label] != nil {
				keptFrom = append(keptFrom, label)
			}
		}
		for _, label := range toOrder {
			if fromItems[label] == nil {
				c.values(path+"["+label+"]", absent{}, toItems[label])
			} else {
				keptTo = append(keptTo, label)
			}
		}
		// The order matters, for init containers and variables among others.
		if !slices.Equal(keptFrom, keptTo) {
			*c = append(*c, Change{path + " (order)", strings.Join(keptFrom, ", "), strings.Join(keptTo, ", ")})
		}
		return
	}
	// Without its common end, a list with one item more or less differs in that item alone.
	for len(from) > 0 && len(to) > 0 && reflect.DeepEqual(from[len(from)-1], to[len(to)-1]) {
		from, to = from[:len(from)-1], to[:len(to)-1]
	}
	at := func(list []any, i int) any {
		if i < len(list) {
			return list[i]
		}
		return absent{}
	}
	for i := range max(len(from), len(to)) {
		c.values(fmt.Sprintf("%s[%d]", path, i), at(from, i), at(to, i))
	}
}

// itemsBy returns fewer items than the list has if the key is missing from one, or does not tell two apart.
func itemsBy(key string, list []any) (order []string, items map[string]any) {
	items = map[string]any{}
	for _, item := range list {
		if label := itemLabel(item, key); label != "" {
			order, items[label] = append(order, label), item
		}
	}
	return order, items
}

func itemLabel(item any, key string) string {
	fields, _ := item.(map[string]any)
	switch value := fields[key].(type) {
	case string, int64:
		return key + "=" + format(value)
	}
	return ""
}

func change(path string, from, to any) Change {
	if fromText, ok := from.(string); ok {
		if toText, ok := to.(string); ok {
			from, to = aroundDifference(fromText, toText)
		}
	}
	c := Change{path, format(from), format(to)}
	if c.From == c.To { // the difference is masked
		c.To = strings.ReplaceAll(c.To, maskedText, "(hidden, changed)")
	}
	return c
}

// aroundDifference cuts two long texts, such as the files of a ConfigMap, down to where they differ.
func aroundDifference(from, to string) (string, string) {
	const long, context = 200, 30
	if max(len(from), len(to)) <= long || !utf8.ValidString(from) || !utf8.ValidString(to) {
		return from, to
	}
	a, b := []rune(from), []rune(to)
	var head, tail int
	for head < min(len(a), len(b)) && a[head] == b[head] {
		head++
	}
	for head+tail < min(len(a), len(b)) && a[len(a)-1-tail] == b[len(b)-1-tail] {
		tail++
	}
	cut := func(text []rune) string {
		if tail > context {
			text = append(text[:len(text)-tail+context], '…')
		}
		if head > context {
			return "…" + string(text[head-context:])
		}
		return string(text)
	}
	return cut(a), cut(b)
}

// A plain string cannot be taken for a number, a list, or one of the remarks in brackets.
var plainString = regexp.MustCompile(`^[\w/][\w/.:@+=-]*$`)

// format writes a value on one line.
func format(value any) string {
	var parts []string
	switch value := value.(type) {
	case absent:
		return ""
	case nil:
		return "null"
	case string:
		if _, err := strconv.ParseFloat(value, 64); err == nil || !plainString.MatchString(value) || slices.Contains([]string{"true", "false", "null"}, value) {
			return strconv.Quote(value)
		}
	case float64:
		if text := fmt.Sprint(value); !strings.ContainsAny(text, ".e") {
			return text + ".0"
		}
	case []any:
		for _, item := range value {
			parts = append(parts, format(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			parts = append(parts, format(key)+": "+format(value[key]))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	}
	return fmt.Sprint(value)
}
