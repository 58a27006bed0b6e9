package auth

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/quoinkv/quoin/e2e/harness"
)

func TestAJWTSurvivesOtherAuthChanges(t *testing.T) {
	flag, _ := jwtFlag(t, "1h")
	c := start(t, harness.Options{Flags: []string{flag}})
	m := c.Members[0]
	c.addUser("ann")
	ann, root := c.with(c.login(m, "ann")), c.root(m)
	for i := range 5 {
		other := fmt.Sprint("other", i)
		c.addUser(other)
		c.ok(m.Stubs().Auth.UserDelete(root, &pb.AuthUserDeleteRequest{Name: other}))
		c.ok(m.Stubs().Auth.RoleDelete(root, &pb.AuthRoleDeleteRequest{Role: other}))
		c.expect(put(ann, m, "/ann/k"), nil, "put with the old token")
		c.expect(get(ann, m, "/ann/k"), nil, "get with the old token")
	}

	// A server that spins has no second in which it uses next to nothing.
	index := c.status(m).RaftIndex
	harness.Eventually(t, "the server is idle", func(context.Context) error {
		before := m.Metric("process_cpu_seconds_total")
		time.Sleep(time.Second)
		if used := m.Metric("process_cpu_seconds_total") - before; before == 0 || used > 0.05 {
			return fmt.Errorf("it used %.2f s of CPU in a second", used)
		}
		return nil
	})
	if now := c.status(m).RaftIndex; now != index {
		t.Errorf("the index moved from %d to %d", index, now)
	}
}

func TestLoginsWriteNothing(t *testing.T) {
	c := start(t, harness.Options{Size: 3, Flags: []string{"--auth-token=simple", "--auth-token-ttl=3600"}})
	before := c.status(c.Members[0])
	for i := range 200 {
		c.login(c.Members[i%3], "root")
	}
	var statuses []struct {
		Status struct{ RaftIndex, RaftTerm uint64 }
	}
	out := c.Etcdctl("--user=root:"+password("root"), "endpoint", "status", "--cluster", "--write-out=json").OK(t)
	harness.Check(t, json.Unmarshal([]byte(out), &statuses))
	for _, s := range statuses {
		// On a busy machine there may be an election, whose winner writes one empty entry.
		if s.Status.RaftIndex < before.RaftIndex || s.Status.RaftIndex-before.RaftIndex > s.Status.RaftTerm-before.RaftTerm {
			t.Errorf("the index was %d in term %d, and now: %s", before.RaftIndex, before.RaftTerm, out)
		}
	}
	if len(statuses) != 3 {
		t.Errorf("statuses: %s", out)
	}
}

func TestATokenIsGoodOnEveryMember(t *testing.T) {
	c := start(t, harness.Options{Size: 3, Flags: shortLog})
	c.addUser("ann")
	root := c.root(c.Members[0])
	for i := range 200 {
		// A new credential each time, so that the other member may well not have applied it yet.
		here, there := c.Members[i%3], c.Members[(i+1)%3]
		c.ok(here.Stubs().Auth.UserChangePassword(root, &pb.AuthUserChangePasswordRequest{Name: "ann", Password: password("ann")}))
		c.expect(put(c.with(c.login(here, "ann")), there, "/ann/k"), nil, fmt.Sprint("fresh token ", i))
	}

	late := c.Members[2]
	late.Kill()
	c.addUser("bob")
	bob := c.login(c.Members[0], "bob")
	c.outrun(c.Members[0])
	late.Start()
	c.awaitSnapshot(late)
	everywhere := func(when string) {
		t.Helper()
		for _, m := range c.Members {
			c.expect(put(c.with(bob), m, "/bob/k"), nil, when+", on "+m.Name)
		}
	}
	everywhere("after a snapshot")
	for _, m := range c.Members {
		m.Stop()
		m.Start()
	}
	everywhere("after a rolling restart")
	c.Kill()
	c.Start()
	everywhere("after a restart of all")
}

// ttl leaves a busy machine the time to restart a cluster. A token may last a tenth longer.
const (
	ttl     = 10 * time.Second
	pastTTL = ttl + ttl/10 + time.Second/2
)

var ttlFlag = fmt.Sprint("--auth-token-ttl=", ttl.Seconds())

func TestASimpleTokenLastsWhileItIsUsed(t *testing.T) {
	c := start(t, harness.Options{Size: 3, Flags: []string{ttlFlag}})
	c.addUser("ann")
	first, second, third := c.Members[0], c.Members[1], c.Members[2]
	used, idle := c.login(first, "ann"), c.login(first, "ann")
	c.expect(get(c.with(idle), second, "/ann/k"), nil, "the idle token's only use")
	for end := time.Now().Add(pastTTL); time.Now().Before(end); time.Sleep(ttl / 10) {
		c.expect(get(c.with(used), first, "/ann/k"), nil, "in use")
	}
	first.Kill()
	c.expect(put(c.with(used), third, "/ann/k"), nil, "on a member that has never seen it")
	c.expect(put(c.with(idle), third, "/ann/idle"), rpctypes.ErrGRPCInvalidAuthToken, "idle")

	c.Kill()
	c.Start()
	for _, m := range c.Members {
		c.expect(put(c.with(used), m, "/ann/k"), nil, "after a restart of all")
		c.expect(put(c.with(idle), m, "/ann/idle"), rpctypes.ErrGRPCInvalidAuthToken, "idle, after a restart of all")
	}
}

func TestAStreamKeepsItsIdentity(t *testing.T) {
	jwt, _ := jwtFlag(t, ttl.String())
	for name, tc := range map[string]struct {
		flag    string
		newCall error
	}{"simple": {ttlFlag, nil}, "jwt": {jwt, rpctypes.ErrGRPCInvalidAuthToken}} {
		t.Run(name, func(t *testing.T) {
			c := start(t, harness.Options{Flags: []string{tc.flag}})
			m := c.Members[0]
			c.addUser("ann")
			token := c.login(m, "ann")
			lease, err := m.Stubs().Lease.LeaseGrant(c.with(token), &pb.LeaseGrantRequest{TTL: 600})
			harness.Check(t, err)
			keepAlive, err := m.Stubs().Lease.LeaseKeepAlive(c.with(token))
			harness.Check(t, err)
			w := c.watch(m, token, "ann")

			time.Sleep(pastTTL)
			harness.Check(t, put(c.root(m), m, "/ann/late"))
			w.expectPut("/ann/late")
			if reply := w.create([]byte("/ann/other"), nil); !reply.Created || reply.Canceled {
				t.Errorf("a new watch: %v", reply)
			}
			if reply := w.create([]byte("/bob/other"), nil); !reply.Canceled {
				t.Errorf("a new watch on somebody else's key: %v", reply)
			}
			harness.Check(t, keepAlive.Send(&pb.LeaseKeepAliveRequest{ID: lease.ID}))
			if reply, err := keepAlive.Recv(); err != nil || reply.TTL != 600 {
				t.Errorf("keep-alive: %v, %v", reply, err)
			}
			c.expect(get(c.with(token), m, "/ann/k"), tc.newCall, "a new call with the stream's token")
		})
	}
}

// refuseAll checks that each token is refused on each kind of call, and that the log has not moved.
func (c cluster) refuseAll(tokens map[string]string) {
	m := c.Members[0]
	before := c.status(m).RaftIndex
	for what, token := range tokens {
		ctx := c.with(token)
		c.expect(put(ctx, m, "/k"), rpctypes.ErrGRPCInvalidAuthToken, what)
		c.expect(get(ctx, m, "/k"), rpctypes.ErrGRPCInvalidAuthToken, what)
		_, err := m.Stubs().Auth.AuthDisable(ctx, &pb.AuthDisableRequest{})
		c.expect(err, rpctypes.ErrGRPCInvalidAuthToken, what)
		stream, err := m.Stubs().Watch.Watch(ctx)
		harness.Check(c.t, err)
		if reply := (watchStream{c.t, stream}).create([]byte("/k"), nil); reply.CancelReason != rpctypes.ErrGRPCInvalidAuthToken.Error() {
			c.t.Errorf("%s: a watch got %v", what, reply)
		}
		// A client logs in again with the token that has just been refused.
		c.ok(m.Stubs().Auth.Authenticate(ctx, &pb.AuthenticateRequest{Name: "root", Password: password("root")}))
	}
	if after := c.status(m).RaftIndex; after != before {
		c.t.Errorf("the index moved from %d to %d", before, after)
	}
}

func altered(token string) string {
	i := len(token) - 10
	if token[i] == 'A' {
		return token[:i] + "B" + token[i+1:]
	}
	return token[:i] + "A" + token[i+1:]
}

// foreignToken returns root's token from another cluster with the same flags.
func foreignToken(t *testing.T, flags ...string) string {
	other := enableAuth(t, harness.Options{Flags: flags})
	defer other.Kill()
	return other.login(other.Members[0], "root")
}

func TestBadSimpleTokens(t *testing.T) {
	c := start(t, harness.Options{})
	good := c.login(c.Members[0], "root")
	c.refuseAll(map[string]string{
		"altered": altered(good), "truncated": good[:len(good)-4], "etcd's": "abcdefghijklmnop.5", "foreign": foreignToken(t),
	})
	c.expect(put(c.with("Bearer "+good), c.Members[0], "/k"), nil, "the good one")
}

func TestBadJWTs(t *testing.T) {
	flag, secret := jwtFlag(t, "1h")
	c := start(t, harness.Options{Flags: []string{flag}})
	mint := func(method jwt.SigningMethod, key any, expires time.Duration) string {
		claims := jwt.MapClaims{"username": "root", "revision": 3, "exp": time.Now().Add(expires).Unix()}
		token, err := jwt.NewWithClaims(method, claims).SignedString(key)
		harness.Check(t, err)
		return token
	}
	m := c.Members[0]
	good := c.login(m, "root")
	c.refuseAll(map[string]string{
		"altered": altered(good), "truncated": good[:len(good)-4], "foreign, with the same key": foreignToken(t, flag),
		"expired":        mint(jwt.SigningMethodHS256, secret, -time.Minute),
		"another key":    mint(jwt.SigningMethodHS256, []byte("another"), time.Hour),
		"another method": mint(jwt.SigningMethodHS512, secret, time.Hour),
		"alg none":       mint(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, time.Hour),
	})

	minted := c.with(mint(jwt.SigningMethodHS256, secret, time.Hour))
	c.addUser("ann")
	c.expect(put(minted, m, "/k"), nil, "a JWT minted elsewhere")
	c.ok(m.Stubs().Auth.UserChangePassword(minted, &pb.AuthUserChangePasswordRequest{Name: "root", Password: "new"}))
	c.expect(put(minted, m, "/k"), rpctypes.ErrGRPCAuthOldRevision, "the same, after a new password")
}
