package backup

import (
	"context"
	"slices"
)

// Stored reads from the location how far a restore of this member's history would get. It needs no leader, and reads
// no file to its end. Of the Status it fills in the times and the revision, which are zero if there is no backup.
func (s *Scheduler) Stored(ctx context.Context) (Status, error) {
	location, err := s.env.Store.List(ctx)
	if err != nil {
		return Status{}, err
	}
	view := s.env.Member.View()
	own := (&shipper{env: s.env, self: s.env.Member.Status()}).writer(view)
	view.Release()
	history := location.own(own)
	if history == nil {
		return Status{}, nil
	}
	excluded := history.excluded()
	files := history.filesOf(own).Where(func(f File) bool { return !slices.Contains(excluded, f.Name) })
	var best Status
	for _, base := range files.Where(File.Whole) {
		if path, _ := files.Follow(base); path.Last().Revision >= best.Revision {
			best = Status{LastFull: base.Time, LastShipped: path.Last().Time, Revision: path.Last().Revision}
		}
	}
	return best, nil
}
