package core

import (
	"cmp"
	"time"

	"github.com/quoinkv/quoin/internal/state/command"
)

// Levels raises the cluster's level: at once in a new cluster, and otherwise after every member has been able to
// run the higher one for the soak period.
//
// Every member watches, so that an election does not restart the soak; only a leader acts. A member's own restart
// does restart its clock, which only ever delays the rise.
type Levels struct {
	soak time.Duration
	// highest is the top level that each member last reported. It outlasts the member's absence.
	highest map[uint64]command.Level
	// target is the highest level that all members run, and since when they have.
	target command.Level
	since  time.Time
}

// NewLevels returns the duty. With a soak of zero, the level of a settled cluster rises only on command.
func NewLevels(soak time.Duration) *Levels { return &Levels{soak: soak} }

// Step implements Duty.
func (l *Levels) Step(o *Outlook) []*command.Command {
	l.watch(o)
	state := o.View.Cluster()
	left, soaking := l.SoakLeft(o)
	unsettled := state.Founding() && state.Level() < command.HistoryLevel
	if !o.Leading || !unsettled && (!soaking || left > 0) {
		return nil
	}
	raise := ConfirmLevel(o)
	if raise == nil && unsettled && o.History.GetRaises() && o.Now.Sub(l.since) >= o.ElectionTimeout {
		raise = l.withoutAbsentees(o)
	}
	if raise == nil || command.Level(raise.GetLevel()) < state.Level() {
		return nil
	}
	return []*command.Command{{Caller: command.Internal(), Op: &command.Command_SetLevel{SetLevel: raise}}}
}

func (l *Levels) watch(o *Outlook) {
	highest := make(map[uint64]command.Level, len(o.Members))
	var target command.Level
	for i, p := range o.Members {
		level := l.highest[p.ID]
		if p.Report != nil {
			level = command.Level(p.Report.GetMaxLevel())
		}
		highest[p.ID] = level
		if i == 0 || level < target {
			target = level
		}
	}
	l.highest = highest
	if target != l.target || l.since.IsZero() {
		l.target, l.since = target, o.Now
	}
}

// withoutAbsentees settles a restored cluster by the founders that it has heard from. It serves nobody until it has
// settled, and a quorum must be enough for that.
func (l *Levels) withoutAbsentees(o *Outlook) *command.SetLevel {
	level := l.highest[o.Self]
	raise := &command.SetLevel{}
	for _, p := range o.Members {
		level = min(level, cmp.Or(l.highest[p.ID], level))
		raise.ConfirmedBy = append(raise.ConfirmedBy, p.ID)
	}
	raise.Level = uint32(level)
	return raise
}

// SoakLeft returns how long until the level rises by itself, and false if it is not going to. It may be called
// only where an Outlook is at hand, which keeps it apart from Step.
func (l *Levels) SoakLeft(o *Outlook) (time.Duration, bool) {
	if l.soak == 0 || l.target <= o.View.Cluster().Level() {
		return 0, false
	}
	return max(l.soak-o.Now.Sub(l.since), 0), true
}

// Confirms reports whether p's word on its levels is that of a process which runs now, and applies the log.
func Confirms(o *Outlook, p Peer) bool {
	return p.Connected && o.Live(p) && !p.Report.GetLeaving() && p.Report.GetHalted() == ""
}

// ConfirmLevel returns the command for the highest level that all members run, or nil unless every one confirms
// it now: learners too, and members that have never started.
func ConfirmLevel(o *Outlook) *command.SetLevel {
	if len(o.Members) == 0 {
		return nil
	}
	raise := &command.SetLevel{Level: o.Members[0].Report.GetMaxLevel()}
	for _, p := range o.Members {
		if !Confirms(o, p) {
			return nil
		}
		raise.Level = min(raise.Level, p.Report.GetMaxLevel())
		raise.ConfirmedBy = append(raise.ConfirmedBy, p.ID)
	}
	return raise
}
