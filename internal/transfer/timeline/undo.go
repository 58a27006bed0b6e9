package timeline

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"iter"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/keyset"
	"github.com/quoinkv/quoin/internal/transfer/timeline/timelinepb"
)

// PlanUndo calls fn, in key order, with an edit for each key that was written in the request's window. A plan that was
// carried out in part and is made again has only the rest left to do.
func (t *Timeline) PlanUndo(ctx context.Context, r *timelinepb.UndoRequest, fn func(*keyset.Edit) error) error {
	if r.ToRevision > r.UntilRevision {
		return fmt.Errorf("%w: the window starts at revision %d, after its end at %d", ErrInvalid, r.ToRevision, r.UntilRevision)
	}
	span := keyset.Span{Key: r.Key, End: r.RangeEnd}
	before, err := t.versions(ctx, span, r.ToRevision)
	if err != nil {
		return err
	}
	after, err := t.versions(ctx, span, r.UntilRevision)
	if err != nil {
		return err
	}
	later, err := t.writtenBeforeCompaction(ctx, span, r.UntilRevision)
	if err != nil {
		return err
	}
	next, stop := iter.Pull2(later)
	defer stop()
	u := undo{Timeline: t, until: r.UntilRevision, leases: t.Leases(r.DropEndedLeases), nextLater: next}
	return keyset.Join(before, after, func(was, became version) error {
		if was.revision() == became.revision() {
			return nil
		}
		edit, err := u.edit(was, became)
		if err != nil || edit == nil {
			return err
		}
		return fn(edit)
	})
}

// writtenBeforeCompaction returns the keys that were written after a revision, by changes that the store has lost.
func (t *Timeline) writtenBeforeCompaction(ctx context.Context, span keyset.Span, revision int64) (keyset.Keys, error) {
	sorter := t.newSorter()
	if t.inStore(revision) {
		return sorter.Keys(), nil
	}
	var gap error
	err := t.backedUpChanges(ctx, span, revision, t.view.Compacted(), func(r image.Record, _ int64) error {
		return sorter.Add(&mvccpb.KeyValue{Key: r.KV.Key, Version: 1})
	}, func(why error) error {
		gap = fmt.Errorf("%w: %w, so nothing tells which keys were written after revision %d", ErrNotHeld, why, revision)
		return gap
	})
	return sorter.Keys(), cmp.Or(gap, err)
}

type undo struct {
	*Timeline
	until  int64
	leases keyset.Leases
	// nextLater gives the keys of writtenBeforeCompaction, and later is the last that it gave.
	nextLater func() (*mvccpb.KeyValue, error, bool)
	later     *mvccpb.KeyValue
}

// edit decides on a key that the window changed. It returns nil if the window left it as it found it.
func (u *undo) edit(was, became version) (*keyset.Edit, error) {
	key := was.GetKey()
	if !was.exists() {
		key = became.GetKey()
	}
	now := version{stored: u.view.Last(key, u.view.Revision())}
	wanted, err := u.load(was)
	if err != nil {
		return nil, err
	}
	current, err := u.load(now)
	if err != nil {
		return nil, err
	}
	edit := &keyset.Edit{Key: key}
	if wanted != nil || current != nil {
		if edit, err = u.leases.Edit(wanted, current); err != nil {
			return nil, err
		}
	}
	if edit.Action == timelinepb.Edit_NONE {
		return edit, nil
	}
	if written, err := u.writtenLater(key, now); err != nil || !written {
		return edit, err
	}
	left, err := u.load(became)
	if err != nil || keyset.Same(wanted, left) {
		return nil, err
	}
	return &keyset.Edit{Action: timelinepb.Edit_WRITTEN_LATER, Key: key, Guard: edit.Guard}, nil
}

// writtenLater must be asked about keys in their order.
func (u *undo) writtenLater(key []byte, now version) (bool, error) {
	if now.revision() > u.until {
		return true, nil
	}
	for u.later == nil || bytes.Compare(u.later.Key, key) < 0 {
		next, err, more := u.nextLater()
		if err != nil || !more {
			return false, err
		}
		u.later = next
	}
	return bytes.Equal(u.later.Key, key), nil
}
