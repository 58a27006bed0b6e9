package kv

// keyTree is a B+tree of histories in the order of their keys, which knows each key's rank. Its zero value is empty.
// A Snapshot shares its nodes, and the tree copies a node before it changes one that is shared.
type keyTree struct {
	root *node // nil if the tree is empty; no node is
	size int
	// epoch marks the nodes that have been made since the last Snapshot.
	epoch uint64
}

// node is a leaf, whose run holds keys, or a branch, whose run holds the first key below each child.
type node struct {
	epoch uint64
	*run
	*branch // nil in a leaf
}

type branch struct {
	children [fanout]*node
	sizes    [fanout]uint32 // the keys below each child
	// ownsRun is false while an older copy of the node has the same run. Most changes below a branch leave that alone.
	ownsRun bool
}

func (t *keyTree) newLeaf() *node {
	both := new(struct {
		node node
		run  run
	})
	both.node = node{epoch: t.epoch, run: &both.run}
	return &both.node
}

func (t *keyTree) newBranch(keys *run, owned bool) *node {
	both := new(struct {
		node   node
		branch branch
	})
	both.node, both.branch.ownsRun = node{epoch: t.epoch, run: keys, branch: &both.branch}, owned
	return &both.node
}

// own returns n, or a copy of it, that may be changed. The run of a branch is still to be had from ownRun.
func (t *keyTree) own(n *node) *node {
	switch {
	case n.epoch == t.epoch:
		return n
	case n.branch == nil:
		leaf := t.newLeaf()
		*leaf.run = *n.run
		return leaf
	}
	copied := t.newBranch(n.run, false)
	copied.children, copied.sizes = n.children, n.sizes
	return copied
}

func (n *node) ownRun() *run {
	if n.branch != nil && !n.ownsRun {
		n.run, n.ownsRun = new(*n.run), true
	}
	return n.run
}

// Snapshot returns the tree as it is now. That must not be changed, and any goroutine may read it.
func (t *keyTree) Snapshot() keyTree {
	t.epoch++
	return *t
}

// Len returns the number of keys.
func (t *keyTree) Len() int { return t.size }

// childFor returns the child of a branch under which key belongs.
func (n *node) childFor(key []byte) int {
	at, found := n.search(key)
	if found {
		return at
	}
	return max(at-1, 0)
}

// Get returns key's history, or nil.
func (t *keyTree) Get(key []byte) *keyHistory {
	n := t.root
	if n == nil {
		return nil
	}
	for n.branch != nil {
		n = n.children[n.childFor(key)]
	}
	if at, found := n.search(key); found {
		return n.keys[at]
	}
	return nil
}

// Rank returns the number of keys below key.
func (t *keyTree) Rank(key []byte) (rank int) {
	n := t.root
	if n == nil {
		return 0
	}
	for n.branch != nil {
		at := n.childFor(key)
		for _, size := range n.sizes[:at] {
			rank += int(size)
		}
		n = n.children[at]
	}
	at, _ := n.search(key)
	return rank + at
}

// Add takes a key that the tree does not have.
func (t *keyTree) Add(h *keyHistory) {
	if t.size++; t.root == nil {
		t.root = t.newLeaf()
		t.root.insert(0, h)
		return
	}
	left := t.own(t.root)
	t.root = left
	if right := t.add(left, h); right != nil {
		t.root = t.newBranch(new(run), true)
		t.root.insertAt(0, left.keys[0], left)
		t.root.insertAt(1, right.keys[0], right)
	}
}

// add returns the node that it split off n, if n was full.
func (t *keyTree) add(n *node, h *keyHistory) (right *node) {
	if n.branch == nil {
		at, _ := n.search(h.key)
		return t.insertOrSplit(n, at, h, nil)
	}
	at := n.childFor(h.key)
	child := t.own(n.children[at])
	n.children[at] = child
	n.sizes[at]++
	split := t.add(child, h)
	n.followFirst(at)
	if split == nil {
		return nil
	}
	n.sizes[at] = child.total()
	return t.insertOrSplit(n, at+1, split.keys[0], split)
}

func (t *keyTree) insertOrSplit(n *node, at int, h *keyHistory, child *node) (right *node) {
	if n.n < fanout {
		n.insertAt(at, h, child)
		return nil
	}
	kept := fanout / 2
	if at == fanout {
		kept = fanout * 3 / 4 // keys often come in order, and then none will join the left side
	}
	if n.branch == nil {
		right = t.newLeaf()
	} else {
		right = t.newBranch(new(run), true)
	}
	right.takeFrom(n, kept)
	if n.ownRun().truncate(kept); n.branch != nil {
		clear(n.children[kept:])
	}
	if at <= kept {
		n.insertAt(at, h, child)
	} else {
		right.insertAt(at-kept, h, child)
	}
	return right
}

// insertAt inserts a key, and in a branch the child that it is the first of.
func (n *node) insertAt(at int, h *keyHistory, child *node) {
	if n.branch != nil {
		copy(n.children[at+1:], n.children[at:n.n])
		copy(n.sizes[at+1:], n.sizes[at:n.n])
		n.children[at], n.sizes[at] = child, child.total()
	}
	n.ownRun().insert(at, h)
}

// takeFrom appends what another node has from a position on.
func (n *node) takeFrom(other *node, at int) {
	if n.branch != nil {
		copy(n.children[n.n:], other.children[at:other.n])
		copy(n.sizes[n.n:], other.sizes[at:other.n])
	}
	n.ownRun().extend(other.run, at)
}

func (n *node) followFirst(at int) {
	if first := n.children[at].keys[0]; first != n.keys[at] {
		n.ownRun().set(at, first)
	}
}

func (n *node) total() (keys uint32) {
	if n.branch == nil {
		return uint32(n.n)
	}
	for _, size := range n.sizes[:n.n] {
		keys += size
	}
	return keys
}

// Remove takes a key that the tree has.
func (t *keyTree) Remove(h *keyHistory) {
	if t.size--; t.size == 0 {
		t.root = nil
		return
	}
	t.root = t.own(t.root)
	t.remove(t.root, h.key)
	for t.root.branch != nil && t.root.n == 1 {
		t.root = t.root.children[0]
	}
}

func (t *keyTree) remove(n *node, key []byte) {
	if n.branch == nil {
		at, found := n.search(key)
		if !found {
			panic("kv: a key is missing from its tree")
		}
		n.remove(at)
		return
	}
	at := n.childFor(key)
	child := t.own(n.children[at])
	n.children[at] = child
	n.sizes[at]--
	if t.remove(child, key); child.n == 0 {
		n.drop(at)
		return
	}
	n.followFirst(at)
	// A small node beside two that it does not fit into wastes little.
	if child.n > fanout/4 {
		return
	}
	for _, left := range [...]int{at - 1, at} {
		if left >= 0 && left+1 < int(n.n) && n.children[left].n+n.children[left+1].n <= fanout*3/4 {
			n.children[left] = t.own(n.children[left])
			n.children[left].takeFrom(n.children[left+1], 0)
			n.sizes[left] += n.sizes[left+1]
			n.drop(left + 1)
			return
		}
	}
}

// drop takes a child out of a branch.
func (n *node) drop(at int) {
	copy(n.children[at:], n.children[at+1:n.n])
	copy(n.sizes[at:], n.sizes[at+1:n.n])
	n.children[n.n-1] = nil
	n.ownRun().remove(at)
}
