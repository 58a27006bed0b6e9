package datadir

import "slices"

// Entry counts say little when values are large, so bytes bound the log too.
const (
	// maxUnflushedBytes of applied entries bring on a flush, whatever SnapshotCount says.
	maxUnflushedBytes = 32 << 20

	// A log that is larger than the state costs a lagging member more than a snapshot. So the applied entries that are
	// kept weigh no more than the state does, within these limits.
	minCatchupBytes = 16 << 20
	maxCatchupBytes = 256 << 20

	// maxHeldBytes bounds what is kept for a member that is taking in a snapshot, or has no room for one.
	maxHeldBytes = 1 << 30
)

// filesPerStep keeps the deletion of a large state from holding up the log's, or a shutdown.
const filesPerStep = 4

// Maintain does one short step of upkeep, and reports whether there is more to do at once. It should be called a few
// times a second. If keepFrom is not zero, the entries after it are kept if there is room.
func (d *Dir) Maintain(keepFrom uint64) (more bool, err error) {
	d.applyMu.Lock()
	defer d.applyMu.Unlock()
	view := d.current.machine.View()
	applied, stateBytes := view.Index(), view.Size()
	view.Release()

	damagedThrough, damaged, err := d.log.IsolateDamage()
	if err != nil {
		return false, err
	}
	// Damaged files go as soon as the state covers them. A member that needs their entries gets a snapshot.
	if !damaged || damagedThrough > applied {
		damagedThrough = 0
	}
	if err := d.flushIfDue(applied, damagedThrough); err != nil {
		return false, err
	}
	through := max(
		applied-min(applied, d.files.CatchupEntries),
		d.log.CompactIndex(applied, d.logLimit(min(max(stateBytes, minCatchupBytes), maxCatchupBytes), 8)),
	)
	if keepFrom != 0 {
		through = min(through, max(keepFrom, d.log.CompactIndex(applied, d.logLimit(maxHeldBytes, 4))))
	}
	d.log.Compact(min(max(through, damagedThrough), d.current.flushed.Load()))
	return d.current.machine.Collect()
}

// Prune deletes the files of the log that Maintain has done with, and some of a replaced state. That can take a file
// system tens of milliseconds, so it belongs on one goroutine of its own, where it holds up nothing.
func (d *Dir) Prune() error {
	d.dropRetired()
	return d.log.Prune()
}

// Age is state.Machine.Age, for Apply's goroutine.
func (d *Dir) Age() {
	d.applyMu.Lock()
	defer d.applyMu.Unlock()
	d.current.machine.Age()
}

// flushIfDue also flushes if the state on disk is behind wanted.
func (d *Dir) flushIfDue(applied, wanted uint64) (err error) {
	l := d.current
	if l.flushed.Load() == applied {
		return nil
	}
	flushed, err := l.store.DurableIndex()
	if err != nil {
		return err
	}
	l.flushed.Store(flushed)
	if flushed >= wanted && applied-flushed < d.files.SnapshotCount && d.log.Bytes(flushed, applied) < d.logLimit(maxUnflushedBytes, 16) {
		return nil
	}
	return l.store.FlushAsync()
}

// dropRetired deletes a few files of a replaced state that nobody reads any more.
func (d *Dir) dropRetired() {
	d.mu.RLock()
	retired := slices.Clone(d.retired)
	d.mu.RUnlock()
	i := slices.IndexFunc(retired, (*loaded).released)
	if i < 0 {
		return
	}
	done, err := d.files.dropSome(retired[i].generation, filesPerStep)
	if err != nil {
		d.files.Logger.Warn("a replaced state stays on disk until the next start", "error", err)
	}
	if done || err != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.retired = slices.Delete(d.retired, i, i+1) // others only append
	}
}
