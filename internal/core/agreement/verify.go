package agreement

import (
	"time"

	"github.com/quoinkv/quoin/internal/core/roster"
)

// A state that came by snapshot or repair shares whatever was wrong with its source. Were it to count in the vote, one
// diverged member and its copy could outvote a healthy one. So a copy is judged like any state, but does not vote until
// the voters have verified it. No snapshot waits for that, so no cluster can lock itself out over it.

// unverified is such a copy. The zero value stands for none.
type unverified struct {
	generation uint64
	// notice is how far ahead it last asked for a scrub, and askAgainAt when that one counts as missed.
	notice     time.Duration
	askAgainAt time.Time
}

func (c *Checker) setUnverified(generation uint64) {
	c.unverified = unverified{generation: generation}
	c.digests.unverified, c.scrubs.unverified = generation != 0, generation != 0
}

// Verify returns the generation of a copy that the voters have just verified, or zero. That takes a scrub too, where
// there are scrubs: damage to the stored rows is copied with a good digest.
func (c *Checker) Verify(v *roster.View, scrubs *Schedule) (generation uint64) {
	switch u := &c.unverified; {
	case u.generation == 0 || !c.digests.verified(v, c.since):
	case scrubs.interval <= 0 || c.scrubs.verified(v, c.since):
		c.log.Info("the voters have verified the state that this member copied", "index", v.State.Index())
		generation = u.generation
		c.setUnverified(0)
	case !scrubs.running && !v.Now.Before(u.askAgainAt) && u.notice < scrubs.interval:
		// The notice doubles each time, which outgrows any skew of the clocks, until the regular scrub is as near.
		u.notice = max(2*u.notice, v.ElectionTimeout)
		u.askAgainAt = v.Now.Add(u.notice + 3*v.ElectionTimeout)
		scrubs.PlanExtra(v.Now.Add(u.notice).UnixMilli())
	}
	return generation
}

// verified reports whether a copy is shared by a quorum of verified voters, or else by every voter that is not fenced,
// which leaves nobody for it to outvote.
func (l *ledger) verified(v *roster.View, since uint64) bool {
	l.compare()
	witnesses, all := 0, true
	for _, p := range v.Members {
		switch s := l.peers[p.ID]; {
		case p.ID == v.ID || p.Learner || p.Report.GetFenced() != "":
		case s == nil || s.differsAt != 0 || s.agreedAt < since:
			all = false
		case !s.latest.Unverified:
			witnesses++
		}
	}
	return all || witnesses >= v.Quorum()
}
