package auth

import (
	"context"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/e2e/harness"
)

// A cutOff is a way to take a user's access away. It is done to the user of the same name.
type cutOff struct {
	do     func(context.Context, pb.AuthClient, string) error
	reason error
}

var cutOffs = map[string]cutOff{
	"revoked": {func(ctx context.Context, a pb.AuthClient, user string) error {
		_, err := a.RoleRevokePermission(ctx, revoke(user))
		return err
	}, rpctypes.ErrGRPCPermissionDenied},
	"password": {func(ctx context.Context, a pb.AuthClient, user string) error {
		_, err := a.UserChangePassword(ctx, &pb.AuthUserChangePasswordRequest{Name: user, Password: "changed"})
		return err
	}, rpctypes.ErrGRPCInvalidAuthToken},
	"deleted": {func(ctx context.Context, a pb.AuthClient, user string) error {
		_, err := a.UserDelete(ctx, &pb.AuthUserDeleteRequest{Name: user})
		return err
	}, rpctypes.ErrGRPCInvalidAuthToken},
	"recreated": {func(ctx context.Context, a pb.AuthClient, user string) error {
		if _, err := a.UserDelete(ctx, &pb.AuthUserDeleteRequest{Name: user}); err != nil {
			return err
		}
		if _, err := a.UserAdd(ctx, &pb.AuthUserAddRequest{Name: user, Password: password(user)}); err != nil {
			return err
		}
		_, err := a.UserGrantRole(ctx, &pb.AuthUserGrantRoleRequest{User: user, Role: user})
		return err
	}, rpctypes.ErrGRPCInvalidAuthToken},
}

// One member is cut off while the changes are made, and gets them inside a snapshot.
func TestAWatchEndsWithItsAccess(t *testing.T) {
	c := start(t, harness.Options{Size: 3, Proxy: true, Flags: shortLog})
	late := c.follower()
	m := c.Except(late)[0]
	tokens, watches := map[string]string{}, map[string][]watchStream{}
	for _, user := range []string{"revoked", "password", "deleted", "recreated", "bystander"} {
		c.addUser(user)
		tokens[user] = c.login(m, user)
		for _, on := range c.Members {
			watches[user] = append(watches[user], c.watch(on, tokens[user], user))
		}
		harness.Check(t, put(c.root(m), m, "/"+user+"/before"))
		for _, w := range watches[user] {
			w.expectPut("/" + user + "/before")
		}
	}

	snapshots := late.Metric("etcd_network_snapshot_receive_success")
	c.Isolate(late)
	c.outrun(m) // so that the changes are not among the bytes that the proxy holds back
	root := c.root(m)
	for user, cut := range cutOffs {
		harness.Check(t, cut.do(root, m.Stubs().Auth, user))
		harness.Check(t, put(root, m, "/"+user+"/after"))
	}
	harness.Check(t, put(root, m, "/bystander/after"))
	c.outrun(m)
	c.Heal()

	for user, cut := range cutOffs {
		for i, w := range watches[user] {
			if reply := w.next(); len(reply.Events) > 0 || !reply.Canceled || reply.CancelReason != cut.reason.Error() {
				t.Errorf("%s, on %s: got %v", user, c.Members[i].Name, reply)
			}
			c.expect(get(c.with(tokens[user]), c.Members[i], "/"+user+"/after"), cut.reason, user)
		}
	}
	for _, w := range watches["bystander"] {
		w.expectPut("/bystander/after")
	}
	if late.Metric("etcd_network_snapshot_receive_success") == snapshots {
		t.Error("the member that was cut off took no snapshot")
	}
}

func TestTheGoClientSaysWhyAWatchEnded(t *testing.T) {
	c := start(t, harness.Options{})
	m := c.Members[0]
	for user, why := range map[string]string{"revoked": "permission denied", "password": "authentication failed", "deleted": "authentication failed"} {
		c.addUser(user)
		events := m.Client(harness.As(user, password(user))).Watch(harness.Context(t), "/"+user+"/", clientv3.WithPrefix(), clientv3.WithCreatedNotify())
		if created := <-events; !created.Created {
			t.Fatalf("%s: %v", user, created.Err())
		}
		harness.Check(t, cutOffs[user].do(c.root(m), m.Stubs().Auth, user))
		harness.Check(t, put(c.root(m), m, "/"+user+"/after"))
		if last := <-events; len(last.Events) > 0 || last.Err() == nil || !strings.Contains(last.Err().Error(), why) {
			t.Errorf("%s: got %v and %v, want %q", user, last.Events, last.Err(), why)
		}
	}
}
