package keytree

import (
	"bytes"
	"iter"
	"unsafe"
)

// A Leaf is a part of a tree, as it is saved.
type Leaf struct {
	Page Page
	// Bound is above all the keys before the leaf, and not above any in it. The first leaf has none.
	Bound  []byte
	Keys   int
	Newest int64
}

// Leaves yields them in order. A Bound is valid only during the call.
func (t *Tree) Leaves() iter.Seq[Leaf] {
	return func(yield func(Leaf) bool) {
		if t.height > 0 {
			t.root.eachLeaf(t.height, nil, yield)
		}
	}
}

func (s *slot) eachLeaf(height int, bound []byte, yield func(Leaf) bool) bool {
	if height == 0 {
		return yield(Leaf{s.leaf(), bound, int(s.keys), s.newest})
	}
	b := s.branch()
	var bounds Reader
	bounds.Reset(b.bounds, 0)
	for i := range b.slots[:b.n] {
		if !b.slots[i].eachLeaf(height-1, bound, yield) {
			return false
		}
		bounds.Next()
		bound = bounds.Key
	}
	return true
}

// A Loader makes a tree again from its leaves. It does not look into them. Its zero value is ready.
type Loader struct {
	tree             Tree
	leaves, branches []child
}

// Add copies the next leaf, which is not empty.
func (l *Loader) Add(leaf Leaf) {
	page := l.tree.newLeaf(len(leaf.Page))
	copy(page, leaf.Page)
	s := slot{unsafe.Pointer(&page[0]), leaf.Newest, uint32(leaf.Keys), uint32(len(page))}
	// Full branches would all split at the first writes.
	if l.leaves = append(l.leaves, child{s, bytes.Clone(leaf.Bound), true}); len(l.leaves) == fanout*3/4 {
		l.pack()
	}
}

func (l *Loader) pack() {
	l.branches, l.leaves = append(l.branches, l.tree.packBranches(l.leaves)...), l.leaves[:0]
}

// Tree returns the result.
func (l *Loader) Tree() Tree {
	l.pack()
	l.tree.setRoot(l.branches, 1)
	return l.tree
}
