package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// checkLocation makes sure that the files which the next ones will build on are there, and are this history's.
func (r *reign) checkLocation(ctx context.Context) error {
	if first := r.reviewAt.IsZero(); first || !r.final && r.job == nil && !time.Now().Before(r.reviewAt) {
		if err := r.review(ctx, first); err != nil {
			return err
		}
		r.reviewAt = time.Now().Add(min(reviewInterval, r.opts.Interval))
	}
	if r.base.Name == "" || r.tip == nil || r.job != nil {
		return nil
	}
	if !r.final && r.distrust(ctx, r.baseWriter, r.base) {
		return nil
	}
	needed := []string{r.base.Name}
	if r.tip.header.Index > r.base.Index { // or else the base holds all of it, and it may have been pruned
		needed = append(needed, Describe(r.tip.header).Name)
	}
	for _, name := range needed {
		if has, err := r.opts.Store.has(ctx, name); err != nil {
			return err
		} else if !has {
			r.lost(name + " has gone from the location")
			break
		}
	}
	return nil
}

func (r *reign) lost(what string) {
	r.board.lost(what+", so a full backup is taken; earlier moments may not be restorable", r.opts.Interval)
	r.startOver()
}

// review lists the location. The first in a reign learns where the last leader stopped.
func (r *reign) review(ctx context.Context, first bool) error {
	location, err := r.opts.Store.Survey(ctx)
	if err != nil {
		return err
	}
	// A later leader may have written what was listed. Only a state that is known to be newer can judge it.
	if !r.final {
		if err := r.opts.Member.Linearize(ctx); err != nil {
			return err
		}
	}
	view := r.opts.Member.View()
	defer view.Release()
	own := r.writer(view)
	if twin := location.twin(own); twin != nil {
		return r.fork(ctx, view, twin)
	}
	history := location.Own(own)
	var files Catalog
	if history != nil {
		files = history.filesOf(own)
		if history.Cause() == command.History_FORKED && view.Cluster().History() == nil {
			r.forked = history.Header.History
		}
	}
	if forked, err := r.hasForked(ctx, view, history, files); err != nil {
		return err
	} else if forked {
		return r.fork(ctx, view, history)
	}
	switch {
	case first && len(files) > 0:
		return r.resume(ctx, view, history, files.Where(File.scheduled))
	case r.base.Name != "" && r.tip != nil:
		if path, _ := files.Follow(r.base); append(Catalog{r.base}, path...).last().Index < r.tip.header.Index {
			r.lost("shipped changes have gone from the location")
		} else {
			r.checkShared(ctx, own, r.base)
		}
	}
	return nil
}

func (r *reign) hasForked(ctx context.Context, view *state.View, history *History, files Catalog) (bool, error) {
	if len(files) == 0 {
		return false, nil
	}
	if slices.ContainsFunc(history.lineages, func(l lineage) bool { return l.forked }) {
		return true, nil
	}
	// The furthest is the end of the branch that a rollback has left. The last is that of a copy which still runs.
	for _, f := range slices.Compact(Catalog{files.furthest(), files.last()}) {
		if r.tip != nil && f.Name == Describe(r.tip.header).Name {
			continue
		}
		if forked, err := r.contradicts(ctx, view, files, f); err != nil || forked {
			return forked, err
		}
	}
	return false, nil
}

// fork begins a new history, so that the other branch is neither continued nor pruned. It raises the revision if it
// can, because clients may have seen the other branch's.
func (r *reign) fork(ctx context.Context, view *state.View, left *History) error {
	if r.final {
		return errors.New("it holds writes that this member lacks")
	}
	old, now := r.writer(view).History, time.Now()
	h := &command.History{
		Id: member.RandomID(), Cause: command.History_FORKED, Start: old.GetStart(), Root: old.GetRoot(), TimeMs: now.UnixMilli(),
		Parent: &command.History_Parent{Id: old.GetId(), Start: old.GetStart(), Lineage: left.Last().Lineage},
	}
	if view.Cluster().History() == nil {
		r.forked = h
	} else {
		h.Raises, h.RaisedTo = true, state.RaisedRevision(max(view.Revision(), left.Last().Revision), now)
		if _, err := r.opts.Member.Propose(ctx, &command.Command{Caller: command.Internal(), Op: &command.Command_BeginHistory{BeginHistory: h}}); err != nil {
			return fmt.Errorf("begin a new history: %w", err)
		}
	}
	r.board.lost(fmt.Sprintf("the backups of history %x hold writes that this cluster lacks: its data was rolled back, or a copy of it uses the same "+
		"--backup-url. Those backups are kept, and the cluster goes on as history %x; `quoin backup list` shows both", left.ID, h.Id), forkNotice)
	r.startOver()
	r.shipped = 0
	return nil
}

// forkNotice is how long Status tells of a fork.
const forkNotice = 24 * time.Hour

// resume continues the lineage that reaches furthest, if this member can prove that its state follows on from it.
func (r *reign) resume(ctx context.Context, view *state.View, history *History, files Catalog) error {
	if len(files) == 0 {
		return nil
	}
	last := files.furthest()
	r.shipped = last.Index
	r.distrusted = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(history.distrusted()))), func(name string) bool {
		return !slices.ContainsFunc(files, func(f File) bool { return f.Name == name })
	})
	bases := files.Where(func(f File) bool {
		return f.Whole() && f.Lineage == last.Lineage && !slices.Contains(r.distrusted, f.Name)
	})
	if len(bases) == 0 {
		return nil
	}
	base := bases.last()
	path, gap := files.Follow(base)
	baseHeader, err := r.opts.Store.headerIfSound(ctx, base)
	if err != nil {
		return err
	}
	h, err := r.opts.Store.headerIfSound(ctx, append(Catalog{base}, path...).last())
	if err != nil {
		return err
	}
	if gap != nil || h == nil || baseHeader == nil {
		r.opts.Logger.Warn("the last backups cannot be continued, so a full one is taken", "file", last.Name)
		return nil
	}
	if r.distrust(ctx, baseHeader.Member, base) {
		return nil
	}
	// With no changes to chain, only the schedule carries over.
	if digest, known := r.digestAt(view, h.Index); r.opts.ShipInterval > 0 && (!known || digest != h.Digest) {
		r.opts.Logger.Info("this member cannot prove that it follows on from the last backup, so a full one is taken", "file", last.Name)
		return nil
	}
	// The last leader may have died before it read its backup back.
	r.tip, r.base, r.baseWriter, r.unread = &tip{header: h}, base, baseHeader.Member, true
	if !r.apart.Swap(false) {
		r.due = time.Now().Add(min(time.Until(base.Time), 0) + r.opts.Interval)
	}
	return nil
}

// distrust gives up a full backup whose writer has been fenced. The digest that the others vouched for covers what was
// applied, and not what was then read from that member's disk.
func (r *reign) distrust(ctx context.Context, writer uint64, base File) (fenced bool) {
	_ = r.opts.Member.ViewCluster(ctx, func(v *roster.View) { // a member that has stopped writes nothing more
		p, _ := v.Member(writer)
		fenced = p.Report.GetFenced() != ""
	})
	if fenced {
		r.distrusted = append(slices.Clip(r.distrusted), base.Name)
		r.lost(fmt.Sprintf("%s was written by member %x, which has been fenced", base.Name, writer))
	}
	return fenced
}
