package watch

import (
	"bytes"
	"cmp"
)

// span is a range of keys.
type span struct {
	key string
	end string // excluded; oneKey and noEnd are special, as in a request
}

const (
	oneKey = ""
	noEnd  = "\x00"
)

func (s span) compare(other span) int {
	return cmp.Or(cmp.Compare(s.key, other.key), cmp.Compare(s.end, other.end))
}

func (s span) contains(key []byte) bool {
	return string(key) == s.key || s.end != oneKey && string(key) > s.key && before(key, s.end)
}

// index finds the values whose span holds a key, in time that does not depend on how many others there are.
// Single keys are in a map, and ranges in an AVL tree in which each node knows the highest end below it.
type index[T any] struct {
	keys   map[string]*node[T]
	ranges *node[T]
}

// node holds all the entries of one span.
type node[T any] struct {
	span
	entries []*entry[T]

	left, right *node[T]
	height      int
	highestEnd  string

	// Most spans have one entry. It lies here, which leaves the garbage collector a third of the objects to walk.
	first      entry[T]
	firstEntry [1]*entry[T]
}

// entry is a value in an index, and the handle by which it is removed.
type entry[T any] struct {
	value    T
	node     *node[T]
	position int
}

func (x *index[T]) empty() bool { return len(x.keys) == 0 && x.ranges == nil }

func (x *index[T]) add(s span, value T) *entry[T] {
	n := x.find(s)
	if n == nil {
		n = &node[T]{span: s}
		n.first, n.firstEntry[0] = entry[T]{value: value, node: n}, &n.first
		n.entries = n.firstEntry[:]
		x.link(n)
		return &n.first
	}
	e := &entry[T]{value: value, node: n, position: len(n.entries)}
	n.entries = append(n.entries, e)
	return e
}

func (x *index[T]) link(n *node[T]) {
	if n.end != oneKey {
		x.ranges = x.ranges.insert(n)
		return
	}
	if x.keys == nil {
		x.keys = map[string]*node[T]{}
	}
	x.keys[n.key] = n
}

func (x *index[T]) remove(e *entry[T]) {
	n, last := e.node, len(e.node.entries)-1
	n.entries[e.position] = n.entries[last]
	n.entries[e.position].position = e.position
	n.entries[last] = nil
	n.entries = n.entries[:last]
	*e = entry[T]{} // if it lies in the node, it would keep its value alive
	switch {
	case last > 0:
	case n.end == oneKey:
		delete(x.keys, n.key)
	default:
		x.ranges = x.ranges.without(n.span)
	}
}

func (x *index[T]) find(s span) *node[T] {
	if s.end == oneKey {
		return x.keys[s.key]
	}
	n := x.ranges
	for n != nil && n.span != s {
		if s.compare(n.span) < 0 {
			n = n.left
		} else {
			n = n.right
		}
	}
	return n
}

// match calls fn with each value whose span holds key.
func (x *index[T]) match(key []byte, fn func(T)) {
	x.matchSpans(key, func(entries []*entry[T]) {
		for _, e := range entries {
			fn(e.value)
		}
	})
}

// matchSpans calls fn with the entries of each span that holds key.
func (x *index[T]) matchSpans(key []byte, fn func([]*entry[T])) {
	if n := x.keys[string(key)]; n != nil {
		fn(n.entries)
	}
	x.ranges.match(key, fn)
}

func (n *node[T]) match(key []byte, fn func([]*entry[T])) {
	for ; n != nil && before(key, n.highestEnd); n = n.right {
		n.left.match(key, fn)
		if string(key) < n.key {
			return
		}
		if before(key, n.end) {
			fn(n.entries)
		}
	}
}

func before(key []byte, end string) bool { return end == noEnd || string(key) < end }

func isEmptyRange(key, end []byte) bool {
	return string(end) != oneKey && string(end) != noEnd && bytes.Compare(key, end) >= 0
}

func (n *node[T]) insert(added *node[T]) *node[T] {
	switch {
	case n == nil:
		n = added
	case added.compare(n.span) < 0:
		n.left = n.left.insert(added)
	default:
		n.right = n.right.insert(added)
	}
	return n.balanced()
}

// without removes a span that is in the tree.
func (n *node[T]) without(s span) *node[T] {
	switch order := s.compare(n.span); {
	case order < 0:
		n.left = n.left.without(s)
	case order > 0:
		n.right = n.right.without(s)
	case n.right == nil:
		return n.left
	default:
		// Entries point at their node, so the successor itself moves up, not its contents.
		successor := n.right
		for successor.left != nil {
			successor = successor.left
		}
		successor.right = n.right.without(successor.span)
		successor.left = n.left
		n = successor
	}
	return n.balanced()
}

func (n *node[T]) balanced() *node[T] {
	switch n.lean() {
	case 2:
		if n.right.lean() < 0 {
			n.right = n.right.rotateRight()
		}
		return n.rotateLeft()
	case -2:
		if n.left.lean() > 0 {
			n.left = n.left.rotateLeft()
		}
		return n.rotateRight()
	}
	return n.refreshed()
}

func (n *node[T]) rotateLeft() *node[T] {
	top := n.right
	n.right = top.left
	top.left = n.refreshed()
	return top.refreshed()
}

func (n *node[T]) rotateRight() *node[T] {
	top := n.left
	n.left = top.right
	top.right = n.refreshed()
	return top.refreshed()
}

func (n *node[T]) refreshed() *node[T] {
	n.height = 1 + max(n.left.depth(), n.right.depth())
	n.highestEnd = n.end
	for _, child := range [...]*node[T]{n.left, n.right} {
		if child != nil && n.highestEnd != noEnd && (child.highestEnd == noEnd || child.highestEnd > n.highestEnd) {
			n.highestEnd = child.highestEnd
		}
	}
	return n
}

func (n *node[T]) lean() int { return n.right.depth() - n.left.depth() }

func (n *node[T]) depth() int {
	if n == nil {
		return 0
	}
	return n.height
}
