package leadership

import (
	"slices"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/quoinkv/quoin/internal/core/roster"
)

// An apply counts as stuck after this many election timeouts. That is longer than for an fsync, since one large
// command may rightly take a while.
const applyPatience = 3

// Stalled reports whether the append or the apply that is under way has taken too long.
func Stalled(self *roster.Self, appending, applying time.Duration) bool {
	return appending >= self.ElectionTimeout || applying >= applyPatience*self.ElectionTimeout
}

// StallWatch moves leadership off a member that does not serve, lacks room, or is stuck on its disk. That cannot wait for lease
// checkpoints, so the next leader gives each lease a full TTL.
type StallWatch struct {
	// Another voter has been done since this time with the entries up to index, which this member is applying. That
	// tells a stuck apply from a large command, which takes as long on every member.
	index uint64
	since time.Time
	// transferring is true while this is why Raft was last told to transfer.
	transferring bool
}

// Step takes how long the append has taken, the last index that is being applied, and whether the member lacks room. It
// returns the member to which Raft is to transfer leadership now, or zero.
func (s *StallWatch) Step(v *roster.View, appending time.Duration, applying uint64, full bool) (transferTo uint64) {
	outrun := slices.ContainsFunc(v.Members, func(m roster.Member) bool { return !m.Learner && m.ID != v.ID && m.Report.GetApplied() >= applying })
	if applying == 0 || applying != s.index || !outrun {
		s.index, s.since = applying, v.Now
	}
	if v.IsLeader() && (!v.Serves() || full || Stalled(&v.Self, appending, v.Now.Sub(s.since))) {
		transferTo = bestSuccessor(v)
	}
	was := s.transferring
	if s.transferring = transferTo != raft.None; was && !s.transferring && v.IsLeader() {
		return v.ID // which ends the transfer, where Raft would hold up all writes for an election timeout
	}
	return transferTo
}
