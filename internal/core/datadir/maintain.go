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

	// maxHeldBytes bounds what is kept for a member that is taking in a snapshot.
	maxHeldBytes = 1 << 30
)

// filesPerStep keeps the deletion of a large state from holding up the log's, or a shutdown.
const filesPerStep = 4

// Maintain does one short step of upkeep, and reports whether there is more to do at once. It should be called a few
// times a second. If keepFrom is not zero, the entries after it are kept if there is room.
func (s *Dir) Maintain(keepFrom uint64) (more bool, err error) {
	s.applyMu.Lock()
	defer s.applyMu.Unlock()
	view := s.current.machine.View()
	applied, stateBytes := view.Index(), view.Size()
	view.Release()

	if err := s.flushIfDue(applied); err != nil {
		return false, err
	}
	cut := max(
		applied-min(applied, s.dir.CatchupEntries),
		s.log.Reach(applied, min(max(stateBytes, minCatchupBytes), maxCatchupBytes)),
	)
	if keepFrom != 0 {
		cut = min(cut, max(keepFrom, s.log.Reach(applied, maxHeldBytes)))
	}
	s.log.Compact(min(cut, s.current.flushed))
	return s.current.machine.Collect()
}

// Prune deletes the files of the log that Maintain has done with, and some of a replaced state. That can take a file
// system tens of milliseconds, so it belongs on one goroutine of its own, where it holds up nothing.
func (s *Dir) Prune() error {
	s.dropRetired()
	return s.log.Prune()
}

// Age is state.Machine.Age, for Apply's goroutine.
func (s *Dir) Age() {
	s.applyMu.Lock()
	defer s.applyMu.Unlock()
	s.current.machine.Age()
}

func (s *Dir) flushIfDue(applied uint64) (err error) {
	l := s.current
	if l.flushed == applied {
		return nil
	}
	flushed, err := l.store.DurableIndex()
	if err != nil {
		return err
	}
	l.flushed = flushed
	if applied-flushed < s.dir.SnapshotCount && s.log.Bytes(flushed, applied) < maxUnflushedBytes {
		return nil
	}
	return l.store.FlushAsync()
}

// dropRetired deletes a few files of a replaced state that nobody reads any more.
func (s *Dir) dropRetired() {
	s.mu.RLock()
	retired := slices.Clone(s.retired)
	s.mu.RUnlock()
	i := slices.IndexFunc(retired, (*loaded).released)
	if i < 0 {
		return
	}
	done, err := s.dir.dropSome(retired[i].generation, filesPerStep)
	if err != nil {
		s.dir.Logger.Warn("a replaced state stays on disk until the next start", "error", err)
	}
	if done || err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.retired = slices.Delete(s.retired, i, i+1) // others only append
	}
}
