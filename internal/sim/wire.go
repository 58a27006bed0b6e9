package sim

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strconv"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/sim/model"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/state/lease"
)

// This file translates between the model's requests and replies and the product's.

const guest = "guest"

// keyOf names the first key as Kubernetes' compactor does, since apply knows that name.
func keyOf(key int) []byte {
	if key == 0 {
		return []byte("compact_rev_key")
	}
	return []byte{'k', byte('0' + key)}
}

// endOf leaves out the end of a range of one key, as clients do.
func endOf(key, end int) []byte {
	if end == key+1 {
		return nil
	}
	return keyOf(end)
}

// isCompactors reports whether a request is the write with which Kubernetes begins a compaction.
func isCompactors(r model.Request) bool { return r.Kind == model.Swap && r.Key == 0 && r.Other == 0 }

func (w *world) valueOf(id int) []byte {
	if id > 0 && id <= len(w.clients.calls) && isCompactors(w.clients.calls[id-1].request) {
		return fmt.Appendf(nil, "%d.", id)
	}
	return append(fmt.Appendf(nil, "%d.", id), bytes.Repeat([]byte{byte(id)}, w.cfg.ValueBytes)...)
}

// ttlOf returns a lease's TTL in seconds.
func ttlOf(lease int64) int64 { return 1 + lease/3 }

func guestPermission() *authpb.Permission {
	return &authpb.Permission{PermType: authpb.Permission_READWRITE, Key: keyOf(0), RangeEnd: keyOf(model.GuestKeys)}
}

func setUsers(b *state.Builder, enabled bool) error {
	return b.SetAuth(enabled, 1,
		[]*authpb.User{{Name: []byte(guest), Roles: []string{guest}}, {Name: []byte(auth.Root), Roles: []string{auth.Root}}},
		[]*authpb.Role{{Name: []byte(guest), KeyPermission: []*authpb.Permission{guestPermission()}}})
}

// callerOf carries the request's ID in a field that none of these kinds of proof reads, so that the ledger can tell whose
// command it finds in the log.
func (w *world) callerOf(c model.Caller, id int) *command.Caller {
	if w.beganMixed() { // etcd's format keeps only the name, which counts for nothing with auth off
		return &command.Caller{Proof: command.Caller_CERTIFICATE, User: strconv.Itoa(id), AuthRevision: uint64(id)}
	}
	if c.Nobody {
		return &command.Caller{AuthRevision: uint64(id)}
	}
	if !c.Guest {
		return &command.Caller{Proof: command.Caller_CERTIFICATE, User: auth.Root, AuthRevision: uint64(id)}
	}
	credential := uint64(c.Password)
	if c.Password == 0 {
		credential = w.ledger.firstCredential
	}
	return &command.Caller{
		Proof: command.Caller_CREDENTIAL, User: guest, CredentialId: credential, AuthRevision: uint64(id),
		LoginIndex: uint64(min(c.Login, 1)), LoginId: uint64(c.Login),
	}
}

func requestIDOf(c *command.Command) int {
	return int(cmp.Or(c.GetEncrypted().GetSalt(), c.GetCaller().GetAuthRevision()))
}

func rangeOf(r model.Request) *pb.RangeRequest {
	return &pb.RangeRequest{Key: keyOf(r.Key), RangeEnd: endOf(r.Key, r.End)}
}

func (w *world) commandOf(r model.Request) *command.Command {
	c := &command.Command{Caller: w.callerOf(r.Caller, r.ID)}
	switch r.Kind {
	case model.Put:
		c.Op = &command.Command_Put{Put: &pb.PutRequest{Key: keyOf(r.Key), Value: w.valueOf(r.ID), Lease: r.Lease, PrevKv: true}}
	case model.Delete:
		c.Op = &command.Command_DeleteRange{DeleteRange: &pb.DeleteRangeRequest{Key: keyOf(r.Key), RangeEnd: endOf(r.Key, r.End), PrevKv: true}}
	case model.Swap:
		put := func(key int) *pb.RequestOp {
			return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: keyOf(key), Value: w.valueOf(r.ID)}}}
		}
		puts := []*pb.RequestOp{put(min(r.Key, r.Other))}
		if r.Other != r.Key {
			puts = append(puts, put(max(r.Key, r.Other)))
		}
		c.Op = &command.Command_Txn{Txn: &pb.TxnRequest{
			Compare: []*pb.Compare{{Key: keyOf(r.Key), Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: r.Revision}}},
			Success: puts,
			Failure: []*pb.RequestOp{{Request: &pb.RequestOp_RequestRange{RequestRange: rangeOf(r)}}},
		}}
	case model.Compact:
		c.Op = &command.Command_Compact{Compact: &pb.CompactionRequest{Revision: r.Revision}}
	case model.Grant:
		c.Op = &command.Command_LeaseGrant{LeaseGrant: &pb.LeaseGrantRequest{ID: r.Lease, TTL: ttlOf(r.Lease)}}
	case model.Revoke:
		c.Op = &command.Command_LeaseRevoke{LeaseRevoke: &pb.LeaseRevokeRequest{ID: r.Lease}}
	default:
		c.Op = &command.Command_Auth{Auth: authChangeOf(r)}
	}
	return c
}

func authChangeOf(r model.Request) *command.AuthChange {
	c, p := new(command.AuthChange), guestPermission()
	switch r.Kind {
	case model.EnableAuth:
		c.Change = &command.AuthChange_Enable_{Enable: &command.AuthChange_Enable{SigningKey: fmt.Append(nil, r.ID)}}
	case model.DisableAuth:
		c.Change = &command.AuthChange_Disable{Disable: &pb.AuthDisableRequest{}}
	case model.Logout:
		c.Change = &command.AuthChange_Logout_{Logout: &command.AuthChange_Logout{}}
	case model.SetPassword:
		c.Change = &command.AuthChange_UserChangePassword{UserChangePassword: &command.AuthChange_Credential{User: guest, Id: uint64(r.ID)}}
	case model.AddGuest:
		c.Change = &command.AuthChange_UserAdd{UserAdd: &command.AuthChange_Credential{User: guest, Id: uint64(r.ID)}}
	case model.DeleteGuest:
		c.Change = &command.AuthChange_UserDelete{UserDelete: &pb.AuthUserDeleteRequest{Name: guest}}
	case model.GrantRole:
		c.Change = &command.AuthChange_UserGrantRole{UserGrantRole: &pb.AuthUserGrantRoleRequest{User: guest, Role: guest}}
	case model.RevokeRole:
		c.Change = &command.AuthChange_UserRevokeRole{UserRevokeRole: &pb.AuthUserRevokeRoleRequest{Name: guest, Role: guest}}
	case model.Permit:
		c.Change = &command.AuthChange_RoleGrantPermission{RoleGrantPermission: &pb.AuthRoleGrantPermissionRequest{Name: guest, Perm: p}}
	case model.Forbid:
		c.Change = &command.AuthChange_RoleRevokePermission{
			RoleRevokePermission: &pb.AuthRoleRevokePermissionRequest{Role: guest, Key: p.Key, RangeEnd: p.RangeEnd},
		}
	}
	return c
}

var refusals = map[error]model.Refusal{
	auth.ErrUserEmpty:            model.NoIdentity,
	auth.ErrNotEnabled:           model.AuthOff,
	auth.ErrUserNotFound:         model.NoUser,
	auth.ErrUserExists:           model.UserExists,
	auth.ErrRoleNotGranted:       model.RoleNotHeld,
	auth.ErrInvalidToken:         model.BadToken,
	auth.ErrPermissionDenied:     model.Denied,
	auth.ErrPermissionNotGranted: model.NotPermitted,
	lease.ErrNotFound:            model.NoLease,
	lease.ErrExists:              model.LeaseExists,
	kv.ErrCompacted:              model.Compacted,
	kv.ErrFutureRev:              model.FutureRevision,
}

// refusalOf gives an error that the model does not know a refusal that the model never makes.
func refusalOf(err error) model.Refusal {
	if err == nil {
		return ""
	}
	for known, refusal := range refusals {
		if errors.Is(err, known) {
			return refusal
		}
	}
	return model.Refusal(err.Error())
}

func isAlarm(err error) bool {
	return errors.Is(err, state.ErrNoSpace) || errors.Is(err, state.ErrCorrupt)
}

func (w *world) replyOf(response proto.Message, err error) model.Reply {
	if err != nil {
		return model.Reply{Refusal: refusalOf(err)}
	}
	if response == nil { // of a logout
		return model.Reply{}
	}
	reply := model.Reply{Revision: response.(interface{ GetHeader() *pb.ResponseHeader }).GetHeader().GetRevision()}
	var kvs []*mvccpb.KeyValue
	switch r := response.(type) {
	case *pb.RangeResponse:
		kvs = r.GetKvs()
	case *pb.DeleteRangeResponse:
		kvs = r.GetPrevKvs()
	case *pb.PutResponse:
		if r.GetPrevKv() != nil {
			kvs = append(kvs, r.GetPrevKv())
		}
	case *pb.TxnResponse:
		reply.Swapped, kvs = r.GetSucceeded(), r.GetResponses()[0].GetResponseRange().GetKvs()
	}
	for _, kv := range kvs {
		reply.Records[keyIn(kv)] = w.recordOf(kv)
	}
	return reply
}

func keyIn(kv *mvccpb.KeyValue) int {
	if bytes.Equal(kv.GetKey(), keyOf(0)) {
		return 0
	}
	return int(kv.GetKey()[1] - '0')
}

// recordOf gives bytes that no request wrote the value -1.
func (w *world) recordOf(kv *mvccpb.KeyValue) model.Record {
	if kv.GetVersion() == 0 {
		return model.Record{}
	}
	digits, _, _ := bytes.Cut(kv.GetValue(), []byte("."))
	id, err := strconv.Atoi(string(digits))
	if err != nil || !bytes.Equal(kv.GetValue(), w.valueOf(id)) {
		id = -1
	}
	return model.Record{Value: id, Create: kv.GetCreateRevision(), Modified: kv.GetModRevision(), Version: kv.GetVersion(), Lease: kv.GetLease()}
}
