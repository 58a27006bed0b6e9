package dropin

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/quoinkv/quoin/e2e/harness"
)

// shell runs etcdctl command lines, split at spaces, against a cluster.
type shell struct {
	t *testing.T
	c *harness.Cluster
}

func newShell(t *testing.T, size int) shell {
	t.Parallel()
	return shell{t, harness.Start(t, harness.Options{Size: size})}
}

// ok requires success and output that matches, and returns the pattern's last group.
func (s shell) ok(line, pattern string) string {
	s.t.Helper()
	return s.expect(s.c.Etcdctl(strings.Fields(line)...), true, pattern)
}

func (s shell) fails(line, pattern string) {
	s.t.Helper()
	s.expect(s.c.Etcdctl(strings.Fields(line)...), false, pattern)
}

func (s shell) expect(result harness.Result, success bool, pattern string) string {
	s.t.Helper()
	match := regexp.MustCompile("(?s)" + pattern).FindStringSubmatch(result.Stdout + result.Stderr)
	if match == nil || success != (result.Code == 0) {
		s.t.Fatalf("want success=%v and %q, got %v", success, pattern, result)
	}
	return match[len(match)-1]
}

func (s shell) start(line string) *harness.Process {
	s.t.Helper()
	return s.c.EtcdctlCommand(strings.Fields(line)).Start(s.t, "etcdctl")
}

func TestEtcdctlKeys(t *testing.T) {
	s := newShell(t, 1)
	s.ok("put a 1", `^OK\n$`)
	s.ok("put a 2 --prev-kv", `^OK\na\n1\n$`)
	s.ok("put b 0", `^OK\n$`)
	s.ok("get a --rev=2", `^a\n1\n$`)
	s.ok("get a --from-key --sort-by=VALUE --print-value-only", `^0\n2\n$`)
	s.ok("get a z --keys-only --order=DESCEND --limit=1", `^b\n\n$`)
	s.ok("get a z --count-only -w fields", `"Count" : 2`)
	s.ok("get a z --stream", `^a\n2\nb\n0\n$`)
	s.ok("get a --consistency=s -w json", `"create_revision":2,"mod_revision":3,"version":2`)

	txn := s.c.EtcdctlCommand([]string{"txn"})
	txn.Stdin = strings.NewReader("value(\"a\") = \"2\"\n\nput c 3\nget c\n\ndel a\n\n")
	s.expect(txn.Run(t), true, `^SUCCESS\n\nOK\n\nc\n3\n$`)

	watch := s.start("watch a z --rev=3 --prev-kv")
	s.ok("del b --prev-kv", `^1\nb\n0\n$`)
	watch.WaitLog("PUT\na\n1\na\n2\nPUT\nb\n0\nPUT\nc\n3\nDELETE\nb\n0\nb\n\n")

	s.ok("compaction 4 --physical", `compacted revision 4`)
	s.fails("get a --rev=3", `required revision has been compacted`)
	s.fails("watch a --rev=3", `required revision has been compacted`)
	s.fails("compaction 99", `required revision is a future revision`)
}

func TestEtcdctlLeases(t *testing.T) {
	s := newShell(t, 1)
	id := s.ok("lease grant 600", `lease (\w+) granted with TTL\(600s\)`)
	s.ok("put k v --lease="+id, `OK`)
	s.ok("lease list", `found 1 leases\n`+id)
	s.ok("lease timetolive --keys "+id, `TTL\(600s\), remaining\(\d+s\), attached keys\(\[k\]\)`)
	s.ok("lease keep-alive --once "+id, `keepalived with TTL\(600\)`)
	s.start("lease keep-alive " + id).WaitLog("keepalived with TTL(600)")
	s.ok("lease revoke "+id, `revoked`)
	s.ok("get k", `^$`)
	s.ok("lease timetolive "+id, `already expired`)
	s.fails("lease revoke "+id, `requested lease not found`)
}

func TestEtcdctlLockAndElect(t *testing.T) {
	s := newShell(t, 1)
	holder := s.start("lock l")
	holder.WaitLog("l/")
	waiter := s.start("lock l echo acquired")
	harness.Eventually(t, "the waiter to queue", func(context.Context) error {
		if s.ok("get l/ --prefix --count-only -w fields", `"Count" : (\d+)`) != "2" {
			return errors.New("it has no key")
		}
		return nil
	})
	if waiter.Log() != "" {
		t.Fatalf("two hold the lock: %s", waiter.Log())
	}
	holder.Signal(syscall.SIGINT)
	waiter.WaitLog("acquired")

	listener, first := s.start("elect --listen e"), s.start("elect e one")
	listener.WaitLog("one")
	s.start("elect e two")
	first.WaitLog("one")
	first.Signal(syscall.SIGINT)
	listener.WaitLog("two")
}

func TestEtcdctlAuth(t *testing.T) {
	s := newShell(t, 1)
	s.fails("auth enable", `root user does not exist`)
	s.ok("user add root:pw", `User root created`)
	s.ok("user add ann:old", `User ann created`)
	s.ok("user add cert --no-password", `User cert created`)
	s.ok("role add app", `Role app created`)
	s.ok("role grant-permission app readwrite app/ --prefix", `Role app updated`)
	s.ok("user grant-role ann app", `granted`)
	s.ok("auth enable", `Authentication Enabled`)

	const root, ann = "--user=root:pw ", "--user=ann:new "
	passwd := s.c.EtcdctlCommand(strings.Fields(root + "user passwd ann --interactive=false"))
	passwd.Stdin = strings.NewReader("new\n")
	s.expect(passwd.Run(t), true, `Password updated`)
	s.fails("--user=ann:old get app/k", `authentication failed`)
	s.ok(ann+"put app/k v", `OK`)
	s.fails(ann+"put other v", `permission denied`)
	s.fails("get app/k", `user name is empty`)

	s.ok(root+"auth status", `Authentication Status: true`)
	s.ok(root+"user list", `^ann\ncert\nroot\n$`)
	s.ok(root+"user get ann --detail", `KV Write:\s+\[app/, app0\)`)
	s.ok(root+"role list", `^app\nroot\n$`)
	s.ok(root+"role get app", `KV Read:\s+\[app/, app0\)`)
	s.ok(root+"role revoke-permission app app/ --prefix", `revoked`)
	s.fails(ann+"get app/k", `permission denied`)
	s.ok(root+"user revoke-role ann app", `revoked`)
	s.ok(root+"role delete app", `deleted`)
	s.ok(root+"user delete ann", `deleted`)
	s.ok(root+"auth disable", `Authentication Disabled`)
	s.ok("get app/k", `^app/k\nv\n$`)
}

func TestEtcdctlCluster(t *testing.T) {
	s := newShell(t, 3)
	s.ok("member list", `^(\w+, started, m\d, http://\S+, http://\S+, false\n){3}$`)
	s.ok("endpoint health --cluster", `^(\S+ is healthy[^\n]*\n){3}$`)
	s.ok("endpoint status --cluster", `^(http://\S+, \w+, 3\.7\.4, 3\.7\.0, [^\n]*\n){3}$`)
	s.ok("endpoint hashkv --cluster", `^(\S+ 1084519789, 1\n){3}$`)

	next := s.c.Except(s.c.Leader())[0]
	s.ok(fmt.Sprintf("move-leader %x", next.ID()), `Leadership transferred`)
	if leader := s.c.Leader(); leader != next {
		t.Errorf("%s leads, want %s", leader.Name, next.Name)
	}

	// The learner is added under one URL and then moved to its own.
	added := regexp.MustCompile(`Member +(\w+) added`)
	var id string
	elsewhere := "http://" + harness.FreeAddress(t)
	harness.Eventually(t, "member add", func(context.Context) error {
		result := next.Etcdctl("member", "add", "m4", "--learner", "--peer-urls="+elsewhere)
		match := added.FindStringSubmatch(result.Stdout)
		if match == nil {
			return errors.New(result.String())
		}
		id = match[1]
		return nil
	})
	s.ok("member list", `unstarted, , `+elsewhere+`, , true`)
	s.fails("member promote "+id, `in sync with leader`)
	m := s.c.NewMember()
	s.expect(next.Etcdctl("member", "update", id, "--peer-urls="+m.PeerURL), true, `updated`)
	for _, voter := range s.c.Except(m) {
		s.expect(voter.Etcdctl("member", "list"), true, m.PeerURL)
	}
	m.SetFlag("initial-cluster", s.c.InitialCluster())
	m.SetFlag("initial-cluster-state", "existing")
	m.Start()
	for _, verb := range []string{"promote", "remove"} {
		harness.Eventually(t, "member "+verb, func(context.Context) error {
			if result := next.Etcdctl("member", verb, id); result.Code != 0 {
				return errors.New(result.String())
			}
			return nil
		})
	}
	m.Wait() // a removed member exits
}

func TestEtcdctlMaintenance(t *testing.T) {
	t.Parallel()
	s := shell{t, harness.Start(t, harness.Options{Flags: []string{"--quota-backend-bytes=100000"}})}
	s.ok("put k v", `OK`)
	s.ok("alarm list", `^$`)
	s.fails("put big "+strings.Repeat("v", 110_000), `database space exceeded`)
	s.ok("alarm list", `^memberID:\d+ +alarm:NOSPACE`)
	s.ok("defrag", `Finished defragmenting`)
	s.ok("alarm disarm", `alarm:NOSPACE`)
	s.ok("put k v", `OK`)

	file := filepath.Join(t.TempDir(), "snapshot.db")
	s.ok("snapshot save "+file, `Snapshot saved at`)
	s.expect(harness.Etcdutl.Run(t, "snapshot", "status", file), true, `^\w+, 3, 1, `)

	if harness.Server() == harness.Quoin {
		s.fails("downgrade validate 3.6", `quoin upgrade`)
		s.fails("downgrade enable 3.6", `quoin upgrade`)
		s.fails("downgrade cancel", `quoin upgrade`)
	}
}

func TestEtcdctlMakeMirror(t *testing.T) {
	s := newShell(t, 1)
	copied := shell{t, harness.Start(t, harness.Options{})}
	watch := copied.start("watch copy/ --prefix --rev=1")
	s.ok("put src/a 1", `OK`)
	s.start("make-mirror --prefix=src/ --dest-prefix=copy/ " + copied.c.Members[0].ClientURL)
	watch.WaitLog("PUT\ncopy/a\n1\n")
	s.ok("del src/a", `1`)
	watch.WaitLog("DELETE\ncopy/a\n")
}

func TestEtcdctlCheck(t *testing.T) {
	if !harness.Full() {
		t.Skip("takes over a minute: set QUOIN_E2E_FULL")
	}
	s := newShell(t, 1)
	s.ok("check datascale", `PASS: Approximate system memory used`)

	// Its verdict on speed is about the machine. Errors would be ours.
	perf := s.c.EtcdctlCommand([]string{"check", "perf", "--auto-compact", "--auto-defrag"})
	perf.Timeout = time.Minute + harness.Patience
	if result := perf.Run(t); !strings.Contains(result.Stdout, "Throughput") || strings.Contains(result.Stdout, "too many errors") {
		t.Error(result)
	}
}
