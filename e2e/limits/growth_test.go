package limits

import (
	"context"
	"fmt"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/e2e/harness"
)

// A job prepares work of some size, and returns what is timed.
type job func(ctx context.Context, b *testing.B, m *harness.Member, size int) func()

// BenchmarkGrowth runs jobs at a usual size and at ten times that. The server's CPU time for each item must
// not grow.
func BenchmarkGrowth(b *testing.B) {
	for _, c := range []struct {
		name  string
		usual int
		job   job
	}{
		{"ops per txn", 128, opsPerTxn},
		{"permissions per role", 200, permissionsPerRole},
		{"watches per stream", 2000, watchesPerStream},
		{"keys per lease", 2000, keysPerLease},
	} {
		for _, size := range []int{c.usual, 10 * c.usual} {
			b.Run(fmt.Sprintf("%s/%d", c.name, size), func(b *testing.B) {
				m := startOne(b, "--max-txn-ops=20000", "--unsafe-no-fsync")
				run, before := c.job(harness.Context(b), b, m, size), m.Metric("process_cpu_seconds_total")
				for b.Loop() {
					run()
				}
				b.ReportMetric((m.Metric("process_cpu_seconds_total")-before)*1e6/float64(b.N*size), "server-µs/item")
			})
		}
	}
}

func puts(size int, lease int64) *pb.TxnRequest {
	txn := &pb.TxnRequest{}
	for i := range size {
		put := &pb.PutRequest{Key: fmt.Appendf(nil, "k%07d", i), Lease: lease}
		txn.Success = append(txn.Success, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}})
	}
	return txn
}

func opsPerTxn(ctx context.Context, b *testing.B, m *harness.Member, size int) func() {
	txn := puts(size, 0)
	return func() {
		_, err := m.Stubs().KV.Txn(ctx, txn)
		harness.Check(b, err)
	}
}

// permissionsPerRole grants a permission for each key, and has a user of that role write them all.
func permissionsPerRole(_ context.Context, b *testing.B, m *harness.Member, size int) func() {
	root, user := enableAuth(b, m)
	stubs, txn := m.Stubs(), puts(size, 0)
	_, err := stubs.Auth.UserRevokeRole(root, &pb.AuthUserRevokeRoleRequest{Name: "other", Role: "root"})
	harness.Check(b, err)
	return func() {
		_, err := stubs.Auth.RoleAdd(root, &pb.AuthRoleAddRequest{Name: "r"})
		harness.Check(b, err)
		_, err = stubs.Auth.UserGrantRole(root, &pb.AuthUserGrantRoleRequest{User: "other", Role: "r"})
		harness.Check(b, err)
		for _, op := range txn.Success {
			permission := &authpb.Permission{PermType: authpb.Permission_WRITE, Key: op.GetRequestPut().Key}
			_, err = stubs.Auth.RoleGrantPermission(root, &pb.AuthRoleGrantPermissionRequest{Name: "r", Perm: permission})
			harness.Check(b, err)
		}
		_, err = stubs.KV.Txn(user, txn)
		harness.Check(b, err)
		_, err = stubs.Auth.RoleDelete(root, &pb.AuthRoleDeleteRequest{Role: "r"})
		harness.Check(b, err)
	}
}

// watchesPerStream creates a watch for each key, and sends each an event.
func watchesPerStream(ctx context.Context, b *testing.B, m *harness.Member, size int) func() {
	txn := puts(size, 0)
	return func() {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := m.Stubs().Watch.Watch(ctx)
		harness.Check(b, err)
		go func() {
			for _, op := range txn.Success {
				create := &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: op.GetRequestPut().Key}}
				_ = stream.Send(&pb.WatchRequest{RequestUnion: create}) // Recv reports a failure
			}
		}()
		for i := range 2 * size {
			if i == size {
				_, err = m.Stubs().KV.Txn(ctx, txn)
				harness.Check(b, err)
			}
			_, err = stream.Recv()
			harness.Check(b, err)
		}
	}
}

// keysPerLease attaches the keys to one lease, and revokes it.
func keysPerLease(ctx context.Context, b *testing.B, m *harness.Member, size int) func() {
	stubs, txn := m.Stubs(), puts(size, 1)
	return func() {
		_, err := stubs.Lease.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: 1, TTL: 600})
		harness.Check(b, err)
		_, err = stubs.KV.Txn(ctx, txn)
		harness.Check(b, err)
		_, err = stubs.Lease.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: 1})
		harness.Check(b, err)
	}
}
