package member

import (
	"errors"
	"fmt"
	"io"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/logging/audit"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

var errSnapshotBusy = errors.New("this member is taking in another snapshot")

func (m *Member) sendSnapshot(request *raftpb.Message) {
	err := m.streamSnapshot(request)
	if err != nil && m.Err() == nil {
		m.log.Warn("could not send a snapshot", "to", fmt.Sprintf("%x", request.GetTo()), "error", err)
	}
	m.do(func(core *core.Core) { core.SnapshotSent(request.GetTo(), err == nil) })
}

func (m *Member) streamSnapshot(request *raftpb.Message) error {
	snapshot, err := m.storage.OpenSnapshot()
	if err != nil {
		return err
	}
	defer snapshot.Close()
	msg := proto.CloneOf(request)
	msg.Snapshot = &raftpb.Snapshot{Metadata: snapshot.Metadata()}
	m.log.Info("sending a snapshot", "to", fmt.Sprintf("%x", msg.GetTo()), "index", snapshot.Metadata().GetIndex())
	m.opts.Audit.Record(audit.HandOver("snapshot-sent", m.id.MemberID, msg.GetTo(), nil))
	return m.peers.SendSnapshot(m.life, msg, snapshot)
}

// Snapshot stages the leader's state on disk, and only then offers it to Raft.
func (h peerHandler) Snapshot(msg *raftpb.Message, body io.Reader) error {
	if !h.receiving.TryLock() {
		return errSnapshotBusy
	}
	defer h.receiving.Unlock()
	busy := true
	if h.do(func(core *core.Core) { busy = core.AwaitsSnapshot() }); busy {
		return errSnapshotBusy
	}
	staged, err := h.storage.Stage(body)
	if errors.Is(err, keyring.ErrWrongKey) {
		h.stop(err) // no later snapshot would open either
	}
	if err != nil {
		return err
	}
	msg.Snapshot = staged
	accepted := false
	h.do(func(core *core.Core) { accepted = core.OfferSnapshot(msg) })
	if !accepted {
		return h.storage.Discard(staged)
	}
	return nil
}

func (m *Member) saveConfirmation(generation uint64) {
	if err := m.storage.MarkVerified(generation); err != nil {
		m.log.Warn("the state will need confirming again after a restart", "error", err)
	}
}
