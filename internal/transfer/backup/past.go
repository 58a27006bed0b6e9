package backup

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sort"

	"github.com/quoinkv/quoin/internal/transfer/backup/format"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

// Own returns the writer's history, or nil.
func (location Location) Own(w Writer) *History { return location.own(w) }

// MissesPoint reports whether an error of Plan is about the point, and not a failure to read the backups.
func MissesPoint(err error) bool {
	_, gap := errors.AsType[*GapError](err)
	return gap || errors.Is(err, ErrNoBackup) || errors.Is(err, errNotHeld) || errors.Is(err, errUntold)
}

// Records returns the plan's files as they are, for a reader of keys alone: they may go on past the plan's revision.
func (s Store) Records(p Plan) image.Source {
	return image.SourceFunc(func(ctx context.Context, fn func(image.Record) error) (image.Summary, error) {
		c := chainReader{Store: s}
		for _, f := range p.Files {
			if err := c.read(ctx, f, fn); err != nil {
				return image.Summary{}, err
			}
		}
		return image.Summary{Revision: c.summary.Revision, Compacted: image.NeverCompacted}, nil
	})
}

// Changes calls fn with each change after one revision and up to another, and its time, which is zero if that is not
// known. It calls missing, in its turn, for each run of revisions whose changes no file has.
func (s Store) Changes(ctx context.Context, h *History, after, until int64, fn func(r image.Record, timeMs int64) error, missing func(first, last int64) error) error {
	excluded := h.excluded()
	files := h.Files.Where(func(f File) bool { return f.Revision > after && !slices.Contains(excluded, f.Name) })
	// Of two files that end together, that of changes is the shorter.
	slices.SortStableFunc(files, func(a, b File) int {
		return cmp.Or(cmp.Compare(a.Revision, b.Revision), cmp.Compare(b.FromIndex, a.FromIndex))
	})
	for after < until {
		files = files[sort.Search(len(files), func(i int) bool { return files[i].Revision > after }):]
		f, header, err := s.earliest(ctx, files, after)
		if err != nil {
			return err
		}
		if header == nil || changesAfter(header) >= until {
			return missing(after+1, until)
		}
		if start := changesAfter(header); start > after {
			if err := missing(after+1, start); err != nil {
				return err
			}
			after = start
		}
		err = s.eachRecord(ctx, f, func(r image.Record) error {
			if r.Revision <= after || r.Revision > until {
				return nil
			}
			return fn(r, timeOf(header, r.Revision))
		})
		if err != nil {
			return err
		}
		after = f.Revision
	}
	return nil
}

// changesAfter returns the revision after which a file has every change.
func changesAfter(h *format.Header) int64 {
	if h.Kind == format.Header_CHANGES {
		return h.FromRevision
	}
	return max(h.Compacted, 1)
}

// earliest returns the first of some files that goes on from a revision, or else the one that comes nearest to that.
func (s Store) earliest(ctx context.Context, files Catalog, after int64) (best File, header *format.Header, _ error) {
	for _, f := range files {
		if header != nil && f.isChanges() && f.FromIndex >= best.Index {
			continue // it begins where the best ends, or later
		}
		h, err := s.headerIfIntact(ctx, f)
		switch {
		case err != nil:
			return f, nil, err
		case h == nil:
		case max(after, 1) >= changesAfter(h):
			return f, h, nil
		case header == nil || changesAfter(h) < changesAfter(header):
			best, header = f, h
		}
	}
	return best, header, nil
}

// timeOf returns when a revision of a file was written, or zero.
func timeOf(h *format.Header, revision int64) int64 {
	i := sort.Search(len(h.Marks), func(i int) bool { return h.Marks[i].Revision >= revision })
	// A mark with no beginning says only by when its entries had been written. So may the first of a whole backup.
	if i == len(h.Marks) || h.Marks[i].Index != 0 && h.Marks[i].FirstUs == 0 || i == 0 && h.Kind != format.Header_CHANGES && h.Marks[i].Revision != revision {
		return 0
	}
	return h.Marks[i].TimeMs
}
