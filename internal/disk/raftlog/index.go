package raftlog

import (
	"slices"

	"go.etcd.io/raft/v3/raftpb"
)

// entryOverhead is roughly what an entry costs beyond its data, so that bounds in bytes hold for empty entries too.
const entryOverhead = 128

// slot is what memory holds of each entry.
type slot struct {
	term    uint64
	segment *segment
	cached  *raftpb.Entry
	// total is the weight of this entry and all before it. Only differences mean anything.
	total             int64
	offset, size, crc uint32
	kind              raftpb.EntryType
}

func newSlot(term uint64, kind raftpb.EntryType, offset int, data []byte) slot {
	return slot{term: term, kind: kind, offset: uint32(offset), size: uint32(len(data)), crc: checksum(data)}
}

func (s *slot) weight() int64 { return int64(s.size) + entryOverhead }

// index is the log in memory: the result of all its records, or of those that join up.
type index struct {
	hard       HardState
	generation uint64
	// base is the entry before slots[0].
	base      Position
	baseTotal int64
	slots     []slot
	// No entry at or below evicted is cached.
	evicted uint64
}

func (x *index) last() Position { return lastAfter(x.base, x.slots) }

// lastAfter returns the last of the entries that follow base, or base if there are none.
func lastAfter(base Position, slots []slot) Position {
	if len(slots) == 0 {
		return base
	}
	return Position{Index: base.Index + uint64(len(slots)), Term: slots[len(slots)-1].term}
}

func (x *index) summary() summary {
	return summary{hard: x.hard, generation: x.generation, last: x.last()}
}

func (x *index) slot(i uint64) *slot { return &x.slots[i-x.base.Index-1] }

func (x *index) term(i uint64) (uint64, bool) {
	switch {
	case i < x.base.Index || i > x.last().Index:
		return 0, false
	case i == x.base.Index:
		return x.base.Term, true
	}
	return x.slot(i).term, true
}

func (x *index) holds(p Position) bool {
	term, ok := x.term(p.Index)
	return ok && term == p.Term
}

// total returns the weight up to entry i, or up to the nearer end of the log if i is outside it.
func (x *index) total(i uint64) int64 {
	if i = min(i, x.last().Index); i <= x.base.Index {
		return x.baseTotal
	}
	return x.slot(i).total
}

// add takes in a record of seg. Unless it resets the log, the log holds its previous entry.
func (x *index) add(seg *segment, c *change, reset bool) {
	x.hard, x.generation = c.hard, c.generation
	if reset {
		x.base, x.slots, x.evicted = c.previous, nil, c.previous.Index
	}
	x.slots = slices.Delete(x.slots, int(c.previous.Index-x.base.Index), len(x.slots))
	x.evicted = min(x.evicted, c.previous.Index)
	total := x.total(c.previous.Index)
	for _, s := range c.slots {
		total += s.weight()
		s.segment, s.total = seg, total
		x.slots = append(x.slots, s)
	}
}

// evict drops the oldest cached entries until the rest weigh at most limit.
func (x *index) evict(limit int64) {
	for all := x.total(x.last().Index); all-x.total(x.evicted) > limit; {
		x.evicted++
		x.slot(x.evicted).cached = nil
	}
}

// compact forgets the entries up to i, which the log holds.
func (x *index) compact(i uint64) {
	n, s := i-x.base.Index, *x.slot(i)
	clear(x.slots[:n])
	x.base, x.baseTotal, x.slots = Position{Index: i, Term: s.term}, s.total, x.slots[n:]
	x.evicted = max(x.evicted, i)
}
