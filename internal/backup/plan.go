package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/quoinkv/quoin/internal/backup/format"
	"github.com/quoinkv/quoin/internal/image"
)

// Point is a moment in a cluster's past, by revision or by time. The zero Point is the latest.
type Point struct {
	Revision int64
	Time     time.Time
}

// Plan is the way to a Point.
type Plan struct {
	// Base is a whole backup, and Changes lead on from it. The last file may go past the point.
	Base    File
	Changes Catalog
	// Revision is the point's.
	Revision int64

	// partial says that the last of Changes was taken after the point, so that its auth must not be used.
	partial bool
	// covered says that the shipped changes go on past the point's time, so that none before it is missing.
	covered bool
}

// ErrNoBackup means that a target has no backup that could be restored.
var ErrNoBackup = errors.New("there is no full backup")

// Plan finds the files, in the catalog of one cluster, that lead to a point. Of several lineages that hold it, it
// takes the latest. It never settles for an earlier point because of a gap.
func (s Store) Plan(ctx context.Context, c Catalog, p Point) (Plan, error) {
	if !slices.ContainsFunc(c, File.Whole) {
		return Plan{}, ErrNoBackup
	}
	if p.Revision != 0 {
		return s.planRevision(ctx, c, p.Revision)
	}
	plan, err := s.planMoment(ctx, c, p)
	if err != nil {
		return Plan{}, err
	}
	if gap := c.holeAt(p, plan); gap != nil {
		return Plan{}, gap
	}
	return plan, nil
}

// past reports whether f was taken by the point's time.
func (p Point) past(f File) bool { return p.Time.IsZero() || !f.Time.After(p.Time) }

// planMoment takes the lineage that was written to last. But a backup that was saved by hand may be a stale
// member's, so it counts only if it is not behind the scheduled ones.
func (s Store) planMoment(ctx context.Context, c Catalog, p Point) (Plan, error) {
	lineages := c.Where(p.past).Lineages()
	i := slices.IndexFunc(lineages, func(l Catalog) bool { return l[0].scheduled() })
	if i <= 0 {
		return s.planFirst(ctx, c, lineages, p)
	}
	saved, scheduled := lineages[:i], lineages[i]
	plan, err := s.planFirst(ctx, c, slices.Concat([]Catalog{scheduled}, lineages[i+1:], saved), p)
	if err != nil && !errors.As(err, new(*GapError)) {
		return Plan{}, err
	}
	end := slices.MaxFunc(scheduled, byProgress)
	for _, l := range saved {
		if f := l[0]; byProgress(f, end) >= 0 && f.Revision >= plan.Revision {
			return Plan{Base: f, Revision: f.Revision, covered: plan.covered}, nil
		}
	}
	return plan, err
}

func byProgress(a, b File) int {
	return cmp.Or(cmp.Compare(a.Revision, b.Revision), cmp.Compare(a.Index, b.Index))
}

// planFirst takes the first of the lineages.
func (s Store) planFirst(ctx context.Context, c Catalog, lineages []Catalog, p Point) (Plan, error) {
	var stranded Catalog // later changes, whose full backup is missing
	for _, lineage := range lineages {
		bases := lineage.Where(File.Whole)
		if len(bases) == 0 {
			stranded = lineage
			continue
		}
		plan, err := fromNewest(bases, func(base File) (Plan, error) { return s.planTime(ctx, c, base, p) })
		if err == nil && stranded != nil {
			return Plan{}, &GapError{Before: plan.last(), After: stranded[0]}
		}
		return plan, err
	}
	return Plan{}, fmt.Errorf("%w from before %s: the first is from %s",
		ErrNoBackup, p.Time.UTC().Format(time.RFC3339), c.Where(File.Whole)[0].Time.Format(time.RFC3339))
}

// holeAt returns the gap if the plan's lineage ends before the point's time, and the next file shows revisions that
// may have come about by then.
func (c Catalog) holeAt(p Point, plan Plan) *GapError {
	if plan.covered || plan.last().Time.Equal(p.Time) {
		return nil
	}
	for _, f := range c {
		switch {
		case p.past(f):
		case f.Revision > plan.Revision:
			return &GapError{Before: plan.last(), After: f}
		case f.Revision == plan.Revision && f.scheduled():
			return nil
		}
	}
	return nil
}

// fromNewest tries older bases too, because the newest may stand on a file that a deposed leader wrote.
func fromNewest(bases Catalog, try func(base File) (Plan, error)) (Plan, error) {
	var first error
	for _, base := range slices.Backward(bases) {
		plan, err := try(base)
		if gap := (*GapError)(nil); !errors.As(err, &gap) {
			return plan, err
		}
		if first == nil {
			first = err
		}
	}
	return Plan{}, first
}

func (s Store) planTime(ctx context.Context, c Catalog, base File, p Point) (Plan, error) {
	path, gap := c.Follow(base)
	plan := Plan{Base: base, Revision: base.Revision}
	for _, f := range path {
		if p.past(f) {
			plan.Changes, plan.Revision = append(plan.Changes, f), f.Revision
			continue
		}
		h, err := s.header(ctx, f)
		if err != nil {
			return Plan{}, err
		}
		for _, mark := range h.Marks {
			if mark.TimeMs <= p.Time.UnixMilli() && mark.Revision > plan.Revision {
				plan.Revision, plan.partial = mark.Revision, true
			}
		}
		plan.covered = true
		if plan.partial {
			plan.Changes = append(plan.Changes, f)
		}
		return plan, nil
	}
	if gap != nil {
		return Plan{}, gap
	}
	return plan, nil
}

// planRevision prefers a backup from before the revision, because a later one has later leases and auth.
func (s Store) planRevision(ctx context.Context, c Catalog, revision int64) (Plan, error) {
	var later Catalog
	var gap error
	for _, lineage := range c.Lineages() {
		if !slices.ContainsFunc(lineage, func(f File) bool { return f.Revision >= revision }) {
			continue
		}
		wholes := lineage.Where(File.Whole)
		if i := slices.IndexFunc(wholes, func(f File) bool { return f.Revision > revision }); i >= 0 {
			later = append(later, wholes[i])
		}
		if bases := wholes.Where(func(f File) bool { return f.Revision <= revision }); len(bases) > 0 {
			plan, err := fromNewest(bases, func(base File) (Plan, error) { return lineage.planRevision(base, revision) })
			if err == nil {
				return plan, nil
			}
			gap = err
			break // an older lineage may be from before a restore, and mean another state by this revision
		}
	}
	// A later backup holds the revision too, unless it was compacted by then.
	for _, f := range later {
		h, err := s.header(ctx, f)
		if err != nil {
			return Plan{}, err
		}
		if h.Compacted <= revision {
			return Plan{Base: f, Revision: revision}, nil
		}
	}
	if gap != nil {
		return Plan{}, gap
	}
	return Plan{}, fmt.Errorf("no backup holds revision %d: the last file ends at revision %d", revision, c[len(c)-1].Revision)
}

// planRevision stops at the first file that has the revision, so that a later change to auth alone is left out.
func (c Catalog) planRevision(base File, revision int64) (Plan, error) {
	path, gap := c.Follow(base)
	plan, end := Plan{Base: base, Revision: revision}, base
	for _, f := range path {
		if end.Revision >= revision {
			break
		}
		plan.Changes, end = append(plan.Changes, f), f
	}
	switch {
	case end.Revision >= revision:
		plan.partial = end.Revision > revision
		return plan, nil
	case gap != nil:
		return Plan{}, gap
	}
	return Plan{}, &GapError{Before: end, After: c[slices.IndexFunc(c, func(f File) bool { return f.Revision >= revision })]}
}

// Files returns all that the plan reads, in order.
func (p Plan) Files() Catalog { return append(Catalog{p.Base}, p.Changes...) }

func (p Plan) last() File { return p.Files()[len(p.Changes)] }

// Source returns the store as it was at the plan's point.
func (s Store) Source(p Plan) image.Source {
	files := p.Files()
	whole := image.SourceFunc(func(ctx context.Context, fn func(image.Record) error) (image.Summary, error) {
		var summary image.Summary
		for i, f := range files {
			err := s.open(ctx, f, func(r *format.Reader) error {
				if r.Header.FromRevision != summary.Revision {
					return fmt.Errorf("%w: it starts at revision %d, not %d", format.ErrDamaged, r.Header.FromRevision, summary.Revision)
				}
				tables, err := r.Read(ctx, s.Key, fn)
				summary.Revision = r.Header.Revision
				if p.partial && i == len(files)-1 {
					// Keys from before the point may hold leases that were granted within this file.
					tables = format.Tables{Leases: tables.Leases}
				} else {
					summary.Compacted = r.Header.Compacted
				}
				summary = tables.Apply(summary)
				return err
			})
			if err != nil {
				return image.Summary{}, err
			}
		}
		return summary, nil
	})
	if p.Revision == files[len(files)-1].Revision && !p.partial {
		return whole
	}
	return image.Until(whole, p.Revision)
}
