package kv

import (
	"sync/atomic"
	"unsafe"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/encoding/protowire"
)

// keyHistory is one key and its records, like etcd's keyIndex.
type keyHistory struct {
	key    []byte
	newest atomic.Pointer[record]
}

// newHistory copies key. One of a usual length shares the history's allocation: a look at the key then misses the
// cache once and not twice, and the collector has one object less to find.
func newHistory(key []byte) *keyHistory {
	var h *keyHistory
	var room []byte
	switch n := len(key); {
	case n <= 32:
		both := new(withKey[[32]byte])
		h, room = &both.keyHistory, both.room[:]
	case n <= 48:
		both := new(withKey[[48]byte])
		h, room = &both.keyHistory, both.room[:]
	case n <= 64:
		both := new(withKey[[64]byte])
		h, room = &both.keyHistory, both.room[:]
	case n <= 96:
		both := new(withKey[[96]byte])
		h, room = &both.keyHistory, both.room[:]
	default:
		h, room = new(keyHistory), make([]byte, n)
	}
	h.key = room[:copy(room, key):len(key)]
	return h
}

type withKey[Room any] struct {
	keyHistory
	room Room
}

// record is one change to a key. There is one for each revision of each key, so it is kept to 64 bytes. Only its
// atomic fields change once it is linked in.
type record struct {
	of   *keyHistory
	prev atomic.Pointer[record] // cleared by Collect
	data atomic.Pointer[byte]   // the encoding, while it is cached; a slice would cost an allocation or a lock

	mod, create, version, lease int64 // a tombstone has only mod
	sub                         uint32
	valueLen                    uint32
}

// live reports whether r exists and is not a tombstone.
func (r *record) live() bool { return r != nil && r.version != 0 }

// weight is what r counts towards the quota.
func (r *record) weight() int64 { return int64(len(r.of.key)) + int64(r.valueLen) }

// cached returns r's encoding, or nil if it is only on disk.
func (r *record) cached() []byte {
	p := r.data.Load()
	if p == nil {
		return nil
	}
	return unsafe.Slice(p, r.encodedSize())
}

// The tags of mvccpb.KeyValue's fields.
const (
	tagKey     = 1<<3 | byte(protowire.BytesType)
	tagCreate  = 2<<3 | byte(protowire.VarintType)
	tagMod     = 3<<3 | byte(protowire.VarintType)
	tagVersion = 4<<3 | byte(protowire.VarintType)
	tagValue   = 5<<3 | byte(protowire.BytesType)
	tagLease   = 6<<3 | byte(protowire.VarintType)
)

func (r *record) encodedSize() int { return r.keyOnlySize() + bytesSize(int(r.valueLen)) }

func (r *record) keyOnlySize() int {
	return bytesSize(len(r.of.key)) + numberSize(r.create) + numberSize(r.mod) + numberSize(r.version) + numberSize(r.lease)
}

// encode returns r as an mvccpb.KeyValue, in the very bytes that protobuf gives, because HashKV is taken over them.
func (r *record) encode(value []byte) []byte {
	return r.appendEncoded(make([]byte, 0, r.keyOnlySize()+bytesSize(len(value))), value)
}

func (r *record) appendEncoded(b, value []byte) []byte {
	b = appendBytes(b, tagKey, r.of.key)
	b = appendNumber(b, tagCreate, r.create)
	b = appendNumber(b, tagMod, r.mod)
	b = appendNumber(b, tagVersion, r.version)
	b = appendBytes(b, tagValue, value)
	return appendNumber(b, tagLease, r.lease)
}

// valueIn returns the value within r's encoding.
func (r *record) valueIn(encoded []byte) []byte {
	if r.valueLen == 0 {
		return nil
	}
	end := len(encoded) - numberSize(r.lease)
	return encoded[end-int(r.valueLen) : end : end]
}

func (r *record) fill(kv *mvccpb.KeyValue, value []byte) *mvccpb.KeyValue {
	kv.Key, kv.Value = r.of.key, value
	kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease = r.create, r.mod, r.version, r.lease
	return kv
}

func numberSize(n int64) int {
	if n == 0 {
		return 0
	}
	return 1 + protowire.SizeVarint(uint64(n))
}

func bytesSize(n int) int {
	if n == 0 {
		return 0
	}
	return 1 + protowire.SizeBytes(n)
}

func appendNumber(b []byte, tag byte, n int64) []byte {
	if n == 0 {
		return b
	}
	return protowire.AppendVarint(append(b, tag), uint64(n))
}

func appendBytes(b []byte, tag byte, v []byte) []byte {
	if len(v) == 0 {
		return b
	}
	return protowire.AppendBytes(append(b, tag), v)
}
