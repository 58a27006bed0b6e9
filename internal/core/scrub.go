package core

import (
	"errors"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/command"
)

// scrubSchedule makes the members hash their state at one index, with no entry in the log to say which. Time is
// cut into periods, and each period's scrub is of the state just before the first entry stamped within it. When
// no such entry comes, the members are idle at that same state.
type scrubSchedule struct {
	interval time.Duration
	// period is the last one that has had its scrub.
	period  int64
	running bool
	// extraMs is the time of a scrub that a copy has asked for, until it begins and becomes lastExtraMs.
	extraMs, lastExtraMs int64
}

func newScrubSchedule(interval time.Duration, now time.Time) scrubSchedule {
	s := scrubSchedule{interval: interval}
	s.period = s.periodOf(now.UnixMilli())
	return s
}

func (s *scrubSchedule) periodOf(unixMs int64) int64 {
	if s.interval <= 0 {
		return 0
	}
	return unixMs / max(s.interval.Milliseconds(), 1)
}

// planExtra keeps the earliest plan, so that the members settle on one scrub for several copies.
func (s *scrubSchedule) planExtra(unixMs int64) {
	if s.interval > 0 && unixMs > s.lastExtraMs && !s.extraDueBy(unixMs) {
		s.extraMs = unixMs
	}
}

func (s *scrubSchedule) extraDueBy(unixMs int64) bool { return s.extraMs != 0 && unixMs >= s.extraMs }

// upToScrubPoint returns how many entries may be applied before the state must be seen by a scrub.
func (c *Core) upToScrubPoint(entries []*raftpb.Entry) int {
	s := &c.scrub
	// A proposer's clock that is far ahead must not use up the periods to come.
	latest := s.periodOf(c.now.UnixMilli()) + 1
	for i, entry := range entries {
		if entry.GetType() != raftpb.EntryNormal {
			continue
		}
		header, err := command.ReadHeader(entry.GetData())
		period := s.periodOf(header.TimeMs)
		regular, extra := period > s.period, s.extraDueBy(header.TimeMs)
		if err != nil || !regular && !extra || period > latest {
			continue
		}
		if i > 0 {
			return i
		}
		c.startScrub(period, extra)
	}
	return len(entries)
}

func (c *Core) scrubIfIdle() {
	s := &c.scrub
	// The wait allows for entries stamped by slower clocks.
	period := s.periodOf(c.now.Add(-s.interval / 4).UnixMilli())
	extra := s.extraDueBy(c.now.Add(-c.cfg.ElectionTimeout).UnixMilli())
	if (period > s.period || extra) && c.seen.Applied == c.seen.Commit {
		c.startScrub(period, extra)
	}
}

func (c *Core) startScrub(period int64, extra bool) {
	if c.scrub.period = max(c.scrub.period, period); extra {
		c.scrub.extraMs, c.scrub.lastExtraMs = 0, c.scrub.extraMs
	}
	if !c.scrub.running && c.fenced == "" && c.view.Index() > 0 {
		c.scrub.running, c.out.Scrub = true, c.cfg.Store.View()
	}
}

// Scrubbed takes the hash of the last Output.Scrub, whose view was at index.
func (c *Core) Scrubbed(index, hash uint64, err error) {
	c.scrub.running = false
	switch {
	case index < c.agreement.since: // what was wrong with a replaced state says nothing of this one
	case err == nil:
		c.agreement.scrubs.record(index, hash)
	case errors.Is(err, pebblestore.ErrDamaged):
		c.Damaged(err)
	default:
		// A shortage of file descriptors, say, or rot in the log, which is checked again whenever it is read.
		c.cfg.Logger.Error("the scrub failed; if it names damage, this member may not start again and should be replaced", "error", err)
	}
}
