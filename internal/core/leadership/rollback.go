package leadership

import (
	"log/slog"
	"slices"
	"time"

	"github.com/quoinkv/quoin/internal/core/control"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

// A member that has just started gives the other voters this many heartbeats to say how far they are.
const listenHeartbeats = 2

// RollbackGuard keeps a member from standing for election while its log lacks an entry that is known to be committed.
// Raft would not elect it anyway, unless a quorum of the data directories had been rolled back.
type RollbackGuard struct {
	self  *roster.Self
	lacks func(index uint64) bool
	log   *slog.Logger
	// committed is the highest such index, by the word of the backups or of a peer.
	committed uint64
	// history is the one that the backups spoke of. After a fork their index is of the branch that was left.
	history     uint64
	listenUntil time.Time
	// heard has the members that have said how far they are, whether or not they still run.
	heard  map[uint64]bool
	warned bool
}

// NewRollbackGuard takes the last index that the backups hold, and the test of whether the log ends before an index.
func NewRollbackGuard(self *roster.Self, committed uint64, lacks func(index uint64) bool, log *slog.Logger) *RollbackGuard {
	return &RollbackGuard{
		self: self, lacks: lacks, log: log, committed: committed, history: self.History().GetId(),
		listenUntil: self.Now.Add(listenHeartbeats * self.Heartbeat), heard: map[uint64]bool{},
	}
}

// Hear takes a peer's report.
func (g *RollbackGuard) Hear(from uint64, report *control.Report) {
	g.heard[from] = true
	if report.GetFenced() == "" {
		g.committed = max(g.committed, report.GetApplied())
	}
}

// MayStand reports whether this member may stand for election now.
func (g *RollbackGuard) MayStand() bool {
	if h := g.self.History(); h.GetId() != g.history && h.GetCause() == command.History_FORKED {
		g.history, g.committed = h.GetId(), 0
	}
	if g.lacks(g.committed) {
		return false
	}
	return !g.self.Now.Before(g.listenUntil) || !slices.ContainsFunc(g.self.State.Cluster().Members(), func(m cluster.Member) bool {
		return m.ID != g.self.ID && !m.Learner && !g.heard[m.ID]
	})
}

// Warn says once why the member does not stand, if the cluster has no leader meanwhile.
func (g *RollbackGuard) Warn() {
	stuck := g.self.Leaderless() && g.self.State.Index() > 0 && g.lacks(g.committed)
	if stuck && !g.warned {
		g.log.Error("this member does not stand for election, because the backups or another member hold committed writes that it lacks; "+
			"start the members that have them. If a quorum was rolled back, run `quoin restore` on each, "+
			"or start the one that is furthest along with --force-new-cluster",
			"applied", g.self.State.Index(), "committed", g.committed)
	}
	g.warned = stuck
}
