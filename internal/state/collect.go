package state

import (
	"sync/atomic"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/kv"
)

const (
	defaultCollectStep = 256
	// maxStepGrowth bounds a step that is catching up with Apply, as a multiple of the usual one.
	maxStepGrowth = 128
	// The files are rewritten once the history deleted from them is this much, and a quarter of what is left. So each
	// deleted byte pays for the rewriting of four at most. On a nearly full disk, an eighth of the free space is enough.
	minReclaimBytes = 1 << 20
)

// collector deletes the history that compaction has made obsolete.
//
// It raises the keyspace's floor, which views report as OldestChange, to a compaction. That starts an epoch. Once the
// last view of the previous epoch is released, nobody can read below the floor, and the deleting begins.
type collector struct {
	keys  *kv.Keyspace
	store *pebblestore.Store

	epoch, previousEpoch *atomic.Int64 // their open views

	// lingered is the compaction that has lingered long enough, and lingering the one that will have at the next Age.
	lingered, lingering int64

	// changesLeft is how many the last step left, if it left garbage too. overdue is what the next steps must add.
	changesLeft, overdue int

	unreclaimed int64 // bytes deleted since the last Reclaim
}

func newCollector(keys *kv.Keyspace, store *pebblestore.Store) collector {
	return collector{
		keys: keys, store: store, epoch: new(atomic.Int64), previousEpoch: new(atomic.Int64),
		lingered: keys.OldestChange(), lingering: keys.OldestChange(),
		// The last run may have stopped between deleting and reclaiming.
		unreclaimed: max(store.DiskBytes()-keys.StoredBytes(), 0),
	}
}

// Age marks the passing of time for Options.Linger. Call it about once a second.
func (m *Machine) Age() {
	m.collector.lingered, m.collector.lingering = m.collector.lingering, m.keys.Compacted()
}

// Collect takes one bounded step in deleting compacted history, and reports whether it could take another at once.
// It waits for older views and lets go of files that Pebble has replaced, so call it on a timer as well as after
// Apply. An error is fatal.
func (m *Machine) Collect() (more bool, err error) {
	if m.failure != nil {
		return false, m.failure
	}
	idle := !m.committed // its view would then hold replaced files for ever
	m.committed = false
	if m.collector.raiseFloor(m.opts.Linger) || idle {
		err = m.refresh()
	}
	switch {
	case err != nil || m.collector.previousEpoch.Load() > 0:
		return false, err
	case !m.keys.HasGarbage():
		return false, m.fail(m.collector.reclaim())
	}
	m.collector.step(m.opts.CollectStep)
	err = m.commit()
	return err == nil, err
}

// raiseFloor reports whether it began an epoch. The garbage below the old floor goes first, so that frequent
// compactions cannot put it off.
func (c *collector) raiseFloor(linger bool) bool {
	target := c.keys.Compacted()
	if linger {
		target = c.lingered
	}
	if target <= c.keys.OldestChange() || c.previousEpoch.Load() > 0 || c.keys.HasGarbage() {
		return false
	}
	c.keys.RaiseFloor(target)
	c.epoch, c.previousEpoch = new(atomic.Int64), c.epoch
	return true
}

// step outruns Apply, by taking two more changes than usual for each that has been applied since the last step.
func (c *collector) step(usual int) {
	if c.changesLeft > 0 {
		c.overdue += 2 * (c.keys.Backlog() - c.changesLeft)
	}
	extra := min(c.overdue, maxStepGrowth*usual)
	c.unreclaimed += c.keys.Collect(usual + extra)
	c.changesLeft, c.overdue = c.keys.Backlog(), c.overdue-extra
	if !c.keys.HasGarbage() {
		c.changesLeft, c.overdue = 0, 0
	}
}

// reclaim has the store rewrite its files, if enough has been deleted from them.
func (c *collector) reclaim() error {
	if c.unreclaimed < max(min(c.keys.Size(), c.store.Room()/2)/4, minReclaimBytes) {
		return nil
	}
	started, err := c.store.Reclaim(c.keys.FloorKey())
	if started {
		c.unreclaimed = 0
	}
	return err
}
