package kv

import (
	"slices"
	"sync"
)

// markSpacing is the least number of records from one mark to the next. There are fewer than twice as many.
const markSpacing = 32

// shortcuts make a search of a long chain take logarithmic time. The first reader that goes far down a chain leaves
// marks on it for the others, so writes, and keys whose past nobody reads, pay nothing.
type shortcuts struct {
	newest sync.Map // from a *history to its newest *mark
}

// mark is a record in a list that never changes, newest first. The jumps span 1, 1, 3, 1, 1, 3, 7… marks, which lets
// a mark be added in constant time and any be reached in a logarithmic number of steps.
type mark struct {
	at         *record
	prev, jump *mark
	depth      int
}

// then returns the mark for r, which follows m. The first follows nil.
func (m *mark) then(r *record) *mark {
	if m == nil {
		return &mark{at: r}
	}
	next := &mark{at: r, prev: m, jump: m, depth: m.depth + 1}
	if j := m.jump; j != nil && j.jump != nil && m.depth-j.depth == j.depth-j.jump.depth {
		next.jump = j.jump
	}
	return next
}

// toward returns an older mark that still lies after rev, as far down as one step goes, or nil.
func (m *mark) toward(rev int64) *mark {
	switch {
	case m.prev == nil || m.prev.at.mod <= rev:
		return nil
	case m.jump.at.mod > rev:
		return m.jump
	}
	return m.prev
}

// at returns a key's last record at or before rev, which may be a tombstone, or nil.
func (x *index) at(h *keyHistory, rev int64) *record {
	r := h.newest.Load()
	for steps := 0; r != nil && r.mod > rev; steps++ {
		if steps == markSpacing {
			r = x.shortcuts.skip(r, rev, x.floor)
		}
		r = r.prev.Load()
	}
	return r
}

// skip goes from r, which lies after rev, to one of the oldest records of its chain that do.
func (s *shortcuts) skip(r *record, rev, floor int64) *record {
	for m := s.extend(r, floor); m != nil && m.at.mod > rev; m = m.toward(rev) {
		r = m.at
	}
	return r
}

// extend marks r's chain up to r, and returns the newest mark. Of two readers that race, either's list will do.
func (s *shortcuts) extend(r *record, floor int64) *mark {
	h := r.of
	known, _ := s.newest.Load(h)
	newest, _ := known.(*mark)
	if newest != nil {
		floor = newest.at.mod
	}
	var fresh []*record
	for steps, first := 1, r; r != nil && r.mod > floor; steps++ {
		if r = r.prev.Load(); steps%markSpacing == 0 {
			fresh, first = append(fresh, first), r
		}
	}
	for _, r := range slices.Backward(fresh) {
		newest = newest.then(r)
	}
	if len(fresh) > 0 {
		s.newest.Store(h, newest)
	}
	return newest
}
