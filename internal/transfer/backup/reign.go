package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

const (
	// maxRetryWait bounds the wait after a failure, which doubles from one step. It is also the least time between
	// the full backups that broken lineages call for, unless the interval is shorter.
	maxRetryWait = time.Minute
	// maxStep is how often a leader that ships no changes looks at the clock.
	maxStep = time.Second
	// glance is how often a leader looks whether it can begin, and whether history has been compacted. Compacted
	// changes stay readable for a second, which is enough to ship them.
	glance = 200 * time.Millisecond
	// foundingWait is how long a new cluster's first backup waits for the history's ID, which needs every founder.
	foundingWait = time.Second
	// reviewInterval is the longest time between listings of the location.
	reviewInterval = 5 * time.Minute
	// witnessWait bounds the wait for a quorum's digests, and finalWitnessWait that at a shutdown.
	witnessWait      = 10 * time.Second
	finalWitnessWait = 300 * time.Millisecond
)

// reign is the backups of one term as leader. One goroutine owns it, and runs one job at a time beside it: the
// writing or the reading back of a full backup.
type reign struct {
	*Scheduler
	self  member.Status
	began time.Time
	// final is set for the last step before a shutdown, when the member may lead no more.
	final bool

	// tip is the end of the lineage in the target, or nil if the next file must start a new one.
	tip *tip
	// base is the last full backup that is known to be stored. unread says that it has yet to be read back.
	base       File
	unread     bool
	baseWriter uint64
	// shipped is the index that earlier lineages have reached.
	shipped uint64
	// forked stands in for the history after a fork, below the level at which the state can hold one.
	forked     *command.History
	distrusted []string

	// due is when the next full backup is, and started when this reign last began one.
	due, started, reviewAt, retryAt time.Time
	job                             chan outcome
	stepWait, jobWait               time.Duration
}

type tip struct {
	header *format.Header
	// summary is nil if another leader wrote the file.
	summary *image.Summary
}

func newReign(s *Scheduler, self member.Status) *reign {
	return &reign{Scheduler: s, self: self, began: time.Now()}
}

func (r *reign) period() time.Duration {
	return min(cmp.Or(r.opts.ShipInterval, maxStep), r.opts.Interval)
}

func (r *reign) run(ctx context.Context) {
	r.board.begin()
	defer r.board.end()
	wait, look := time.NewTimer(0), time.NewTicker(glance)
	defer wait.Stop()
	defer look.Stop()
	var compacted int64
	for {
		select {
		case <-ctx.Done():
			if r.job != nil {
				r.jobEnded(ctx, <-r.job)
			}
			return
		case result := <-r.job:
			r.jobEnded(ctx, result)
		case <-look.C:
			view := r.opts.Member.View()
			if r.tip != nil && view.Compacted() > max(compacted, r.tip.header.Revision+1) {
				wait.Reset(0)
			}
			compacted = view.Compacted()
			view.Release()
		case <-wait.C:
			if !r.settled() {
				wait.Reset(min(glance, r.period()))
				continue
			}
			began, err := time.Now(), r.step(ctx)
			if ctx.Err() == nil {
				r.board.report(shipping, err)
			}
			r.stepWait = r.backOff(r.stepWait, err)
			wait.Reset(max(r.stepWait, r.period()-time.Since(began)))
		}
	}
}

// settled reports whether the state holds all that the last leader shipped, and can say whose it is.
func (r *reign) settled() bool {
	view := r.opts.Member.View()
	defer view.Release()
	c := view.Cluster()
	return view.Term() >= r.self.Term && (c.Level() < command.HistoryLevel || c.History() != nil) &&
		(!c.Founding() || r.final || time.Since(r.began) > foundingWait)
}

// finish ships the last changes, after a full backup if they have none to follow.
func (r *reign) finish(ctx context.Context) error {
	r.final, r.retryAt = true, time.Time{}
	commit := r.opts.Member.Status().Commit
	if !poll(ctx, time.Second, func() bool { return r.opts.Member.Status().Applied >= commit && r.settled() }) {
		return errors.New("this member has not applied them")
	}
	if err := r.step(ctx); err != nil || r.job == nil {
		return err
	}
	if result := <-r.job; !result.stored {
		return result.err
	}
	return nil
}

// backOff returns the wait after an attempt, given the wait before it.
func (r *reign) backOff(last time.Duration, err error) time.Duration {
	if err == nil {
		return 0
	}
	return min(max(2*last, r.period()), maxRetryWait, r.opts.Interval)
}

func (r *reign) step(ctx context.Context) error {
	if err := r.checkLocation(ctx); err != nil {
		return fmt.Errorf("read the backup target: %w", err)
	}
	view := r.opts.Member.View()
	defer view.Release()
	// A file's time says that it holds all up to then, so it is the view's, however long the shipping takes.
	h := r.writer(view).header(format.Header_FULL, rand.Uint32(), view)
	if r.tip != nil {
		if id := r.tip.header.History.GetId(); id != 0 && id != h.History.GetId() {
			r.startOver()
		}
	}
	if r.opts.ShipInterval > 0 && r.tip != nil {
		if err := r.ship(ctx, view); err != nil {
			return fmt.Errorf("ship changes: %w", err)
		}
	}
	switch now := time.Now(); {
	case r.job != nil || now.Before(r.retryAt):
	case r.final && r.tip != nil && r.base.Lineage == r.tip.header.Lineage:
	case r.final || !now.Before(r.due):
		return r.startFull(ctx, view, h)
	case r.unread:
		own, base := r.writer(view), r.base
		r.start(func() outcome { return r.readBack(ctx, own, base, false) })
	}
	return nil
}

// startOver has the next step begin a lineage.
func (r *reign) startOver() {
	r.tip, r.base, r.unread, r.due = nil, File{}, false, time.Time{}
}

func (r *reign) writer(view *state.View) Writer {
	return Writer{
		ClusterID: r.self.ClusterID, MemberID: r.self.ID, Members: view.Cluster().Members(), Token: r.opts.Token,
		History: cmp.Or(view.Cluster().History(), r.forked, r.opts.Member.History()),
	}
}

// witness waits for a quorum to have the view's digest, so that a leader which has diverged backs nothing up. At a
// shutdown the others may be gone, and it is enough that none has disagreed.
func (r *reign) witness(ctx context.Context, view *state.View) error {
	var witnessed, disputed bool
	limit := witnessWait
	if r.final {
		limit = finalWitnessWait
	}
	poll(ctx, limit, func() bool {
		witnessed, disputed = r.opts.Member.Witnessed(view.Index())
		return witnessed
	})
	if witnessed || r.final && !disputed {
		return nil
	}
	return fmt.Errorf("no quorum has confirmed this member's state at index %d; see `quoin doctor`", view.Index())
}

// ship brings the tip up to view, or gives the lineage up.
func (r *reign) ship(ctx context.Context, view *state.View) error {
	from := r.tip.header
	if view.OldestChange() > from.Revision+1 {
		r.opts.Logger.Warn("changes were compacted before they could be shipped, so a full backup is taken",
			"shipped", from.Revision, "compacted", view.Compacted())
		r.tip, r.shipped, r.due = nil, from.Index, r.started.Add(min(maxRetryWait, r.opts.Interval))
		return nil
	}
	h := r.writer(view).header(format.Header_CHANGES, from.Lineage, view)
	if h.Index > from.Index {
		summary := image.Summarize(view)
		tables := format.Whole(summary)
		if r.tip.summary != nil {
			tables = format.Diff(*r.tip.summary, summary)
		}
		tables.Past = image.PastOf(view, from.Index, 0)
		if h.Revision > from.Revision || h.Compacted != from.Compacted || !tables.Empty() || h.History.GetId() != from.History.GetId() {
			h.FromIndex, h.FromRevision, h.FromDigest, h.Distrusted = from.Index, from.Revision, from.Digest, r.distrusted
			h.Marks = marksOf(view, from.Index, h.Time())
			if err := r.witness(ctx, view); err != nil {
				return err
			}
			err := r.opts.Store.Target.Put(ctx, Describe(h).Name, func(out io.Writer) error {
				return writeChanges(ctx, out, h, r.opts.Store.Key, view, tables)
			})
			if err != nil {
				return err
			}
			r.tip = &tip{header: h, summary: &summary}
		}
	}
	r.board.shipped(h)
	return nil
}
