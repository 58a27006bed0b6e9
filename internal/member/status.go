package member

import (
	"fmt"
	"log/slog"
	"sync/atomic"

	"go.etcd.io/raft/v3"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/roster"
)

// Status is where a member stands.
type Status struct {
	ClusterID, ID uint64
	// Leader is zero while this member knows of none.
	Leader, Term    uint64
	Commit, Applied uint64
	Learner         bool
	// Leaderless is true after three election timeouts with no leader.
	Leaderless bool
	// Ready is true from when Member.Ready is closed.
	Ready bool
	roster.Health
}

// Status returns where the member stands. It takes no lock.
func (m *Member) Status() Status {
	status := *m.board.status.Load()
	// In this order, so that Applied is never seen ahead of Commit.
	status.Applied = m.board.applied.Load()
	status.Commit = m.board.commit.Load()
	return status
}

// StatusChanged returns a channel that is closed when anything in Status but its indexes next changes.
func (m *Member) StatusChanged() <-chan struct{} { return m.board.changed.wait() }

// Ready is closed once the member has reached a quorum, caught up, and told the cluster its name.
func (m *Member) Ready() <-chan struct{} { return m.board.ready }

// board is where the core's status is posted for readers that must not wait for the core.
type board struct {
	// status has no indexes, so it is replaced rarely.
	status                                 atomic.Pointer[Status]
	commit, applied                        atomic.Uint64
	pending, leaderChanges, lateHeartbeats atomic.Uint64
	changed                                signal
	ready                                  chan struct{}
	log                                    *slog.Logger
}

func (b *board) start(id datadir.Identity, log *slog.Logger) {
	b.status.Store(&Status{ClusterID: id.ClusterID, ID: id.MemberID})
	b.ready, b.log = make(chan struct{}), log
}

func (b *board) post(s core.Status) {
	b.commit.Store(s.Commit)
	b.applied.Store(s.Applied)
	b.pending.Store(uint64(s.Pending))
	b.lateHeartbeats.Store(s.LateHeartbeats)
	old := b.status.Load()
	now := Status{
		ClusterID: old.ClusterID, ID: old.ID, Leader: s.Leader, Term: s.Term,
		Learner: s.Learner, Leaderless: s.Leaderless, Ready: s.Ready || old.Ready, Health: s.Health,
	}
	if now != *old {
		b.announce(old, new(now))
	}
	if now.Ready && !old.Ready {
		close(b.ready)
	}
}

func (b *board) announce(old, now *Status) {
	switch {
	case now.Leader != raft.None && (now.Leader != old.Leader || now.Term != old.Term):
		b.leaderChanges.Add(1)
		b.log.Info("leader elected", "leader", fmt.Sprintf("%x", now.Leader), "term", now.Term, "this_member", now.Leader == now.ID)
	case now.Leaderless && !old.Leaderless:
		b.log.Warn("no leader: a majority of the voters must be running and able to reach each other", "term", now.Term)
	}
	if now.Fenced != old.Fenced {
		b.log.Error(now.Fenced)
	}
	if now.Halted != old.Halted {
		b.log.Error(now.Halted)
	}
	b.status.Store(now)
	b.changed.notify()
}

// signal wakes all who wait for the next occurrence of something. It costs nothing while nobody does.
type signal struct {
	next atomic.Pointer[chan struct{}]
}

func (s *signal) wait() <-chan struct{} {
	for {
		if ch := s.next.Load(); ch != nil {
			return *ch
		}
		s.next.CompareAndSwap(nil, new(make(chan struct{})))
	}
}

func (s *signal) notify() {
	if ch := s.next.Swap(nil); ch != nil {
		close(*ch)
	}
}
