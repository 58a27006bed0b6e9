package access

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/lockpb"
	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/logging"
	"github.com/quoinkv/quoin/internal/logging/audit"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// membershipInterval is how often the audit log looks for members that came or went without a call to this API.
const membershipInterval = 100 * time.Millisecond

var refusals = []error{
	auth.ErrUserEmpty, auth.ErrInvalidToken, auth.ErrOldRevision, auth.ErrPermissionDenied, ErrLoginFailed, ErrNoPassword,
}

var proofNames = map[command.Caller_Proof]string{
	command.Caller_CREDENTIAL: "token", command.Caller_FOREIGN_JWT: "foreign-jwt", command.Caller_CERTIFICATE: "certificate",
}

// Auditor writes calls, and changes of membership, to the audit log.
type Auditor struct {
	// Log is nil if there is none.
	Log    *audit.Log
	Member *member.Member
	// Explain returns what a client is told of an error.
	Explain func(error) *status.Status
}

// Call records a call that has ended, if it was refused or its rule asks for that.
func (a *Auditor) Call(s *Session, remote, method string, request proto.Message, err error) {
	if a.Log == nil {
		return
	}
	outcome := audit.OK
	switch {
	case err == nil:
	case s.denied || slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) }):
		outcome = audit.Refused
	default:
		outcome = audit.Failed
	}
	if outcome != audit.Refused && !a.wanted(s.rule.audited, request) {
		return
	}
	event := a.event(s, remote, method, outcome, err)
	describe(&event.Target, request)
	if login, ok := request.(*pb.AuthenticateRequest); ok {
		event.User, event.Proof = audit.Text(login.Name), "password"
	}
	a.Log.Record(event)
}

func (a *Auditor) wanted(kind audited, request proto.Message) bool {
	if kind == auditWrites && a.Log.Writes() {
		txn, ok := request.(*pb.TxnRequest)
		return !ok || !kv.IsReadOnly(txn)
	}
	return kind == auditAll && !listsAlarms(request)
}

// RefusedWatch records that one watch of a stream was refused, or ended.
func (a *Auditor) RefusedWatch(s *Session, remote string, key, end []byte, err error) {
	if a.Log != nil {
		event := a.event(s, remote, pb.Watch_Watch_FullMethodName, audit.Refused, err)
		event.Target.AddRange(key, end)
		a.Log.Record(event)
	}
}

func (a *Auditor) event(s *Session, remote, method string, outcome audit.Outcome, err error) audit.Event {
	event := audit.Event{
		Member: logging.ID(a.Member.Status().ID), User: audit.Text(s.Caller.GetUser()), Proof: proofNames[s.Caller.GetProof()],
		Remote: audit.Text(remote), Action: method, Outcome: outcome,
	}
	if s.passwordOf != "" {
		event.User, event.Proof = audit.Text(s.passwordOf), "password"
	}
	if err != nil {
		event.Error = audit.Text(a.Explain(err).Message())
	}
	return event
}

// describe names what a request acts on. It picks fields one by one, so that no new one is logged unseen.
func describe(t *audit.Target, request any) {
	switch r := request.(type) {
	case *pb.RangeRequest:
		t.AddRange(r.Key, r.RangeEnd)
	case *pb.PutRequest:
		t.AddRange(r.Key, nil)
		t.Lease = logging.ID(r.Lease)
	case *pb.DeleteRangeRequest:
		t.AddRange(r.Key, r.RangeEnd)
	case *pb.TxnRequest:
		for _, op := range slices.Concat(r.Success, r.Failure) {
			describe(t, flow.RequestOf(op))
		}
		for _, compare := range r.Compare {
			t.AddRange(compare.Key, compare.RangeEnd)
		}
	case *pb.CompactionRequest:
		t.Revision = r.Revision
	case *pb.LeaseGrantRequest:
		t.Lease = logging.ID(r.ID)
	case *pb.LeaseRevokeRequest:
		t.Lease = logging.ID(r.ID)
	case *pb.LeaseTimeToLiveRequest:
		t.Lease = logging.ID(r.ID)
	case interface{ GetLeader() *lockpb.LeaderKey }:
		t.AddRange(r.GetLeader().GetKey(), nil)
	case interface{ GetName() []byte }: // of a lock or an election
		t.AddRange(r.GetName(), nil)
	case *lockpb.UnlockRequest:
		t.AddRange(r.Key, nil)
	default:
		describeAdministration(t, request)
	}
}

func describeAdministration(t *audit.Target, request any) {
	switch r := request.(type) {
	case *pb.AuthUserAddRequest:
		t.User = audit.Text(r.Name)
	case *pb.AuthUserGetRequest:
		t.User = audit.Text(r.Name)
	case *pb.AuthUserDeleteRequest:
		t.User = audit.Text(r.Name)
	case *pb.AuthUserChangePasswordRequest:
		t.User = audit.Text(r.Name)
	case *pb.AuthUserGrantRoleRequest:
		t.User, t.Role = audit.Text(r.User), audit.Text(r.Role)
	case *pb.AuthUserRevokeRoleRequest:
		t.User, t.Role = audit.Text(r.Name), audit.Text(r.Role)
	case *pb.AuthRoleAddRequest:
		t.Role = audit.Text(r.Name)
	case *pb.AuthRoleGetRequest:
		t.Role = audit.Text(r.Role)
	case *pb.AuthRoleDeleteRequest:
		t.Role = audit.Text(r.Role)
	case *pb.AuthRoleGrantPermissionRequest:
		t.Role, t.Permission = audit.Text(r.Name), r.Perm.GetPermType().String()
		t.AddRange(r.Perm.GetKey(), r.Perm.GetRangeEnd())
	case *pb.AuthRoleRevokePermissionRequest:
		t.Role = audit.Text(r.Role)
		t.AddRange(r.Key, r.RangeEnd)
	case *pb.MemberAddRequest:
		t.PeerURLs = audit.Text(strings.Join(r.PeerURLs, ","))
	case *pb.MemberUpdateRequest:
		t.Member, t.PeerURLs = logging.ID(r.ID), audit.Text(strings.Join(r.PeerURLs, ","))
	case *pb.MemberRemoveRequest:
		t.Member = logging.ID(r.ID)
	case *pb.MemberPromoteRequest:
		t.Member = logging.ID(r.ID)
	case *pb.MoveLeaderRequest:
		t.Member = logging.ID(r.TargetID)
	case *quoinpb.SetLogLevelRequest:
		if t.MemberName, t.LogLevel = audit.Text(r.Member), audit.Text(r.Level); r.DurationMs != 0 {
			t.LogLevel += audit.Text(" for " + (time.Duration(r.DurationMs) * time.Millisecond).String())
		}
	case *quoinpb.SetQuotaRequest:
		t.AddRange(r.Prefix, kv.PrefixEnd(r.Prefix))
		t.LimitBytes, t.LimitKeys, t.DryRun = r.LimitBytes, r.LimitKeys, r.DryRun
	case *quoinpb.RemoveQuotaRequest:
		t.AddRange(r.Prefix, kv.PrefixEnd(r.Prefix))
		t.DryRun = r.DryRun
	case *pb.AlarmRequest:
		t.Member, t.Alarm = logging.ID(r.MemberID), r.Action.String()+" "+r.Alarm.String()
	}
}

// FollowMembership records the changes of membership that this member sees, whoever made them: joins and the autopilot
// make no call that could be audited.
func (a *Auditor) FollowMembership(ctx context.Context) {
	current := func() *cluster.State { return flow.Peek(a.Member, (*state.View).Cluster) }
	record := func(action string, m cluster.Member) {
		a.Log.Record(audit.Event{
			Member: logging.ID(a.Member.Status().ID), Action: action, Outcome: audit.OK,
			Target: audit.Target{Member: logging.ID(m.ID), PeerURLs: audit.Text(strings.Join(m.PeerURLs, ","))},
		})
	}
	for before := current(); a.Log != nil && ctx.Err() == nil; {
		_ = poll.Pause(ctx, membershipInterval) // at the end, it looks once more
		now := current()
		for _, m := range now.Members() {
			if old, listed := before.Member(m.ID); !listed {
				record("member-added", m)
			} else if old.Learner && !m.Learner {
				record("member-promoted", m)
			}
		}
		for _, m := range before.Members() {
			if _, listed := now.Member(m.ID); !listed {
				record("member-removed", m)
			}
		}
		before = now
	}
}
