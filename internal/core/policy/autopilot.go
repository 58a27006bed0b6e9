package policy

import (
	"cmp"
	"time"

	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/state/command"
)

// DefaultPromoteAfter is how long a learner that joined by itself must keep up before it votes.
const DefaultPromoteAfter = 10 * time.Second

// A new leader listens for this many election timeouts before it removes anybody: as a follower, it may have been
// the one that was cut off.
const removalGraceTimeouts = 3

// learnerPatience is the least silence that ends a learner, which is silent from its addition until it has started.
const learnerPatience = time.Minute

// AutopilotOptions configure an Autopilot.
type AutopilotOptions struct {
	// PromoteAfter replaces DefaultPromoteAfter, unless it is zero.
	PromoteAfter time.Duration
	// RemoveDeadAfter is how long a member must be silent to count as dead. Zero means that none is removed.
	RemoveDeadAfter time.Duration
	// MinVoters is the number below which no removal takes the cluster.
	MinVoters int
}

// Autopilot promotes the learners that joined by themselves, and removes dead members that have been replaced.
//
// Every member watches, so that an election does not restart the clocks; only a leader acts. What it remembers is
// lost in a restart, which only ever delays a change.
type Autopilot struct {
	opts    AutopilotOptions
	members map[uint64]sighting
	// A member keeps up if it has applied bar, which the commit index was between one and two election timeouts ago.
	bar, nextBar uint64
	nextBarAt    time.Time
	leadingSince time.Time
}

// sighting is the run of steps in which a member has been fit to vote, or silent. A zero time means that it is not.
type sighting struct {
	fitSince, silentSince time.Time
	// votersBefore is the number of voters when it fell silent. Any more than that are its replacements.
	votersBefore int
}

// NewAutopilot returns the policy.
func NewAutopilot(o AutopilotOptions) *Autopilot {
	o.PromoteAfter = cmp.Or(o.PromoteAfter, DefaultPromoteAfter)
	return &Autopilot{opts: o}
}

// Step returns one change at most, so that the next is decided on its result.
func (a *Autopilot) Step(v *roster.View) []*command.Command {
	voters := countVoters(v).voters
	a.watch(v, voters)
	if !v.Leading() {
		return nil
	}
	for _, p := range v.Members {
		if a.promotable(v, p) {
			return memberChange(command.MemberChange_PROMOTE, p.ID)
		}
	}
	for _, p := range v.Members {
		if a.removable(v, p, voters) {
			return memberChange(command.MemberChange_REMOVE, p.ID)
		}
	}
	return nil
}

func (a *Autopilot) watch(v *roster.View, voters int) {
	if a.nextBarAt.IsZero() {
		a.nextBar = v.Raft.Commit
	}
	if !v.Now.Before(a.nextBarAt) {
		a.bar, a.nextBar, a.nextBarAt = a.nextBar, v.Raft.Commit, v.Now.Add(v.ElectionTimeout)
	}
	a.leadingSince = runSince(a.leadingSince, v.Leading(), v.Now)
	members := make(map[uint64]sighting, len(v.Members))
	for _, p := range v.Members {
		s := a.members[p.ID]
		if s.silentSince.IsZero() {
			s.votersBefore = voters
		}
		// A member that waits for its first snapshot is connected, but knows nobody to report to.
		s.silentSince = runSince(s.silentSince, !p.Connected && !v.Live(p), v.Now)
		s.fitSince = runSince(s.fitSince, a.fit(v, p), v.Now)
		members[p.ID] = s
	}
	a.members = members
}

func (a *Autopilot) fit(v *roster.View, p roster.Member) bool {
	return p.Connected && v.Able(p) && p.Report.GetApplied() >= a.bar && hasStarted(v, p)
}

func (a *Autopilot) promotable(v *roster.View, p roster.Member) bool {
	return joinedByItself(v, p) && lasted(a.members[p.ID].fitSince, a.opts.PromoteAfter, v.Now)
}

func (a *Autopilot) removable(v *roster.View, p roster.Member, voters int) bool {
	s := a.members[p.ID]
	if a.opts.RemoveDeadAfter == 0 || !lasted(s.silentSince, a.opts.RemoveDeadAfter, v.Now) ||
		!lasted(a.leadingSince, removalGraceTimeouts*v.ElectionTimeout, v.Now) {
		return false
	}
	if p.Learner {
		return joinedByItself(v, p) && lasted(s.silentSince, learnerPatience, v.Now)
	}
	// In an even number of voters one is a spare: without it, the cluster survives as many failures.
	replaced := voters > s.votersBefore || voters%2 == 0
	return replaced && voters > a.opts.MinVoters
}

func joinedByItself(v *roster.View, p roster.Member) bool {
	m, _ := v.State.Cluster().Member(p.ID)
	return m.Learner && m.AutoPromote
}

// runSince returns when the present run of a condition began, or the zero time if it does not hold.
func runSince(since time.Time, holds bool, now time.Time) time.Time {
	switch {
	case !holds:
		return time.Time{}
	case since.IsZero():
		return now
	}
	return since
}

func lasted(since time.Time, d time.Duration, now time.Time) bool {
	return !since.IsZero() && now.Sub(since) >= d
}

func memberChange(kind command.MemberChange_Kind, id uint64) []*command.Command {
	return []*command.Command{{Op: &command.Command_MemberChange{MemberChange: &command.MemberChange{Kind: kind, Id: id}}}}
}
