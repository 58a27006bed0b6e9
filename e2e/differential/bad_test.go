package differential

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
)

type request struct {
	name    string
	message proto.Message
}

// compareAll reports every difference, not just the first.
func (p *pair) compareAll(requests []request) {
	p.t.Helper()
	for _, r := range requests {
		if diff := cmp.Diff(p.callBoth(r.name, r.message)); diff != "" {
			p.t.Errorf("%s %.200v (-etcd +quoin):\n%s", r.name, r.message, diff)
		}
	}
}

func puts(n int) (ops []*pb.RequestOp) {
	for i := range n {
		ops = append(ops, putOp(&pb.PutRequest{Key: fmt.Append(nil, "k", n, i)}))
	}
	return ops
}

func TestBadRequests(t *testing.T) {
	t.Parallel()
	const maxRequestBytes = 64 << 10
	p := newPair(t, "--max-txn-ops=8", fmt.Sprint("--max-request-bytes=", maxRequestBytes))
	k := []byte("k")
	p.compareAll([]request{
		{"Put", &pb.PutRequest{}},
		{"Put", &pb.PutRequest{Key: k, Value: make([]byte, maxRequestBytes-100)}},
		{"Put", &pb.PutRequest{Key: k, Value: make([]byte, maxRequestBytes)}},
		{"Put", &pb.PutRequest{Key: k, Value: make([]byte, 1<<20)}},
		{"Put", &pb.PutRequest{Key: []byte("absent"), Lease: 9, IgnoreValue: true}},
		{"Put", &pb.PutRequest{Key: k, Value: k, Lease: 9, IgnoreValue: true, IgnoreLease: true}},
		{"Range", &pb.RangeRequest{}},
		{"Range", &pb.RangeRequest{Key: make([]byte, 2*maxRequestBytes)}},
		{"Range", &pb.RangeRequest{Key: k, SortOrder: 3}},
		{"Range", &pb.RangeRequest{Key: k, SortTarget: 5}},
		{"Range", &pb.RangeRequest{Key: k, Limit: 1<<63 - 1, Revision: -1 << 63, CountOnly: true}},
		{"RangeStream", &pb.RangeRequest{}},
		{"RangeStream", &pb.RangeRequest{Key: k, SortOrder: 3}},
		{"DeleteRange", &pb.DeleteRangeRequest{RangeEnd: k}},
		{"Txn", &pb.TxnRequest{}},
		{"Txn", &pb.TxnRequest{Success: []*pb.RequestOp{{}}}},
		{"Txn", &pb.TxnRequest{Compare: []*pb.Compare{{}}}},
		{"Txn", &pb.TxnRequest{Compare: []*pb.Compare{{Key: k, Result: 9}}}},
		{"Txn", &pb.TxnRequest{Compare: []*pb.Compare{{Key: k, Target: 9}}}},
		{"Txn", &pb.TxnRequest{Success: puts(8), Failure: puts(8)}},
		{"Txn", &pb.TxnRequest{Failure: puts(9)}},
		{"Txn", &pb.TxnRequest{Success: append(puts(3), txnOp(&pb.TxnRequest{Success: puts(4)}))}},
		{"Txn", &pb.TxnRequest{Success: append(puts(3), txnOp(&pb.TxnRequest{Success: puts(5)}))}},
		{"Txn", &pb.TxnRequest{Failure: append(puts(1), puts(1)...)}},
		{"Txn", &pb.TxnRequest{Failure: []*pb.RequestOp{rangeOp(&pb.RangeRequest{Key: k, SortOrder: 3})}}},
		{"Compact", &pb.CompactionRequest{Revision: -1}},
		{"Compact", &pb.CompactionRequest{Revision: 0}},
		{"Compact", &pb.CompactionRequest{Revision: 0}},
		{"Compact", &pb.CompactionRequest{Revision: 99}},
		{"HashKV", &pb.HashKVRequest{Revision: 99}},
		{"HashKV", &pb.HashKVRequest{Revision: -1}},
		{"LeaseGrant", &pb.LeaseGrantRequest{ID: 1, TTL: 9e9 + 1}},
		{"LeaseGrant", &pb.LeaseGrantRequest{ID: 1, TTL: 9e9}},
		{"LeaseGrant", &pb.LeaseGrantRequest{ID: 1, TTL: 10}},
		{"LeaseTimeToLive", &pb.LeaseTimeToLiveRequest{ID: 1}},
		{"LeaseGrant", &pb.LeaseGrantRequest{ID: 2, TTL: -5}},
		{"LeaseRevoke", &pb.LeaseRevokeRequest{}},
		{"LeaseKeepAlive", &pb.LeaseKeepAliveRequest{}},
		{"LeaseTimeToLive", &pb.LeaseTimeToLiveRequest{}},
		{"MemberAdd", &pb.MemberAddRequest{}},
		{"MemberAdd", &pb.MemberAddRequest{PeerURLs: []string{"no scheme"}}},
		{"MemberUpdate", &pb.MemberUpdateRequest{ID: 1, PeerURLs: []string{p.quoin.ClientURL}}},
		{"MemberRemove", &pb.MemberRemoveRequest{}},
		{"MemberPromote", &pb.MemberPromoteRequest{ID: 1}},
		{"MoveLeader", &pb.MoveLeaderRequest{TargetID: 1}},
		{"UserAdd", &pb.AuthUserAddRequest{}},
		{"UserAdd", &pb.AuthUserAddRequest{Name: "empty password"}},
		{"UserAdd", &pb.AuthUserAddRequest{Name: "bad hash", HashedPassword: "not base64"}},
		{"UserChangePassword", &pb.AuthUserChangePasswordRequest{Name: "nobody", Password: "pw"}},
		{"RoleAdd", &pb.AuthRoleAddRequest{}},
		{"RoleAdd", &pb.AuthRoleAddRequest{Name: "r"}},
		{"RoleGrantPermission", &pb.AuthRoleGrantPermissionRequest{Name: "r"}},
		{"RoleGrantPermission", &pb.AuthRoleGrantPermissionRequest{Name: "r", Perm: &authpb.Permission{Key: k, RangeEnd: k}}},
		{"AuthDisable", &pb.AuthDisableRequest{}},
		{"AuthStatus", &pb.AuthStatusRequest{}},
	})
}

func TestAlarms(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	k := []byte("k")
	for _, alarm := range []pb.AlarmType{pb.AlarmType_NOSPACE, pb.AlarmType_CORRUPT} {
		p.must("Put", &pb.PutRequest{Key: k})
		p.compareAll([]request{
			{"Alarm", &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: 5, Alarm: alarm}},
			{"Alarm", &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: 5}},
			{"Alarm", &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: 5, Alarm: alarm}},
			{"Alarm", &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: 5, Alarm: alarm}},
			{"Alarm", &pb.AlarmRequest{}},
			{"Alarm", &pb.AlarmRequest{Alarm: pb.AlarmType_NOSPACE}},
			{"Range", &pb.RangeRequest{Key: k}},
			{"Put", &pb.PutRequest{Key: k}},
			{"Txn", &pb.TxnRequest{Failure: puts(1)}},
			{"Txn", &pb.TxnRequest{Success: []*pb.RequestOp{rangeOp(&pb.RangeRequest{Key: k})}}},
			{"LeaseGrant", &pb.LeaseGrantRequest{ID: 1, TTL: longTTL}},
			{"LeaseRevoke", &pb.LeaseRevokeRequest{ID: 1}},
			{"DeleteRange", &pb.DeleteRangeRequest{Key: k}},
			{"Compact", &pb.CompactionRequest{Revision: p.revision}},
			{"Alarm", &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: 5, Alarm: alarm}},
			{"Alarm", &pb.AlarmRequest{}},
		})
	}
}
