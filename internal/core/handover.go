package core

import (
	"errors"
	"slices"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/quoinkv/quoin/internal/core/replica"
)

var (
	// ErrBadTransferee means that the member named is not a voter, or cannot lead.
	ErrBadTransferee = errors.New("that member cannot take over as leader")
	// ErrHandoverFailed means that leadership did not reach the member named in time.
	ErrHandoverFailed = errors.New("leadership was not handed over")
)

// In election timeouts: when a hand-over has failed, and when an apply counts as stuck.
const (
	handoverPatience = 3
	applyPatience    = 3
)

// handover is a planned change of leader: checkpoint the leases, transfer, and wait to hear from the new leader.
type handover struct {
	// to is zero when any successor will do.
	to       uint64
	giveUpAt time.Time
	done     func(error)

	checkpointed, transferred bool
	checkpointsInFlight       int
}

// HandOver moves leadership from this member to another, and calls done once that one leads.
func (c *Core) HandOver(to uint64, done func(error)) {
	o := c.Outlook()
	successor, listed := o.Member(to)
	switch {
	case c.seen.Role != raft.StateLeader:
		done(replica.ErrNotLeader)
	case !listed || successor.Learner || successor.Report.GetFenced() != "" || successor.Report.GetHalted() != "":
		done(ErrBadTransferee)
	case to == c.id:
		done(nil)
	default:
		c.beginHandover(to, done)
	}
}

// Leave prepares for a shutdown: if this member leads, it hands over to whoever is best placed.
func (c *Core) Leave(done func()) {
	c.leaving = true
	c.sendReports(c.Outlook())
	finish := func(error) {
		c.replica.StandAside()
		done()
	}
	if c.seen.Role != raft.StateLeader {
		finish(nil)
		return
	}
	c.beginHandover(raft.None, finish)
}

func (c *Core) beginHandover(to uint64, done func(error)) {
	c.endHandover(ErrHandoverFailed)
	c.handover = &handover{to: to, done: done, giveUpAt: c.now.Add(handoverPatience * c.cfg.ElectionTimeout)}
}

func (c *Core) endHandover(err error) {
	if h := c.handover; h != nil {
		c.handover = nil
		h.done(err)
	}
}

func (c *Core) continueHandover() {
	h := c.handover
	switch {
	case h == nil:
	case c.seen.Leader != raft.None && c.seen.Leader != c.id:
		if h.to == raft.None || h.to == c.seen.Leader {
			c.endHandover(nil)
		} else {
			c.endHandover(ErrHandoverFailed)
		}
	case c.now.After(h.giveUpAt) || h.to == raft.None && !c.reachesQuorum():
		c.endHandover(ErrHandoverFailed)
	case !c.leading():
	case !h.checkpointed:
		h.checkpointed, c.again = true, true
		for _, cmd := range c.leases.checkpointAll() {
			h.checkpointsInFlight++
			c.decide(cmd, func(error) { h.checkpointsInFlight-- })
		}
	case h.checkpointsInFlight == 0 && !h.transferred:
		h.transferred = true
		to := h.to
		if to == raft.None {
			to = bestSuccessor(c.Outlook())
		}
		if to == raft.None {
			c.endHandover(ErrHandoverFailed)
			return
		}
		c.replica.TransferLeadership(to)
		c.again = true
	}
}

func (c *Core) reachesQuorum() bool {
	voters, connected := 0, 0
	for _, m := range c.view.Cluster().Members() {
		if m.Learner {
			continue
		}
		voters++
		if p := c.roster[m.ID]; p != nil && p.Connected {
			connected++
		}
	}
	return connected > voters/2
}

// bestSuccessor returns the healthy voter that holds most of the log, or none.
func bestSuccessor(o *Outlook) uint64 {
	var best Peer
	for _, p := range o.Members {
		able := p.ID != o.Self && !p.Learner && o.Sound(p) && !p.Report.Stalled && !p.Report.Leaving
		if able && p.Match > best.Match {
			best = p
		}
	}
	return best.ID
}

// stalled gives an apply longer than an fsync, since one large command may rightly take a while.
func (c *Core) stalled() bool {
	appending, applying := c.replica.Waited()
	return appending >= c.cfg.ElectionTimeout || applying >= applyPatience*c.cfg.ElectionTimeout
}

// yieldIfUnfit moves leadership off a member that is fenced, halted, or stuck on its disk. It cannot wait for
// lease checkpoints, so the next leader gives each lease a full TTL.
func (c *Core) yieldIfUnfit(o *Outlook) {
	outrun := c.outrun.note(o, c.replica.Applying())
	appending, _ := c.replica.Waited()
	if c.seen.Role != raft.StateLeader || c.fit() && appending < c.cfg.ElectionTimeout && outrun < applyPatience*c.cfg.ElectionTimeout {
		return
	}
	if to := bestSuccessor(o); to != raft.None {
		c.replica.TransferLeadership(to)
	}
}

// outrun tells a stuck apply from a large command, which takes as long on every member.
type outrun struct {
	index uint64
	since time.Time
}

// note returns for how long another voter has been done with the entries up to index, which this member is applying.
func (r *outrun) note(o *Outlook, index uint64) time.Duration {
	done := slices.ContainsFunc(o.Members, func(p Peer) bool { return !p.Learner && p.ID != o.Self && p.Report.GetApplied() >= index })
	if index == 0 || index != r.index || !done {
		*r = outrun{index, o.Now}
	}
	return o.Now.Sub(r.since)
}
