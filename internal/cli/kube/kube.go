// Package kube reads what Kubernetes' API server stores, so that the commands can show objects in place of bytes.
//
// The API server writes built-in kinds in protobuf. It writes custom resources, their definitions and APIServices in
// JSON or CBOR, and may encrypt any of them. Each becomes the same tree of maps, lists and scalars, as JSON has them.
// Nothing here escapes text for a terminal. Only cli may import this package, which keeps Kubernetes out of the library.
package kube

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/quoinkv/quoin/internal/inspect/objects"
)

// The first bytes of a value.
const (
	protobufPrefix  = "k8s\x00"
	cborPrefix      = "\xd9\xd9\xf7"
	encryptedPrefix = "k8s:enc:"
)

// No error quotes the value, which may be a Secret.
var (
	errNoObject    = errors.New("not a Kubernetes object")
	errDamaged     = errors.New("damaged: the bytes cannot be decoded")
	errTooLarge    = errors.New("too large or too deeply nested to decode")
	errUnknownKind = errors.New("stored in protobuf, as a kind that this version of Quoin does not know")
)

// An Object is one stored version of a Kubernetes object. The zero Object has no fields, and stands for none.
type Object struct {
	// APIVersion and Kind are empty if the value does not show them.
	APIVersion, Kind string
	// Note says why there is no content.
	Note string

	fields map[string]any
	sum    [sha256.Size]byte // of a value with a Note, to compare by; it is never shown
}

// Decode reports false for a value that is no Kubernetes object. Unless showSecrets is set, a Secret's data is masked,
// and whatever is stored in a Secret's place counts as an object, so that the caller does not show its bytes.
func Decode(key, value []byte, showSecrets bool) (Object, bool) {
	o, err := decode(string(key), value)
	if err == nil {
		err = checkSize(o.fields)
	}
	if !showSecrets && objects.HoldsSecret(key, value) && !isSecret(o.APIVersion, o.Kind) && !bytes.HasPrefix(value, []byte(encryptedPrefix)) {
		o, err = Object{APIVersion: "v1", Kind: "Secret"}, errDamaged
	}
	switch {
	case errors.Is(err, errNoObject):
		return Object{}, false
	case err != nil:
		return Object{APIVersion: o.APIVersion, Kind: o.Kind, Note: err.Error(), sum: sha256.Sum256(value)}, true
	}
	if !showSecrets {
		maskSecrets(o.fields)
	}
	shortenManagedFields(o.fields)
	return o, true
}

// shortenManagedFields keeps who wrote and when. The sets of fields are as long as the object, and kubectl hides them too.
func shortenManagedFields(object map[string]any) {
	for _, entry := range listAt(mapAt(object, "metadata"), "managedFields") {
		if entry, ok := entry.(map[string]any); ok && entry["fieldsV1"] != nil {
			entry["fieldsV1"] = "(left out)"
		}
	}
}

func decode(key string, value []byte) (Object, error) {
	switch {
	case bytes.HasPrefix(value, []byte(encryptedPrefix)):
		return Object{}, encryptedBy(value)
	case bytes.HasPrefix(value, []byte(protobufPrefix)):
		return decodeProtobuf(value[len(protobufPrefix):])
	case bytes.HasPrefix(value, []byte(cborPrefix)):
		return decodeDocument(key, value, cbor.Unmarshal)
	case bytes.HasPrefix(bytes.TrimSpace(value), []byte("{")):
		return decodeDocument(key, value, json.Unmarshal)
	}
	return Object{}, errNoObject
}

var providerPattern = regexp.MustCompile(`^k8s:enc:(\w+):(v\d+):([ -9;-~]+):`)

func encryptedBy(value []byte) error {
	m := providerPattern.FindSubmatch(value[:min(len(value), 256)])
	switch {
	case m == nil:
		return errors.New("encrypted by the API server")
	case string(m[1]) == "kms":
		return fmt.Errorf("encrypted by the API server (provider kms %s, plugin %s)", m[2], m[3])
	}
	return fmt.Errorf("encrypted by the API server (provider %s, key %s)", m[1], m[3])
}

// decodeDocument reads JSON or CBOR, which other applications store too. Some even borrow apiVersion and kind, so it
// also takes a mark of the API server: its usual prefix, a UID, or a key that ends in the object's name.
func decodeDocument(key string, value []byte, unmarshal func([]byte, any) error) (Object, error) {
	var o Object
	if len(value) > maxBytes || !bytes.Contains(value, []byte("apiVersion")) || unmarshal(value, &o.fields) != nil {
		return Object{}, errNoObject
	}
	o.APIVersion, o.Kind = stringAt(o.fields, "apiVersion"), stringAt(o.fields, "kind")
	metadata := mapAt(o.fields, "metadata")
	name := stringAt(metadata, "name")
	stored := strings.HasPrefix(key, "/registry/") || stringAt(metadata, "uid") != "" || name != "" && strings.HasSuffix(key, "/"+name)
	if !stored || metadata == nil || !isTypeName(o.APIVersion, o.Kind) {
		return Object{}, errNoObject
	}
	return o, nil
}

var typePattern = regexp.MustCompile(`^([a-z0-9.-]+/)?[a-z][a-z0-9-]* [A-Za-z][A-Za-z0-9-]*$`)

func isTypeName(apiVersion, kind string) bool {
	return typePattern.MatchString(apiVersion + " " + kind)
}

// YAML returns the object as kubectl lays it out, with a final newline. A Note is a comment.
func (o Object) YAML() string {
	var b strings.Builder
	fields := o.fields
	if o.Note != "" && o.Kind != "" {
		fields = map[string]any{"apiVersion": o.APIVersion, "kind": o.Kind}
	}
	var failure string
	if fields != nil {
		encoder := yaml.NewEncoder(&b)
		encoder.SetIndent(2)
		encoder.CompactSeqIndent()
		if errors.Join(encoder.Encode(fields), encoder.Close()) != nil {
			failure = "the rest cannot be written as YAML"
		}
	}
	if note := cmp.Or(o.Note, failure); note != "" {
		b.WriteString("# " + note + "\n")
	}
	return b.String()
}

func mapAt(m map[string]any, key string) map[string]any {
	inner, _ := m[key].(map[string]any)
	return inner
}

func listAt(m map[string]any, key string) []any {
	list, _ := m[key].([]any)
	return list
}

func stringAt(m map[string]any, key string) string {
	s, _ := m[key].(string)
	return s
}
