package storage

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

// Maintain does one short step of upkeep, and reports whether there is more to do at once. It should be called a few
// times a second. If keepFrom is not zero, the entries after it are kept if there is room.
func (s *Storage) Maintain(keepFrom uint64) (more bool, err error) {
	s.applyMu.Lock()
	defer s.applyMu.Unlock()
	s.dropRetired()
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
	if err := s.log.Cut(min(cut, s.current.flushed)); err != nil {
		return false, err
	}
	return s.current.machine.Collect()
}

// Age is state.Machine.Age, for Apply's goroutine.
func (s *Storage) Age() {
	s.applyMu.Lock()
	defer s.applyMu.Unlock()
	s.current.machine.Age()
}

func (s *Storage) flushIfDue(applied uint64) (err error) {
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

func (s *Storage) dropRetired() {
	s.retired = slices.DeleteFunc(s.retired, func(l *loaded) bool {
		if !l.released() {
			return false
		}
		if err := s.dir.dropState(l.generation); err != nil {
			s.dir.Logger.Warn("a replaced state stays on disk until the next start", "error", err)
		}
		return true
	})
}
