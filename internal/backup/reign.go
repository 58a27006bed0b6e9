package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/quoinkv/quoin/internal/backup/format"
	"github.com/quoinkv/quoin/internal/image"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state"
)

const (
	// maxRetryWait bounds the wait after a failure, which doubles from one step. It is also the least time between
	// the full backups that broken lineages call for, unless the interval is shorter.
	maxRetryWait = time.Minute
	// maxStep is how often a leader that ships no changes looks at the clock.
	maxStep = time.Second
)

// reign is the backups of one term as leader. One goroutine owns it, and runs one job at a time beside it: a full
// backup, or the reading back of the last leader's.
type reign struct {
	*Scheduler
	self member.Status

	resumed bool
	// tip is the end of the lineage in the target, or nil if the next file must start a new one.
	tip *tip
	// due is when the next full backup is, and started when this reign last began one.
	due, started      time.Time
	job               chan error
	stepWait, jobWait time.Duration
}

type tip struct {
	header *format.Header
	// summary is nil if another leader wrote the file.
	summary *image.Summary
}

func (r *reign) period() time.Duration {
	return min(cmp.Or(r.opts.ShipInterval, maxStep), r.opts.Interval)
}

func (r *reign) run(ctx context.Context) {
	r.board.begin()
	defer r.board.end()
	wait := time.NewTimer(0)
	defer wait.Stop()
	for {
		select {
		case <-ctx.Done():
			if r.job != nil {
				<-r.job
			}
			return
		case err := <-r.job:
			r.job = nil
			if ctx.Err() == nil {
				r.jobEnded(err)
			}
		case <-r.compactions:
			// Compacted changes stay readable for a moment, which is enough to ship them.
			view := r.opts.Member.View()
			if r.tip != nil && view.Compacted() > r.tip.header.Revision+1 {
				wait.Reset(0)
			}
			view.Release()
		case <-wait.C:
			err := r.step(ctx)
			if ctx.Err() == nil {
				r.board.report(shipping, err)
			}
			r.stepWait = r.backOff(r.stepWait, err)
			wait.Reset(max(r.stepWait, r.period()))
		}
	}
}

func (r *reign) jobEnded(err error) {
	r.board.report(full, err)
	if errors.Is(err, errPrune) {
		err = nil // the backup is good, and the next one prunes
	}
	if r.jobWait = r.backOff(r.jobWait, err); err != nil {
		r.due = time.Now().Add(r.jobWait)
	}
}

// backOff returns the wait after an attempt, given the wait before it.
func (r *reign) backOff(last time.Duration, err error) time.Duration {
	if err == nil {
		return 0
	}
	return min(max(2*last, r.period()), maxRetryWait, r.opts.Interval)
}

func (r *reign) step(ctx context.Context) error {
	view := r.opts.Member.View()
	defer view.Release()
	if self, _ := view.Cluster().Member(r.self.ID); view.Term() != r.self.Term || self.Incarnation == 0 {
		return nil // it may yet be behind what the last leader shipped, or be unable to sign its files
	}
	if !r.resumed {
		if err := r.resume(ctx, view); err != nil {
			return fmt.Errorf("read the backup target: %w", err)
		}
		r.resumed = true
	}
	if r.opts.ShipInterval > 0 && r.tip != nil {
		if err := r.ship(ctx, view); err != nil {
			return fmt.Errorf("ship changes: %w", err)
		}
	}
	if r.job == nil && !time.Now().Before(r.due) {
		r.startFull(ctx, view)
	}
	return nil
}

// resume learns from the target where the last leader stopped.
func (r *reign) resume(ctx context.Context, view *state.View) error {
	c, err := List(ctx, r.opts.Store.Target)
	if err != nil {
		return err
	}
	lineages := c.Where(func(f File) bool { return f.ClusterID == r.self.ClusterID && f.scheduled() }).Lineages()
	if len(lineages) == 0 {
		return nil
	}
	fulls := lineages[0].Where(File.Whole)
	if len(fulls) == 0 {
		return nil
	}
	base := fulls[len(fulls)-1]
	path, gap := lineages[0].Follow(base)
	last := slices.Concat(Catalog{base}, path)[len(path)]
	h, err := r.opts.Store.header(ctx, last)
	if gap != nil || errors.Is(err, format.ErrDamaged) || errors.Is(err, format.ErrNotBackup) {
		r.opts.Logger.Warn("the last backups cannot be continued, so a full one is taken", "file", last.Name)
		return nil
	}
	if err != nil {
		return err
	}
	// A restored cluster can have the same ID, but never the same data directories.
	writer, _ := view.Cluster().Member(h.Member)
	if writer.Incarnation != h.Incarnation || h.Index > view.Index() || h.Revision > view.Revision() {
		return nil
	}
	r.tip = &tip{header: h}
	r.due = time.Now().Add(min(time.Until(base.Time), 0) + r.opts.Interval)
	// The last leader may have died before it read its backup back.
	r.start(func() error {
		if err := r.opts.Store.Verify(ctx, base); err != nil {
			return fmt.Errorf("read the last backup back: %w", err)
		}
		r.board.backedUp(base)
		return nil
	})
	return nil
}

func (r *reign) start(job func() error) {
	done := make(chan error, 1)
	r.job = done
	go func() { done <- job() }()
}

// ship brings the tip up to view, or gives the lineage up.
func (r *reign) ship(ctx context.Context, view *state.View) error {
	from := r.tip.header
	if view.OldestChange() > from.Revision+1 {
		r.opts.Logger.Warn("changes were compacted before they could be shipped, so a full backup is taken",
			"shipped", from.Revision, "compacted", view.Compacted())
		r.tip, r.due = nil, r.started.Add(min(maxRetryWait, r.opts.Interval))
		return nil
	}
	h := newHeader(format.Header_CHANGES, from.Lineage, r.self, view)
	if h.Index > from.Index {
		summary := image.Summarize(view)
		tables := format.Whole(summary)
		if r.tip.summary != nil {
			tables = format.Diff(*r.tip.summary, summary)
		}
		if h.Revision > from.Revision || h.Compacted != from.Compacted || !tables.Empty() {
			h.FromIndex, h.FromRevision = from.Index, from.Revision
			h.Marks = r.timeline.between(from.Revision, h.Revision)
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

// startFull backs view up. If changes are shipped, the tip must have been brought up to it.
func (r *reign) startFull(ctx context.Context, view *state.View) {
	h := newHeader(format.Header_FULL, rand.Uint32(), r.self, view)
	if r.tip != nil && r.opts.ShipInterval > 0 {
		// Any entries after the tip changed nothing that a backup holds.
		h.Lineage, h.Index = r.tip.header.Lineage, r.tip.header.Index
	} else {
		summary := image.Summarize(view)
		r.tip = &tip{header: h, summary: &summary}
	}
	r.started = time.Now()
	r.due = r.started.Add(r.opts.Interval)
	view = view.Retain()
	r.start(func() error { return r.backUp(ctx, h, view) })
}

var errPrune = errors.New("prune old backups")

// backUp runs beside the reign, and touches none of its fields that change. It releases view.
func (r *reign) backUp(ctx context.Context, h *format.Header, view *state.View) error {
	store, file := r.opts.Store, Describe(h)
	err := store.Target.Put(ctx, file.Name, func(out io.Writer) error {
		return format.WriteWhole(ctx, out, h, store.Key, image.OfView(view))
	})
	view.Release()
	if err != nil {
		return fmt.Errorf("write a backup: %w", err)
	}
	if err := store.Verify(ctx, file); err != nil {
		if ctx.Err() == nil {
			// It must not be restored, nor count as one of those that are retained.
			err = errors.Join(err, store.Target.Delete(ctx, file.Name))
		}
		return fmt.Errorf("read the backup back: %w", err)
	}
	r.board.backedUp(file)
	r.opts.Logger.Info("backed up", "file", file.Name, "revision", file.Revision, "took", time.Since(file.Time).Round(time.Millisecond))
	if err := store.prune(ctx, file, r.opts.Retain); err != nil {
		return fmt.Errorf("%w: %w", errPrune, err)
	}
	if err := store.tidy(ctx); err != nil {
		// That takes a permission of its own in S3, which backups can do without.
		r.opts.Logger.Debug("unfinished uploads could not be removed", "error", err)
	}
	return nil
}
