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

const (
	// listingInterval is the longest time between listings of the location.
	listingInterval = 5 * time.Minute
	// forkNotice is how long Status tells of a fork.
	forkNotice = 24 * time.Hour
)

// checkLocation makes sure that the files which the next ones will build on are there, and are this history's.
func (s *shipper) checkLocation(ctx context.Context, jobRuns bool) error {
	if first := s.listingDue.IsZero(); first || !s.stopping && !jobRuns && !time.Now().Before(s.listingDue) {
		if err := s.checkListing(ctx, first); err != nil {
			return err
		}
		s.listingDue = time.Now().Add(min(listingInterval, s.Interval))
	}
	if s.base.Name == "" || s.tip == nil || jobRuns || !s.stopping && s.excludeIfFenced(ctx, s.base) {
		return nil
	}
	needed := []string{s.base.Name}
	if s.tip.Index > s.base.Index { // or else the base holds all of it, and it may have been pruned
		needed = append(needed, Describe(s.tip.Header).Name)
	}
	for _, name := range needed {
		if has, err := s.Store.has(ctx, name); err != nil {
			return err
		} else if !has {
			s.lost(name + " has gone from the location")
			break
		}
	}
	return nil
}

func (s *shipper) lost(what string) {
	s.reporter.lost(what+", so a full backup is taken; earlier points in time may not be restorable", s.Interval)
	s.startOver()
}

// checkListing looks for forks and gaps. The first listing in a term also shows where the last leader stopped.
func (s *shipper) checkListing(ctx context.Context, first bool) error {
	location, err := s.Store.List(ctx)
	if err != nil {
		return err
	}
	// A later leader may have written what was listed. Only a state that is known to be newer can judge it.
	if !s.stopping {
		if err := s.Member.Linearize(ctx); err != nil {
			return err
		}
	}
	view := s.Member.View()
	defer view.Release()
	own := s.writer(view)
	if left := location.beforeRollback(own); left != nil {
		return s.fork(ctx, view, left)
	}
	history := location.own(own)
	if history != nil && history.Cause() == command.History_FORKED && view.Cluster().History() == nil {
		s.forked = history.Header.History
	}
	files := history.filesOf(own)
	switch forked, err := (forkCheck{s.Store, s.Earlier, view}).hasForked(ctx, history, files, s.tip); {
	case err != nil:
		return err
	case forked:
		return s.fork(ctx, view, history)
	case first && slices.ContainsFunc(files, File.scheduled):
		return s.resume(ctx, view, history, files.Where(File.scheduled))
	case s.base.Name != "" && s.tip != nil:
		if path, _ := files.Follow(s.base.File); path.Last().Index < s.tip.Index {
			s.lost("shipped changes have gone from the location")
		} else {
			s.reporter.report(sharedLocation, s.sharing.check(ctx, own, s.base.File))
		}
	}
	return nil
}

// fork begins a new history, so that the other branch is neither continued nor pruned. It raises the revision if it
// can, because clients may have seen the other branch's.
func (s *shipper) fork(ctx context.Context, view *state.View, left *History) error {
	if s.stopping {
		return errors.New("it holds writes that this member lacks")
	}
	old, now := s.writer(view).History, time.Now()
	h := &command.History{
		Id: member.RandomID(), Cause: command.History_FORKED, Start: old.GetStart(), Root: old.GetRoot(), TimeMs: now.UnixMilli(),
		Parent: &command.History_Parent{Id: old.GetId(), Start: old.GetStart(), Lineage: left.Last().Lineage},
	}
	if view.Cluster().History() == nil {
		s.forked = h
	} else {
		h.Raises, h.RaisedTo = true, state.RaisedRevision(max(view.Revision(), left.Last().Revision), now)
		if _, err := s.Member.Propose(ctx, &command.Command{Caller: command.Internal(), Op: &command.Command_BeginHistory{BeginHistory: h}}); err != nil {
			return fmt.Errorf("begin a new history: %w", err)
		}
	}
	s.reporter.lost(fmt.Sprintf("the backups of history %x hold writes that this cluster lacks: its data was rolled back, or a copy of it uses the same "+
		"--backup-url. Those backups are kept, and the cluster goes on as history %x; `quoin backup list` shows both", left.ID, h.Id), forkNotice)
	s.startOver()
	s.shipped = 0
	return nil
}

// resume continues the lineage that reaches furthest, if this member can prove that its state follows on from it.
func (s *shipper) resume(ctx context.Context, view *state.View, history *History, files Catalog) error {
	last := files.furthest()
	s.shipped = last.Index
	s.excluded = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(history.excluded()))), func(name string) bool { return !files.contains(name) })
	fulls := files.Where(func(f File) bool {
		return f.Whole() && f.Lineage == last.Lineage && !slices.Contains(s.excluded, f.Name)
	})
	if len(fulls) == 0 {
		return nil
	}
	path, gap := files.Follow(fulls.Last())
	start, err := s.Store.headerIfIntact(ctx, path[0])
	if err != nil {
		return err
	}
	end, err := s.Store.headerIfIntact(ctx, path.Last())
	if err != nil {
		return err
	}
	if gap != nil || start == nil || end == nil {
		s.Logger.Warn("the last backups cannot be continued, so a full one is taken", "file", last.Name)
		return nil
	}
	if key := s.Store.Key; key != nil && !key.IsCurrent(start.WrappedKey) {
		s.Logger.Info("the last full backup is unencrypted or has an older key, so a new one is taken", "file", path[0].Name)
		return nil
	}
	// The last leader may have died before it read its backup back.
	found := base{File: path[0], writer: start.Member, unverified: true}
	if s.excludeIfFenced(ctx, found) {
		return nil
	}
	// With no changes to chain, only the schedule carries over.
	if digest, known := s.Earlier.at(view, end.Index); s.ShipInterval > 0 && (!known || digest != end.Digest) {
		s.Logger.Info("this member cannot prove that it follows on from the last backup, so a full one is taken", "file", last.Name)
		return nil
	}
	s.tip, s.base = &tip{Header: end}, found
	if !s.sharing.lacksFile.Swap(false) {
		s.fullDue = time.Now().Add(min(time.Until(found.Time), 0) + s.Interval)
	}
	return nil
}

// excludeIfFenced gives up a full backup whose writer has been fenced. The digest that the others confirmed covers what
// was applied, and not what was then read from that member's disk.
func (s *shipper) excludeIfFenced(ctx context.Context, b base) (fenced bool) {
	_ = s.Member.ViewCluster(ctx, func(v *roster.View) { // a member that has stopped writes nothing more
		m, _ := v.Member(b.writer)
		fenced = m.Report.GetFenced() != ""
	})
	if fenced {
		s.excluded = append(slices.Clip(s.excluded), b.Name)
		s.lost(fmt.Sprintf("%s was written by member %x, which has been fenced", b.Name, b.writer))
	}
	return fenced
}
