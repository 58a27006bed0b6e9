package pebblestore

import "sync/atomic"

const (
	// A table's writer keeps at least tableLead times the pace of the commits.
	tableLead = 4
	// Compactions are behind once level 0 is deeper than maxCalmSublevels.
	maxCalmSublevels = 6
)

// demand says how fast tables must be written.
type demand struct {
	committed atomic.Int64 // bytes
	// waiters counts the callers that wait for a flush or a compaction.
	waiters atomic.Int32
	// behind is set by AdjustPace. To look at level 0 can mean waiting for an fsync, which no commit should.
	behind atomic.Bool
}

// hurry allows no pause until the function that it returns is called.
func (d *demand) hurry() (done func()) {
	d.waiters.Add(1)
	return func() { d.waiters.Add(-1) }
}

// allowsPause judges a table of which so much is written, and that was begun when committed stood at committedBefore.
func (d *demand) allowsPause(written, committedBefore int64) bool {
	return d.waiters.Load() == 0 && !d.behind.Load() && written > tableLead*(d.committed.Load()-committedBefore)
}
