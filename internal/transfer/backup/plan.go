package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Point is a moment in a cluster's past, by revision or by time. The zero Point is the latest.
type Point struct {
	Revision int64
	Time     time.Time
}

// past reports whether f was taken by the point's time.
func (p Point) past(f File) bool { return p.Time.IsZero() || !f.Time.After(p.Time) }

// Plan is the files to read for a Point.
type Plan struct {
	// Files are a whole backup, and the changes that lead on from it. The last may go past the point.
	Files Catalog
	// Revision is the point's, and Index too unless it is zero.
	Revision int64
	Index    uint64
	// Covered says that the backups go on past the point's time, so that no write before it can be missing.
	Covered bool

	// leasesUnknown says that entries of unknown times lie between the point and the next full backup.
	leasesUnknown bool
	// rewinds says that the point is not the end of the last file.
	rewinds bool
	// later are the next files of the same revision, in which auth may have come on.
	later Catalog
}

// ErrNoBackup means that a target has no backup that could be restored.
var ErrNoBackup = errors.New("there is no full backup")

var (
	errNotHeld = errors.New("no backup holds revision")
	errUntold  = errors.New("the backups do not tell what had been written")
)

// Plan finds the files that lead to a point of a history. At a gap it fails, and never takes an earlier point instead.
func (s Store) Plan(ctx context.Context, h *History, p Point) (Plan, error) {
	excluded := h.excluded()
	c := h.Files.Where(func(f File) bool { return !slices.Contains(excluded, f.Name) })
	switch {
	case !slices.ContainsFunc(c, File.Whole):
		return Plan{}, ErrNoBackup
	case p.Revision != 0:
		return planRevision(ctx, s, c, p.Revision)
	case p.Time.After(time.Now()):
		return Plan{}, fmt.Errorf("%s is in the future: for the latest state, give no time", p.Time.UTC().Format(time.RFC3339))
	}
	return planTime(ctx, s, c, p)
}

// planTime takes the full backup that leads furthest. That need not be the newest, which may be a deposed leader's, or have
// been saved from a stale member.
func planTime(ctx context.Context, s Store, c Catalog, p Point) (Plan, error) {
	var best Plan
	var next Catalog
	past := c.Where(p.past)
	for _, base := range past.Where(File.Whole) {
		path, _ := c.Follow(base)
		n := slices.IndexFunc(path, func(f File) bool { return !p.past(f) })
		if n < 0 {
			n = len(path)
		}
		files := path[:n]
		if end := files.Last(); end.Index >= best.Index {
			best = Plan{Files: files, Revision: end.Revision, Index: end.Index}
		}
		if n < len(path) && (next == nil || path[n].FromIndex >= next.Last().FromIndex) {
			next = path[:n+1]
		}
	}
	if best.Files == nil {
		return Plan{}, fmt.Errorf("%w from before %s: the first is from %s",
			ErrNoBackup, p.Time.UTC().Format(time.RFC3339), c.Where(File.Whole)[0].Time.Format(time.RFC3339))
	}
	if next != nil && next.Last().Index > best.Index {
		return planWithin(ctx, s, best, next, p.Time)
	}
	beyond := c.Where(func(f File) bool { return f.Index > best.Index })
	if i := slices.IndexFunc(beyond, p.past); i >= 0 {
		return Plan{}, &GapError{Before: best.Files.Last(), After: beyond[i]}
	}
	// The shipping stops here, and a later file is a new start.
	if i := slices.IndexFunc(beyond, func(f File) bool { return f.scheduled() || f.Revision > best.Revision }); i >= 0 {
		return planWithin(ctx, s, best, Catalog{beyond[i]}, p.Time)
	}
	best.Covered = len(past) < len(c)
	return best, nil
}

// planWithin looks for a time in the last of some files, which was written after it. known leads to a point before it.
func planWithin(ctx context.Context, s Store, known Plan, files Catalog, t time.Time) (Plan, error) {
	h, err := s.Header(ctx, files.Last())
	if err != nil {
		return Plan{}, err
	}
	reached, unsure := markAt(h, t)
	plan, follows := known, len(files) > 1
	usable := follows || files[0].Whole() && h.Compacted <= reached.GetRevision()
	if usable && (reached.GetIndex() > known.Index || reached.GetRevision() > known.Revision) {
		plan = Plan{Files: files, Revision: reached.Revision, Index: reached.Index, rewinds: true}
	}
	plan.Covered = true
	adjoins := len(h.Marks) > 0 && h.Marks[0].Index == known.Index+1 && reached == nil
	if unsure == nil && (follows || adjoins || usable && reached != nil) || known.Files.Last().Time.Equal(t) {
		return plan, nil
	}
	// There are entries whose times are not known. That does no harm if they changed nothing that matters.
	was, err := s.Header(ctx, known.Files.Last())
	if err != nil {
		return Plan{}, err
	}
	sameAuth := was.Digest == 0 || h.Digest == 0 || was.AuthRevision == h.AuthRevision && was.AuthEnabled == h.AuthEnabled
	if after := cmp.Or(unsure.GetRevision(), h.Revision); after != plan.Revision || !sameAuth {
		return Plan{}, fmt.Errorf("%w by %s: --to-revision=%d is from before then, and --to-revision=%d from after",
			errUntold, t.UTC().Format(time.RFC3339Nano), plan.Revision, after)
	}
	plan.leasesUnknown = !follows
	return plan, nil
}

// planRevision prefers the shipped changes that wrote the revision, which know most about that moment.
func planRevision(ctx context.Context, s Store, c Catalog, revision int64) (Plan, error) {
	bases := c.Where(func(f File) bool { return f.Whole() && f.Revision < revision })
	slices.Reverse(bases)
	var before File
	for _, base := range append(bases, c.Where(func(f File) bool { return f.Whole() && f.Revision >= revision })...) {
		files, _ := c.Follow(base)
		n := slices.IndexFunc(files, func(f File) bool { return f.Revision >= revision })
		if n < 0 {
			if files.Last().Index > before.Index {
				before = files.Last()
			}
			continue
		}
		// A later backup holds the revision too, unless it was compacted by then.
		if base.Revision > revision {
			if h, err := s.Header(ctx, base); err != nil {
				return Plan{}, err
			} else if h.Compacted > revision {
				continue
			}
		}
		return Plan{Files: files[:n+1], Revision: revision, rewinds: true, later: files[n+1:]}, nil
	}
	i := slices.IndexFunc(c, func(f File) bool { return f.Revision >= revision })
	switch {
	case i < 0:
		return Plan{}, fmt.Errorf("%w %d: the last file ends at revision %d", errNotHeld, revision, c.furthest().Revision)
	case before.Name == "":
		return Plan{}, fmt.Errorf("%w %d: the first is of revision %d, and its history was compacted", errNotHeld, revision, c.Where(File.Whole)[0].Revision)
	}
	return Plan{}, &GapError{Before: before, After: c[i]}
}
