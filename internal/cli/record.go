package cli

import (
	"strings"
	"unicode/utf8"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// A keyRecord is one version of a key in --json. Bytes that are not UTF-8 come
// in the _base64 field, in place of the other.
type keyRecord struct {
	// Type is put or delete, in a watch or a history.
	Type           string  `json:"type,omitempty"`
	Key            *string `json:"key,omitempty"`
	KeyBase64      []byte  `json:"key_base64,omitempty"`
	Value          *string `json:"value,omitempty"`
	ValueBase64    []byte  `json:"value_base64,omitempty"`
	ModRevision    int64   `json:"mod_revision"`
	CreateRevision int64   `json:"create_revision,omitempty"`
	Version        int64   `json:"version,omitempty"`
	Lease          string  `json:"lease,omitempty"`
}

// An eventRecord is one change in a watch or a history.
type eventRecord struct {
	keyRecord
	stampRecord
}

func textOrBytes(b []byte) (*string, []byte) {
	if !utf8.Valid(b) {
		return nil, b
	}
	return new(string(b)), nil
}

func newKeyRecord(kv *mvccpb.KeyValue, withValue bool) keyRecord {
	r := keyRecord{ModRevision: kv.ModRevision, CreateRevision: kv.CreateRevision, Version: kv.Version, Lease: optionalID(uint64(kv.Lease))}
	if r.Key, r.KeyBase64 = textOrBytes(kv.Key); withValue {
		r.Value, r.ValueBase64 = textOrBytes(kv.Value)
	}
	return r
}

func newEventRecord(e *clientv3.Event, stamp stampRecord) eventRecord {
	r := newKeyRecord(e.Kv, e.Type == mvccpb.PUT)
	r.Type = strings.ToLower(e.Type.String())
	return eventRecord{r, stamp}
}

// keySpan turns KEY, KEY END or KEY with --prefix into a range. Its end is empty for a single key.
func keySpan(args []string, prefix bool) (key, end string, err error) {
	switch key = args[0]; {
	case prefix && len(args) > 1:
		return "", "", usageErrorf("give END or --prefix, not both")
	case prefix && key == "":
		return "\x00", "\x00", nil
	case prefix:
		return key, clientv3.GetPrefixRangeEnd(key), nil
	case key == "":
		return "", "", usageErrorf("a key cannot be empty")
	case len(args) > 1 && args[1] <= key:
		return "", "", usageErrorf("END (%q) must come after KEY (%q)", args[1], key)
	case len(args) > 1:
		return key, args[1], nil
	}
	return key, "", nil
}
