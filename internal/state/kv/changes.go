package kv

import (
	"sort"

	"go.etcd.io/etcd/api/v3/mvccpb"
)

// Change is one put or deletion. Only the methods that return an error may read the disk, and those need the view
// that the change came from to be open still.
type Change struct {
	view *View
	rec  *record
}

// Changes calls fn, in order and until it returns false, with each change of the revisions from from to to. It fails
// with ErrCompacted if from is below OldestChange.
func (v *View) Changes(from, to int64, fn func(Change) bool) error {
	if from < v.floor {
		return ErrCompacted
	}
	for i := v.changes.search(from); i < v.changes.len(); i++ {
		if r := v.changes.at(i); r.mod > to || !fn(Change{v, r}) {
			break
		}
	}
	return nil
}

// ChangesWithin is Changes for the sub-revisions from first to last of one revision, which is not below OldestChange.
func (v *View) ChangesWithin(revision, first, last int64, fn func(Change) bool) {
	start := sort.Search(v.changes.len(), func(i int) bool {
		r := v.changes.at(i)
		return r.mod > revision || r.mod == revision && int64(r.sub) >= first
	})
	for i := start; i < v.changes.len(); i++ {
		if r := v.changes.at(i); r.mod > revision || int64(r.sub) > last || !fn(Change{v, r}) {
			break
		}
	}
}

// Key returns the key that changed.
func (c Change) Key() []byte { return c.rec.of.key }

// Revision returns the revision of the change.
func (c Change) Revision() int64 { return c.rec.mod }

// Sub returns the change's sub-revision.
func (c Change) Sub() int64 { return int64(c.rec.sub) }

// Deleted reports whether the change deleted its key.
func (c Change) Deleted() bool { return !c.rec.live() }

// Size returns the length of Encoded.
func (c Change) Size() int { return c.rec.encodedSize() }

// Encoded returns KeyValue in protobuf's encoding.
func (c Change) Encoded() ([]byte, error) { return c.view.encoded(c.rec) }

// KeyValue returns the key as the change left it. That of a deletion has only the key and the revision.
func (c Change) KeyValue() (*mvccpb.KeyValue, error) { return c.view.keyValue(c.rec) }

// prev returns the key's live record at the revision before the change, or nil.
func (c Change) prev() *record {
	if c.rec.mod <= c.view.floor || c.rec.version == 1 {
		return nil
	}
	prev := c.rec.prev.Load()
	for prev != nil && prev.mod == c.rec.mod { // imported history can change a key twice in a revision
		prev = prev.prev.Load()
	}
	if !prev.live() {
		return nil
	}
	return prev
}

// PrevSize returns the length of PrevEncoded.
func (c Change) PrevSize() int {
	if prev := c.prev(); prev != nil {
		return prev.encodedSize()
	}
	return 0
}

// PrevEncoded is Encoded for the key as it was before the change. It is nil if there was none, or that is compacted.
func (c Change) PrevEncoded() ([]byte, error) {
	if prev := c.prev(); prev != nil {
		return c.view.encoded(prev)
	}
	return nil, nil
}
