// Package auth tests logins, tokens and permissions on real processes. It uses raw gRPC stubs, because clientv3 hides
// a lost token by logging in again.
package auth

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/quoinkv/quoin/e2e/harness"
	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/state/command"
)

// cluster has auth on, a user root, and whichever users a test adds. A user's password is its name and "-secret".
type cluster struct {
	*harness.Cluster
	t *testing.T
}

func start(t *testing.T, options harness.Options) cluster {
	harness.SkipOnEtcd(t)
	t.Parallel()
	return enableAuth(t, options)
}

func enableAuth(t *testing.T, options harness.Options) cluster {
	options.Flags = append([]string{"--bcrypt-cost=4"}, options.Flags...)
	c := cluster{harness.Start(t, options), t}
	// A new cluster writes its level and then its history. After that, tests may count entries.
	harness.Eventually(t, "the founding to end", func(ctx context.Context) error {
		standing, err := quoinpb.NewUpgradeClient(c.Members[0].Stubs().Conn).Status(ctx, &quoinpb.UpgradeStatusRequest{})
		if err == nil && (standing.Founding || command.Level(standing.Level) != command.MaxLevel) {
			err = fmt.Errorf("it stands at %v", standing)
		}
		return err
	})
	c.addRoot()
	return c
}

// addRoot also turns auth on.
func (c cluster) addRoot() {
	ctx, a := harness.Context(c.t), c.Members[0].Stubs().Auth
	c.ok(a.UserAdd(ctx, &pb.AuthUserAddRequest{Name: "root", Password: password("root")}))
	c.ok(a.UserGrantRole(ctx, &pb.AuthUserGrantRoleRequest{User: "root", Role: "root"}))
	c.ok(a.AuthEnable(ctx, &pb.AuthEnableRequest{}))
}

func password(user string) string { return user + "-secret" }

// ok fails the test on a call's error.
func (c cluster) ok(_ any, err error) {
	c.t.Helper()
	harness.Check(c.t, err)
}

func (c cluster) expect(err, want error, what string) {
	c.t.Helper()
	if !errors.Is(err, want) {
		c.t.Fatalf("%s: got %v, want %v", what, err, want)
	}
}

func (c cluster) login(m *harness.Member, user string) string {
	c.t.Helper()
	reply, err := m.Stubs().Auth.Authenticate(harness.Context(c.t), &pb.AuthenticateRequest{Name: user, Password: password(user)})
	harness.Check(c.t, err)
	return reply.Token
}

func (c cluster) with(token string) context.Context {
	return harness.WithToken(harness.Context(c.t), token)
}

// root returns a context with a fresh token of root's.
func (c cluster) root(m *harness.Member) context.Context {
	c.t.Helper()
	return c.with(c.login(m, "root"))
}

// addUser adds a user, with a role of the same name that may read and write under "/NAME/".
func (c cluster) addUser(name string) {
	c.t.Helper()
	ctx, a := c.root(c.Members[0]), c.Members[0].Stubs().Auth
	c.ok(a.UserAdd(ctx, &pb.AuthUserAddRequest{Name: name, Password: password(name)}))
	c.ok(a.RoleAdd(ctx, &pb.AuthRoleAddRequest{Name: name}))
	c.ok(a.RoleGrantPermission(ctx, grant(name)))
	c.ok(a.UserGrantRole(ctx, &pb.AuthUserGrantRoleRequest{User: name, Role: name}))
}

func prefixOf(user string) (key, end []byte) {
	prefix := "/" + user + "/"
	return []byte(prefix), []byte(clientv3.GetPrefixRangeEnd(prefix))
}

func grant(role string) *pb.AuthRoleGrantPermissionRequest {
	key, end := prefixOf(role)
	return &pb.AuthRoleGrantPermissionRequest{Name: role, Perm: &authpb.Permission{PermType: authpb.Permission_READWRITE, Key: key, RangeEnd: end}}
}

func revoke(role string) *pb.AuthRoleRevokePermissionRequest {
	key, end := prefixOf(role)
	return &pb.AuthRoleRevokePermissionRequest{Role: role, Key: key, RangeEnd: end}
}

func put(ctx context.Context, m *harness.Member, key string) error {
	_, err := m.Stubs().KV.Put(ctx, &pb.PutRequest{Key: []byte(key), Value: []byte("classified")})
	return err
}

func get(ctx context.Context, m *harness.Member, key string) error {
	_, err := m.Stubs().KV.Range(ctx, &pb.RangeRequest{Key: []byte(key)})
	return err
}

// status returns a member's status, once it has caught up.
func (c cluster) status(m *harness.Member) *pb.StatusResponse {
	c.t.Helper()
	status, err := m.Stubs().Maintenance.Status(c.root(m), &pb.StatusRequest{})
	harness.Check(c.t, err)
	return status
}

func (c cluster) follower() *harness.Member {
	c.t.Helper()
	for _, m := range c.Running() {
		if status := c.status(m); status.Leader != status.Header.MemberId {
			return m
		}
	}
	c.t.Fatal("there is no follower")
	return nil
}

var shortLog = []string{"--snapshot-count=5", "--snapshot-catchup-entries=1"}

// outrun writes through m until the running members, which have shortLog, have cut their logs past the present.
func (c cluster) outrun(m *harness.Member) {
	c.t.Helper()
	ctx, present := c.root(m), c.status(m).RaftIndex
	harness.Eventually(c.t, "the logs are cut", func(context.Context) error {
		for range 10 {
			if err := put(ctx, m, "/filler"); err != nil {
				return err
			}
		}
		if index := c.status(m).RaftIndex; index < present+300 {
			return fmt.Errorf("at index %d", index)
		}
		return nil
	})
}

func (c cluster) awaitSnapshot(m *harness.Member) {
	c.t.Helper()
	m.WaitLog("caught up by snapshot")
}

// jwtFlag returns a flag for JWTs with a new secret.
func jwtFlag(t *testing.T, ttl string) (flag string, secret []byte) {
	path, secret := filepath.Join(t.TempDir(), "secret"), []byte(rand.Text())
	harness.Check(t, os.WriteFile(path, secret, 0o600))
	return "--auth-token=jwt,sign-method=HS256,ttl=" + ttl + ",priv-key=" + path, secret
}

type watchStream struct {
	t *testing.T
	grpc.BidiStreamingClient[pb.WatchRequest, pb.WatchResponse]
}

// watch opens a stream with one watch on a user's prefix.
func (c cluster) watch(m *harness.Member, token, user string) watchStream {
	c.t.Helper()
	stream, err := m.Stubs().Watch.Watch(c.with(token))
	harness.Check(c.t, err)
	w := watchStream{c.t, stream}
	if reply := w.create(prefixOf(user)); reply.Canceled {
		c.t.Fatalf("the watch was refused: %v", reply)
	}
	return w
}

func (w watchStream) create(key, end []byte) *pb.WatchResponse {
	w.t.Helper()
	create := &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: key, RangeEnd: end}}
	harness.Check(w.t, w.Send(&pb.WatchRequest{RequestUnion: create}))
	return w.next()
}

func (w watchStream) next() *pb.WatchResponse {
	w.t.Helper()
	reply, err := w.Recv()
	harness.Check(w.t, err)
	return reply
}

func (w watchStream) expectPut(key string) {
	w.t.Helper()
	if reply := w.next(); len(reply.Events) != 1 || reply.Events[0].Type != mvccpb.Event_PUT || string(reply.Events[0].Kv.Key) != key {
		w.t.Fatalf("got %v, want a put of %s", reply, key)
	}
}
