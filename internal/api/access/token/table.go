package token

import (
	"maps"
	"slices"
	"time"
)

// maxTableEntries bounds the simple tokens whose life has been extended. Past it, a further token keeps the deadline
// that it was issued with.
const maxTableEntries = 1 << 20

// lingerMs is how long a deadline is kept after it has passed: longer than a call waits for the other members.
const lingerMs = int64(5 * askTimeout / time.Millisecond)

// table holds the deadlines of simple tokens that have been used. A deadline only moves forward, so tables merge in
// any order. It reads no clock, and is not safe for concurrent use.
type table struct {
	// A deadline is set a grain further than it must be. So a busy token changes the table only once in each
	// grain, and what other members know of it is never too early.
	ttlMs, grainMs int64
	entries        map[uint64]entry
	held           map[uint64]int // open streams
	version        uint64
	// forgottenMs is the latest deadline that has been let go. Any token without an entry may have had it.
	forgottenMs int64
}

type entry struct {
	untilMs int64
	version uint64 // of the table, when this entry last changed
}

// newTable returns an empty table for tokens that end after ttl without use, or at most a tenth later.
func newTable(ttl time.Duration) *table {
	return &table{
		ttlMs: ttl.Milliseconds(), grainMs: ttl.Milliseconds() / 10,
		entries: map[uint64]entry{}, held: map[uint64]int{},
	}
}

// FirstDeadline returns the deadline of a token issued now.
func (t *table) FirstDeadline(now time.Time) int64 { return now.UnixMilli() + t.ttlMs + t.grainMs }

// Use extends a token's life, unless it has ended, and returns its deadline. firstMs is the one that it carries.
// For a token that has ended, the deadline is the latest that this table can have known.
func (t *table) Use(id uint64, firstMs int64, now time.Time) (untilMs int64, live bool) {
	e, known := t.entries[id]
	untilMs = max(firstMs, e.untilMs)
	if untilMs < now.UnixMilli() && t.held[id] == 0 {
		if !known {
			untilMs = max(untilMs, min(t.forgottenMs, now.UnixMilli()-1)) // the clock may have been set back
		}
		return untilMs, false
	}
	if untilMs < now.UnixMilli()+t.ttlMs {
		untilMs = t.FirstDeadline(now)
		t.raise(id, untilMs)
	}
	return untilMs, true
}

func (t *table) raise(id uint64, untilMs int64) {
	old, known := t.entries[id]
	if untilMs > old.untilMs && (known || len(t.entries) < maxTableEntries) {
		t.version++
		t.entries[id] = entry{untilMs, t.version}
	}
}

func (t *table) has(id uint64) bool {
	_, known := t.entries[id]
	return known
}

// Hold keeps a live token in use until Release.
func (t *table) Hold(id uint64) { t.held[id]++ }

// Release undoes one Hold, and counts as a use.
func (t *table) Release(id uint64, firstMs int64, now time.Time) {
	t.Use(id, firstMs, now)
	if t.held[id]--; t.held[id] <= 0 {
		delete(t.held, id)
	}
}

// Tick extends the tokens that are held, and forgets those that have ended. Call it many times in each TTL.
func (t *table) Tick(now time.Time) {
	for _, id := range slices.Sorted(maps.Keys(t.held)) {
		t.Use(id, 0, now)
	}
	maps.DeleteFunc(t.entries, func(_ uint64, e entry) bool { return t.forgets(e.untilMs, now) })
}

// forgets reports whether a deadline is too old to keep, and if so takes note of it.
func (t *table) forgets(untilMs int64, now time.Time) bool {
	if untilMs >= now.UnixMilli()-lingerMs {
		return false
	}
	t.forgottenMs = max(t.forgottenMs, untilMs)
	return true
}

// Version grows with each deadline that moves.
func (t *table) Version() uint64 { return t.version }

// Since returns the deadlines that have moved after a version, in order of ID. Since(0) is the whole table.
func (t *table) Since(version uint64) *Deadlines {
	d := &Deadlines{}
	for id, e := range t.entries {
		if e.version > version {
			d.Ids = append(d.Ids, id)
		}
	}
	slices.Sort(d.Ids)
	for _, id := range d.Ids {
		d.UntilMs = append(d.UntilMs, t.entries[id].untilMs)
	}
	return d
}

// Merge takes in what another member knows, or what was saved.
func (t *table) Merge(d *Deadlines, now time.Time) {
	for i := range min(len(d.GetIds()), len(d.GetUntilMs())) {
		if !t.forgets(d.UntilMs[i], now) {
			t.raise(d.Ids[i], d.UntilMs[i])
		}
	}
}
