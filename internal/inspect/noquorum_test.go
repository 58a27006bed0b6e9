package inspect_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/api/access"
	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/net/poll"
)

func withPassword(ctx context.Context, user, password string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, access.UserKey, user, access.PasswordKey, password)
}

func (m *server) save(ctx context.Context) error {
	stream, err := quoinpb.NewBackupClient(m.conn).Save(ctx, &quoinpb.SaveRequest{})
	for err == nil {
		_, err = stream.Recv()
	}
	return unless(err, io.EOF)
}

// enableAuth adds root and reader, whose password is pw.
func (s *site) enableAuth() {
	ctx, users := s.Context(), pb.NewAuthClient(s.a.conn)
	for _, name := range []string{"root", "reader"} {
		_, err := users.UserAdd(ctx, &pb.AuthUserAddRequest{Name: name, Password: "pw"})
		s.check(err)
	}
	_, err := users.UserGrantRole(ctx, &pb.AuthUserGrantRoleRequest{User: "root", Role: "root"})
	s.check(err)
	_, err = users.AuthEnable(ctx, &pb.AuthEnableRequest{})
	s.check(err)
}

func TestAPasswordWithoutAQuorumOpensOnlyStatusAndSave(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.run()
	s.enableAuth()
	ctx := t.Context()
	root, reader := withPassword(ctx, "root", "pw"), withPassword(ctx, "reader", "pw")
	read := func() error {
		_, err := pb.NewKVClient(s.a.conn).Range(root, &pb.RangeRequest{Key: []byte("k"), Serializable: true})
		return err
	}
	statusAs := func(ctx context.Context) error {
		_, err := inspectpb.NewInspectClient(s.a.conn).Status(ctx, &inspectpb.StatusRequest{})
		return err
	}
	want := func(what string, got, want error) {
		t.Helper()
		if !errors.Is(rpctypes.Error(got), want) {
			t.Errorf("%s: got %v, want %v", what, got, want)
		}
	}
	checkAll := func(when string) {
		s.eventually(func(ctx context.Context) error {
			c, err := inspectpb.NewInspectClient(s.a.conn).Status(withPassword(ctx, "reader", "pw"), &inspectpb.StatusRequest{})
			if err == nil && (c.Leader != "" || len(c.Members) != 3) {
				err = errors.New("it has a leader, or no members")
			}
			return err
		})
		want(when+", root's backup", s.a.save(root), nil)
		want(when+", a reader's backup", s.a.save(reader), rpctypes.ErrPermissionDenied)
		want(when+", a wrong password", statusAs(withPassword(ctx, "root", "wrong")), rpctypes.ErrAuthFailed)
		want(when+", an unknown user", s.a.save(withPassword(ctx, "nobody", "")), rpctypes.ErrAuthFailed)
		want(when+", no password", statusAs(ctx), rpctypes.ErrUserEmpty)
	}

	s.b.stop()
	s.c.stop()
	checkAll("having lost its quorum")
	want("a read with a password", read(), rpctypes.ErrUserEmpty)

	s.a.stop()
	s.start(s.a)
	checkAll("restarted")
	if err := read(); status.Code(err) != codes.Unavailable {
		t.Errorf("a read before the member is ready: %v", err)
	}
	if _, err := pb.NewAuthClient(s.a.conn).Authenticate(ctx, &pb.AuthenticateRequest{Name: "root", Password: "pw"}); status.Code(err) != codes.Unavailable {
		t.Errorf("a login before the member is ready: %v", err)
	}
}

func TestAnOldPasswordLearnsNothingNewerThanItself(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.passesCalls = true
	s.useRelays()
	s.run()
	s.enableAuth()
	id := s.a.id()
	s.drop(func(from, to string) bool { return from == id || to == id })
	old := withPassword(t.Context(), "root", "pw")
	// Only root is told the same digest twice.
	seesDigests := func() (sees bool) {
		s.eventually(func(context.Context) error {
			var digests []string
			for range 2 {
				c, err := inspectpb.NewInspectClient(s.a.conn).Status(old, &inspectpb.StatusRequest{})
				if err != nil {
					return err
				} else if c.Members[0].Facts.GetLeader() != "" || c.Members[1].Facts == nil || c.Members[2].Facts == nil {
					return errors.New("a has a leader yet, or lacks an answer")
				}
				digests = append(digests, c.Members[0].Facts.Digest)
			}
			sees = digests[0] != "" && digests[0] == digests[1]
			return nil
		})
		return sees
	}
	if !seesDigests() {
		t.Error("root gets a redacted status")
	}
	// refusals counts the entries in which another member refuses to set its log level, or to give its files.
	refusals := func() (n int) {
		s.eventually(func(context.Context) error {
			debug := quoinpb.NewDebugClient(s.a.conn)
			levels, err := debug.SetLogLevel(old, &quoinpb.SetLogLevelRequest{Level: "info"})
			s.check(err)
			files, err := debug.Bundle(old, &quoinpb.BundleRequest{})
			s.check(err)
			var said string
			for _, m := range levels.Members {
				bundle, err := files.Recv()
				s.check(err)
				said += m.Error + bundle.Error
			}
			if n = strings.Count(said, "changes to users or roles"); strings.Contains(said, "in time") {
				return errors.New(said)
			}
			return nil
		})
		return n
	}
	if n := refusals(); n != 0 {
		t.Errorf("root is refused %d times", n)
	}

	users := pb.NewAuthClient(s.b.conn)
	s.eventually(func(ctx context.Context) error {
		login, err := users.Authenticate(ctx, &pb.AuthenticateRequest{Name: "root", Password: "pw"})
		if err == nil {
			ctx = metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, login.Token)
			_, err = users.UserChangePassword(ctx, &pb.AuthUserChangePasswordRequest{Name: "root", Password: "new"})
		}
		return unless(err, rpctypes.ErrAuthFailed)
	})
	if seesDigests() {
		t.Error("the old password still gets root's status")
	}
	if err := s.b.save(old); !errors.Is(rpctypes.Error(err), rpctypes.ErrAuthFailed) {
		t.Errorf("a backup with the old password, from a member that knows the new one: %v", err)
	}
	if err := s.c.save(old); !errors.Is(rpctypes.Error(err), rpctypes.ErrAuthFailed) { // so c has caught up too
		t.Errorf("the same from c: %v", err)
	}
	if n := refusals(); n != 4 {
		t.Errorf("b and c refuse %d of 4 requests that were let in by the old password", n)
	}
}

func TestAJoinerWithNoStateTakesNobodyForRoot(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.run()
	d := s.newServer("d")
	s.eventually(func(ctx context.Context) error {
		_, err := pb.NewClusterClient(s.a.conn).MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: d.AdvertisePeerURLs, IsLearner: true})
		return unless(err, rpctypes.ErrPeerURLExist)
	})
	s.enableAuth()
	d.InitialCluster, d.InitialClusterState = maps.Clone(s.a.InitialCluster), "existing"
	d.InitialCluster["d"], d.ListenPeerURLs = d.AdvertisePeerURLs, s.url("typo") // so no state reaches it
	s.start(d)
	s.await(d, "it wait for the state", func(c *inspectpb.Cluster) bool { return strings.Contains(c.Starting, "the cluster's state") })

	debug := quoinpb.NewDebugClient(d.conn)
	_, get := debug.GetLogLevel(t.Context(), &quoinpb.GetLogLevelRequest{})
	_, set := debug.SetLogLevel(t.Context(), &quoinpb.SetLogLevelRequest{Level: "debug"})
	files, err := debug.Bundle(t.Context(), &quoinpb.BundleRequest{})
	s.check(err)
	_, bundle := files.Recv()
	for _, err := range []error{get, set, bundle} {
		if !strings.Contains(fmt.Sprint(err), "has yet to receive the cluster's data") {
			t.Errorf("got %v", err)
		}
	}
}

func TestOtherClientsWaitForTheQuorumInSilence(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.start(s.a)
	ordinary := s.a.dial()
	ordinary.Connect()
	probe := make(chan error, 1)
	go func() { _, err := s.get("a.client", "/livez"); probe <- err }()
	s.await(s.a, "no leader", func(c *inspectpb.Cluster) bool { return finds(c, "no-leader") })
	// A client sends its calls to every endpoint that is Ready.
	if state := ordinary.GetState(); state == connectivity.Ready || len(probe) > 0 {
		t.Fatalf("an ordinary connection is %v, and %d HTTP requests have ended", state, len(probe))
	}
	s.start(s.b)
	_, err := pb.NewKVClient(ordinary).Put(t.Context(), &pb.PutRequest{Key: []byte("k")})
	s.check(err)
	s.check(<-probe)
}

func (s *site) get(socket, path string) (body string, err error) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
		err = poll.Until(s.Context(), 10*time.Millisecond, func() bool {
			conn, err = new(net.Dialer).DialContext(ctx, "unix", s.path(socket))
			return err == nil
		})
		return conn, err
	}}}
	response, err := client.Get("http://localhost" + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return string(text), err
}

func TestTheRestorePointIsRightWithNoLeader(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	useBackups(s, 20*time.Millisecond)
	shipped := s.put("shipped", 1)
	c := s.await(s.a, "the shipped change", func(c *inspectpb.Cluster) bool { return c.RestorePoint.GetRevision() == shipped })
	if p := c.RestorePoint; p.AtRiskRevisions != 0 || p.AtRiskSeconds != 0 || c.LastBackup != p.Time || p.Time < p.FullTime {
		t.Errorf("with all shipped: %v", p)
	}

	s.check(os.Rename(s.path("backups"), s.path("unmounted")))
	s.write("backups", "")
	s.put("lost", 1)
	lost := s.put("lost", 1) - shipped
	atRisk := func(c *inspectpb.Cluster) bool {
		return c.LastBackup != 0 && c.RestorePoint.GetRevision() == shipped && c.RestorePoint.AtRiskRevisions == lost
	}
	s.b.stop()
	s.c.stop()
	s.await(s.a, "that nothing could be restored", func(c *inspectpb.Cluster) bool { return c.Leader == "" && c.RestorePoint != nil && c.LastBackup == 0 })
	s.a.stop() // or it could yet ship the rest, if it has led
	s.check(os.Remove(s.path("backups")))
	s.check(os.Rename(s.path("unmounted"), s.path("backups")))
	s.a.ListenMetricsURLs = []string{"unix://" + s.path("a.metrics")}
	s.start(s.a)
	s.await(s.a, "what is at risk", func(c *inspectpb.Cluster) bool { return c.Leader == "" && atRisk(c) })
	metrics, err := s.get("a.metrics", "/metrics")
	if s.check(err); !strings.Contains(metrics, fmt.Sprintf("\nquoin_backup_at_risk_revisions %d\n", lost)) {
		t.Errorf("the metrics lack the %d revisions at risk", lost)
	}
}
