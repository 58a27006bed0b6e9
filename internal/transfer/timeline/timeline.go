// Package timeline reads a cluster's past, for one call: from a view, and from the cluster's backups where that is
// compacted. It writes nothing, and checks no permission.
package timeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quoinkv/quoin/internal/disk/spool"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/keyset"
)

var (
	// ErrNotHeld means that neither the store nor the backups tell of a point.
	ErrNotHeld = errors.New("that is out of reach")
	// ErrBackups wraps a failure to read the backups, whose text only root may see.
	ErrBackups = errors.New("the cluster's backups cannot be read")
	// ErrInvalid means that a request makes no sense.
	ErrInvalid = errors.New("invalid request")
)

// Backups are those of the cluster.
type Backups struct {
	// Store has no Target if there are none.
	Store backup.Store
	Self  backup.Writer
	// Spool is where their keys are sorted.
	Spool spool.Place
}

// Timeline is the past of one view. One goroutine may use it.
type Timeline struct {
	view    *state.View
	reader  *kv.Reader
	backups Backups
	// own is the cluster's history in the backups, once they have been listed.
	own     *backup.History
	sorters []*keyset.Sorter
}

// New returns a Timeline that must be closed before its view is released.
func New(view *state.View, backups Backups) *Timeline {
	return &Timeline{view: view, reader: view.NewReader(), backups: backups}
}

// Close lets go of the disk.
func (t *Timeline) Close() {
	t.reader.Close()
	for _, s := range t.sorters {
		s.Close()
	}
}

func (t *Timeline) newSorter() *keyset.Sorter {
	t.sorters = append(t.sorters, keyset.NewSorter(t.backups.Spool))
	return t.sorters[len(t.sorters)-1]
}

// inStore reports whether the view has a revision, and every change after it.
func (t *Timeline) inStore(revision int64) bool { return revision >= t.view.Compacted() }

func (t *Timeline) checkRevision(revision int64) error {
	switch {
	case revision < 1:
		return fmt.Errorf("%w: revisions begin at 1", ErrInvalid)
	case revision > t.view.Revision():
		return fmt.Errorf("%w: revision %d is in the future, as the cluster is at %d", ErrInvalid, revision, t.view.Revision())
	}
	return nil
}

// history returns the cluster's own backups, which are nil if it has none.
func (t *Timeline) history(ctx context.Context) (*backup.History, error) {
	if t.own == nil && t.backups.Store.Target != nil {
		location, err := t.backups.Store.List(ctx)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrBackups, err)
		}
		t.own = location.Own(t.backups.Self)
	}
	return t.own, nil
}

// plan finds the backups of a point that the store lacks, for the reason given.
func (t *Timeline) plan(ctx context.Context, p backup.Point, reason string) (backup.Plan, error) {
	h, err := t.history(ctx)
	switch {
	case err != nil:
		return backup.Plan{}, err
	case t.backups.Store.Target == nil:
		return backup.Plan{}, fmt.Errorf("%w: %s, and this member has no --backup-url", ErrNotHeld, reason)
	case h == nil:
		return backup.Plan{}, fmt.Errorf("%w: %s, and the cluster has no backup yet", ErrNotHeld, reason)
	}
	plan, err := t.backups.Store.Plan(ctx, h, p)
	switch {
	case backup.MissesPoint(err) && h.Parent != nil:
		return plan, fmt.Errorf("%w: %s, and %w. The cluster was restored or forced at %s: for what came before, "+
			"use `quoin copy --from` with the backup location", ErrNotHeld, reason, err, h.Began().Format(time.RFC3339))
	case backup.MissesPoint(err):
		return plan, fmt.Errorf("%w: %s, and %w", ErrNotHeld, reason, err)
	}
	return plan, failed(ctx, err)
}

// failed marks an error that came from reading the backups.
func failed(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil || errors.Is(err, spool.ErrFull) {
		return cmp.Or(ctx.Err(), err)
	}
	return fmt.Errorf("%w: %w", ErrBackups, err)
}

// A version is a key's value at some revision, in the store or from a backup. The zero version is an absent key.
type version struct {
	stored   kv.Change
	backedUp *mvccpb.KeyValue
}

func (v version) exists() bool { return v.backedUp != nil || v.stored.Exists() && !v.stored.Deleted() }

// GetKey implements keyset.Keyed.
func (v version) GetKey() []byte {
	if v.stored.Exists() {
		return v.stored.Key()
	}
	return v.backedUp.GetKey()
}

func (v version) revision() int64 {
	if v.stored.Exists() {
		return v.stored.Revision()
	}
	return v.backedUp.GetModRevision()
}

// load returns nil for an absent key.
func (t *Timeline) load(v version) (*mvccpb.KeyValue, error) {
	if v.backedUp != nil || !v.exists() {
		return v.backedUp, nil
	}
	return t.reader.KeyValue(v.stored)
}

// versions returns a span as it was at a revision, in key order. It reads no value from the store.
func (t *Timeline) versions(ctx context.Context, span keyset.Span, revision int64) (iter.Seq2[version, error], error) {
	if err := t.checkRevision(revision); err != nil {
		return nil, err
	}
	if t.inStore(revision) {
		return func(yield func(version, error) bool) {
			for c := range t.view.Live(span.Key, span.End, revision) {
				if !yield(version{stored: c}, ctx.Err()) {
					return
				}
			}
		}, nil
	}
	plan, err := t.plan(ctx, backup.Point{Revision: revision}, fmt.Sprintf("revision %d has been compacted, as has all before %d", revision, t.view.Compacted()))
	if err != nil {
		return nil, err
	}
	sorter := t.newSorter()
	if _, err := sorter.AddImage(ctx, t.backups.Store.Records(plan), span, revision); err != nil {
		return nil, failed(ctx, err)
	}
	return func(yield func(version, error) bool) {
		for kv, err := range sorter.Keys() {
			if !yield(version{backedUp: kv}, cmp.Or(err, ctx.Err())) {
				return
			}
		}
	}, nil
}

// Keys yields a span as it was at a revision.
func (t *Timeline) Keys(ctx context.Context, span keyset.Span, revision int64) keyset.Keys {
	return func(yield func(*mvccpb.KeyValue, error) bool) {
		versions, err := t.versions(ctx, span, revision)
		if err != nil {
			yield(nil, err)
			return
		}
		for v, err := range versions {
			var kv *mvccpb.KeyValue
			if err == nil {
				kv, err = t.load(v)
			}
			if !yield(kv, err) || err != nil {
				return
			}
		}
	}
}

// Leases are those of the view.
func (t *Timeline) Leases(dropEnded bool) keyset.Leases {
	return keyset.Leases{DropEnded: dropEnded, Exists: func(id int64) (bool, error) {
		_, exists := t.view.Lease(id)
		return exists, nil
	}}
}
