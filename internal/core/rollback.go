package core

import (
	"slices"
	"time"

	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

// A member that has just started gives the other voters this many heartbeats to say how far they are.
const listenHeartbeats = 2

// rollbackGuard keeps a member from standing for election while its log lacks an entry that is known to be committed.
// Raft would not elect it anyway, unless a quorum of the data directories had been rolled back.
type rollbackGuard struct {
	// committed is the highest such index, by the word of the backups or of a peer.
	committed uint64
	// history is the one that the backups spoke of. After a fork their index is of the branch that was left.
	history     uint64
	listenUntil time.Time
	// heard has the members that have said how far they are, whether or not they still run.
	heard  map[uint64]bool
	warned bool
}

func (g *rollbackGuard) hear(from uint64, report *Report) {
	g.heard[from] = true
	if report.GetFenced() == "" {
		g.committed = max(g.committed, report.GetApplied())
	}
}

// mayStand reports whether this member may stand for election now.
func (c *Core) mayStand() bool {
	if id := c.history().GetId(); id != c.guard.history && c.history().GetCause() == command.History_FORKED {
		c.guard.history, c.guard.committed = id, 0
	}
	if c.replica.Lacks(c.guard.committed) {
		return false
	}
	if !c.now.Before(c.guard.listenUntil) {
		return true
	}
	return !slices.ContainsFunc(c.view.Cluster().Members(), func(m cluster.Member) bool {
		return m.ID != c.id && !m.Learner && !c.guard.heard[m.ID]
	})
}

func (c *Core) warnOfRollback() {
	stuck := c.Status().Leaderless && c.view.Index() > 0 && c.replica.Lacks(c.guard.committed)
	if stuck && !c.guard.warned {
		c.cfg.Logger.Error("this member does not stand for election, because the backups or another member hold committed writes that it lacks; "+
			"start the members that have them. If a quorum was rolled back, run `quoin restore` on each, "+
			"or start the one that is furthest along with --force-new-cluster",
			"applied", c.view.Index(), "committed", c.guard.committed)
	}
	c.guard.warned = stuck
}
