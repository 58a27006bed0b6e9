package kube

import (
	"encoding/base64"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/util/json"
)

// decodeProtobuf reads a built-in kind. Its envelope has the type, the object, and an encoding that is never set.
func decodeProtobuf(value []byte) (Object, error) {
	envelope, err := split(value)
	typeMeta, _ := split(envelope[1].bytes)
	o := Object{APIVersion: string(typeMeta[1].bytes), Kind: string(typeMeta[2].bytes)}
	message, known := builtIn().kinds[o.APIVersion+":"+o.Kind]
	switch {
	case !isTypeName(o.APIVersion, o.Kind):
		return Object{}, errDamaged
	case err != nil || len(envelope[2].bytes) == 0 || len(envelope[3].bytes) > 0:
		return o, errDamaged
	case !known:
		return o, errUnknownKind
	case len(value) > maxBytes:
		return o, errTooLarge
	}
	if o.fields, err = new(decoder).message(message, envelope[2].bytes, 0); err == nil {
		o.fields["apiVersion"], o.fields["kind"] = o.APIVersion, o.Kind
	}
	return o, err
}

// A wireField is one occurrence of a field.
type wireField struct {
	number protowire.Number
	kind   protowire.Type
	bytes  []byte
	varint int64
}

func eachField(b []byte, visit func(wireField) error) error {
	for len(b) > 0 {
		number, kind, tagSize := protowire.ConsumeTag(b)
		if tagSize < 0 || kind == protowire.StartGroupType {
			return errDamaged
		}
		b = b[tagSize:]
		size := protowire.ConsumeFieldValue(number, kind, b)
		if size < 0 {
			return errDamaged
		}
		f := wireField{number: number, kind: kind, bytes: b[:size]}
		switch kind {
		case protowire.BytesType:
			f.bytes, _ = protowire.ConsumeBytes(f.bytes)
		case protowire.VarintType:
			varint, _ := protowire.ConsumeVarint(f.bytes)
			f.varint = int64(varint)
		}
		if err := visit(f); err != nil {
			return err
		}
		b = b[size:]
	}
	return nil
}

// A smallMessage has its fields by number.
type smallMessage [5]wireField

// split returns what it could read, also with an error.
func split(b []byte) (m smallMessage, err error) {
	err = eachField(b, func(f wireField) error {
		if int(f.number) >= len(m) || m[f.number].number != 0 {
			return errDamaged
		}
		m[f.number] = f
		return nil
	})
	return m, err
}

// scalarMessages are the types that have a JSON form of their own.
var scalarMessages = map[string]func(smallMessage) any{
	"Time":         func(m smallMessage) any { return formatTime(m, time.RFC3339) },
	"MicroTime":    func(m smallMessage) any { return formatTime(m, "2006-01-02T15:04:05.000000Z07:00") },
	"Duration":     func(m smallMessage) any { return time.Duration(m[1].varint).String() },
	"Quantity":     func(m smallMessage) any { return string(m[1].bytes) },
	"RawExtension": embeddedJSON,
	"FieldsV1":     embeddedJSON,
	"IntOrString": func(m smallMessage) any {
		if m[1].varint == 0 {
			return m[2].varint
		}
		return string(m[3].bytes)
	},
}

func formatTime(m smallMessage, layout string) any {
	if m[1].number == 0 {
		return nil
	}
	return time.Unix(m[1].varint, m[2].varint).UTC().Format(layout)
}

func embeddedJSON(m smallMessage) (value any) {
	if len(m[1].bytes) > 0 && json.Unmarshal(m[1].bytes, &value) != nil {
		return unknownValue(m[1])
	}
	return value
}

// A decoder turns a message into what its JSON would decode to.
type decoder struct{ values int }

func (d *decoder) message(name string, b []byte, depth int) (map[string]any, error) {
	fields, node := builtIn().messages[name], map[string]any{}
	seen := map[protowire.Number]bool{}
	err := eachField(b, func(f wireField) error {
		field, known := fields[f.number]
		itemType, isList := strings.CutPrefix(field.of, "[]")
		entryType, isMap := strings.CutPrefix(field.of, "{}")
		switch {
		case !known:
			addUnknown(node, fmt.Sprintf("(unknown field %d)", f.number), unknownValue(f))
			return d.count(depth)
		case isList:
			item, err := d.value(itemType, f, depth)
			node[field.name] = append(listAt(node, field.name), item)
			return err
		case isMap:
			if node[field.name] == nil {
				node[field.name] = map[string]any{}
			}
			return d.entry(mapAt(node, field.name), entryType, f, depth)
		case seen[f.number]:
			return errDamaged // Kubernetes writes it once, so this is another field, and maybe a Secret's data
		}
		seen[f.number] = true
		value, err := d.value(field.of, f, depth)
		if inlined, ok := value.(map[string]any); ok && field.name == "" {
			inline(node, inlined, f.number)
		} else if !field.omitEmpty || !isEmpty(value) {
			node[field.name] = value
		}
		return err
	})
	return node, err
}

func (d *decoder) count(depth int) error {
	if d.values++; d.values > maxFields || depth > maxDepth {
		return errTooLarge
	}
	return nil
}

func (d *decoder) entry(entries map[string]any, of string, f wireField, depth int) error {
	entry, err := split(f.bytes)
	if err != nil || f.kind != protowire.BytesType || entry[1].kind != protowire.BytesType || entry[3].number+entry[4].number != 0 {
		return errDamaged
	}
	key := string(entry[1].bytes)
	if _, repeated := entries[key]; repeated || strings.ContainsFunc(key, unicode.IsControl) && entry[2].number == 0 {
		return errDamaged // the key may have swallowed the value
	}
	if entry[2].number == 0 { // nil bytes
		entries[key] = nil
		return d.count(depth)
	}
	entries[key], err = d.value(of, entry[2], depth)
	return err
}

func (d *decoder) value(of string, f wireField, depth int) (any, error) {
	if err := d.count(depth); err != nil {
		return nil, err
	}
	switch isVarint := of == "int" || of == "bool"; {
	case isVarint && f.kind != protowire.VarintType, !isVarint && f.kind != protowire.BytesType:
		return nil, errDamaged
	case of == "int":
		return f.varint, nil
	case of == "bool":
		return f.varint != 0, nil
	case of == "string":
		return string(f.bytes), nil
	case of == "bytes":
		return base64.StdEncoding.EncodeToString(f.bytes), nil
	case of == "Strings":
		list := []any{}
		err := eachField(f.bytes, func(f wireField) error {
			item, err := d.value("string", f, depth)
			list = append(list, item)
			return err
		})
		return list, err
	case scalarMessages[of] != nil:
		m, err := split(f.bytes)
		return scalarMessages[of](m), err
	}
	return d.message(of, f.bytes, depth+1)
}

func isEmpty(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		return len(value) == 0
	case []any:
		return len(value) == 0
	}
	return value == nil || value == "" || value == false || value == int64(0)
}

// inline keeps the unknown fields of the two messages apart, as each has its own numbers.
func inline(node, inlined map[string]any, number protowire.Number) {
	for name, value := range inlined {
		node[strings.Replace(name, "(unknown field ", fmt.Sprintf("(unknown field %d.", number), 1)] = value
	}
}

// addUnknown makes a list of a field that is repeated.
func addUnknown(node map[string]any, name string, value any) {
	switch earlier := node[name].(type) {
	case nil:
		node[name] = value
	case []any:
		node[name] = append(earlier, value)
	default:
		node[name] = []any{earlier, value}
	}
}

func unknownValue(f wireField) any {
	switch text := string(f.bytes); {
	case f.kind == protowire.VarintType:
		return f.varint
	case f.kind == protowire.BytesType && utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl):
		return text
	}
	return "base64:" + base64.StdEncoding.EncodeToString(f.bytes)
}
