package core

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/core/task"
)

// ErrSnapshotBusy turns away a snapshot while another is being taken in.
var ErrSnapshotBusy = errors.New("this member is taking in another snapshot")

// snapshots is the transfers that are under way, in and out.
type snapshots struct {
	gate  *gate
	tasks *task.Queue
	log   *slog.Logger
	// receiving is true until the snapshot has been accepted by Raft, or is gone from the disk.
	receiving bool
	// needs has, for each peer that was sent a snapshot, the index from which it needs the log. Were the log compacted
	// while the peer takes the snapshot in, it would need another, and under load might never catch up.
	needs map[uint64]uint64
}

func (s *snapshots) send(self *roster.Self, request *raftpb.Message) {
	if !self.Serves() { // a state that may be wrong is never passed on
		s.gate.SnapshotSent(request.GetTo(), false)
		return
	}
	s.needs[request.GetTo()] = request.GetSnapshot().GetMetadata().GetIndex()
	s.tasks.Add(&task.Send{Request: request})
}

func (s *snapshots) sent(to uint64, err error) {
	if s.gate.SnapshotSent(to, err == nil); err != nil {
		s.log.Warn("could not send a snapshot", "to", fmt.Sprintf("%x", to), "error", err)
		delete(s.needs, to)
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

func (s *snapshots) followCatchUp(v *roster.View) {
	for id, needed := range s.needs {
		if m, _ := v.Member(id); !v.Leading() || !m.Connected || m.Match >= v.Raft.Applied {
			delete(s.needs, id)
		} else {
			s.needs[id] = max(needed, m.Match)
		}
	}
}

func (s *snapshots) receive(m *raftpb.Message, body io.Reader) (*task.Receive, error) {
	if s.receiving || s.gate.AwaitsSnapshot() {
		return nil, ErrSnapshotBusy
	}
	s.receiving = true
	return &task.Receive{Message: m, Body: body}, nil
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
