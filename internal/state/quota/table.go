package quota

import (
	"iter"
	"slices"
)

// Table is the quotas with their use, arranged to find those over a key. Each has a position in it, in order of prefix.
// A nil Table has none, so that a cluster without quotas pays one comparison for them.
type Table struct {
	limits   Limits
	prefixes trie
	// outer is, for each quota, the position of the nearest whose prefix encloses its own, or -1.
	outer []int
	used  []Usage
	// snapshot is the last one, until the use changes.
	snapshot *Table
}

// NewTable returns a table whose quotas use what count says.
func NewTable(ls Limits, count func(prefix string) Usage) *Table {
	if len(ls) == 0 {
		return nil
	}
	t := &Table{limits: ls, outer: make([]int, len(ls)), used: make([]Usage, len(ls))}
	t.prefixes = newTrie(ls, 0, len(ls), 0, -1, t.outer)
	for i, l := range ls {
		t.used[i] = count(l.Prefix)
	}
	return t
}

// With returns a table in which l has replaced any limit on its prefix. It calls count only for a new one.
func (t *Table) With(l Limit, count func(prefix string) Usage) *Table {
	return NewTable(t.Limits().With(l), func(prefix string) Usage {
		if i, found := t.Limits().search(prefix); found {
			return t.used[i]
		}
		return count(prefix)
	})
}

// Snapshot returns the table as it is now, for any goroutine to read.
func (t *Table) Snapshot() *Table {
	if t == nil {
		return nil
	}
	if t.snapshot == nil {
		t.snapshot = &Table{limits: t.limits, prefixes: t.prefixes, outer: t.outer, used: slices.Clone(t.used)}
	}
	return t.snapshot
}

// Limits returns the limits alone.
func (t *Table) Limits() Limits {
	if t == nil {
		return nil
	}
	return t.limits
}

// At returns the quota at a position.
func (t *Table) At(i int) Quota { return Quota{t.limits[i], t.used[i]} }

// All returns every quota.
func (t *Table) All() []Quota {
	all := make([]Quota, len(t.Limits()))
	for i := range all {
		all[i] = t.At(i)
	}
	return all
}

// Over yields the positions of the quotas whose prefixes key has, the longest first.
func (t *Table) Over(key []byte) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := t.innermost(key); i >= 0 && yield(i); {
			i = t.outer[i]
		}
	}
}

// Covers reports whether any quota is over key.
func (t *Table) Covers(key []byte) bool { return t.innermost(key) >= 0 }

// Add adds to the use of every quota over key.
func (t *Table) Add(key []byte, change Usage) {
	for i := range t.Over(key) {
		t.used[i].Add(change)
		t.snapshot = nil
	}
}

func (t *Table) innermost(key []byte) int {
	if t == nil {
		return -1
	}
	return t.prefixes.find(key)
}
