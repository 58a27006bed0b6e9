// Package keytree is a B+tree from keys to small values, for indexes of many millions of keys.
//
// A leaf is one Page, with no pointer in it, so the garbage collector has one object to mark for some thirty keys and
// nothing to read. A leaf takes only the memory that it fills. A branch knows how many keys lie below each child, which
// gives a rank in one descent, and the highest stamp that was set below it, which lets a walk skip what has not changed.
//
// One goroutine changes a Tree. A Snapshot shares its nodes, and the tree copies a node before it changes a shared one.
package keytree

import "unsafe"

const (
	// maxLeafBytes bounds a leaf of several entries. Each write copies a leaf, and each leaf costs its branch some 50 bytes.
	maxLeafBytes = 960
	// maxFirstBytes of a leaf's first entry do not count towards that, or keys with a long prefix could not share it.
	maxFirstBytes = 8 << 10
	// fanout makes a branch just fit an allocation of branchBytes.
	fanout      = 29
	branchBytes = 768
	maxHeight   = 16
)

// Tree is a sorted map. Its zero value is empty.
type Tree struct {
	root   slot // of a branch, unless the tree is empty
	height int  // the levels of branches
	bytes  int64
	// epoch marks the branches that have been made since the last Snapshot.
	epoch uint64
}

// slot is what a branch knows of a child. A write copies one branch at each level, so it is kept small: the child's
// kind follows from its depth.
type slot struct {
	node      unsafe.Pointer // a *branch, or the first byte of a leaf
	newest    int64          // no stamp below it is higher
	keys      uint32
	leafBytes uint32
}

func (s *slot) branch() *branch { return (*branch)(s.node) }

func (s *slot) leaf() Page { return unsafe.Slice((*byte)(s.node), s.leafBytes) }

type branch struct {
	// bounds has, for each child but the first, a key that is above all before the child and not above any in it.
	bounds Page
	epoch  uint64
	// unshared has a bit for each leaf that was made in the branch's epoch.
	unshared uint32
	n        int32
	slots    [fanout]slot
}

func (b *branch) childFor(key []byte) int {
	at := b.bounds.search(key)
	if at.found {
		return at.index + 1
	}
	return at.index
}

// Snapshot returns the tree as it is now. That must not be changed, and any goroutine may read it.
func (t *Tree) Snapshot() Tree {
	t.epoch++
	return *t
}

// Len returns the number of keys.
func (t *Tree) Len() int { return int(t.root.keys) }

// Bytes returns the memory that the tree takes.
func (t *Tree) Bytes() int64 { return t.bytes }

// A Place is where a key is or belongs. It is valid until the tree changes.
type Place struct {
	// Value is the key's, if it was Found.
	Value []byte

	children [maxHeight]uint8
	spot     spot
}

// Found reports whether the tree has the key.
func (p *Place) Found() bool { return p.spot.found }

// Find looks a key up.
func (t *Tree) Find(key []byte) (p Place) {
	s := &t.root
	for level := range t.height {
		b := s.branch()
		at := b.childFor(key)
		p.children[level], s = uint8(at), &b.slots[at]
	}
	leaf := s.leaf()
	if p.spot = leaf.search(key); p.spot.found {
		e := leaf.entryAt(p.spot.offset)
		p.Value = leaf[e.value:e.end:e.end]
	}
	return p
}

// KeyAt returns the key of a rank that the tree has.
func (t *Tree) KeyAt(rank int) []byte {
	p, s := t.findRank(rank), &t.root
	for _, at := range p.children[:t.height] {
		s = &s.branch().slots[at]
	}
	var r Reader
	r.Reset(s.leaf(), p.spot.index)
	r.Next()
	return r.Key
}

// Rank returns the number of keys below key.
func (t *Tree) Rank(key []byte) (rank int) {
	s := &t.root
	for range t.height {
		b := s.branch()
		at := b.childFor(key)
		for i := range b.slots[:at] {
			rank += int(b.slots[i].keys)
		}
		s = &b.slots[at]
	}
	return rank + s.leaf().search(key).index
}

// CountNewer returns how many of the keys from one rank up to another a cursor for stamps above after goes through.
func (t *Tree) CountNewer(from, to int, after int64) int {
	return t.root.countNewer(t.height, from, to, after)
}

func (s *slot) countNewer(height, from, to int, after int64) (n int) {
	from, to = max(from, 0), min(to, int(s.keys))
	switch {
	case s.newest <= after || from >= to:
		return 0
	case height == 0:
		return to - from
	}
	b := s.branch()
	for i := range b.slots[:b.n] {
		child := &b.slots[i]
		n += child.countNewer(height-1, from, to, after)
		from, to = from-int(child.keys), to-int(child.keys)
	}
	return n
}
