package etcdlog

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/membershippb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

var (
	// ErrNoRequest is a command for which the series has no request.
	ErrNoRequest = errors.New("etcd has no such request")
	// ErrUnusableURL is a peer URL that etcd would panic on.
	ErrUnusableURL = errors.New("etcd takes only a peer URL with a port and no path")
	// ErrUnknownAlarm is an alarm that etcd would panic on.
	ErrUnknownAlarm = errors.New("etcd has only the alarms NOSPACE and CORRUPT")
)

// Encode returns the entry for a request with a command. An expiry is a revocation, and so is of one lease.
func Encode(r *Request, series cluster.Series) (*raftpb.Entry, error) {
	out := &pb.InternalRaftRequest{Header: &pb.RequestHeader{ID: r.ID, Username: r.User, AuthRevision: r.AuthRevision}}
	switch op := r.Command.GetOp().(type) {
	case *command.Command_Put:
		out.Put = op.Put
	case *command.Command_DeleteRange:
		out.DeleteRange = op.DeleteRange
	case *command.Command_Txn:
		out.Txn = op.Txn
	case *command.Command_Compact:
		out.Compaction = op.Compact
	case *command.Command_LeaseGrant:
		out.LeaseGrant = op.LeaseGrant
	case *command.Command_LeaseRevoke:
		out.LeaseRevoke = op.LeaseRevoke
	case *command.Command_LeaseExpire:
		if len(op.LeaseExpire.GetLeases()) != 1 {
			return nil, ErrNoRequest
		}
		out.LeaseRevoke = &pb.LeaseRevokeRequest{ID: op.LeaseExpire.Leases[0].GetId()}
	case *command.Command_LeaseCheckpoint:
		out.LeaseCheckpoint = new(pb.LeaseCheckpointRequest)
		for _, mark := range op.LeaseCheckpoint.GetMarks() {
			c := &pb.LeaseCheckpoint{ID: mark.GetLease().GetId(), Remaining_TTL: (mark.GetRemainingMs() + 999) / 1000}
			out.LeaseCheckpoint.Checkpoints = append(out.LeaseCheckpoint.Checkpoints, c)
		}
	case *command.Command_Alarm:
		out.Alarm = &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: op.Alarm.GetMember(), Alarm: op.Alarm.GetType()}
		if op.Alarm.GetActive() {
			if kind := op.Alarm.GetType(); kind != pb.AlarmType_NOSPACE && kind != pb.AlarmType_CORRUPT {
				return nil, ErrUnknownAlarm
			}
			out.Alarm.Action = pb.AlarmRequest_ACTIVATE
		}
	case *command.Command_Auth:
		if !encodeAuth(out, op.Auth, series) {
			return nil, ErrNoRequest
		}
	case *command.Command_EtcdOnly:
		encodeEtcdOnly(out, op.EtcdOnly)
	case *command.Command_MemberChange:
		return encodeMemberChange(r.ID, op.MemberChange)
	case *command.Command_MemberUpdate:
		updated := Member{ID: op.MemberUpdate.GetId(), PeerURLs: op.MemberUpdate.GetPeerUrls(), Learner: r.Learner}
		return encodeChange(r.ID, raftpb.ConfChangeUpdateNode, ChangeContext{Member: updated})
	case *command.Command_MemberPublish:
		p := op.MemberPublish
		if KeepsMembersInV2(series) {
			value, err := json.Marshal(Attributes{p.GetName(), p.GetClientUrls()})
			return normal(v2Request{r.ID, "PUT", fmt.Sprintf(attributesPath, p.GetId()), string(value)}.encode(), err)
		}
		out.ClusterMemberAttrSet = &membershippb.ClusterMemberAttrSetRequest{
			Member_ID: p.GetId(), MemberAttributes: &membershippb.Attributes{Name: p.GetName(), ClientUrls: p.GetClientUrls()},
		}
	default:
		return nil, ErrNoRequest
	}
	return normal(proto.Marshal(out))
}

// KeepsMembersInV2 reports whether a series has the true membership in its v2 store, and only a copy in its database.
func KeepsMembersInV2(series cluster.Series) bool { return series <= 5 }

func normal(data []byte, err error) (*raftpb.Entry, error) {
	if err != nil {
		return nil, err
	}
	return &raftpb.Entry{Type: raftpb.EntryNormal.Enum(), Data: data}, nil
}

func encodeEtcdOnly(out *pb.InternalRaftRequest, c *command.EtcdOnly) {
	switch c.GetKind() {
	case command.EtcdOnly_LOGIN:
		out.Authenticate = &pb.InternalAuthenticateRequest{Name: c.GetUser(), SimpleToken: c.GetSecret()}
	case command.EtcdOnly_USER_ADD:
		out.AuthUserAdd = &pb.AuthUserAddRequest{Name: c.GetUser(), Password: c.GetSecret(), Options: &authpb.UserAddOptions{}}
	default:
		out.AuthUserChangePassword = &pb.AuthUserChangePasswordRequest{Name: c.GetUser(), Password: c.GetSecret()}
	}
}

// encodeAuth reports whether the series has such a request.
func encodeAuth(out *pb.InternalRaftRequest, c *command.AuthChange, series cluster.Series) bool {
	hashed := func(c *command.AuthChange_Credential) string {
		return base64.StdEncoding.EncodeToString(c.GetPasswordHash())
	}
	switch c := c.GetChange().(type) {
	case *command.AuthChange_Enable_:
		out.AuthEnable = &pb.AuthEnableRequest{}
	case *command.AuthChange_Disable:
		out.AuthDisable = &pb.AuthDisableRequest{}
	case *command.AuthChange_UserAdd:
		options := &authpb.UserAddOptions{NoPassword: c.UserAdd.GetNoPassword()}
		out.AuthUserAdd = &pb.AuthUserAddRequest{Name: c.UserAdd.GetUser(), HashedPassword: hashed(c.UserAdd), Options: options}
		return options.NoPassword || !HashesInApply(series)
	case *command.AuthChange_UserChangePassword:
		out.AuthUserChangePassword = &pb.AuthUserChangePasswordRequest{Name: c.UserChangePassword.GetUser(), HashedPassword: hashed(c.UserChangePassword)}
		return !HashesInApply(series)
	case *command.AuthChange_UserDelete:
		out.AuthUserDelete = c.UserDelete
	case *command.AuthChange_UserGrantRole:
		out.AuthUserGrantRole = c.UserGrantRole
	case *command.AuthChange_UserRevokeRole:
		out.AuthUserRevokeRole = c.UserRevokeRole
	case *command.AuthChange_RoleAdd:
		out.AuthRoleAdd = c.RoleAdd
	case *command.AuthChange_RoleDelete:
		out.AuthRoleDelete = c.RoleDelete
	case *command.AuthChange_RoleGrantPermission:
		out.AuthRoleGrantPermission = c.RoleGrantPermission
		return c.RoleGrantPermission.GetPerm() != nil // 3.4 does not look before it reads that
	case *command.AuthChange_RoleRevokePermission:
		out.AuthRoleRevokePermission = c.RoleRevokePermission
	default:
		return false
	}
	return true
}

func encodeMemberChange(id uint64, c *command.MemberChange) (*raftpb.Entry, error) {
	subject := ChangeContext{Member: Member{ID: c.GetId()}}
	switch c.GetKind() {
	case command.MemberChange_REMOVE:
		return encodeChange(id, raftpb.ConfChangeRemoveNode, subject)
	case command.MemberChange_PROMOTE:
		subject.Promote = true
		return encodeChange(id, raftpb.ConfChangeAddNode, subject)
	case command.MemberChange_ADD_VOTER:
		subject.PeerURLs = c.GetPeerUrls()
		return encodeChange(id, raftpb.ConfChangeAddNode, subject)
	case command.MemberChange_ADD_LEARNER:
		subject.PeerURLs, subject.Learner = c.GetPeerUrls(), true
		return encodeChange(id, raftpb.ConfChangeAddLearnerNode, subject)
	}
	return nil, ErrNoRequest
}

func encodeChange(id uint64, kind raftpb.ConfChangeType, subject ChangeContext) (_ *raftpb.Entry, err error) {
	cc := &raftpb.ConfChange{Id: &id, Type: &kind, NodeId: &subject.ID}
	if kind != raftpb.ConfChangeRemoveNode {
		if !subject.Promote && (len(subject.PeerURLs) == 0 || slices.ContainsFunc(subject.PeerURLs, func(u string) bool { return !UsableURL(u) })) {
			return nil, ErrUnusableURL
		}
		if cc.Context, err = json.Marshal(subject); err != nil {
			return nil, err
		}
	}
	data, err := proto.Marshal(cc)
	return &raftpb.Entry{Type: raftpb.EntryConfChange.Enum(), Data: data}, err
}
