package api_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/quoinkv/quoin"
	"github.com/quoinkv/quoin/internal/api/lockpb"
	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/quointest"
)

// withUsers starts a member with auth on, and returns the contexts of root and of a user who has no permission.
func withUsers(t *testing.T) (s *stubs, root, nobody context.Context) {
	s = startOne(t, cheapPasswords)
	root, nobody = s.addUsers()
	return s, root, nobody
}

func cheapPasswords(cfg *quoin.Config) { cfg.BcryptCost = 4 }

func (s *stubs) addUsers() (root, nobody context.Context) {
	t := s.t
	auth := pb.NewAuthClient(s.conn)
	for _, name := range []string{"root", "nobody"} {
		got(auth.UserAdd(s.ctx, &pb.AuthUserAddRequest{Name: name, Password: "pw"}))(t)
	}
	got(auth.UserGrantRole(s.ctx, &pb.AuthUserGrantRoleRequest{User: "root", Role: "root"}))(t)
	got(auth.AuthEnable(s.ctx, &pb.AuthEnableRequest{}))(t)
	return s.login("root"), s.login("nobody")
}

func (s *stubs) login(name string) context.Context {
	token := got(pb.NewAuthClient(s.conn).Authenticate(s.ctx, &pb.AuthenticateRequest{Name: name, Password: "pw"}))(s.t).Token
	return metadata.AppendToOutgoingContext(s.ctx, "token", token)
}

// everyMethod returns the methods of all services that are linked into the server.
func everyMethod() (methods []protoreflect.MethodDescriptor) {
	for file := range protoregistry.GlobalFiles.RangeFiles {
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				methods = append(methods, service.Methods().Get(j))
			}
		}
	}
	return methods
}

// callAny sends a request that has only a key, and returns the error that comes before the first reply.
func callAny(ctx context.Context, s *stubs, method protoreflect.MethodDescriptor) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	request := dynamicpb.NewMessage(method.Input())
	if field := method.Input().Fields().ByName("key"); field != nil {
		request.Set(field, protoreflect.ValueOfBytes([]byte("k")))
	}
	path := fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name())
	stream, err := s.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, path)
	if err != nil {
		return err
	}
	if err := errors.Join(stream.SendMsg(request), stream.CloseSend()); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	return stream.RecvMsg(dynamicpb.NewMessage(method.Output()))
}

// The lists are written from etcd's documentation, apart from the server's table. Whatever is on neither needs a
// permission, so a method that is added later must be refused here or be put on a list.
func TestWhoMayCallEachMethod(t *testing.T) {
	anybody := strings.Fields("Auth.Authenticate Auth.AuthStatus Health.Check Health.List Health.Watch")
	anyUser := strings.Fields(`Maintenance.Status Maintenance.Alarm Cluster.MemberList Upgrade.Status Inspect.Status KV.Txn Session.Logout Quota.List
		Lease.LeaseGrant Lease.LeaseRevoke Lease.LeaseKeepAlive Lease.LeaseTimeToLive Lease.LeaseLeases`) // these requests name no key here
	s, _, _ := withUsers(t)
	forged := metadata.AppendToOutgoingContext(s.ctx, "authorization", "forged")
	is := func(err, want error) bool { return status.Convert(err).Message() == status.Convert(want).Message() }
	served := 0
	for _, method := range everyMethod() {
		name := fmt.Sprintf("%s.%s", method.Parent().Name(), method.Name())
		if name == "Watch.Watch" { // it refuses each watch by itself
			continue
		}
		anonymous := callAny(s.ctx, s, method)
		if status.Code(anonymous) == codes.Unimplemented {
			continue
		}
		served++
		open := slices.Contains(anybody, name)
		if is(anonymous, rpctypes.ErrGRPCUserEmpty) == open || status.Code(anonymous) == codes.PermissionDenied {
			t.Errorf("%s with no identity: %v", name, anonymous)
		}
		if err := callAny(forged, s, method); !open && !is(err, rpctypes.ErrGRPCInvalidAuthToken) {
			t.Errorf("%s with a forged token: %v", name, err)
		}
		nobody := s.login("nobody") // anew, since one of the methods ends it
		if err := callAny(nobody, s, method); is(err, rpctypes.ErrGRPCPermissionDenied) == (open || slices.Contains(anyUser, name)) {
			t.Errorf("%s with no permission: %v", name, err)
		}
	}
	if served < 49 {
		t.Errorf("only %d methods were tried", served)
	}
}

// These two services have no descriptors, so everyMethod does not find them.
func TestLockAndElectionActAsTheirCaller(t *testing.T) {
	s, root, nobody := withUsers(t)
	name, lease := []byte("name"), got(s.LeaseGrant(root, &pb.LeaseGrantRequest{TTL: 600}))(t).ID
	leader := got(s.Campaign(root, &lockpb.CampaignRequest{Name: name, Lease: lease}))(t).Leader
	for ctx, want := range map[context.Context]error{s.ctx: rpctypes.ErrGRPCUserEmpty, nobody: rpctypes.ErrGRPCPermissionDenied} {
		for i, err := range []error{
			failure(s.Lock(ctx, &lockpb.LockRequest{Name: name})),
			failure(s.Unlock(ctx, &lockpb.UnlockRequest{Key: leader.Key})),
			failure(s.Campaign(ctx, &lockpb.CampaignRequest{Name: name})),
			failure(s.Proclaim(ctx, &lockpb.ProclaimRequest{Leader: leader})),
			failure(s.Leader(ctx, &lockpb.LeaderRequest{Name: name})),
			failure(s.Resign(ctx, &lockpb.ResignRequest{Leader: leader})),
			failure(got(s.Observe(ctx, &lockpb.LeaderRequest{Name: name}))(t).Recv()),
		} {
			if status.Convert(err).Message() != status.Convert(want).Message() {
				t.Errorf("call %d: got %v, want %v", i, err, want)
			}
		}
	}
}

func TestAUserSeesOnlyItselfAndItsRoles(t *testing.T) {
	s, root, nobody := withUsers(t)
	auth := pb.NewAuthClient(s.conn)
	for _, role := range []string{"own", "other"} {
		got(auth.RoleAdd(root, &pb.AuthRoleAddRequest{Name: role}))(t)
	}
	got(auth.UserGrantRole(root, &pb.AuthUserGrantRoleRequest{User: "nobody", Role: "own"}))(t)
	if roles := got(auth.UserGet(nobody, &pb.AuthUserGetRequest{Name: "nobody"}))(t).Roles; !slices.Equal(roles, []string{"own"}) {
		t.Errorf("roles %v", roles)
	}
	got(auth.RoleGet(nobody, &pb.AuthRoleGetRequest{Role: "own"}))(t)
	for _, err := range []error{
		failure(auth.UserGet(nobody, &pb.AuthUserGetRequest{Name: "root"})),
		failure(auth.RoleGet(nobody, &pb.AuthRoleGetRequest{Role: "other"})),
		failure(auth.UserChangePassword(nobody, &pb.AuthUserChangePasswordRequest{Name: "nobody", Password: "new"})),
		failure(s.Alarm(nobody, &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_NOSPACE})),
	} {
		wantStatus(t, err, rpctypes.ErrGRPCPermissionDenied)
	}
}

func TestOnlyRootSeesTheDigest(t *testing.T) {
	s, root, nobody := withUsers(t)
	seen := map[string]bool{}
	ask := func(ctx context.Context) (digest string, index uint64) {
		c := got(inspectpb.NewInspectClient(s.conn).Status(ctx, &inspectpb.StatusRequest{}))(t)
		if digest = c.Members[0].Facts.Digest; !c.Healthy || len(digest) != 16 {
			t.Fatalf("status: %v", c)
		}
		return digest, c.ComparedIndex
	}
	s.await("root is told one digest twice at one index", func() bool {
		first, from := ask(root)
		clear(seen)
		for range 2 {
			placeholder, _ := ask(nobody)
			seen[placeholder] = true
		}
		second, to := ask(root)
		seen[first], seen[second] = true, true
		return from == to && first == second
	})
	if len(seen) != 3 {
		t.Errorf("want root's digest and two placeholders, got %v", seen)
	}
}

func TestLoginsThatFail(t *testing.T) {
	s, root, _ := withUsers(t)
	auth := pb.NewAuthClient(s.conn)
	got(auth.UserChangePassword(root, &pb.AuthUserChangePasswordRequest{Name: "nobody"}))(t) // leaves no hash
	for _, r := range []*pb.AuthenticateRequest{{Name: "root", Password: "wrong"}, {Name: "root"}, {Name: "missing"}, {}, {Name: "nobody"}} {
		wantStatus(t, failure(auth.Authenticate(s.ctx, r)), rpctypes.ErrGRPCAuthFailed)
	}
	got(auth.AuthDisable(root, &pb.AuthDisableRequest{}))(t)
	wantStatus(t, failure(auth.Authenticate(s.ctx, &pb.AuthenticateRequest{Name: "root", Password: "pw"})), rpctypes.ErrGRPCAuthNotEnabled)
	got(s.Put(root, &pb.PutRequest{Key: []byte("a token is ignored while auth is off")}))(t)
}

func TestACallThatWaitedIsJudgedOnTheStateThatItIsGiven(t *testing.T) {
	t.Parallel()
	cluster := quointest.NewCluster(t, 3, cheapPasswords)
	behind, leader := followerAndLeader(t, cluster)
	root, former := leader.addUsers()
	auth := pb.NewAuthClient(leader.conn)
	got(auth.UserGrantRole(root, &pb.AuthUserGrantRoleRequest{User: "nobody", Role: "root"}))(t)
	got(behind.Range(former, under("caught up")))(t)

	cluster.Partition(behind.member)
	got(auth.UserDelete(root, &pb.AuthUserDeleteRequest{Name: "nobody"}))(t)
	started := behind.metric("grpc_server_started_total")
	calls := map[string]func() (any, error){"MemberList": async(func() (any, error) {
		return pb.NewClusterClient(behind.conn).MemberList(former, &pb.MemberListRequest{Linearizable: true})
	})}
	names := strings.Fields("Keyring.List Keyring.Rotate Upgrade.Finalize Inspect.Top Maintenance.Alarm Lease.LeaseTimeToLive")
	for _, method := range everyMethod() {
		if name := fmt.Sprintf("%s.%s", method.Parent().Name(), method.Name()); slices.Contains(names, name) {
			calls[name] = async(func() (any, error) { return nil, callAny(former, behind, method) })
		}
	}
	behind.await("all wait", func() bool { return behind.metric("grpc_server_started_total") == started+float64(1+len(names)) })
	cluster.Heal()
	for name, call := range calls {
		if _, err := call(); !errors.Is(err, rpctypes.ErrGRPCInvalidAuthToken) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAnExportThatWaitedItsTurnNeedsRootStill(t *testing.T) {
	s := startOne(t, cheapPasswords)
	s.fill("k", 1, 1<<20)
	root, former := s.addUsers()
	auth := pb.NewAuthClient(s.conn)
	got(auth.UserGrantRole(root, &pb.AuthUserGrantRoleRequest{User: "nobody", Role: "root"}))(t)
	deaf := dialStubs(t, s.member, grpc.WithStaticStreamWindowSize(64<<10))
	for range 4 {
		got(got(deaf.Snapshot(root, &pb.SnapshotRequest{}))(t).Recv())(t)
	}
	snapshot := got(s.Snapshot(former, &pb.SnapshotRequest{}))(t)
	backup := got(quoinpb.NewBackupClient(s.conn).Save(former, &quoinpb.SaveRequest{}))(t)
	s.await("both have come", func() bool { return s.metric(`quoin_budget_held{budget="streams"}`) == 6 })

	got(auth.UserRevokeRole(root, &pb.AuthUserRevokeRoleRequest{Name: "nobody", Role: "root"}))(t)
	deaf.conn.Close()
	wantStatus(t, failure(snapshot.Recv()), rpctypes.ErrGRPCPermissionDenied)
	wantStatus(t, failure(backup.Recv()), rpctypes.ErrGRPCPermissionDenied)
}
