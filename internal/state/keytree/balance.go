package keytree

import (
	"bytes"
	"slices"
	"unsafe"
)

// This file has every change to the tree's shape. Each takes a branch apart, changes the list of its children, and
// packs that into as many branches as it needs. Only about one write in fifteen comes here.

// child is a slot outside its branch.
type child struct {
	slot
	bound    []byte // see branch.bounds
	unshared bool
}

// replace puts any number of leaves in the place of the one at the end of an owned path. The first takes its bound.
func (t *Tree) replace(path []step, with []child) { t.replaceMany(path, 1, with) }

// replaceMany is replace for so many neighbours in one branch. Several can only be replaced by none.
func (t *Tree) replaceMany(path []step, count int, with []child) {
	for level, s := range slices.Backward(path) {
		isLeaf := level == len(path)-1
		left := -1
		if len(with) == 1 {
			s.slots[s.at], s.unshared = with[0].slot, s.unshared|1<<s.at
			if left = s.pairToJoin(isLeaf); left < 0 {
				with[0] = child{slot: slotOf(s.branch)}
				continue
			}
		}
		children := t.unpack(s.branch, nil)
		if left >= 0 {
			children = slices.Replace(children, left, left+2, t.join(children[left], children[left+1], isLeaf))
		} else {
			if len(with) > 0 {
				with[0].bound = children[s.at].bound
			}
			children = slices.Replace(children, s.at, s.at+count, with...)
		}
		with, count = t.packBranches(children), 1
	}
	t.setRoot(with, t.height)
}

// setRoot makes the tree of some nodes that have so many levels of branches.
func (t *Tree) setRoot(nodes []child, height int) {
	if len(nodes) == 0 {
		t.root, t.height = slot{}, 0
		return
	}
	for ; len(nodes) > 1 || height == 0; height++ {
		nodes = t.packBranches(nodes)
	}
	for t.root, t.height = nodes[0].slot, height; t.height > 1 && t.root.branch().n == 1; t.height-- {
		t.bytes -= t.root.branch().memory()
		t.root = t.root.branch().slots[0]
	}
}

// pairToJoin returns the first of two children that should become one, or -1. A small node beside two that it does not
// fit into wastes little.
func (s step) pairToJoin(isLeaf bool) int {
	size, most := func(i int) int { return int(s.slots[i].leafBytes) }, maxLeafBytes
	if !isLeaf {
		size, most = func(i int) int { return int(s.slots[i].branch().n) }, fanout
	}
	if size(s.at) > most/4 {
		return -1
	}
	for _, left := range [...]int{s.at - 1, s.at} {
		if left >= 0 && left+1 < int(s.n) && size(left)+size(left+1) <= most*3/4 {
			return left
		}
	}
	return -1
}

func (t *Tree) join(left, right child, isLeaf bool) (both child) {
	if isLeaf {
		var joined Builder
		var r Reader
		for _, leaf := range [...]Page{left.leaf(), right.leaf()} {
			for r.Reset(leaf, 0); r.Next(); {
				joined.Add(r.Key, r.Value)
			}
			t.bytes -= leafMemory(len(leaf))
		}
		both = t.packLeaves(joined.Page, max(left.newest, right.newest))[0]
	} else {
		both = t.packBranches(append(t.unpack(left.branch(), nil), t.unpack(right.branch(), right.bound)...))[0]
	}
	both.bound = left.bound
	return both
}

// unpack takes a branch out of the tree, and returns its children.
func (t *Tree) unpack(b *branch, bound []byte) []child {
	t.bytes -= b.memory()
	children := make([]child, b.n, b.n+1)
	keys := make([]byte, 0, 4*len(b.bounds))
	var r Reader
	r.Reset(b.bounds, 0)
	for i := range children {
		children[i] = child{b.slots[i], bound, b.epoch == t.epoch && b.unshared&(1<<i) != 0}
		if r.Next() {
			keys = append(keys, r.Key...)
			bound = keys[len(keys)-len(r.Key):]
		}
	}
	return children
}

// packBranches spreads children evenly over as few branches as hold them.
func (t *Tree) packBranches(children []child) (branches []child) {
	var bounds Builder
	for left := (len(children) + fanout - 1) / fanout; left > 0; left-- {
		b := &branch{epoch: t.epoch, n: int32(len(children) / left)}
		bounds.Reset(slices.Grow(bounds.Page, 512))
		for i, c := range children[:b.n] {
			if b.slots[i] = c.slot; c.unshared {
				b.unshared |= 1 << i
			}
			if i > 0 {
				bounds.Add(c.bound, nil)
			}
		}
		b.bounds = bytes.Clone(bounds.Page)
		t.bytes += b.memory()
		branches = append(branches, child{slot: slotOf(b), bound: children[0].bound})
		children = children[b.n:]
	}
	return branches
}

func (b *branch) memory() int64 { return branchBytes + leafMemory(len(b.bounds)) }

func slotOf(b *branch) slot {
	s := slot{node: unsafe.Pointer(b), newest: Every}
	for i := range b.slots[:b.n] {
		s.keys, s.newest = s.keys+b.slots[i].keys, max(s.newest, b.slots[i].newest)
	}
	return s
}

// countedBytes returns what counts towards maxLeafBytes of a page that is not empty.
func (p Page) countedBytes() int { return len(p) - min(p.entryAt(0).end, maxFirstBytes) }

// packLeaves copies a sorted page into leaves of about equal size.
func (t *Tree) packLeaves(page Page, newest int64) (leaves []child) {
	share := len(page)
	if share > maxLeafBytes && page.countedBytes() > maxLeafBytes {
		share = page.countedBytes() / (1 + page.countedBytes()/(maxLeafBytes*3/4))
	}
	var r Reader
	var first []byte
	r.Reset(page, 0)
	for start := 0; r.Next(); start = r.offset {
		c := child{slot: slot{newest: newest, keys: 1}, unshared: true}
		if start > 0 {
			c.bound = bytes.Clone(r.Key[:page.entryAt(start).shared+1]) // the shortest that will do
		}
		first = appendEntry(first[:0], 0, r.Key, r.Value)
		second := r.offset
		end := second + share - max(len(first)-maxFirstBytes, 0)
		for ; r.offset < len(page) && (r.offset+page.entryAt(r.offset).end)/2 < end; c.keys++ {
			r.Next()
		}
		leaf := t.newLeaf(len(first) + r.offset - second)
		copy(leaf[copy(leaf, first):], page[second:r.offset])
		c.node, c.leafBytes = unsafe.Pointer(&leaf[0]), uint32(len(leaf))
		leaves = append(leaves, c)
	}
	return leaves
}
