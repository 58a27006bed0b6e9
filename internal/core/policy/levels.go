package policy

import (
	"cmp"
	"time"

	"github.com/quoinkv/quoin/internal/core/roster"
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

// NewLevels returns the policy. With a soak of zero, the level of a settled cluster rises only on command.
func NewLevels(soak time.Duration) *Levels { return &Levels{soak: soak} }

// Step implements Policy.
func (l *Levels) Step(v *roster.View) []*command.Command {
	l.watch(v)
	state := v.State.Cluster()
	left, soaking := l.SoakLeft(&v.Self)
	unsettled := state.Founding() && state.Level() < command.HistoryLevel
	if !v.Leading() || !unsettled && (!soaking || left > 0) {
		return nil
	}
	raise := ConfirmLevel(v)
	if raise == nil && unsettled && v.History().GetRaises() && v.Now.Sub(l.since) >= v.ElectionTimeout {
		raise = l.withoutAbsentees(v)
	}
	if raise == nil || command.Level(raise.GetLevel()) < state.Level() {
		return nil
	}
	return []*command.Command{{Op: &command.Command_SetLevel{SetLevel: raise}}}
}

func (l *Levels) watch(v *roster.View) {
	highest := make(map[uint64]command.Level, len(v.Members))
	var target command.Level
	for i, p := range v.Members {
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
		l.target, l.since = target, v.Now
	}
}

// withoutAbsentees settles a restored cluster by the founders that it has heard from. It serves nobody until it has
// settled, and a quorum must be enough for that.
func (l *Levels) withoutAbsentees(v *roster.View) *command.SetLevel {
	level := l.highest[v.ID]
	raise := &command.SetLevel{}
	for _, p := range v.Members {
		level = min(level, cmp.Or(l.highest[p.ID], level))
		raise.ConfirmedBy = append(raise.ConfirmedBy, p.ID)
	}
	raise.Level = uint32(level)
	return raise
}

// SoakLeft returns how long until the level rises by itself, and false if it is not going to.
func (l *Levels) SoakLeft(v *roster.Self) (time.Duration, bool) {
	if l.soak == 0 || v.Mixed() || l.target <= v.State.Cluster().Level() {
		return 0, false
	}
	return max(l.soak-v.Now.Sub(l.since), 0), true
}

// Confirms reports whether p's word on its levels is that of a process which runs now, and applies the log.
func Confirms(v *roster.View, p roster.Member) bool {
	return p.Connected && v.Live(p) && !p.Report.GetLeaving() && p.Report.GetHalted() == "" && p.Report.GetShort() == ""
}

// ConfirmLevel returns the command for the highest level that all members run, or nil unless every one confirms
// it now: learners too, and members that have never started.
func ConfirmLevel(v *roster.View) *command.SetLevel {
	if len(v.Members) == 0 {
		return nil
	}
	raise := &command.SetLevel{Level: v.Members[0].Report.GetMaxLevel()}
	for _, p := range v.Members {
		if !Confirms(v, p) {
			return nil
		}
		raise.Level = min(raise.Level, p.Report.GetMaxLevel())
		raise.ConfirmedBy = append(raise.ConfirmedBy, p.ID)
	}
	return raise
}
