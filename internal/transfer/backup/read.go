package backup

import (
	"context"
	"fmt"

	"github.com/cespare/xxhash/v2"

	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

// Source returns the store as it was at the plan's point. cut says how to go on where the files cannot tell.
func (s Store) Source(p Plan, cut image.Cut) image.Source {
	cut.Revision, cut.Index = p.Revision, p.Index
	return image.SourceFunc(func(ctx context.Context, fn func(image.Record) error) (image.Summary, error) {
		if p.leasesUnknown && cut.Note != nil {
			cut.Note("Leases that hold no key are as at the last backup before that time: the backups do not tell which began or ended next.")
		}
		c := chainReader{Store: s}
		rewind := image.NewRewind(cut, fn)
		if p.rewinds {
			fn = rewind.Record
		}
		for i, f := range p.Files {
			if i > 0 {
				rewind.Pass(c.summary)
			}
			if err := c.read(ctx, f, fn); err != nil {
				return image.Summary{}, err
			}
		}
		if !p.rewinds {
			c.summary.Past = nil // it is of the last file alone
			return c.summary, nil
		}
		for later := p.later; rewind.Add(c.summary) && len(later) > 0; later = later[1:] {
			// The point lies before this file, so its damage must not stand in the way.
			if err := c.read(ctx, later[0], fn); isDamage(err) {
				break
			} else if err != nil {
				return image.Summary{}, err
			}
		}
		return rewind.Finish()
	})
}

// IndexBound returns the most index that a plan's state can need, or zero if its whole backup does not tell. It reads
// the changes: they include records that the cluster had compacted, so no header counts them.
func (s Store) IndexBound(ctx context.Context, p Plan) (int64, error) {
	whole, err := s.Header(ctx, p.Files[0])
	bound := whole.IndexBound()
	for _, f := range p.Files[1:] {
		if err != nil || bound == 0 {
			break
		}
		err = s.open(ctx, f, func(r *format.Reader) error {
			tables, err := r.Read(ctx, s.Key, func(r image.Record) error {
				bound += image.IndexBound(1, int64(len(r.KV.Key)), 0)
				return nil
			})
			bound += image.IndexBound(0, 0, int64(len(tables.Leases)))
			return err
		})
	}
	return bound, err
}

// chainReader reads files that must follow on from each other.
type chainReader struct {
	Store
	last    *format.Header
	summary image.Summary
}

func (c *chainReader) read(ctx context.Context, f File, fn func(image.Record) error) error {
	return c.open(ctx, f, func(r *format.Reader) error {
		if err := checkLink(c.last, r.Header); err != nil {
			return err
		}
		tables, err := r.Read(ctx, c.Key, fn)
		if err != nil {
			return err
		}
		c.last, c.summary.Revision, c.summary.Compacted = r.Header, r.Header.Revision, r.Header.Compacted
		c.summary = tables.Apply(c.summary)
		return nil
	})
}

// checkLink fails unless next starts from the state at which previous ends. previous is nil before a whole backup.
func checkLink(previous, next *format.Header) error {
	if (checkpoint{previous.GetDigest(), previous.GetRevision()}).differs(checkpoint{next.FromDigest, next.FromRevision}) {
		return fmt.Errorf("%w: it does not follow on from the file before it, which ends at revision %d of another history",
			format.ErrDamaged, previous.GetRevision())
	}
	return nil
}

// CheckLinks checks that each file of a plan starts where the one before it ends.
func (s Store) CheckLinks(ctx context.Context, p Plan) error {
	var previous *format.Header
	for _, f := range p.Files {
		h, err := s.headerIfIntact(ctx, f)
		if err != nil || h == nil {
			return err
		}
		if err := checkLink(previous, h); err != nil {
			return fmt.Errorf("%s: %w", f.Name, err)
		}
		previous = h
	}
	return nil
}

// Keys returns the number of keys in a history's latest state. Files of the first release must be read for that.
func (s Store) Keys(ctx context.Context, h *History) (keys int64, err error) {
	if h.Header.Digest != 0 {
		return h.Header.Keys, nil
	}
	plan, err := s.Plan(ctx, h, Point{})
	if err != nil {
		return 0, err
	}
	live := map[uint64]bool{}
	_, err = s.Source(plan, image.Cut{}).Read(ctx, func(r image.Record) error {
		if key := xxhash.Sum64(r.KV.Key); r.Deleted {
			delete(live, key)
		} else {
			live[key] = true
		}
		return nil
	})
	return int64(len(live)), err
}

// ParentAt describes the file that a restore ends in, for the history that begins with it. index may be zero.
func ParentAt(h *format.Header, index uint64) *command.History_Parent {
	return &command.History_Parent{Id: h.History.GetId(), Start: h.History.GetStart(), Lineage: h.Lineage, Index: index}
}
