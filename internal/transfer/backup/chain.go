package backup

import (
	"cmp"
	"context"
	"slices"
)

// OwnPlan returns intact files of the writer's history that lead as far as any do, for a state whose rows are to be
// filled in from them. It reads them all, and passes over those that are damaged. Of equal paths it prefers one whose
// full backup is not from after index, since a later one lacks what was compacted meanwhile.
func (s Store) OwnPlan(ctx context.Context, location Location, w Writer, index uint64) (Plan, error) {
	own := location.own(w)
	if own == nil {
		return Plan{}, ErrNoBackup
	}
	excluded, intact := own.excluded(), map[string]bool{}
	for {
		files := own.filesOf(w).Where(func(f File) bool { return !slices.Contains(excluded, f.Name) })
		var paths []Catalog
		for _, base := range files.Where(File.Whole) {
			path, _ := files.Follow(base)
			paths = append(paths, path)
		}
		if len(paths) == 0 {
			return Plan{}, ErrNoBackup
		}
		early := func(c Catalog) uint64 {
			if c[0].Index > index {
				return 0
			}
			return c[0].Index
		}
		best := slices.MaxFunc(paths, func(a, b Catalog) int {
			return cmp.Or(cmp.Compare(min(a.Last().Index, index), min(b.Last().Index, index)), cmp.Compare(early(a), early(b)),
				cmp.Compare(a.Last().Index, b.Last().Index))
		})
		known := len(excluded)
		for _, f := range best.Where(func(f File) bool { return !intact[f.Name] }) {
			err := s.Verify(ctx, f)
			if intact[f.Name] = err == nil; isDamage(err) {
				excluded = append(excluded, f.Name)
			} else if err != nil {
				return Plan{}, err
			}
		}
		if len(excluded) == known {
			return Plan{Files: best, Revision: best.Last().Revision, Index: best.Last().Index}, nil
		}
	}
}
