package kv

import (
	"math"

	"go.etcd.io/etcd/api/v3/mvccpb"
)

// Change is one put or deletion. Only the methods that return an error may read the disk, and those need the view
// that the change came from to be open still.
type Change struct {
	view *View
	rec  *record
}

// Changes calls fn, in order and until it returns false, with each change of the revisions from from to to. It fails
// with ErrCompacted if from is below OldestChange. All but the latest changes are read from disk.
func (v *View) Changes(from, to int64, fn func(Change) bool) error {
	if from < v.floor {
		return ErrCompacted
	}
	return v.changesBetween(recordID{mod: from}, recordID{to, math.MaxInt64}, fn)
}

// ChangesWithin is Changes for the sub-revisions from first to last of one revision, which is not below OldestChange.
func (v *View) ChangesWithin(revision, first, last int64, fn func(Change) bool) error {
	return v.changesBetween(recordID{revision, first}, recordID{revision, last}, fn)
}

func (v *View) changesBetween(first, last recordID, fn func(Change) bool) error {
	if first.mod = max(first.mod, 0); first.compare(last) > 0 {
		return nil
	}
	if v.recent.has(first) {
		v.recent.each(first, func(r *record) bool { return r.compare(last) <= 0 && fn(Change{v, r}) })
		return nil
	}
	var copies recordArena
	from := first.rowKey()
	err := v.scanRows(from[:], last.mod, func(r *record, _ *reader) error {
		if r.compare(last) > 0 || !fn(Change{v, copies.copyOf(r)}) {
			return errEndScan
		}
		return nil
	})
	if err != nil {
		return &DiskError{err}
	}
	return nil
}

// Key returns the key that changed.
func (c Change) Key() []byte { return c.rec.key }

// Revision returns the revision of the change.
func (c Change) Revision() int64 { return c.rec.mod }

// Sub returns the change's sub-revision.
func (c Change) Sub() int64 { return c.rec.sub }

// Deleted reports whether the change deleted its key.
func (c Change) Deleted() bool { return !c.rec.live() }

// Size returns the length of Encoded.
func (c Change) Size() int { return c.rec.encodedSize() }

// Encoded returns KeyValue in protobuf's encoding.
func (c Change) Encoded() ([]byte, error) { return c.view.encodedOnce(c.rec) }

// KeyValue returns the key as the change left it. That of a deletion has only the key and the revision.
func (c Change) KeyValue() (*mvccpb.KeyValue, error) {
	encoded, err := c.Encoded()
	if err != nil {
		return nil, err
	}
	return c.rec.fillFrom(new(mvccpb.KeyValue), encoded), nil
}

// prev returns the key's record at the revision before the change. It is not live if that is compacted.
func (c Change) prev() record {
	prev := *c.rec
	switch {
	case prev.mod <= c.view.floor || prev.version == 1:
		return record{}
	case prev.undo == 0:
		return c.view.get(prev.key, prev.mod-1)
	}
	c.view.undo.rewind(&prev.numbers, prev.mod-1)
	return prev
}

// PrevSize returns the length of PrevEncoded.
func (c Change) PrevSize() int {
	if prev := c.prev(); prev.live() {
		return prev.encodedSize()
	}
	return 0
}

// PrevEncoded is Encoded for the key as it was before the change. It is nil if there was none, or that is compacted.
func (c Change) PrevEncoded() ([]byte, error) {
	if prev := c.prev(); prev.live() {
		return c.view.encodedOnce(&prev)
	}
	return nil, nil
}
