package auth

import (
	"bytes"

	"github.com/cespare/xxhash/v2"
)

// coverage says how many ranges hold each key. Adding a range, taking one away, and finding how far the ranges reach
// together all take logarithmic time, however they overlap.
//
// It is a treap of the keys at which that number changes, and nil holds no range. A change copies the nodes on its
// path, so an older coverage stays as it was.
type coverage struct {
	key         []byte
	step        int // the ranges that start at key, less those that end there
	priority    uint64
	left, right *coverage
	// sum is of all steps in the subtree, and least is the lowest that it gets to as they are added in key order.
	sum, least int
}

// count adds step ranges from start up to end. A nil end lies beyond all keys.
func (c *coverage) count(start, end []byte, step int) *coverage {
	if end != nil {
		c = c.shift(end, -step)
	}
	return c.shift(start, step)
}

// reach reports whether a range holds key, and if so the next key that none holds, or nil if there is none.
func (c *coverage) reach(key []byte) (end []byte, held bool) {
	ranges := 0
	for n := c; n != nil; {
		if bytes.Compare(n.key, key) > 0 {
			n = n.left
		} else {
			ranges, n = ranges+n.left.total()+n.step, n.right
		}
	}
	if ranges == 0 {
		return nil, false
	}
	return c.gapAfter(key, 0), true
}

// touches reports whether a range holds any key from start up to end, which is given in etcd's way.
func (c *coverage) touches(start, end []byte) bool {
	if _, held := c.reach(start); held {
		return true
	}
	for n := c; n != nil; { // the next step is where a range starts
		if bytes.Compare(n.key, start) <= 0 {
			n = n.right
		} else if openEnded(end) || bytes.Compare(n.key, end) < 0 {
			return true
		} else {
			n = n.left
		}
	}
	return false
}

// gapAfter returns the first key beyond key at which no range is left. Before is the sum of the steps left of c.
func (c *coverage) gapAfter(key []byte, before int) []byte {
	if c == nil || before+c.least > 0 {
		return nil
	}
	here := before + c.left.total() + c.step
	if bytes.Compare(c.key, key) > 0 {
		if gap := c.left.gapAfter(key, before); gap != nil {
			return gap
		}
		if here == 0 {
			return c.key
		}
	}
	return c.right.gapAfter(key, here)
}

func (c *coverage) total() int {
	if c == nil {
		return 0
	}
	return c.sum
}

func (c *coverage) shift(key []byte, step int) *coverage {
	if c == nil {
		return coverage{key: key, step: step, priority: xxhash.Sum64(key)}.over(nil, nil)
	}
	switch order := bytes.Compare(key, c.key); {
	case order < 0:
		left := c.left.shift(key, step)
		if left != nil && left.priority > c.priority {
			return left.over(left.left, c.over(left.right, c.right))
		}
		return c.over(left, c.right)
	case order > 0:
		right := c.right.shift(key, step)
		if right != nil && right.priority > c.priority {
			return right.over(c.over(c.left, right.left), right.right)
		}
		return c.over(c.left, right)
	case c.step+step == 0:
		return join(c.left, c.right)
	}
	return coverage{key: c.key, step: c.step + step, priority: c.priority}.over(c.left, c.right)
}

func join(left, right *coverage) *coverage {
	switch {
	case left == nil:
		return right
	case right == nil:
		return left
	case left.priority > right.priority:
		return left.over(left.left, join(left.right, right))
	}
	return right.over(join(left, right.left), right.right)
}

// over returns a copy of the node with other children.
func (c coverage) over(left, right *coverage) *coverage {
	here := left.total() + c.step
	c.left, c.right, c.sum, c.least = left, right, here+right.total(), here
	if left != nil {
		c.least = min(c.least, left.least)
	}
	if right != nil {
		c.least = min(c.least, here+right.least)
	}
	return &c
}
