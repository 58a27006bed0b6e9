package kv

import (
	"bytes"

	"github.com/tidwall/btree"

	"github.com/quoinkv/quoin/internal/state/quota"
)

// treeDegree keeps nodes small, because a batch copies one at each level for each key that it attaches.
const treeDegree = 16

// attachment ties a live key to its lease.
type attachment struct {
	lease int64
	key   *keyHistory
}

// index is all that is known of the keyspace without reading the disk.
type index struct {
	live, deleted keyTree
	attached      *btree.BTreeG[attachment]

	// changes holds every record from floor on, and the earlier ones that Collect has yet to deal with.
	changes recordLog
	// turnover holds those of the changes that created or deleted a key.
	turnover recordLog

	revision  int64
	compacted int64
	// floor is the compaction that Collect may carry out. It follows compacted, and differs between members.
	floor int64
	// swept is how many of the first changes, all of which lie at floor, have had their previous records collected.
	swept int
	// shortcuts lead only to records above floor, and so are replaced when it rises.
	shortcuts *shortcuts

	size         int64 // the weight of the records after compacted, and of those that were live at it
	liveKeyBytes int64
	records      int64 // in memory
	keyBytes     int64 // of live and deleted keys

	quotas *quota.Table
}

func newIndex(revision, compacted int64) index {
	opts := btree.Options{NoLocks: true, Degree: treeDegree}
	byLease := func(a, b attachment) bool {
		if a.lease != b.lease {
			return a.lease < b.lease
		}
		return bytes.Compare(a.key.key, b.key.key) < 0
	}
	return index{
		attached:  btree.NewBTreeGOptions(byLease, opts),
		revision:  revision,
		compacted: compacted,
		floor:     compacted,
		shortcuts: new(shortcuts),
	}
}

// span is a request's key and range end.
type span struct{ key, end []byte }

func (s span) single() bool { return len(s.end) == 0 }

// endless reports whether s has every key from its first on.
func (s span) endless() bool { return len(s.end) == 1 && s.end[0] == 0 }

// reaches reports whether s, which is not single, goes on as far as key.
func (s span) reaches(key []byte) bool { return s.endless() || bytes.Compare(key, s.end) < 0 }

// find returns key's history, or nil.
func (x *index) find(key []byte) *keyHistory {
	if h := x.live.Get(key); h != nil {
		return h
	}
	return x.deleted.Get(key)
}

// get returns key's last record at or before rev, which may be a tombstone, or nil.
func (x *index) get(key []byte, rev int64) *record {
	h := x.find(key)
	if h == nil {
		return nil
	}
	return x.at(h, rev)
}

// Uncompacted counts the changes of key that came after the last compaction, up to most.
func (x *index) Uncompacted(key []byte, most int) (n int) {
	h := x.find(key)
	if h == nil {
		return 0
	}
	for r := h.newest.Load(); r != nil && r.mod > x.compacted && n < most; r = r.prev.Load() {
		n++
	}
	return n
}

// each calls fn, in key order and until it returns false, with the record of each key in s that is live at rev.
func (x *index) each(s span, rev int64, fn func(*record) bool) {
	if s.single() {
		if r := x.get(s.key, rev); r.live() {
			fn(r)
		}
		return
	}
	n := x.turnover.len()
	deletedSince := n > 0 && x.turnover.at(n-1).mod > rev
	x.histories(s, deletedSince, func(h *keyHistory) bool {
		r := x.at(h, rev)
		return !r.live() || fn(r)
	})
}

// histories calls fn, in order and until it returns false, with each key in s, which is not single.
func (x *index) histories(s span, withDeleted bool, fn func(*keyHistory) bool) {
	live, deleted := x.live.From(s.key), cursor{}
	if withDeleted {
		deleted = x.deleted.From(s.key)
	}
	for nextLive, nextDeleted := live.Next(), deleted.Next(); nextLive != nil || nextDeleted != nil; {
		var h *keyHistory
		if nextDeleted == nil || nextLive != nil && bytes.Compare(nextLive.key, nextDeleted.key) < 0 {
			h, nextLive = nextLive, live.Next()
		} else {
			h, nextDeleted = nextDeleted, deleted.Next()
		}
		if !s.reaches(h.key) || !fn(h) {
			return
		}
	}
}

// count returns how many keys of s are live at rev. It takes today's count from the tree's ranks, and undoes the
// creations and deletions since rev, unless those outnumber the keys.
func (x *index) count(s span, rev int64) (n int64) {
	if !s.single() {
		n = int64(countIn(x.live, s))
		since := x.turnover.search(rev + 1)
		undo := int64(x.turnover.len() - since)
		if undo <= n || undo <= n+int64(countIn(x.deleted, s)) {
			for i := since; i < x.turnover.len(); i++ {
				r := x.turnover.at(i)
				switch {
				case bytes.Compare(r.of.key, s.key) < 0 || !s.reaches(r.of.key):
				case r.live():
					n--
				default:
					n++
				}
			}
			return n
		}
	}
	n = 0
	x.each(s, rev, func(*record) bool { n++; return true })
	return n
}

func countIn(t keyTree, s span) int {
	end := t.Len()
	if !s.endless() {
		end = t.Rank(s.end)
	}
	return max(end-t.Rank(s.key), 0)
}

// eachAttached calls fn, in key order and until it returns false, with each key that the lease holds.
func eachAttached(attached *btree.BTreeG[attachment], lease int64, fn func(*keyHistory) bool) {
	attached.Ascend(attachment{lease, &keyHistory{}}, func(a attachment) bool { return a.lease == lease && fn(a.key) })
}

// historyOf returns key's history, which is new and in no tree if the key has none.
func (x *index) historyOf(key []byte) *keyHistory {
	if h := x.find(key); h != nil {
		return h
	}
	return newHistory(key)
}

// link makes r the newest record of h. Every record enters the index here, whether it is loaded or applied.
func (x *index) link(h *keyHistory, r *record) {
	prev := h.newest.Load()
	r.of = h
	r.prev.Store(prev)
	h.newest.Store(r)
	x.records++
	x.move(h, prev, r)
	x.attach(h, prev, r)

	x.size += r.weight()
	if r.mod <= x.compacted {
		x.size -= freedAt(r)
	} else if r.live() != prev.live() {
		x.turnover.append(r)
	}
	if r.mod >= x.floor || prev != nil || !r.live() {
		x.changes.append(r)
	}
}

// move takes h to the tree that it belongs in, now that r follows prev.
func (x *index) move(h *keyHistory, prev, r *record) {
	keyBytes := int64(len(h.key))
	switch {
	case prev == nil:
		x.keyBytes += keyBytes
	case prev.live() == r.live():
		return
	case prev.live():
		x.live.Remove(h)
		x.liveKeyBytes -= keyBytes
	default:
		x.deleted.Remove(h)
	}
	if r.live() {
		x.live.Add(h)
		x.liveKeyBytes += keyBytes
	} else {
		x.deleted.Add(h)
	}
}

func (x *index) attach(h *keyHistory, prev, r *record) {
	var before int64
	if prev != nil {
		before = prev.lease
	}
	if before == r.lease {
		return
	}
	if before != 0 {
		x.attached.Delete(attachment{before, h})
	}
	if r.lease != 0 {
		x.attached.Set(attachment{r.lease, h})
	}
}

// freedAt returns what leaves size once a compaction reaches r: the record that r replaced, and r if it is a tombstone.
func freedAt(r *record) (weight int64) {
	if prev := r.prev.Load(); prev.live() {
		weight = prev.weight()
	}
	if !r.live() {
		weight += r.weight()
	}
	return weight
}
