package state

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// applyAdmin applies the commands that need the root role.
func (m *Machine) applyAdmin(e *entry, c *command.Command) (_ proto.Message, err error) {
	if err := m.auth.RequireRoot(c.GetCaller()); err != nil {
		return nil, err
	}
	switch op := c.GetOp().(type) {
	case *command.Command_Alarm:
		return m.changeAlarm(op.Alarm)
	case *command.Command_MemberChange:
		err = m.changeMember(e, op.MemberChange)
	case *command.Command_MemberUpdate:
		m.cluster, err = m.cluster.UpdateMember(m.batch, op.MemberUpdate)
	case *command.Command_SetLevel:
		m.cluster, err = m.cluster.SetLevel(m.batch, op.SetLevel)
	case *command.Command_Keyring:
		err = m.changeKeyring(e, op.Keyring)
	case *command.Command_BeginHistory:
		err = m.beginHistory(op.BeginHistory)
	case *command.Command_Quota:
		err = m.changeQuota(e, op.Quota)
	default:
		err = ErrInvalidCommand
	}
	return nil, err
}

func (m *Machine) changeAuth(e *entry, caller *command.Caller, change *command.AuthChange) (proto.Message, error) {
	next, resp, err := m.auth.Apply(m.keyring.Writer(m.batch), caller, change)
	if err != nil {
		return nil, err
	}
	return m.setAuth(e, next, resp), nil
}

// setAuth takes the result of a change, and completes its reply.
func (m *Machine) setAuth(e *entry, next *auth.State, resp proto.Message) proto.Message {
	if m.auth.Enabled() && !next.Enabled() && m.cluster.EtcdSeries() != 0 {
		m.applied.Logins = append(m.applied.Logins, Login{})
	}
	m.journal.addAuth(Point{e.Index, m.keys.Revision()}, m.auth, next)
	m.auth = next
	if resp != nil {
		fields := resp.ProtoReflect()
		if header := fields.Descriptor().Fields().ByName("header"); header != nil {
			fields.Set(header, protoreflect.ValueOfMessage(m.header().ProtoReflect()))
		}
	}
	return resp
}

// changeAlarm replies as etcd does: with the alarm if it is now raised, or if it was and has been cleared.
func (m *Machine) changeAlarm(change *command.AlarmChange) (_ proto.Message, err error) {
	was := m.cluster.Raised(change.GetMember(), change.GetType())
	if m.cluster, err = m.cluster.ChangeAlarm(m.batch, change); err != nil {
		return nil, err
	}
	resp := &pb.AlarmResponse{Header: m.header()}
	if is := m.cluster.Raised(change.GetMember(), change.GetType()); is == change.GetActive() && (is || was) {
		resp.Alarms = []*pb.AlarmMember{{MemberID: change.GetMember(), Alarm: change.GetType()}}
	}
	return resp, nil
}

// changeMember derives Raft's part from the command, so that the two memberships cannot drift apart.
func (m *Machine) changeMember(e *entry, change *command.MemberChange) (err error) {
	if m.cluster, err = m.cluster.ChangeMember(m.batch, change); err != nil {
		return err
	}
	kind := raftpb.ConfChangeAddNode
	switch change.GetKind() {
	case command.MemberChange_ADD_LEARNER:
		kind = raftpb.ConfChangeAddLearnerNode
	case command.MemberChange_REMOVE:
		kind = raftpb.ConfChangeRemoveNode
	}
	e.ConfChange = &raftpb.ConfChange{Type: &kind, NodeId: new(change.GetId())}
	return nil
}

func (m *Machine) beginHistory(h *command.History) (err error) {
	if h.GetRaises() && (h.GetRaisedTo() <= m.keys.Revision() || h.GetRaisedTo() > kv.MaxRevision/2) {
		return ErrInvalidCommand
	}
	if m.cluster, err = m.cluster.BeginHistory(m.batch, h); err != nil {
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
	m.journal = newJournal(m.position, m.keys.Revision(), m.opts.Clock)
	if err := m.commit(); err != nil {
		return err
	}
	return m.fail(m.store.Flush())
}
