package state

import (
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
)

func (m *Machine) changeAuth(caller *command.Caller, change *command.AuthChange) (proto.Message, error) {
	next, resp, err := m.auth.Apply(m.keyring.Writer(m.batch), caller, change)
	if err != nil {
		return nil, err
	}
	m.noteAuth(next)
	m.auth = next
	if resp != nil {
		fields := resp.ProtoReflect()
		if header := fields.Descriptor().Fields().ByName("header"); header != nil {
			fields.Set(header, protoreflect.ValueOfMessage(m.header().ProtoReflect()))
		}
	}
	return resp, nil
}

// changeAlarm replies as etcd does: with the alarm if it is now raised, or if it was and has been cleared.
func (m *Machine) changeAlarm(caller *command.Caller, change *command.AlarmChange) (proto.Message, error) {
	if err := m.auth.RequireRoot(caller); err != nil {
		return nil, err
	}
	raised := func() bool {
		return slices.ContainsFunc(m.cluster.Alarms(), func(a cluster.Alarm) bool {
			return a.Member == change.GetMember() && a.Type == change.GetType()
		})
	}
	was := raised()
	if err := m.setCluster(m.cluster.ChangeAlarm(m.batch, change)); err != nil {
		return nil, err
	}
	resp := &pb.AlarmResponse{Header: m.header()}
	if is := raised(); is == change.GetActive() && (is || was) {
		resp.Alarms = []*pb.AlarmMember{{MemberID: change.GetMember(), Alarm: change.GetType()}}
	}
	return resp, nil
}

// changeMember derives Raft's part from the command, so that the two memberships cannot drift apart.
func (m *Machine) changeMember(p *proposal, caller *command.Caller, change *command.MemberChange) error {
	if err := m.auth.RequireRoot(caller); err != nil {
		return err
	}
	if err := m.setCluster(m.cluster.ChangeMember(m.batch, change)); err != nil {
		return err
	}
	kind := raftpb.ConfChangeAddNode
	switch change.GetKind() {
	case command.MemberChange_ADD_LEARNER:
		kind = raftpb.ConfChangeAddLearnerNode
	case command.MemberChange_REMOVE:
		kind = raftpb.ConfChangeRemoveNode
	}
	p.ConfChange = &raftpb.ConfChange{Type: &kind, NodeId: new(change.GetId())}
	return nil
}

func (m *Machine) beginHistory(caller *command.Caller, h *command.History) error {
	if err := m.auth.RequireRoot(caller); err != nil {
		return err
	}
	if h.GetRaises() && (h.GetRaisedTo() <= m.keys.Revision() || h.GetRaisedTo() > kv.MaxRevision/2) {
		return ErrInvalidCommand
	}
	if err := m.setCluster(m.cluster.BeginHistory(m.batch, h)); err != nil {
		return err
	}
	if h.GetRaises() {
		m.keys.Raise(h.GetRaisedTo())
	}
	return nil
}

// LeaveHistory begins a history outside the log, and durably. It is for a member that is about to drop all others, and
// so works at every level. Where the state can hold the history, its start serves as its ID.
func (m *Machine) LeaveHistory(h *command.History) error {
	if m.cluster.Level() >= command.HistoryLevel {
		h = proto.CloneOf(h)
		h.Id, h.Root = h.Start, h.Start
		m.cluster = m.cluster.SetHistory(m.batch, h)
	}
	if h.GetRaises() {
		m.keys.Raise(h.GetRaisedTo())
	}
	m.batch.FoldNumber(m.position.Digest)
	m.batch.FoldNumber(h.GetStart())
	m.position.Digest = m.batch.TakeDigest()
	m.startJournal()
	if err := m.commit(); err != nil {
		return m.fail(err)
	}
	return m.fail(m.store.Flush())
}

func (m *Machine) setCluster(next *cluster.State, err error) error {
	if err == nil {
		m.cluster = next
	}
	return err
}

// discard is the pebblestore.Writer of a dry run.
type discard struct{}

func (discard) Set(pebblestore.Table, []byte, []byte) {}
func (discard) Delete(pebblestore.Table, []byte)      {}
