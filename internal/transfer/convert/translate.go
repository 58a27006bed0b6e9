package convert

import (
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/crypto/bcrypt"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/etcdlog"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/state/lease"
)

// minLeaseTTL is what etcd raises a shorter grant to, in seconds, at its default election timeout.
const minLeaseTTL = 2

type alarm struct {
	member uint64
	kind   pb.AlarmType
}

// translator turns etcd's requests into Quoin's commands. It makes the refusals that are etcd's alone: for its
// alarms, which do not carry over, and for a token from before the last change to auth.
type translator struct {
	alarms map[alarm]bool
}

func newTranslator(alarms []*pb.AlarmMember) *translator {
	t := &translator{alarms: map[alarm]bool{}}
	for _, a := range alarms {
		t.alarms[alarm{a.MemberID, a.Alarm}] = true
	}
	return t
}

func (t *translator) raised(kind pb.AlarmType) bool {
	for a := range t.alarms {
		if a.kind == kind {
			return true
		}
	}
	return false
}

// changesNothing reports whether a request is one of those that etcd logs though they leave the store alone.
func changesNothing(r *pb.InternalRaftRequest) bool {
	return r.Range != nil || r.Alarm != nil || r.Authenticate != nil || r.AuthStatus != nil ||
		r.AuthUserGet != nil || r.AuthUserList != nil || r.AuthRoleGet != nil || r.AuthRoleList != nil ||
		r.ClusterVersionSet != nil || r.ClusterMemberAttrSet != nil || r.DowngradeInfoSet != nil
}

// translate returns nil for a request that etcd gave no effect, and an error if it cannot tell.
func (t *translator) translate(r *pb.InternalRaftRequest, view *state.View) (*command.Command, error) {
	switch a := r.Alarm; a.GetAction() {
	case pb.AlarmRequest_ACTIVATE:
		t.alarms[alarm{a.MemberID, a.Alarm}] = true
	case pb.AlarmRequest_DEACTIVATE:
		delete(t.alarms, alarm{a.MemberID, a.Alarm})
	}
	if changesNothing(r) {
		return nil, nil
	}
	// etcd judges by name, as Quoin does a certificate.
	caller := &command.Caller{}
	if name := r.Header.GetUsername(); name != "" {
		caller = &command.Caller{Proof: command.Caller_CERTIFICATE, User: name}
	}
	if change, err := authChange(r); change != nil || err != nil {
		return &command.Command{Caller: caller, Op: &command.Command_Auth{Auth: change}}, err
	}
	if r.LeaseCheckpoint != nil {
		return checkpoint(r.LeaseCheckpoint, view), nil
	}

	c := &command.Command{Caller: caller}
	var adds, namesKeys bool
	switch {
	case r.Put != nil:
		c.Op, adds, namesKeys = &command.Command_Put{Put: r.Put}, true, true
	case r.DeleteRange != nil:
		c.Op, namesKeys = &command.Command_DeleteRange{DeleteRange: r.DeleteRange}, true
	case r.Txn != nil:
		c.Op, adds, namesKeys = &command.Command_Txn{Txn: r.Txn}, anyOp(r.Txn, isPut), true
	case r.Compaction != nil:
		c.Op, c.Caller = &command.Command_Compact{Compact: r.Compaction}, command.Internal()
	case r.LeaseGrant != nil:
		grant := &pb.LeaseGrantRequest{ID: r.LeaseGrant.ID, TTL: max(r.LeaseGrant.TTL, minLeaseTTL)}
		c.Op, c.Caller, adds = &command.Command_LeaseGrant{LeaseGrant: grant}, command.Internal(), true
	case r.LeaseRevoke != nil:
		c.Op = &command.Command_LeaseRevoke{LeaseRevoke: r.LeaseRevoke}
		for range view.LeaseKeys(r.LeaseRevoke.ID) {
			namesKeys = view.Auth().RequireRoot(caller) != nil
			break
		}
		if !namesKeys {
			c.Caller = command.Internal()
		}
	default:
		return nil, etcdlog.ErrUnknown
	}
	full := t.raised(pb.AlarmType_NOSPACE)
	staleToken := view.Auth().Enabled() && r.Header.GetAuthRevision() < view.Auth().Revision()
	switch {
	case t.raised(pb.AlarmType_CORRUPT), full && adds:
		return nil, nil
	case (full || staleToken) && anyOp(r.Txn, isNested):
		return nil, errNested
	case staleToken && namesKeys:
		return nil, nil
	}
	return c, nil
}

var errNested = errors.New("it is a nested transaction, which some versions of etcd did not check")

func anyOp(txn *pb.TxnRequest, test func(*pb.RequestOp) bool) bool {
	return slices.ContainsFunc(txn.GetSuccess(), test) || slices.ContainsFunc(txn.GetFailure(), test)
}

func isPut(op *pb.RequestOp) bool    { return op.GetRequestPut() != nil }
func isNested(op *pb.RequestOp) bool { return op.GetRequestTxn() != nil }

func checkpoint(r *pb.LeaseCheckpointRequest, view *state.View) *command.Command {
	marks := &command.LeaseCheckpoint{}
	for _, c := range r.Checkpoints {
		if l, ok := view.Lease(c.ID); ok {
			marks.Marks = append(marks.Marks, &command.LeaseCheckpoint_Mark{
				Lease: &command.LeaseRef{Id: l.ID, GrantIndex: l.GrantIndex}, RemainingMs: min(c.Remaining_TTL, l.TTL) * 1000,
			})
		}
	}
	return &command.Command{Caller: command.Internal(), Op: &command.Command_LeaseCheckpoint{LeaseCheckpoint: marks}}
}

// authChange returns nil if r is not a change to auth.
func authChange(r *pb.InternalRaftRequest) (*command.AuthChange, error) {
	// Only the series that hashes in apply logs a password with no hash.
	series := cluster.NewestSeries
	if r.AuthUserAdd.GetHashedPassword() == "" && r.AuthUserChangePassword.GetHashedPassword() == "" {
		series = cluster.OldestSeries
	}
	c, err := etcdlog.Translate(r, series)
	switch inClear := c.GetEtcdOnly(); {
	case err == nil && c == nil:
		err = errors.New("its password's hash cannot be read")
	case inClear != nil:
		hash, err := bcrypt.GenerateFromPassword([]byte(inClear.GetSecret()), bcrypt.DefaultCost)
		if err != nil {
			return nil, fmt.Errorf("its password cannot be taken over: %w", err)
		}
		return etcdlog.PasswordChange(inClear, hash), nil
	}
	return c.GetAuth(), err
}

// sharedRefusals are the results at which every version of etcd arrives too.
var sharedRefusals = []error{
	kv.ErrCompacted, kv.ErrFutureRev, kv.ErrKeyNotFound,
	lease.ErrNotFound, lease.ErrExists, lease.ErrTTLTooLarge,
	auth.ErrRootUserMissing, auth.ErrRootRoleMissing, auth.ErrUserExists, auth.ErrUserNotFound, auth.ErrRoleExists,
	auth.ErrRoleNotFound, auth.ErrRoleEmpty, auth.ErrRoleNotGranted, auth.ErrPermissionNotGiven, auth.ErrPermissionNotGranted,
}

func etcdRefusesToo(r *pb.InternalRaftRequest, refusal error) bool {
	is := func(err error) bool { return errors.Is(refusal, err) }
	switch {
	case is(auth.ErrPermissionDenied), is(auth.ErrUserEmpty), is(auth.ErrInvalidToken):
		// Older versions checked neither nested transactions, nor the lease and prev_kv of a put within one.
		return !anyOp(r.Txn, func(op *pb.RequestOp) bool {
			return isNested(op) || op.GetRequestPut().GetLease() != 0 || op.GetRequestPut().GetPrevKv()
		})
	case is(auth.ErrInvalidChange):
		// Older versions granted an empty or inverted range.
		return r.AuthRoleGrantPermission == nil
	}
	return slices.ContainsFunc(sharedRefusals, is)
}
