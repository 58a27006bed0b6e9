package state

import "sync/atomic"

const (
	defaultCollectStep = 256
	// maxStepGrowth bounds a step that is catching up with Apply, as a multiple of the usual one.
	maxStepGrowth = 128
	// The files are rewritten once the history deleted from them is this much, and a quarter of what is left. So each
	// deleted byte pays for the rewriting of four at most.
	minReclaimBytes = 1 << 20
)

// collector is what a Machine knows of the deleting behind compaction.
//
// The floor, which views report as OldestChange, rises to a compaction. That starts an era. Once the last view of the
// previous era is released, nobody can read below the floor, and the deleting begins.
type collector struct {
	era, previousEra *atomic.Int64 // their open views

	// ripe is the compaction that has lingered long enough, and ripening the one that will have at the next Age.
	ripe, ripening int64

	// changesLeft is how many the last step left, if it left garbage too. overdue is what the next steps must add.
	changesLeft, overdue int

	unreclaimed int64 // bytes deleted since the last Reclaim
	renewed     bool  // a commit has renewed the view since the last Collect
}

func (m *Machine) startCollector() {
	floor := m.keys.OldestChange()
	m.collector = collector{era: new(atomic.Int64), previousEra: new(atomic.Int64), ripe: floor, ripening: floor}
	// The last run may have stopped between deleting and reclaiming.
	m.unreclaimed = max(m.store.DiskBytes()-m.keys.Size()-m.keys.IndexBytes(), 0)
}

// Age marks the passing of time for Options.Linger. Call it about once a second.
func (m *Machine) Age() { m.ripe, m.ripening = m.ripening, m.keys.Compacted() }

// Collect takes one bounded step in deleting compacted history, and reports whether it could take another at once.
// It waits for older views and lets go of files that Pebble has replaced, so call it on a timer as well as after
// Apply. An error is fatal.
func (m *Machine) Collect() (more bool, err error) {
	if m.failure != nil {
		return false, m.failure
	}
	more, err = m.collect()
	return more, m.fail(err)
}

func (m *Machine) collect() (more bool, err error) {
	target := m.keys.Compacted()
	if m.opts.Linger {
		target = m.ripe
	}
	renew := !m.renewed // an idle member's view would hold replaced files for ever
	m.renewed = false
	// Garbage that is free to go goes first, so that frequent compactions cannot put it off.
	if target > m.keys.OldestChange() && m.previousEra.Load() == 0 && !m.keys.HasGarbage() {
		m.keys.RaiseFloor(target)
		m.era, m.previousEra, renew = new(atomic.Int64), m.era, true
	}
	if renew {
		if err := m.refresh(); err != nil {
			return false, err
		}
	}
	if m.previousEra.Load() > 0 {
		return false, nil
	}
	if m.keys.HasGarbage() {
		m.unreclaimed += m.collectStep()
		if err := m.commit(); err != nil {
			return false, err
		}
		m.renewed = true
		return true, nil
	}
	if m.unreclaimed < max(m.keys.Size()/4, minReclaimBytes) {
		return false, nil
	}
	started, err := m.store.Reclaim(m.keys.FloorKey())
	if started {
		m.unreclaimed = 0
	}
	return false, err
}

// collectStep outruns Apply, by taking two more changes for each that has been applied since the last step.
func (m *Machine) collectStep() (bytes int64) {
	if m.changesLeft > 0 {
		m.overdue += 2 * (m.keys.Changes() - m.changesLeft)
	}
	extra := min(m.overdue, maxStepGrowth*m.opts.CollectStep)
	bytes = m.keys.Collect(m.opts.CollectStep + extra)
	m.changesLeft, m.overdue = m.keys.Changes(), m.overdue-extra
	if !m.keys.HasGarbage() {
		m.changesLeft, m.overdue = 0, 0
	}
	return bytes
}
