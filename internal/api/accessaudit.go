package api

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/lockpb"
	"github.com/quoinkv/quoin/internal/logging/audit"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

// membershipInterval is how often the audit log looks for members that came or went without a call to this API.
const membershipInterval = 100 * time.Millisecond

var refusals = []error{
	auth.ErrUserEmpty, auth.ErrInvalidToken, auth.ErrOldRevision, auth.ErrPermissionDenied, errLoginFailed, errNoPasswordUser,
}

var proofNames = map[command.Caller_Proof]string{
	command.Caller_CREDENTIAL: "token", command.Caller_FOREIGN_JWT: "foreign-jwt", command.Caller_CERTIFICATE: "certificate",
}

func hexID[ID int64 | uint64](id ID) string {
	if id == 0 {
		return ""
	}
	return fmt.Sprintf("%x", id)
}

func (a *access) auditCall(c *call, request proto.Message, err error) {
	outcome := audit.OK
	switch {
	case err == nil:
	case c.session.turnedAway || slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) }):
		outcome = audit.Refused
	default:
		outcome = audit.Failed
	}
	if outcome != audit.Refused && !a.wanted(c.session.rule.audited, request) {
		return
	}
	event := a.event(c, outcome, err)
	describe(&event.Target, request)
	if login, ok := request.(*pb.AuthenticateRequest); ok {
		event.User, event.Proof = audit.Text(login.Name), "password"
	}
	a.opts.Audit.Record(event)
}

func (a *access) wanted(kind audited, request proto.Message) bool {
	if kind == auditWrites && a.opts.Audit.Writes() {
		txn, ok := request.(*pb.TxnRequest)
		return !ok || !state.IsReadOnly(txn)
	}
	return kind == auditAll && !listsAlarms(request)
}

// refused records that one watch of a stream was refused, or ended.
func (a *access) refused(c *call, key, end []byte, err error) {
	if a.opts.Audit != nil {
		event := a.event(c, audit.Refused, err)
		event.Target.AddRange(key, end)
		a.opts.Audit.Record(event)
	}
}

func (a *access) event(c *call, outcome audit.Outcome, err error) audit.Event {
	event := audit.Event{
		Member: hexID(a.member.Status().ID), User: audit.Text(c.caller.GetUser()), Proof: proofNames[c.caller.GetProof()],
		Remote: audit.Text(c.remote()), Action: c.method.name, Outcome: outcome,
	}
	if err != nil {
		event.Error = audit.Text(statusOf(err).Message())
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
		t.Lease = hexID(r.Lease)
	case *pb.DeleteRangeRequest:
		t.AddRange(r.Key, r.RangeEnd)
	case *pb.TxnRequest:
		for _, op := range slices.Concat(r.Success, r.Failure) {
			describe(t, requestOf(op))
		}
		for _, compare := range r.Compare {
			t.AddRange(compare.Key, compare.RangeEnd)
		}
	case *pb.CompactionRequest:
		t.Revision = r.Revision
	case *pb.LeaseGrantRequest:
		t.Lease = hexID(r.ID)
	case *pb.LeaseRevokeRequest:
		t.Lease = hexID(r.ID)
	case *pb.LeaseTimeToLiveRequest:
		t.Lease = hexID(r.ID)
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
		t.Member, t.PeerURLs = hexID(r.ID), audit.Text(strings.Join(r.PeerURLs, ","))
	case *pb.MemberRemoveRequest:
		t.Member = hexID(r.ID)
	case *pb.MemberPromoteRequest:
		t.Member = hexID(r.ID)
	case *pb.MoveLeaderRequest:
		t.Member = hexID(r.TargetID)
	case *pb.AlarmRequest:
		t.Member, t.Alarm = hexID(r.MemberID), r.Action.String()+" "+r.Alarm.String()
	}
}

// auditMembership records the changes of membership that this member sees, whoever made them: joins and the autopilot
// make no call that could be audited.
func (a *access) auditMembership() {
	current := func() *cluster.State {
		view := a.member.View()
		defer view.Release()
		return view.Cluster()
	}
	record := func(action string, m cluster.Member) {
		a.opts.Audit.Record(audit.Event{
			Member: hexID(a.member.Status().ID), Action: action, Outcome: audit.OK,
			Target: audit.Target{Member: hexID(m.ID), PeerURLs: audit.Text(strings.Join(m.PeerURLs, ","))},
		})
	}
	ticker := time.NewTicker(membershipInterval)
	defer ticker.Stop()
	for before := current(); a.stopping.Err() == nil; {
		select {
		case <-ticker.C:
		case <-a.stopping.Done():
		}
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
