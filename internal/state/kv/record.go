package kv

import (
	"bytes"
	"cmp"
	"encoding/binary"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/encoding/protowire"
)

// recordID is a record's revision and sub-revision.
type recordID struct{ mod, sub int64 }

func (id recordID) before(other recordID) bool {
	return id.mod < other.mod || id.mod == other.mod && id.sub < other.sub
}

func (id recordID) compare(other recordID) int {
	return cmp.Or(cmp.Compare(id.mod, other.mod), cmp.Compare(id.sub, other.sub))
}

// numbers is all of a record but its key and value. A tombstone has only an ID and undo. Those of no record are zero.
type numbers struct {
	recordID
	create, version, lease int64
	// undo is where the undo log has the record before this one. It is zero if there was none, or this came from disk.
	undo     undoPosition
	valueLen uint32
}

// record is one change to a key, unpacked. A function that is passed one may keep neither it nor its key.
type record struct {
	key []byte
	numbers
}

// maxNumbersBytes is the most that pack appends.
const maxNumbersBytes = 5*binary.MaxVarintLen64 + 2*binary.MaxVarintLen32

// pack appends n as the index holds it.
func (n *numbers) pack(b []byte) []byte {
	b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(n.mod)), uint64(n.sub))
	b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(n.undo)), uint64(n.version))
	if !n.live() {
		return b
	}
	b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(n.mod-n.create)), uint64(n.lease))
	return binary.AppendUvarint(b, uint64(n.valueLen))
}

// unpack undoes pack, and returns what follows.
func (n *numbers) unpack(b varints) varints {
	*n = numbers{}
	n.mod, n.sub = b.next(), b.next()
	if n.undo, n.version = undoPosition(b.next()), b.next(); n.live() {
		n.create, n.lease, n.valueLen = n.mod-b.next(), b.next(), uint32(b.next())
	}
	return b
}

// varints are the index's own bytes, which need no check.
type varints []byte

func (b *varints) next() int64 {
	var n uint64
	for i := 0; ; i++ {
		c := (*b)[i]
		if n |= uint64(c&0x7f) << (7 * i & 63); c < 0x80 {
			*b = (*b)[i+1:]
			return int64(n)
		}
	}
}

func (n *numbers) exists() bool { return n.mod != 0 }

// live reports whether the record exists and is not a tombstone.
func (n *numbers) live() bool { return n.version != 0 }

// sameRow reports whether two records of one key are the same on disk.
func (n numbers) sameRow(other numbers) bool {
	n.undo = other.undo
	return n == other
}

// weight is what r counts towards the quota.
func (r *record) weight() int64 { return int64(len(r.key)) + int64(r.valueLen) }

func (r *record) clone() *record { return &record{bytes.Clone(r.key), r.numbers} }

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
	return bytesSize(len(r.key)) + numberSize(r.create) + numberSize(r.mod) + numberSize(r.version) + numberSize(r.lease)
}

// encode returns r as an mvccpb.KeyValue, in the very bytes that protobuf gives, because HashKV is taken over them.
func (r *record) encode(value []byte) []byte {
	return r.appendEncoded(make([]byte, 0, r.keyOnlySize()+bytesSize(len(value))), value)
}

func (r *record) appendEncoded(b, value []byte) []byte {
	b = appendBytes(b, tagKey, r.key)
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

// fill makes kv r with a value. It shares r's key.
func (r *record) fill(kv *mvccpb.KeyValue, value []byte) *mvccpb.KeyValue {
	kv.Key, kv.Value = r.key, value
	kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease = r.create, r.mod, r.version, r.lease
	return kv
}

// fillFrom makes kv r, with the key and the value that lie in its encoding.
func (r *record) fillFrom(kv *mvccpb.KeyValue, encoded []byte) *mvccpb.KeyValue {
	end := bytesSize(len(r.key))
	r.fill(kv, r.valueIn(encoded)).Key = encoded[end-len(r.key) : end : end]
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
