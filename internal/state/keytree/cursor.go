package keytree

import "math"

// Every is below all stamps.
const Every = math.MinInt64

// step is a branch on the way to a leaf, and which child comes next on it.
type step struct {
	*branch
	at int
}

// A Cursor walks over a tree in order, for as long as that does not change. Its zero value is at the end.
type Cursor struct {
	Reader
	path   [maxHeight]step
	height int
	after  int64
	epoch  uint64
}

// Seek puts c before the first key of t that is not below key. It will go through every key whose stamp is above after,
// and through those that share a leaf with one.
func (c *Cursor) Seek(t *Tree, key []byte, after int64) {
	c.height, c.after, c.epoch = t.height, after, t.epoch
	c.Reset(nil, 0)
	s := &t.root
	if s.newest <= after {
		c.height = 0
	}
	for level := range c.height {
		b := s.branch()
		c.path[level] = step{b, b.childFor(key)}
		s = &b.slots[c.path[level].at]
	}
	if c.height > 0 && s.newest > after {
		at := s.leaf().search(key)
		c.page, c.offset, c.index = s.leaf(), at.offset, at.index
		c.Key = key[:at.before:at.before] // the next entry shares no more with the one before it
	}
}

// Next reports false at the end.
func (c *Cursor) Next() bool { return c.Reader.Next() || c.nextLeaf() && c.Reader.Next() }

func (c *Cursor) nextLeaf() bool {
	for level := c.height - 1; level >= 0; {
		s := &c.path[level]
		switch s.at++; {
		case s.at >= int(s.n):
			level--
		case s.slots[s.at].newest <= c.after:
		case level == c.height-1:
			c.Reset(s.slots[s.at].leaf(), 0)
			return true
		default:
			level++
			c.path[level] = step{s.slots[s.at].branch(), -1}
		}
	}
	c.height = 0
	return false
}

// Frozen reports whether the page of the entry that Next has reached will never change. In a Snapshot none will.
func (c *Cursor) Frozen() bool {
	s := c.path[c.height-1]
	return s.epoch != c.epoch || s.unshared&(1<<s.at) == 0
}
