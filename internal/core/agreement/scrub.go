package agreement

import (
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/state/command"
)

// Schedule makes the members scrub their state at one index, with no entry in the log to say which. Time is cut into
// periods, and each period's scrub is of the state just before the first entry stamped within it. When no such entry
// comes, the members are idle at that same state.
type Schedule struct {
	self     *roster.Self
	interval time.Duration
	// period is the last one that has had its scrub.
	period  int64
	running bool
	// extraMs is the time of a scrub that a copy has asked for, until it begins and becomes lastExtraMs.
	extraMs, lastExtraMs int64
}

// NewSchedule returns a schedule with no scrub due in this period. An interval of zero means never.
func NewSchedule(self *roster.Self, interval time.Duration) *Schedule {
	s := &Schedule{self: self, interval: interval}
	s.period = s.periodOf(self.Now.UnixMilli())
	return s
}

func (s *Schedule) periodOf(unixMs int64) int64 {
	if s.interval <= 0 {
		return 0
	}
	return unixMs / max(s.interval.Milliseconds(), 1)
}

// PlanExtra keeps the earliest plan, so that the members settle on one scrub for several copies.
func (s *Schedule) PlanExtra(unixMs int64) {
	if s.interval > 0 && unixMs > s.lastExtraMs && !s.extraDueBy(unixMs) {
		s.extraMs = unixMs
	}
}

// Extra returns the time of the extra scrub that is planned, or zero.
func (s *Schedule) Extra() (unixMs int64) { return s.extraMs }

func (s *Schedule) extraDueBy(unixMs int64) bool { return s.extraMs != 0 && unixMs >= s.extraMs }

// BeforeApply returns how many entries may be applied now, and whether a scrub of the state before them starts.
func (s *Schedule) BeforeApply(entries []*raftpb.Entry) (n int, starts bool) {
	// A proposer's clock that is far ahead must not use up the periods to come.
	latest := s.periodOf(s.self.Now.UnixMilli()) + 1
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
			return i, starts
		}
		starts = s.start(period, extra)
	}
	return len(entries), starts
}

// Tick reports whether a scrub starts because the member is idle.
func (s *Schedule) Tick() (starts bool) {
	// The wait allows for entries stamped by slower clocks.
	period := s.periodOf(s.self.Now.Add(-s.interval / 4).UnixMilli())
	extra := s.extraDueBy(s.self.Now.Add(-s.self.ElectionTimeout).UnixMilli())
	return (period > s.period || extra) && s.self.Raft.Applied == s.self.Raft.Commit && s.start(period, extra)
}

func (s *Schedule) start(period int64, extra bool) bool {
	if s.period = max(s.period, period); extra {
		s.extraMs, s.lastExtraMs = 0, s.extraMs
	}
	if s.running || s.self.Fenced != "" || s.self.State.Index() == 0 {
		return false
	}
	s.running = true
	return true
}

// Done says that the scrub which started last has ended.
func (s *Schedule) Done() { s.running = false }
