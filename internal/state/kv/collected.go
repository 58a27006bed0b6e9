package kv

import (
	"bytes"
	"math/bits"

	"github.com/cespare/xxhash/v2"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/keytree"
)

// forgetCollected takes out of a saved index the keys whose records a later compaction has deleted. The tombstones that
// would have told of that may be gone too. It reports whether the store, up to the index's revision, has no record that
// the index does not know.
func (x *index) forgetCollected(disk *pebblestore.Snapshot) (bool, error) {
	stored := newIDFilter(x.records)
	err := (&View{disk: disk}).scanRows(nil, x.revision, func(r *record, _ *reader) error {
		if stored.add(r.recordID); stored.count > x.records {
			return errEndScan
		}
		return nil
	})
	if err != nil {
		return false, err
	}
	for from := []byte{}; from != nil; {
		from = x.forgetAbsent(from, stored)
	}
	return int64(x.live.Len())+x.countPast(stored) == stored.count, nil
}

// forgetAbsent takes out a page of the live keys whose records are not stored. It returns the key to go on from, or nil.
func (x *index) forgetAbsent(from []byte, stored *idFilter) (next []byte) {
	var c keytree.Cursor
	var gone keytree.Builder
	var r record
	for c.Seek(&x.live, from, keytree.Every); c.Next(); {
		if len(gone.Page) >= tombstonePageBytes {
			next = bytes.Clone(c.Key)
			break
		}
		if r.unpack(c.Value); stored.has(r.recordID) {
			continue
		}
		r.key = c.Key
		gone.Add(r.key, nil)
		x.reattach(r.key, r.lease, 0)
		x.records, x.size = x.records-1, x.size-r.weight()
		x.liveKeyBytes, x.liveValueBytes = x.liveKeyBytes-int64(len(r.key)), x.liveValueBytes-int64(r.valueLen)
	}
	x.live.RemoveAll(gone.Page)
	return next
}

// countPast returns how many of the stored records are in the undo log. Collect deletes those, whether they are stored or not.
func (x *index) countPast(stored *idFilter) (n int64) {
	var e undoEntry
	for at := x.undo.start; at < x.undo.end; at = e.next {
		if x.undo.read(at, &e); e.prev.live() && stored.has(e.prev.recordID) {
			n++
		}
		if e.deletes && stored.has(e.recordID) {
			n++
		}
	}
	return n
}

// idFilter is a set of IDs in six bytes each. It takes about one absent ID in a billion for present, which makes a
// count of the present ones come out too high.
type idFilter struct {
	fingerprints []uint32 // an open hash table
	count        int64
}

// newIDFilter has room for one ID more than most.
func newIDFilter(most int64) *idFilter {
	return &idFilter{fingerprints: make([]uint32, most+most/2+2)}
}

// find returns the slot that has the ID's fingerprint, or else the free one where it belongs.
func (f *idFilter) find(id recordID) (slot *uint32, fingerprint uint32) {
	key, size := id.rowKey(), uint64(len(f.fingerprints))
	hash := xxhash.Sum64(key[:])
	at, _ := bits.Mul64(hash, size)
	for fingerprint = max(uint32(hash), 1); f.fingerprints[at] != 0 && f.fingerprints[at] != fingerprint; {
		if at++; at == size {
			at = 0
		}
	}
	return &f.fingerprints[at], fingerprint
}

func (f *idFilter) add(id recordID) {
	slot, fingerprint := f.find(id)
	*slot, f.count = fingerprint, f.count+1
}

func (f *idFilter) has(id recordID) bool {
	slot, _ := f.find(id)
	return *slot != 0
}
