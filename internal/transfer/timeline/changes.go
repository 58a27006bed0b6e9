package timeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/keyset"
	"github.com/quoinkv/quoin/internal/transfer/timeline/timelinepb"
)

// Changes calls fn with each change that a request asks for, oldest first. Where some cannot be listed, it tells
// missing, and goes on. So does a failure of the backups, as the store's part is worth having by itself.
// It counts the changes that may be the request's user's, but do not name one.
func (t *Timeline) Changes(ctx context.Context, r *timelinepb.ChangesRequest, fn func(*timelinepb.Change) error, missing func(why error) error) (unknownUser int64, _ error) {
	err := t.changesByAnyone(ctx, r, func(c *timelinepb.Change) error {
		switch user := c.Stamp.GetUser(); {
		case r.User == "" || user == r.User:
			return fn(c)
		case user == "" && !c.Stamp.GetExpired():
			unknownUser++
		}
		return nil
	}, missing)
	return unknownUser, err
}

func (t *Timeline) changesByAnyone(ctx context.Context, r *timelinepb.ChangesRequest, fn func(*timelinepb.Change) error, missing func(why error) error) error {
	until, err := t.revisionOf(ctx, r.Until)
	if err != nil {
		return err
	}
	after, err := t.revisionOf(ctx, r.Since)
	if errors.Is(err, ErrNotHeld) && after <= 1 {
		err = nil // the store was empty then
	} else if errors.Is(err, ErrNotHeld) || errors.Is(err, ErrBackups) {
		err = missing(fmt.Errorf("changes up to revision %d are left out, since %w", after, err))
	} else if err == nil && after > until {
		err = fmt.Errorf("%w: the start, at revision %d, is after the end, at %d", ErrInvalid, after, until)
	}
	if err != nil {
		return err
	}
	span := keyset.Span{Key: r.Key, End: r.RangeEnd}
	// The store has the changes of the compaction's own revision, unless etcd made that.
	inStore := t.view.Compacted()
	if inStore > 0 && !t.view.Cluster().CompactedByEtcd(inStore) && inStore != t.view.Cluster().History().GetRaisedTo() {
		inStore--
	}
	if after < inStore {
		var refused error
		err := t.backedUpChanges(ctx, span, after, min(until, inStore), func(record image.Record, timeMs int64) error {
			if version := record.Stored().Version; version == 0 || !r.OnlyDeletions {
				refused = fn(&timelinepb.Change{Key: record.KV.Key, Revision: record.Revision, Version: version, Stamp: &timelinepb.Stamp{TimeMs: timeMs}})
			}
			return refused
		}, func(why error) error {
			refused = missing(why)
			return refused
		})
		if refused == nil && errors.Is(err, ErrBackups) {
			err = missing(fmt.Errorf("changes up to revision %d may be left out, since %w", inStore, err))
		}
		if err = cmp.Or(refused, err); err != nil {
			return err
		}
	}
	return t.storedChanges(ctx, span, max(after, inStore), until, r.OnlyDeletions, fn)
}

func (t *Timeline) storedChanges(ctx context.Context, span keyset.Span, after, until int64, onlyDeletions bool, fn func(*timelinepb.Change) error) (failure error) {
	var last *timelinepb.Change
	err := t.view.Changes(after+1, until, func(c kv.Change) bool {
		if failure = ctx.Err(); failure != nil || !span.Has(c.Key()) || onlyDeletions && c.Version() != 0 {
			return failure == nil
		}
		change := &timelinepb.Change{Key: c.Key(), Revision: c.Revision(), Version: c.Version(), Stamp: last.GetStamp()}
		if change.Revision != last.GetRevision() {
			change.Stamp, failure = t.stampOf(c)
		}
		if last = change; failure == nil {
			failure = fn(change)
		}
		return failure == nil
	})
	return cmp.Or(err, failure)
}

// backedUpChanges is backup.Store.Changes for a span of the cluster's own history.
func (t *Timeline) backedUpChanges(ctx context.Context, span keyset.Span, after, until int64, fn func(image.Record, int64) error, missing func(why error) error) error {
	gap := func(first, last int64) error {
		yet := ""
		if t.own != nil && t.own.Last().Revision < last {
			yet = " yet; if they are recent, try again once they have been shipped"
		}
		return missing(fmt.Errorf("the changes of revisions %d to %d have been compacted, and are in no backup%s", first, last, yet))
	}
	h, err := t.history(ctx)
	switch {
	case err != nil || after >= until:
		return err
	case h == nil:
		return gap(after+1, until)
	}
	return failed(ctx, t.backups.Store.Changes(ctx, h, after, until, func(r image.Record, timeMs int64) error {
		if !span.Has(r.KV.Key) {
			return nil
		}
		return fn(r, timeMs)
	}, gap))
}
