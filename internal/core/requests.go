package core

import (
	"time"

	"go.etcd.io/raft/v3"

	"github.com/quoinkv/quoin/internal/core/leadership"
	"github.com/quoinkv/quoin/internal/core/leasetime"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/core/roster"
)

// Propose puts a command in the log, unless the member is fenced or the cluster's level is below the command's.
func (c *Core) Propose(p *replica.Proposal) {
	c.gate.Propose(p)
	c.gathered = c.gate.GathersProposals()
}

// Read waits until the state holds every write that was acknowledged before this call.
func (c *Core) Read(rd *replica.Read) {
	c.gate.Read(rd)
	c.gathered = !rd.Vouched && c.gate.GathersReads()
}

// Gathered reports whether the one input since Advance was a request that has only joined the next
// batch, with nothing else due. The driver may then leave out Drain. Under load, most requests are such.
func (c *Core) Gathered() bool { return c.gathered && !c.ticked }

// Current reports whether the state may be read with no call of Read. It is no input, and needs no Drain.
func (c *Core) Current() bool { return c.self.Fenced == "" && c.gate.Current() }

// AskLease has the leader renew a lease, or say what time it has left.
func (c *Core) AskLease(q *leasetime.Query) {
	switch {
	case c.self.Fenced != "":
		q.Done(0, false, ErrFenced)
	case !c.self.Serves():
		q.Done(0, false, replica.ErrHalted)
	default:
		c.leases.Ask(q)
	}
}

// HandOver moves leadership from this member to another, and calls done once that one leads.
func (c *Core) HandOver(to uint64, done func(error)) {
	if to == raft.None && c.self.IsLeader() {
		done(leadership.ErrBadTransferee)
		return
	}
	c.handover.Begin(c.ViewCluster(), to, done)
}

// Leave prepares for a shutdown: if this member leads, it hands over to whoever is best placed.
func (c *Core) Leave(done func()) {
	c.self.Leaving = true
	v := c.ViewCluster()
	c.sendReports(v)
	c.handover.Begin(v, raft.None, func(error) {
		c.gate.RefuseLeadership()
		done()
	})
}

// Status returns where the member stood at the last Drain.
func (c *Core) Status() Status {
	listed, _ := c.self.State.Cluster().Member(c.self.ID)
	health := c.self.Health
	if c.readiness.withholds(&c.self) && health.Serves() {
		health.Short = "it has been short of room, and is catching up"
	}
	return Status{
		Status: c.self.Raft, Health: health, Learner: listed.Learner, Ready: c.readiness.ready, Leaderless: c.self.Leaderless(),
		Pending: c.gate.Pending(), LateHeartbeats: c.lateHeartbeats,
	}
}

// ViewCluster returns the cluster as this member sees it. It is valid until the next input.
func (c *Core) ViewCluster() *roster.View {
	c.roster.Hear(c.self.ID, c.report())
	match := map[uint64]uint64{}
	c.gate.Progress(func(id, index uint64) { match[id] = index })
	c.roster.DropRemoved(c.agreement.Forget)
	return c.roster.View(match)
}

// SoakLeft is policy.Levels.SoakLeft.
func (c *Core) SoakLeft() (time.Duration, bool) { return c.levels.SoakLeft(&c.self) }

// DigestAt is agreement.Checker.DigestAt.
func (c *Core) DigestAt(index uint64) (digest uint64, found bool) { return c.agreement.DigestAt(index) }

// Witnessed is agreement.Checker.Witnessed.
func (c *Core) Witnessed(index uint64) (witnessed, disputed bool) {
	return c.agreement.Witnessed(&c.self, index)
}
