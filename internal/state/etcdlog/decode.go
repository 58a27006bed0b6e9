package etcdlog

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/lease"
)

// ErrUnknown is a request of a kind that came after the newest series.
var ErrUnknown = errors.New("it is of a kind that this Quoin does not know")

// Decode reads an entry of a cluster that runs a series.
func Decode(e *raftpb.Entry, series cluster.Series) (*Request, error) {
	if e.GetType() == raftpb.EntryConfChange {
		return decodeChange(e.GetData())
	}
	if v2, ok := readV2(e.GetData()); ok {
		return v2.translate()
	}
	r := new(pb.InternalRaftRequest)
	if err := proto.Unmarshal(e.GetData(), r); err != nil {
		return nil, err
	}
	id := cmp.Or(r.ID, r.Header.GetID())
	if r.ClusterVersionSet != nil {
		return setSeries(id, r.ClusterVersionSet.Ver)
	}
	c, err := Translate(r, series)
	return &Request{ID: id, User: r.Header.GetUsername(), AuthRevision: r.Header.GetAuthRevision(), Command: c}, err
}

func setSeries(id uint64, version string) (*Request, error) {
	series, err := cluster.ParseSeries(version)
	if err == nil && series < cluster.OldestSeries {
		return &Request{ID: id}, nil // a new cluster says 3.0 until it has heard from all its members
	}
	return &Request{ID: id, Series: series}, cmp.Or(err, series.Check())
}

func decodeChange(data []byte) (*Request, error) {
	var cc raftpb.ConfChange
	if err := proto.Unmarshal(data, &cc); err != nil {
		return nil, err
	}
	var subject ChangeContext
	if cc.GetType() != raftpb.ConfChangeRemoveNode {
		if err := json.Unmarshal(cc.GetContext(), &subject); err != nil {
			return nil, fmt.Errorf("a change of members cannot be read: %w", err)
		}
	}
	change := &command.MemberChange{Id: cc.GetNodeId()}
	r := &Request{ID: cc.GetId(), Command: &command.Command{Op: &command.Command_MemberChange{MemberChange: change}}}
	switch kind := cc.GetType(); {
	case kind == raftpb.ConfChangeRemoveNode:
		change.Kind = command.MemberChange_REMOVE
	case kind == raftpb.ConfChangeUpdateNode:
		r.Command.Op = &command.Command_MemberUpdate{MemberUpdate: &command.MemberUpdate{Id: change.Id, PeerUrls: subject.PeerURLs}}
	case subject.Promote:
		change.Kind = command.MemberChange_PROMOTE
	case kind == raftpb.ConfChangeAddLearnerNode:
		change.Kind, change.PeerUrls = command.MemberChange_ADD_LEARNER, subject.PeerURLs
	default:
		change.Kind, change.PeerUrls, r.Name = command.MemberChange_ADD_VOTER, subject.PeerURLs, subject.Name
	}
	return r, nil
}

// Translate returns the command for a request to the v3 store, or nil for one that etcd logs though it changes nothing.
func Translate(r *pb.InternalRaftRequest, series cluster.Series) (*command.Command, error) {
	c := new(command.Command)
	switch alarm := r.Alarm.GetAction(); {
	case r.Put != nil:
		c.Op = &command.Command_Put{Put: r.Put}
	case r.DeleteRange != nil:
		c.Op = &command.Command_DeleteRange{DeleteRange: r.DeleteRange}
	case r.Txn != nil:
		c.Op = &command.Command_Txn{Txn: r.Txn}
	case r.Compaction != nil:
		c.Op = &command.Command_Compact{Compact: r.Compaction}
	case r.LeaseGrant != nil:
		c.Op = &command.Command_LeaseGrant{LeaseGrant: r.LeaseGrant}
	case r.LeaseRevoke != nil:
		c.Op = &command.Command_LeaseRevoke{LeaseRevoke: r.LeaseRevoke}
	case r.LeaseCheckpoint != nil:
		c.Op = &command.Command_LeaseCheckpoint{LeaseCheckpoint: checkpoint(r.LeaseCheckpoint)}
	case alarm == pb.AlarmRequest_ACTIVATE || alarm == pb.AlarmRequest_DEACTIVATE:
		c.Op = &command.Command_Alarm{Alarm: &command.AlarmChange{Member: r.Alarm.MemberID, Type: r.Alarm.Alarm, Active: alarm == pb.AlarmRequest_ACTIVATE}}
	case r.ClusterMemberAttrSet != nil:
		set := r.ClusterMemberAttrSet
		return publish(set.Member_ID, set.MemberAttributes.GetName(), set.MemberAttributes.GetClientUrls()), nil
	case r.Authenticate != nil:
		return etcdOnly(command.EtcdOnly_LOGIN, r.Authenticate.Name, r.Authenticate.SimpleToken), nil
	case r.Range != nil, r.Alarm != nil, r.AuthStatus != nil, r.AuthUserGet != nil, r.AuthUserList != nil, r.AuthRoleGet != nil,
		r.AuthRoleList != nil, r.ClusterVersionSet != nil, r.DowngradeInfoSet != nil:
		return nil, nil
	default:
		return translateAuth(r, series)
	}
	return c, nil
}

func publish(member uint64, name string, clientURLs []string) *command.Command {
	return &command.Command{Op: &command.Command_MemberPublish{MemberPublish: &command.MemberPublish{Id: member, Name: name, ClientUrls: clientURLs}}}
}

func etcdOnly(kind command.EtcdOnly_Kind, user, secret string) *command.Command {
	return &command.Command{Op: &command.Command_EtcdOnly{EtcdOnly: &command.EtcdOnly{Kind: kind, User: user, Secret: secret}}}
}

func checkpoint(r *pb.LeaseCheckpointRequest) *command.LeaseCheckpoint {
	marks := new(command.LeaseCheckpoint)
	for _, c := range r.Checkpoints {
		marks.Marks = append(marks.Marks, &command.LeaseCheckpoint_Mark{
			Lease: &command.LeaseRef{Id: c.GetID(), GrantIndex: GrantIndex}, RemainingMs: min(c.GetRemaining_TTL(), lease.MaxTTL) * 1000,
		})
	}
	return marks
}

// HashesInApply reports whether a series logs a password itself, and not its hash.
func HashesInApply(series cluster.Series) bool { return series == cluster.OldestSeries }

func translateAuth(r *pb.InternalRaftRequest, series cluster.Series) (*command.Command, error) {
	inClear := func(password, hashed string) bool { return HashesInApply(series) || password != "" && hashed == "" }
	c := new(command.AuthChange)
	var credential *command.AuthChange_Credential
	var hashed string
	switch add, change := r.AuthUserAdd, r.AuthUserChangePassword; {
	case add.GetOptions().GetNoPassword():
		c.Change = &command.AuthChange_UserAdd{UserAdd: &command.AuthChange_Credential{User: add.Name, NoPassword: true}}
	case add != nil && inClear(add.Password, add.HashedPassword):
		return etcdOnly(command.EtcdOnly_USER_ADD, add.Name, add.Password), nil
	case add != nil:
		credential, hashed = &command.AuthChange_Credential{User: add.Name}, add.HashedPassword
		c.Change = &command.AuthChange_UserAdd{UserAdd: credential}
	case change != nil && inClear(change.Password, change.HashedPassword):
		return etcdOnly(command.EtcdOnly_USER_CHANGE_PASSWORD, change.Name, change.Password), nil
	case change != nil:
		credential, hashed = &command.AuthChange_Credential{User: change.Name}, change.HashedPassword
		c.Change = &command.AuthChange_UserChangePassword{UserChangePassword: credential}
	case r.AuthEnable != nil:
		c.Change = &command.AuthChange_Enable_{Enable: &command.AuthChange_Enable{}}
	case r.AuthDisable != nil:
		c.Change = &command.AuthChange_Disable{Disable: r.AuthDisable}
	case r.AuthUserDelete != nil:
		c.Change = &command.AuthChange_UserDelete{UserDelete: r.AuthUserDelete}
	case r.AuthUserGrantRole != nil:
		c.Change = &command.AuthChange_UserGrantRole{UserGrantRole: r.AuthUserGrantRole}
	case r.AuthUserRevokeRole != nil:
		c.Change = &command.AuthChange_UserRevokeRole{UserRevokeRole: r.AuthUserRevokeRole}
	case r.AuthRoleAdd != nil:
		c.Change = &command.AuthChange_RoleAdd{RoleAdd: r.AuthRoleAdd}
	case r.AuthRoleDelete != nil:
		c.Change = &command.AuthChange_RoleDelete{RoleDelete: r.AuthRoleDelete}
	case r.AuthRoleGrantPermission != nil:
		c.Change = &command.AuthChange_RoleGrantPermission{RoleGrantPermission: r.AuthRoleGrantPermission}
	case r.AuthRoleRevokePermission != nil:
		c.Change = &command.AuthChange_RoleRevokePermission{RoleRevokePermission: r.AuthRoleRevokePermission}
	default:
		return nil, ErrUnknown
	}
	if credential != nil {
		var err error
		if credential.PasswordHash, err = base64.StdEncoding.DecodeString(hashed); err != nil {
			return nil, nil // etcd refuses it
		}
	}
	return &command.Command{Op: &command.Command_Auth{Auth: c}}, nil
}

// PasswordChange returns the change that a USER_ADD or a USER_CHANGE_PASSWORD stands for, given its password's hash.
func PasswordChange(c *command.EtcdOnly, hash []byte) *command.AuthChange {
	credential := &command.AuthChange_Credential{User: c.GetUser(), PasswordHash: hash}
	if c.GetKind() == command.EtcdOnly_USER_ADD {
		return &command.AuthChange{Change: &command.AuthChange_UserAdd{UserAdd: credential}}
	}
	return &command.AuthChange{Change: &command.AuthChange_UserChangePassword{UserChangePassword: credential}}
}
