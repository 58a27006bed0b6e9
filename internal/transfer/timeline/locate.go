package timeline

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/timeline/timelinepb"
)

// clockSlack lets a caller whose clock is a little ahead ask for its own present.
const clockSlack = 5 * time.Second

// Locate finds the revision of a moment. It never guesses: a time that nothing tells of is ErrNotHeld.
func (t *Timeline) Locate(ctx context.Context, m *timelinepb.Moment) (*timelinepb.Point, error) {
	revision, err := t.revisionOf(ctx, m)
	if err != nil {
		return nil, err
	}
	var last kv.Change
	if t.inStore(revision) {
		if err := t.view.ChangesWithin(revision, 0, math.MaxInt64, func(c kv.Change) bool { last = c; return false }); err != nil {
			return nil, err
		}
	}
	stamp, err := t.reader.Stamp(last)
	return &timelinepb.Point{
		Revision: revision, WrittenMs: stamp.TimeMs, CurrentRevision: t.view.Revision(), Compacted: t.view.Compacted(),
		ClusterId: t.backups.Self.ClusterID, History: t.view.Cluster().History().GetId(),
	}, err
}

// timeOf reports false for a moment that is given as a revision, or is the present.
func timeOf(m *timelinepb.Moment) (time.Time, bool) {
	switch at := m.GetAt().(type) {
	case *timelinepb.Moment_TimeMs:
		return time.UnixMilli(at.TimeMs), true
	case *timelinepb.Moment_AgoMs:
		return time.UnixMilli(time.Now().UnixMilli() - at.AgoMs), true
	}
	return time.Time{}, false
}

// revisionOf also returns, with ErrNotHeld, a revision after which every change is known to be later than the moment.
func (t *Timeline) revisionOf(ctx context.Context, m *timelinepb.Moment) (int64, error) {
	if m.GetAt() == nil {
		return t.view.Revision(), nil
	}
	at, isTime := timeOf(m)
	switch {
	case !isTime:
		return m.GetRevision(), t.checkRevision(m.GetRevision())
	case time.Until(at) > clockSlack:
		return 0, fmt.Errorf("%w: %s is in the future, by the member's clock", ErrInvalid, at.UTC().Format(time.RFC3339))
	}
	revision, doubt, err := t.searchStore(at)
	if err != nil || doubt == "" {
		return revision, err
	}
	plan, err := t.plan(ctx, backup.Point{Time: at}, doubt)
	if err == nil && (plan.Covered || plan.Revision >= revision) {
		return min(plan.Revision, revision), nil
	}
	if err == nil {
		err = fmt.Errorf("%w: %s, and the backups end before that time, at revision %d", ErrNotHeld, doubt, plan.Revision)
	}
	if t.own != nil {
		if later := t.own.Files.Where(func(f backup.File) bool { return !f.Time.Before(at) }); len(later) > 0 {
			revision = min(revision, later[0].Revision)
		}
	}
	return revision, err
}

// searchStore returns the last revision that is not known to be later than a time. If it is not known to be earlier
// either, doubt says why.
func (t *Timeline) searchStore(at time.Time) (revision int64, doubt string, err error) {
	before, after, err := t.reader.Around(at.UnixMilli())
	if err != nil {
		return 0, "", err
	}
	if revision = t.view.Revision(); after.Exists() {
		revision = after.Revision() - 1
	}
	last, err := t.reader.Stamp(before)
	if err != nil {
		return 0, "", err
	}
	next, err := t.reader.Stamp(after)
	history := t.view.Cluster().History()
	switch {
	case err != nil, last.TimeMs != 0:
	case revision == 1: // the store was empty
	case revision == history.GetRaisedTo() && at.UnixMilli() >= history.GetTimeMs():
	case after.Exists():
		doubt = fmt.Sprintf("the store has times only for what follows revision %d, from %s on", revision, time.UnixMilli(next.TimeMs).UTC().Format(time.RFC3339))
	case t.view.Cluster().Level() < command.StampLevel:
		doubt = "revisions get times only after `quoin upgrade finalize`"
	default:
		doubt = "none of the store's revisions has a time yet"
	}
	return revision, doubt, err
}

// Stamp returns what the store knows of one change.
func (t *Timeline) Stamp(key []byte, revision int64) (*timelinepb.Stamp, error) {
	c := t.view.Last(key, revision)
	if !c.Exists() || c.Revision() != revision {
		return &timelinepb.Stamp{}, nil
	}
	return t.stampOf(c)
}

func (t *Timeline) stampOf(c kv.Change) (*timelinepb.Stamp, error) {
	s, err := t.reader.Stamp(c)
	return &timelinepb.Stamp{TimeMs: s.TimeMs, User: s.User, Expired: s.Expired}, err
}
