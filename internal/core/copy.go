package core

import "time"

// A state that came by snapshot or repair shares whatever was wrong with its source. Were it to count in the vote, one
// diverged member and its copy could outvote a sound one. So a copy is judged like any state, and has no say until
// the voters have confirmed it. No snapshot waits for that, so no cluster can lock itself out over it.

// unconfirmed is a copy that has no say yet. The zero value stands for none.
type unconfirmed struct {
	generation uint64
	// notice is how far ahead it last asked for a scrub, and askAgainAt when that one counts as missed.
	notice     time.Duration
	askAgainAt time.Time
}

// adoptState starts the ledgers on the state in use, after a start or a snapshot.
func (c *Core) adoptState() {
	c.agreement = agreement{since: c.view.Index(), digests: newLedger(digestsKept), scrubs: newLedger(scrubsKept)}
	c.agreement.digests.record(c.view.Index(), c.view.Digest())
	c.agreement.setCopy(unconfirmed{generation: c.cfg.Store.Unverified()})
}

func (a *agreement) setCopy(u unconfirmed) {
	a.copy = u
	a.digests.copied, a.scrubs.copied = u.generation != 0, u.generation != 0
}

// confirmCopy takes a scrub too, where there are scrubs: damage to the stored rows is copied with a good digest.
func (c *Core) confirmCopy(o *Outlook) {
	a := &c.agreement
	switch {
	case a.copy.generation == 0 || c.fenced != "" || !a.digests.confirmed(o, a.since):
	case c.cfg.ScrubInterval <= 0 || a.scrubs.confirmed(o, a.since):
		c.cfg.Logger.Info("the voters have confirmed the state that this member copied", "index", c.view.Index())
		c.out.Confirm = a.copy.generation
		a.setCopy(unconfirmed{})
	default:
		c.askForScrub(&a.copy)
	}
}

// askForScrub doubles its notice each time, which outgrows any skew of the clocks, until the regular scrub is as near.
func (c *Core) askForScrub(u *unconfirmed) {
	if c.scrub.running || c.now.Before(u.askAgainAt) || u.notice >= c.cfg.ScrubInterval {
		return
	}
	u.notice = max(2*u.notice, c.cfg.ElectionTimeout)
	u.askAgainAt = c.now.Add(u.notice + 3*c.cfg.ElectionTimeout)
	c.scrub.planExtra(c.now.Add(u.notice).UnixMilli())
}

// confirmed reports whether a copy is shared by a quorum that has a say, or else by every voter that is not fenced,
// which leaves nobody for it to outvote.
func (l *ledger) confirmed(o *Outlook, since uint64) bool {
	l.compare()
	witnesses, all := 0, true
	for _, p := range o.Members {
		switch s := l.peers[p.ID]; {
		case p.ID == o.Self || p.Learner || p.Report.GetFenced() != "":
		case s == nil || s.differsAt != 0 || s.agreedAt < since:
			all = false
		case !s.latest.Copied:
			witnesses++
		}
	}
	return all || witnesses >= o.Quorum()
}
