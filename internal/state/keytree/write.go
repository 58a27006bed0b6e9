package keytree

import (
	"bytes"
	"unsafe"
)

// editBytes is room on the stack for the usual edit.
const editBytes = 192

// Set gives a key a value at the place that Find returned for it. The key's stamp becomes the higher of its own and
// this one.
func (t *Tree) Set(p *Place, key, value []byte, stamp int64) {
	t.plant()
	added := 1
	if p.Found() {
		added = 0
	}
	var steps [maxHeight]step
	var room [editBytes]byte
	path, leaf := t.ownPath(p, steps[:0], added, stamp)
	t.apply(path, leaf.leaf().setting(p.spot, key, value, room[:0]))
	if leaf.keys > 1 && leaf.leaf().countedBytes() > maxLeafBytes {
		t.bytes -= leafMemory(len(leaf.leaf()))
		t.replace(path, t.packLeaves(leaf.leaf(), leaf.newest))
	}
}

// Remove takes out the key that Find has found at a place.
func (t *Tree) Remove(p *Place) {
	if !p.Found() {
		panic("keytree: a key is missing from its tree")
	}
	var steps [maxHeight]step
	var room [editBytes]byte
	path, leaf := t.ownPath(p, steps[:0], -1, Every)
	if leaf.keys == 0 {
		t.bytes -= leafMemory(len(leaf.leaf()))
		t.replace(path, nil)
		return
	}
	if t.apply(path, leaf.leaf().removal(p.spot.offset, room[:0])); leaf.leafBytes <= maxLeafBytes/4 {
		t.replace(path, []child{{slot: *leaf, unshared: true}})
	}
}

// RemoveRange takes out the keys from one rank up to another. It looks into no leaf but the first and the last.
func (t *Tree) RemoveRange(from, to int) {
	var steps [maxHeight]step
	var old Reader
	var kept Builder
	for left := to - from; left > 0; {
		first := t.findRank(from)
		path, leaf := t.ownPath(&first, steps[:0], 0, Every)
		if skip := first.spot.index; skip > 0 || int(leaf.keys) > left {
			kept.Reset(kept.Page)
			for old.Reset(leaf.leaf(), 0); old.Next(); skip-- {
				if skip > 0 || left == 0 {
					kept.Add(old.Key, old.Value)
				} else {
					left--
				}
			}
			t.bytes -= leafMemory(len(leaf.leaf()))
			t.replace(path, t.packLeaves(kept.Page, leaf.newest))
			continue
		}
		last, whole := path[len(path)-1], 0
		for _, s := range last.slots[last.at:last.n] {
			if int(s.keys) > left {
				break
			}
			left, whole, t.bytes = left-int(s.keys), whole+1, t.bytes-leafMemory(len(s.leaf()))
		}
		t.replaceMany(path, whole, nil)
	}
}

// findRank returns the leaf of a rank that the tree has, and the index in it.
func (t *Tree) findRank(rank int) (p Place) {
	s := &t.root
	for level := range t.height {
		b, at := s.branch(), 0
		for ; rank >= int(b.slots[at].keys); at++ {
			rank -= int(b.slots[at].keys)
		}
		p.children[level], s = uint8(at), &b.slots[at]
	}
	p.spot.index = rank
	return p
}

// SetAll is Set for each entry of a sorted page. Keys that lie close together take a fraction of the time.
func (t *Tree) SetAll(entries Page, stamp int64) { t.merge(entries, true, stamp) }

// RemoveAll takes out those keys of a sorted page that the tree has.
func (t *Tree) RemoveAll(entries Page) { t.merge(entries, false, Every) }

func (t *Tree) merge(entries Page, set bool, stamp int64) {
	var given, old, bounds Reader
	var merged Builder
	var steps [maxHeight]step
	given.Reset(entries, 0)
	for more := given.Next(); more; {
		t.plant()
		first := t.Find(given.Key)
		path, leaf := t.ownPath(&first, steps[:0], 0, stamp)
		bound := upperBound(path, &bounds)
		old.Reset(leaf.leaf(), 0)
		merged.Reset(merged.Page)
		hasOld := old.Next()
		for ; more && (bound == nil || bytes.Compare(given.Key, bound) < 0); more = given.Next() {
			for order := -1; hasOld && order < 0; hasOld = old.Next() {
				if order = bytes.Compare(old.Key, given.Key); order > 0 {
					break
				} else if order < 0 {
					merged.Add(old.Key, old.Value)
				}
			}
			if set {
				merged.Add(given.Key, given.Value)
			}
		}
		for ; hasOld; hasOld = old.Next() {
			merged.Add(old.Key, old.Value)
		}
		t.bytes -= leafMemory(len(leaf.leaf()))
		t.replace(path, t.packLeaves(merged.Page, leaf.newest))
	}
}

// upperBound returns the lowest key that belongs after a path's leaf, or nil.
func upperBound(path []step, r *Reader) []byte {
	for level := len(path) - 1; level >= 0; level-- {
		if s := path[level]; s.at+1 < int(s.n) {
			r.Reset(s.bounds, s.at+1)
			return r.Key
		}
	}
	return nil
}

// plant gives an empty tree an empty leaf, for the write that follows.
func (t *Tree) plant() {
	if t.height == 0 {
		t.setRoot([]child{{slot: slot{newest: Every}}}, 0)
	}
}

// ownPath copies the shared branches on the way to a place, and counts a change below them.
func (t *Tree) ownPath(p *Place, path []step, added int, stamp int64) (_ []step, leaf *slot) {
	s := &t.root
	for level := 0; ; level++ {
		s.keys, s.newest = s.keys+uint32(added), max(s.newest, stamp)
		if level == t.height {
			return path, s
		}
		b := s.branch()
		if b.epoch != t.epoch {
			b = new(*b)
			b.epoch, b.unshared, s.node = t.epoch, 0, unsafe.Pointer(b)
		}
		at := int(p.children[level])
		path, s = append(path, step{b, at}), &b.slots[at]
	}
}

// apply edits the leaf at the end of an owned path, in place if it can. Something must be left of it.
func (t *Tree) apply(path []step, e edit) {
	last := path[len(path)-1]
	s := &last.slots[last.at]
	old := s.leaf()
	size := len(old) - (e.to - e.from) + len(e.with)
	var page Page
	if last.unshared&(1<<last.at) != 0 && leafMemory(size) == leafMemory(len(old)) {
		page = unsafe.Slice(&old[0], size)
	} else {
		page = t.newLeaf(size)
		t.bytes -= leafMemory(len(old))
		copy(page, old[:e.from])
	}
	copy(page[e.from+len(e.with):], old[e.to:])
	copy(page[e.from:], e.with)
	s.node, s.leafBytes = unsafe.Pointer(&page[0]), uint32(size)
	last.unshared |= 1 << last.at
}

func (t *Tree) newLeaf(size int) Page {
	t.bytes += leafMemory(size)
	return make(Page, size, leafMemory(size))
}

// leafMemory rounds a size up as Go's allocator does, so that a leaf can grow into what it takes anyway.
func leafMemory(size int) int64 {
	unit := 128
	switch {
	case size <= 256:
		unit = 16
	case size <= 512:
		unit = 32
	case size <= 768:
		unit = 64
	}
	return int64((size + unit - 1) &^ (unit - 1))
}
