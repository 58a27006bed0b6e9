package state

import (
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/etcdlog"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// At level 0 apply does what etcd's does, down to its oddities: a member that did otherwise would diverge.

// ErrReadSkipped ends a txn of which etcd applies the writes, though it cannot serve a read.
var ErrReadSkipped = errors.New("the transaction's writes took effect, but one of its reads is no longer possible or permitted")

// errAuthChanged refuses a request that was proposed before the last change to auth.
var errAuthChanged = errors.New("auth has changed since the request was proposed")

// EtcdOptions are the settings that etcd's own apply depends on. They count at level 0 alone, and the entry that leaves
// it makes the members' states equal again.
type EtcdOptions struct {
	// MinLeaseTTL is what a shorter grant is raised to, in seconds.
	MinLeaseTTL int64
	MaxLearners int
	// HashPassword salts and hashes.
	HashPassword func(password string) ([]byte, error)
}

// Login is a token that every member now accepts. One with no secret ends all that came before it.
type Login struct {
	// Secret is the token up to its dot.
	Secret, User string
	AuthRevision uint64
}

// checksNested reports whether a series looks into a nested txn for permissions and for cost, and at a put's lease and prev_kv.
func checksNested(s cluster.Series) bool { return s >= 5 }

// dropsReads reports whether, in a series, only the proposer of a txn looks at its top-level ranges.
func dropsReads(s cluster.Series) bool { return s <= 6 }

func (m *Machine) decodeEtcd(e *entry, raw *raftpb.Entry) error {
	r, err := etcdlog.Decode(raw, m.cluster.EtcdSeries())
	if err != nil {
		return err
	}
	e.Header.Serial, e.reply = r.ID, m.opts.Member == 0 || r.From(m.opts.Member)
	if e.Ignored = !m.cluster.Mixed(); e.Ignored {
		return nil
	}
	if c := r.Command.GetEtcdOnly(); c != nil && c.GetKind() != command.EtcdOnly_LOGIN {
		hash, err := m.opts.Etcd.HashPassword(c.GetSecret())
		if err != nil {
			return err
		}
		r.Command.Op = &command.Command_Auth{Auth: etcdlog.PasswordChange(c, hash)}
	}
	e.etcd = r
	return nil
}

func (m *Machine) applyEtcd(e *entry) (proto.Message, error) {
	resp, err := m.applyRequest(e, e.etcd)
	e.Ignored = errors.Is(err, errAuthChanged)
	return resp, err
}

func (m *Machine) applyRequest(e *entry, r *etcdlog.Request) (_ proto.Message, err error) {
	// etcd judges by name, as Quoin does a certificate.
	caller, series := &command.Caller{Proof: command.Caller_CERTIFICATE, User: r.User}, m.cluster.EtcdSeries()
	switch op := r.Command.GetOp().(type) {
	case *command.Command_Put:
		if err := m.admitAsEtcd(r, true, true); err != nil {
			return nil, err
		}
		return m.put(e, caller, op.Put)
	case *command.Command_DeleteRange:
		if err := m.admitAsEtcd(r, false, true); err != nil {
			return nil, err
		}
		return m.deleteRange(e, caller, op.DeleteRange)
	case *command.Command_Txn:
		return m.etcdTxn(e, caller, op.Txn)
	case *command.Command_Compact:
		return m.compact(e, command.Internal(), op.Compact)
	case *command.Command_LeaseGrant:
		if err := m.admitAsEtcd(r, true, false); err != nil {
			return nil, err
		}
		return m.grantLease(e, command.Internal(), op.LeaseGrant)
	case *command.Command_LeaseRevoke:
		namesKeys := false
		for range m.keys.LeaseKeys(op.LeaseRevoke.GetID()) {
			namesKeys = series == cluster.OldestSeries || m.auth.RequireRoot(caller) != nil
			break
		}
		if err := m.admitAsEtcd(r, false, namesKeys); err != nil {
			return nil, err
		}
		return m.revokeLease(e, caller, op.LeaseRevoke)
	case *command.Command_LeaseCheckpoint:
		m.checkpointLeases(op.LeaseCheckpoint)
	case *command.Command_Alarm:
		return m.changeAlarm(op.Alarm)
	case *command.Command_Auth:
		next, resp, err := m.auth.ApplyAsEtcd(m.batch, caller, op.Auth, series == cluster.OldestSeries)
		if err != nil {
			return nil, err
		}
		return m.setAuth(e, next, resp), nil
	case *command.Command_EtcdOnly:
		return m.logIn(e, op.EtcdOnly)
	case *command.Command_MemberChange:
		if op.MemberChange.MaxLearners = 1; !etcdlog.KeepsMembersInV2(series) { // the flag came with 3.6
			op.MemberChange.MaxLearners = uint32(m.opts.Etcd.MaxLearners)
		}
		if err = m.changeMember(e, op.MemberChange); err == nil && r.Name != "" {
			m.cluster, err = m.cluster.Publish(m.batch, &command.MemberPublish{Id: op.MemberChange.GetId(), Name: r.Name})
		}
	case *command.Command_MemberUpdate:
		m.cluster, err = m.cluster.UpdateMember(m.batch, op.MemberUpdate)
	case *command.Command_MemberPublish:
		m.cluster, err = m.cluster.Publish(m.batch, op.MemberPublish)
	case nil:
		if r.Series != 0 {
			m.cluster = m.cluster.SetSeries(m.batch, r.Series)
		}
	}
	return nil, err
}

// admitAsEtcd makes the refusals that come before any permission. etcd applies a write that passes the quota, and only then
// raises the alarm.
func (m *Machine) admitAsEtcd(r *etcdlog.Request, adds, namesKeys bool) error {
	switch {
	case m.cluster.HasAlarm(pb.AlarmType_CORRUPT):
		return ErrCorrupt
	case adds && m.cluster.HasAlarm(pb.AlarmType_NOSPACE):
		return ErrNoSpace
	case !namesKeys || !m.auth.Enabled():
		return nil
	case r.AuthRevision == 0:
		return auth.ErrUserEmpty
	case r.AuthRevision < m.auth.Revision():
		return errAuthChanged
	}
	return nil
}

// etcdTxn follows the members that did not propose a txn, since they are the more.
func (m *Machine) etcdTxn(e *entry, caller *command.Caller, txn *pb.TxnRequest) (proto.Message, error) {
	resp, err := m.tryEtcdTxn(e, caller, txn)
	isRange := func(op *pb.RequestOp) bool { return op.GetRequestRange() != nil }
	if _, failed := errors.AsType[*kv.DiskError](err); err == nil || failed || !dropsReads(m.cluster.EtcdSeries()) || !anyOp(txn, isRange) {
		return resp, err
	}
	if _, applied := errors.AsType[*kv.Unread](err); applied {
		return resp, err
	}
	writes := &pb.TxnRequest{
		Compare: txn.Compare, Success: slices.DeleteFunc(slices.Clone(txn.Success), isRange), Failure: slices.DeleteFunc(slices.Clone(txn.Failure), isRange),
	}
	before := m.keys.Revision()
	_, again := m.tryEtcdTxn(e, caller, writes)
	if _, failed := errors.AsType[*kv.DiskError](again); failed {
		return nil, again
	}
	if m.keys.Revision() != before {
		return nil, ErrReadSkipped
	}
	return nil, err
}

func (m *Machine) tryEtcdTxn(e *entry, caller *command.Caller, txn *pb.TxnRequest) (proto.Message, error) {
	// etcd lets a txn put a key that it also deletes through an open-ended range.
	if err := kv.ValidateTxn(txn, anyNumberOfOps); err != nil && !errors.Is(err, kv.ErrDuplicateKey) {
		return nil, err
	}
	checked := txn
	if !checksNested(m.cluster.EtcdSeries()) {
		checked = &pb.TxnRequest{Compare: txn.Compare, Success: topLevel(txn.Success), Failure: topLevel(txn.Failure)}
	}
	if err := m.admitAsEtcd(e.etcd, kv.Cost(checked) > 0, namesKeys(checked)); err != nil {
		return nil, err
	}
	if err := m.auth.MayTxn(caller, checked, m.keys.LeaseKeys); err != nil {
		return nil, err
	}
	return reply(m.keys.Txn(txn, m.leases, e.reply))
}

func anyOp(txn *pb.TxnRequest, test func(*pb.RequestOp) bool) bool {
	return slices.ContainsFunc(txn.GetSuccess(), test) || slices.ContainsFunc(txn.GetFailure(), test)
}

func namesKeys(txn *pb.TxnRequest) bool {
	return len(txn.GetCompare()) > 0 || anyOp(txn, func(op *pb.RequestOp) bool { return op.GetRequestTxn() == nil || namesKeys(op.GetRequestTxn()) })
}

// topLevel returns what the oldest series checks of a txn's branch.
func topLevel(branch []*pb.RequestOp) (checked []*pb.RequestOp) {
	for _, op := range branch {
		if put := op.GetRequestPut(); put != nil {
			op = &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: put.Key}}}
		}
		if op.GetRequestTxn() == nil {
			checked = append(checked, op)
		}
	}
	return checked
}

// logIn makes a token of a login whose password the proposer has checked.
func (m *Machine) logIn(e *entry, login *command.EtcdOnly) (proto.Message, error) {
	if !m.auth.Enabled() {
		return nil, auth.ErrNotEnabled
	}
	if user, exists := m.auth.User(login.GetUser()); !exists || user.NoPassword {
		return nil, auth.ErrUserNotFound
	}
	index := e.Index
	if m.cluster.EtcdSeries() > cluster.OldestSeries {
		index-- // these move their index only after the apply
	}
	m.applied.Logins = append(m.applied.Logins, Login{login.GetSecret(), login.GetUser(), m.auth.Revision()})
	return &pb.AuthenticateResponse{Header: m.header(), Token: fmt.Sprintf("%s.%d", login.GetSecret(), index)}, nil
}
