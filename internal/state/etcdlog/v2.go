package etcdlog

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// ErrV2Key is a user's write to the v2 store.
var ErrV2Key = errors.New("it writes to etcd's v2 store, which Quoin does not have")

// Up to 3.5, etcd publishes its members' names and its version as keys of the v2 store.
const (
	versionPath    = "/0/version"
	attributesPath = "/0/members/%x/attributes"
)

// The fields of a v2 request. A v3 request may hold a whole one in the method's place.
const (
	fieldID protowire.Number = iota + 1
	fieldMethod
	fieldPath
	fieldValue
)

type v2Request struct {
	id                  uint64
	method, path, value string
}

// readV2 reports false for data that is no v2 request.
func readV2(data []byte) (v2Request, bool) {
	r, ok := readV2Fields(data)
	if ok && !slices.Contains([]string{"PUT", "POST", "DELETE", "QGET", "SYNC"}, r.method) {
		r, _ = readV2Fields([]byte(r.method))
	}
	return r, ok
}

func readV2Fields(data []byte) (r v2Request, hasMethod bool) {
	for len(data) > 0 {
		field, kind, n := protowire.ConsumeField(data)
		if n < 0 {
			return v2Request{}, false
		}
		value := data[protowire.SizeTag(field):n]
		switch data = data[n:]; {
		case field == fieldID && kind == protowire.VarintType:
			r.id, _ = protowire.ConsumeVarint(value)
		case kind != protowire.BytesType:
		case field == fieldMethod:
			r.method, _ = protowire.ConsumeString(value)
			hasMethod = true
		case field == fieldPath && hasMethod:
			r.path, _ = protowire.ConsumeString(value)
		case field == fieldValue && hasMethod:
			r.value, _ = protowire.ConsumeString(value)
		}
	}
	return r, hasMethod
}

func (r v2Request) encode() []byte {
	b := protowire.AppendVarint(protowire.AppendTag(nil, fieldID, protowire.VarintType), r.id)
	for i, text := range []string{r.method, r.path, r.value} {
		b = protowire.AppendString(protowire.AppendTag(b, fieldMethod+protowire.Number(i), protowire.BytesType), text)
	}
	return b
}

// writesKey reports whether r sets one of the keys that users have, which lie under /1.
func (r v2Request) writesKey() bool {
	return (r.method == "PUT" || r.method == "POST") && strings.HasPrefix(r.path, "/1/")
}

// IsV2 reports whether an entry's data is a request to the v2 store, and if so whether it sets a user's key.
func IsV2(data []byte) (isV2, writesKey bool) {
	r, ok := readV2(data)
	return ok, r.writesKey()
}

func (r v2Request) translate() (*Request, error) {
	var member uint64
	if _, err := fmt.Sscanf(r.path, attributesPath, &member); err == nil && r.method == "PUT" {
		var a Attributes
		if err := json.Unmarshal([]byte(r.value), &a); err != nil {
			return nil, fmt.Errorf("a member's name cannot be read: %w", err)
		}
		return &Request{ID: r.id, Command: publish(member, a.Name, a.ClientURLs)}, nil
	}
	switch {
	case r.writesKey():
		return nil, ErrV2Key
	case r.path == versionPath && r.method == "PUT":
		return setSeries(r.id, r.value)
	}
	return &Request{ID: r.id}, nil
}
