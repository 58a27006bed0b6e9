// Package roster is what a member knows of itself and of its peers. The core keeps it current, and the parts that
// decide only read it.
package roster

import (
	"cmp"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// Streams that require a leader end after this many election timeouts without one, as in etcd.
const leaderlessTimeouts = 3

// Health says why a member serves no more, and what to do about it. The zero value is a member that serves.
type Health struct {
	// Fenced is set once its state has diverged or is damaged, and Halted once apply has met an entry that it cannot read.
	Fenced, Halted string
	// Short is set while it takes no entries for lack of disk or memory. That alone ends without a restart.
	Short string
}

// Serves reports whether the member may answer clients, lead, and pass its state on.
func (h Health) Serves() bool { return h == Health{} }

// Self is where a member stands.
type Self struct {
	ID                         uint64
	Heartbeat, ElectionTimeout time.Duration

	Now time.Time
	// Raft is the replica's status at the last Drain, and LeaderSeenAt when that last had a leader.
	Raft         replica.Status
	LeaderSeenAt time.Time
	// State is as of the last apply or installed snapshot.
	State *state.View
	// DirHistory is how the data directory came about. It may be nil.
	DirHistory *command.History
	Health
	// Leaving is true once a shutdown has begun.
	Leaving bool
}

// Mixed reports whether the cluster is at level 0, as far as this member has applied.
func (s *Self) Mixed() bool { return s.State.Cluster().Mixed() }

// IsLeader reports whether Raft has this member as the leader.
func (s *Self) IsLeader() bool { return s.Raft.Role == raft.StateLeader }

// Leading is true on a leader that serves, and has applied an entry of its own term.
func (s *Self) Leading() bool { return s.Raft.Leading && s.Serves() }

// Leaderless is true after three election timeouts with no leader.
func (s *Self) Leaderless() bool {
	return s.Raft.Leader == raft.None && s.Now.Sub(s.LeaderSeenAt) >= leaderlessTimeouts*s.ElectionTimeout
}

// History returns that of the state, or DirHistory until the state has one.
func (s *Self) History() *command.History { return cmp.Or(s.State.Cluster().History(), s.DirHistory) }
