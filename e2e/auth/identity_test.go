package auth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/quoinkv/quoin/e2e/harness"
)

func TestUsersByCertificate(t *testing.T) {
	c := start(t, harness.Options{TLS: true})
	m, ctx := c.Members[0], harness.Context(t)
	c.addUser("ann")
	c.ok(m.Stubs().Auth.UserAdd(c.root(m), &pb.AuthUserAddRequest{Name: "robot", Options: &authpb.UserAddOptions{NoPassword: true}}))
	c.ok(m.Stubs().Auth.UserGrantRole(c.root(m), &pb.AuthUserGrantRoleRequest{User: "robot", Role: "ann"}))
	robot, stranger := m.Dial(c.CA.ClientConfig(c.CA.Issue("robot"))), m.Dial(c.CA.ClientConfig(c.CA.Issue("stranger")))
	write := func(ctx context.Context, s *harness.Stubs, key string) error {
		_, err := s.KV.Put(ctx, &pb.PutRequest{Key: []byte(key)})
		return err
	}
	c.expect(write(ctx, robot, "/ann/k"), nil, "its own key")
	c.expect(write(ctx, robot, "/other"), rpctypes.ErrGRPCPermissionDenied, "another key")
	c.expect(write(ctx, stranger, "/ann/k"), rpctypes.ErrGRPCPermissionDenied, "a name that is no user's")
	c.expect(write(c.root(m), robot, "/other"), nil, "a token goes before the certificate")
	c.expect(write(c.with("bad"), robot, "/ann/k"), rpctypes.ErrGRPCInvalidAuthToken, "even a bad one")
	if _, err := robot.Auth.Authenticate(ctx, &pb.AuthenticateRequest{Name: "robot"}); err == nil {
		t.Error("a user with no password logged in")
	}

	m.RemoveFlags("client-cert-auth")
	m.Restart()
	c.expect(write(ctx, robot, "/ann/k"), rpctypes.ErrGRPCUserEmpty, "without --client-cert-auth")
}

func TestAuditLog(t *testing.T) {
	path := filepath.Join(t.TempDir(), "audit.log")
	c := start(t, harness.Options{Flags: []string{"--audit-log=" + path, "--audit-log-writes", "--log-level=debug"}})
	m := c.Members[0]
	c.addUser("ann")
	token := c.login(m, "ann")
	_, err := m.Stubs().Auth.Authenticate(harness.Context(t), &pb.AuthenticateRequest{Name: "two\nlines\x1b[2J", Password: "guess-secret"})
	c.expect(err, rpctypes.ErrGRPCAuthFailed, "an unknown user")
	harness.Check(t, put(c.with(token), m, "/ann/k"))
	harness.Check(t, get(c.with(token), m, "/ann/read"))
	c.expect(put(c.with(token), m, "/bob/k"), rpctypes.ErrGRPCPermissionDenied, "put")
	c.expect(get(c.with(altered(token)), m, "/ann/k"), rpctypes.ErrGRPCInvalidAuthToken, "get")
	c.watch(m, token, "ann").create([]byte("/bob/w"), nil)
	c.ok(m.Stubs().Cluster.MemberAdd(c.root(m), &pb.MemberAddRequest{PeerURLs: []string{"http://" + harness.FreeAddress(t)}, IsLearner: true}))

	want := []string{
		"root UserAdd ann ok",
		"root RoleGrantPermission ann/ann/ ok",
		"ann Authenticate  ok",
		`two\nlines\x1b[2J Authenticate  refused`,
		"ann Put /ann/k ok",
		"ann Put /bob/k refused",
		" Range /ann/k refused",
		"ann Watch /bob/w refused",
		"root MemberAdd  ok",
		" member-added  ok",
	}
	var text string
	harness.Eventually(t, "the audit log has every event", func(context.Context) error {
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		text = string(data)
		events, err := summarize(text)
		for _, event := range want {
			if !slices.Contains(events, event) {
				err = errors.Join(err, fmt.Errorf("%q is not among %q", event, events))
			}
		}
		return err
	})
	for _, secret := range []string{"-secret", "classified", token[len(token)-30 : len(token)-12], "$2a$"} {
		if strings.Contains(text+m.Log(), secret) {
			t.Errorf("a log holds %q", secret)
		}
	}
	if strings.Contains(text, "/ann/read") {
		t.Error("a read that was allowed was recorded")
	}
}

// summarize returns "who method target outcome" for each line of an audit log.
func summarize(log string) (events []string, err error) {
	for line := range strings.Lines(log) {
		var e struct {
			Time, User, Remote, Action, Outcome string
			Target                              struct {
				User, Role string
				Keys       []struct{ Key string }
			}
		}
		if err := json.Unmarshal([]byte(line), &e); err != nil {
			return nil, err
		}
		if e.Time == "" || strings.HasPrefix(e.Action, "/") && !strings.HasPrefix(e.Remote, "127.0.0.1:") {
			return nil, fmt.Errorf("no time or address in %s", line)
		}
		target := e.Target.User + e.Target.Role
		for _, k := range e.Target.Keys {
			target += k.Key
		}
		events = append(events, fmt.Sprint(e.User, " ", filepath.Base(e.Action), " ", target, " ", e.Outcome))
	}
	return events, nil
}
