package core

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/core/task"
)

// ErrSnapshotBusy turns away a snapshot while another is being taken in.
var ErrSnapshotBusy = errors.New("this member is taking in another snapshot")

// After a failed transfer the next waits a heartbeat, and twice as long each time, up to this many election timeouts.
const maxSnapshotPause = 8

// snapshots is the transfers that are under way, in and out.
type snapshots struct {
	self   *roster.Self
	gate   *gate
	roster *roster.Roster
	tasks  *task.Queue
	log    *slog.Logger
	// receiving is true until the snapshot has been accepted by Raft, or is gone from the disk.
	receiving bool
	// needs has, for each peer that was sent a snapshot, the index from which it needs the log. Were the log compacted
	// while the peer takes the snapshot in, it would need another, and under load might never catch up. So does a peer
	// that lags, and has no room for a snapshot.
	needs map[uint64]uint64
	// turns has the peers to which a transfer is under way, or has lately failed or been asked for.
	turns map[uint64]turn
}

// turn says when a peer may be sent its next snapshot.
type turn struct {
	sending   int
	notBefore time.Time
	pause     time.Duration
}

func newSnapshots(self *roster.Self, g *gate, r *roster.Roster, tasks *task.Queue, log *slog.Logger) snapshots {
	return snapshots{self: self, gate: g, roster: r, tasks: tasks, log: log, needs: map[uint64]uint64{}, turns: map[uint64]turn{}}
}

func (s *snapshots) send(request *raftpb.Message) {
	to := request.GetTo()
	t, room := s.turns[to], s.roster.Room(to)
	// A state that may be wrong is never passed on.
	if !s.self.Serves() || s.self.Now.Before(t.notBefore) || room.GetHolding() && (!room.GetWantsSnapshot() || t.sending > 0) {
		s.gate.SnapshotSent(to, false)
		return
	}
	t.sending++
	s.needs[to], s.turns[to] = request.GetSnapshot().GetMetadata().GetIndex(), t
	s.tasks.Add(&task.Send{Request: request})
}

func (s *snapshots) sent(to uint64, err error) {
	t := s.turns[to]
	t.sending--
	switch s.gate.SnapshotSent(to, err == nil); {
	case err != nil:
		t.pause = min(max(2*t.pause, s.self.Heartbeat), maxSnapshotPause*s.self.ElectionTimeout)
		s.log.Warn("could not send a snapshot", "to", fmt.Sprintf("%x", to), "error", err)
		delete(s.needs, to)
	case s.roster.Room(to).GetWantsSnapshot():
		t.pause = maxSnapshotPause * s.self.ElectionTimeout // it goes on asking until it has installed this one
	default:
		t.pause = 0
	}
	t.notBefore = s.self.Now.Add(t.pause)
	if s.turns[to] = t; t.sending == 0 && t.pause == 0 {
		delete(s.turns, to)
	}
}

// connected forgets a peer's failures, which may have been of another process.
func (s *snapshots) connected(peer uint64) {
	if t, found := s.turns[peer]; found {
		s.turns[peer] = turn{sending: t.sending}
	}
}

// keepFrom returns the index from which the log should be kept, or zero.
func (s *snapshots) keepFrom() (index uint64) {
	for _, needed := range s.needs {
		if index == 0 || needed < index {
			index = needed
		}
	}
	return index
}

func (s *snapshots) tick(v *roster.View) {
	for _, m := range v.Members {
		if _, kept := s.needs[m.ID]; !kept && m.Match > 0 && m.Report.GetRoom().GetNeedsLog() {
			s.needs[m.ID] = m.Match
		}
		if v.IsLeader() && m.Report.GetRoom().GetWantsSnapshot() && s.turns[m.ID].sending == 0 {
			s.send(&raftpb.Message{
				Type: raftpb.MsgSnap.Enum(), From: new(v.ID), To: new(m.ID), Term: new(v.Raft.Term),
				Snapshot: &raftpb.Snapshot{Metadata: &raftpb.SnapshotMetadata{Index: new(v.Raft.Applied)}},
			})
		}
	}
	maps.DeleteFunc(s.turns, func(id uint64, t turn) bool { return t.sending == 0 && v.State.Cluster().Removed(id) })
	for id, needed := range s.needs {
		if m, _ := v.Member(id); !v.Leading() || !m.Connected || m.Match >= v.Raft.Applied ||
			m.Health().Short != "" && !m.Report.GetRoom().GetWantsSnapshot() && s.turns[id].sending == 0 {
			delete(s.needs, id)
		} else {
			s.needs[id] = max(needed, m.Match)
		}
	}
}

func (s *snapshots) busy() bool { return s.receiving || s.gate.AwaitsSnapshot() }

func (s *snapshots) receive(m *raftpb.Message, body io.Reader) *task.Receive {
	s.receiving = true
	return &task.Receive{Message: m, Body: body}
}

// received offers Raft a staged snapshot, and discards it if Raft has no use for it. It returns the messages to send.
func (s *snapshots) received(m *raftpb.Message, err error) (send []*raftpb.Message) {
	if s.receiving = false; err != nil {
		return nil
	}
	if m.GetType() == raftpb.MsgSnap && s.gate.Step(m) == nil {
		send = s.gate.Flush()
	}
	if s.receiving = !s.gate.AwaitsSnapshot(); s.receiving {
		s.tasks.Add(&task.Func{
			Kind: task.Discard,
			Do:   func(_ context.Context, dir *datadir.Dir) error { return dir.Discard(m.GetSnapshot()) },
			Done: func(err error) error {
				if s.receiving = false; err != nil {
					s.log.Warn("a snapshot that was not needed stays on disk until the next start", "error", err)
				}
				return nil
			},
		})
	}
	return send
}
