package differential

import (
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/e2e/harness"
)

// TestListedDifferences pins both sides of what the comparison steps around,
// so that an allowance cannot hide a fault or outlive its reason.
func TestListedDifferences(t *testing.T) {
	t.Parallel()
	harness.SkipOnEtcd(t)
	p := newPair(t)
	ctx := harness.Context(t)
	a, b, c, all := []byte("a"), []byte("b"), []byte("c"), []byte(noEnd)
	p.must("LeaseGrant", &pb.LeaseGrantRequest{ID: 1, TTL: longTTL})
	for _, key := range [][]byte{c, b, a} {
		p.must("Put", &pb.PutRequest{Key: key, Lease: 1})
	}

	differ := func(what string, etcd, quoin any, observe func(*side) any) {
		t.Helper()
		if diff := cmp.Diff([]any{etcd, quoin}, []any{observe(p.etcd), observe(p.quoin)}); diff != "" {
			t.Errorf("%s, on etcd and on Quoin (-want +got):\n%s", what, diff)
		}
	}
	first := func(s *side, r *pb.RangeRequest) *pb.RangeResponse {
		reply, err := s.Stubs().KV.Range(ctx, r)
		harness.Check(t, err)
		return reply
	}

	differ("the lease under keys_only", int64(0), int64(1), func(s *side) any {
		return first(s, &pb.RangeRequest{Key: a, KeysOnly: true}).Kvs[0].Lease
	})
	differ("the oldest key, with no sort order", "b", "c", func(s *side) any {
		return string(first(s, &pb.RangeRequest{Key: a, RangeEnd: all, SortTarget: pb.RangeRequest_MOD, Limit: 1}).Kvs[0].Key)
	})
	differ("progress beside a future watch", false, true, func(s *side) any {
		stream := s.openStream("")
		stream.ask(createRequest(&pb.WatchCreateRequest{Key: a, StartRevision: 1000}), (*pb.WatchResponse).GetCreated)
		stream.ask(createRequest(&pb.WatchCreateRequest{Key: a}), (*pb.WatchResponse).GetCreated)
		if s == p.quoin {
			return stream.ask(progressRequest, func(*pb.WatchResponse) bool { return true }).WatchId == 1
		}
		harness.Check(t, stream.client.Send(progressRequest))
		return !stream.ask(createRequest(&pb.WatchCreateRequest{Key: a}), func(*pb.WatchResponse) bool { return true }).Created
	})
	differ("the older fields of a gateway error", false, true, func(s *side) any {
		body := s.fetch("", http.MethodPost, "/v3/kv/range", "{}").Body
		return body["error"] == body["message"]
	})
	differ("a downgrade points to quoin upgrade", false, true, func(s *side) any {
		_, err := s.Stubs().Maintenance.Downgrade(ctx, &pb.DowngradeRequest{Version: "3.6"})
		return err != nil && strings.Contains(err.Error(), "quoin upgrade")
	})

	differ("a member update with a bad URL", codes.NotFound, codes.InvalidArgument, func(s *side) any {
		_, err := s.Stubs().Cluster.MemberUpdate(ctx, &pb.MemberUpdateRequest{ID: 1, PeerURLs: []string{"no scheme"}})
		return status.Code(err)
	})

	p.must("Compact", &pb.CompactionRequest{Revision: 3, Physical: true})
	differ("the compaction that HashKV reports at a compaction", int64(-1), int64(3), func(s *side) any {
		reply, err := s.Stubs().Maintenance.HashKV(ctx, &pb.HashKVRequest{Revision: 3})
		harness.Check(t, err)
		return reply.CompactRevision
	})

	p.must("UserAdd", &pb.AuthUserAddRequest{Name: root, Password: "pw"})
	p.must("UserGrantRole", &pb.AuthUserGrantRoleRequest{User: root, Role: root})
	p.must("RoleAdd", &pb.AuthRoleAddRequest{Name: "r"})
	for _, end := range [][]byte{b, c, c} {
		p.callBoth("RoleGrantPermission", &pb.AuthRoleGrantPermissionRequest{Name: "r", Perm: &authpb.Permission{Key: a, RangeEnd: end}})
	}
	differ("the grants of a role, after one is repeated", 3, 2, func(s *side) any {
		reply, err := s.Stubs().Auth.RoleGet(ctx, &pb.AuthRoleGetRequest{Role: "r"})
		harness.Check(t, err)
		return len(reply.Perm)
	})

	// The two histories part here.
	put := putOp(&pb.PutRequest{Key: b})
	nest := func(ops ...*pb.RequestOp) *pb.RequestOp { return txnOp(&pb.TxnRequest{Success: ops}) }
	for _, ops := range [][]*pb.RequestOp{
		{put, deleteOp(&pb.DeleteRangeRequest{Key: a, RangeEnd: all})},
		{nest(put), nest(deleteOp(&pb.DeleteRangeRequest{Key: b}))},
	} {
		differ("a hidden double write", "OK: ", "InvalidArgument: etcdserver: duplicate key given in txn request", func(s *side) any {
			_, err := s.Stubs().KV.Txn(ctx, &pb.TxnRequest{Success: ops})
			return failure(err)
		})
	}

	p.callBoth("AuthEnable", &pb.AuthEnableRequest{})
	differ("an empty transaction from nobody", codes.OK, codes.InvalidArgument, func(s *side) any {
		_, err := s.Stubs().KV.Txn(ctx, &pb.TxnRequest{})
		return status.Code(err)
	})
}
