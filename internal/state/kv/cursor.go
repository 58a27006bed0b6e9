package kv

// cursor walks over a keyTree in order, for as long as that does not change.
type cursor struct {
	// path runs from the root to a leaf, and names what comes next in each node.
	path []step
}

type step struct {
	node *node
	next int
}

// From returns a cursor before the first key that is not below key.
func (t *keyTree) From(key []byte) cursor {
	n := t.root
	if n == nil {
		return cursor{}
	}
	const usualDepth = 6
	path := make([]step, 0, usualDepth)
	for n.branch != nil {
		at := n.childFor(key)
		path, n = append(path, step{n, at + 1}), n.children[at]
	}
	at, _ := n.search(key)
	return cursor{append(path, step{n, at})}
}

// Next returns nil at the end.
func (c *cursor) Next() *keyHistory {
	for len(c.path) > 0 {
		s := &c.path[len(c.path)-1]
		at := s.next
		switch s.next++; {
		case at == int(s.node.n):
			c.path = c.path[:len(c.path)-1]
		case s.node.branch == nil:
			return s.node.keys[at]
		default:
			c.path = append(c.path, step{node: s.node.children[at]})
		}
	}
	return nil
}
