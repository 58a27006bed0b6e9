package migrate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/e2e/harness"
)

// drill is a cluster with backups, whose operator has docs/recovery.md open.
type drill struct {
	*doc
	*harness.Cluster
	location string
}

func newDrill(t *testing.T, size int, flags ...string) drill {
	t.Parallel()
	location := filepath.Join(t.TempDir(), "backups")
	c := newCluster(t, harness.Quoin.Path(t), harness.Options{Size: size, Flags: append(flags, "--backup-url="+location, "--backup-ship-interval=100ms")})
	rename(c)
	d := drill{readDoc(t, "recovery.md", c.Members[0], "/var/backups/quoin", location), c, location}
	d.env[0] += ":" + os.Getenv("PATH")
	c.Start()
	d.put("/app/config", "precious")
	return d
}

// put returns once the write has been shipped.
func (d drill) put(key, value string) int64 {
	d.t.Helper()
	put, err := d.member.Client().Put(harness.Context(d.t), key, value)
	harness.Check(d.t, err)
	awaitShipped(d.t, d.location, put.Header.Revision)
	return put.Header.Revision
}

// on writes a member's flags to a config file, and returns the swaps that aim a command at that member.
func (d drill) on(m *harness.Member, swaps ...string) []string {
	var text strings.Builder
	for _, arg := range m.Args {
		name, value, _ := strings.Cut(strings.TrimPrefix(arg, "--"), "=")
		fmt.Fprintf(&text, "%s: %s\n", name, value)
	}
	path := filepath.Join(d.dir, m.Name+".yaml")
	harness.Check(d.t, os.WriteFile(path, []byte(text.String()), 0o600))
	return append(swaps, "/etc/quoin/quoin.yaml", path, "/var/lib/quoin", m.DataDir)
}

// launch runs the page's next command as the member's process.
func (d drill) launch(m *harness.Member) {
	d.t.Helper()
	m.Process = d.next("quoin --config-file", d.on(m)...).Start(d.t, m.Name)
}

// onEach repeats the page's next command for every member.
func (d drill) onEach(do func(*harness.Member)) {
	d.pending = append(slices.Repeat(d.pending[:1], len(d.Members)-1), d.pending...)
	for _, m := range d.Members {
		do(m)
	}
}

func (d drill) holds(m *harness.Member, value string) (revision int64) {
	d.t.Helper()
	m.WaitReady()
	got, err := m.Client().Get(harness.Context(d.t), "/app/config")
	harness.Check(d.t, err)
	if len(got.Kvs) != 1 || string(got.Kvs[0].Value) != value {
		d.t.Fatalf("%s has %v, want %q", m.Name, got.Kvs, value)
	}
	return got.Header.Revision
}

func says(t *testing.T, result harness.Result, code int, text string) string {
	t.Helper()
	out := result.Stdout + result.Stderr
	if result.Code != code || !strings.Contains(out, text) {
		t.Fatalf("want code %d and %q, got %v", code, text, result)
	}
	return out
}

func TestEverySectionOfTheRecoveryPageHasADrill(t *testing.T) {
	page := readDoc(t, "recovery.md", harness.New(t, harness.Options{}).Members[0])
	page.finish("Look first", "One member has lost its data", "A member is fenced", "The CORRUPT alarm is up", "The NOSPACE alarm is up",
		"The quorum is lost", "All members have lost their data", "A mistake must be undone", "Restore asks which history",
		"A lone member is damaged")
}

func TestRecoveryOfOneMember(t *testing.T) {
	d := newDrill(t, 3)
	b, c := d.Members[1], d.Members[2]

	d.section("Look first")
	c.Stop()
	says(t, d.next("quoin doctor").Run(t), 3, "member-down")
	d.run("quoin check", d.on(c)...)
	says(t, d.next("quoin restore").Run(t), 0, "Would restore revision 2")

	d.section("One member has lost its data")
	harness.Check(t, os.RemoveAll(c.DataDir))
	refusal := says(t, c.Command().Run(t), 1, "lost its data")
	harness.Check(t, os.MkdirAll(c.DataDir, 0o700))
	id := regexp.MustCompile("member remove ([0-9a-f]+)").FindStringSubmatch(refusal)[1]
	// A change waits until the voters have been connected for some seconds.
	for _, change := range []harness.Command{
		d.next("quoin member remove", "8e9e05c52164694d", id+" --yes"), d.next("quoin member add", "http://10.0.0.3:2380", c.PeerURL),
	} {
		harness.Eventually(t, "the change of members", func(context.Context) error {
			if result := change.Run(t); result.Code != 0 {
				return fmt.Errorf("%v", result)
			}
			return nil
		})
	}
	d.run("mv", d.on(c)...)
	c.SetFlag("initial-cluster-state", "existing")
	d.launch(c)
	d.holds(c, "precious")

	d.section("A member is fenced")
	b.Stop()
	tables, err := filepath.Glob(filepath.Join(b.DataDir, "quoin", "state-*", "*.sst"))
	harness.Check(t, err)
	for _, table := range tables {
		harness.Check(t, os.WriteFile(table, []byte("rot"), 0o600))
	}
	says(t, b.Command().Run(t), 1, "give this member a fresh state")
	says(t, d.next("quoin repair", d.on(b)...).Run(t), 0, "Would copy")
	says(t, d.next("quoin repair", d.on(b)...).Run(t), 0, "Copied")
	d.launch(b)
	d.holds(b, "precious")

	d.section("The CORRUPT alarm is up")
	alarm := &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: b.ID(), Alarm: pb.AlarmType_CORRUPT}
	must(t)(pb.NewMaintenanceClient(b.Client().ActiveConnection()).Alarm(harness.Context(t), alarm))
	d.run("quoin backup save")
	b.Stop()
	d.run("quoin repair", d.on(b)...)
	d.launch(b)
	d.run("quoin alarm disarm", "disarm", "disarm --yes")
	d.put("/app/config", "writable")
	d.holds(b, "writable")
}

func TestRecoveryFromNoSpace(t *testing.T) {
	d := newDrill(t, 1, "--quota-backend-bytes=1000000")
	client := d.Client()
	var last int64
	for i := 0; ; i++ {
		put, err := client.Put(harness.Context(t), fmt.Sprint("/app/cache/", i), strings.Repeat("x", 100_000))
		if err != nil {
			says(t, harness.Result{Stderr: err.Error()}, 0, "database space exceeded")
			break
		}
		last = put.Header.Revision
	}
	d.section("The NOSPACE alarm is up")
	says(t, d.next("quoin top").Run(t), 0, "/app/")
	d.run("quoin del")
	d.run("quoin compact", "1041", fmt.Sprint(last+1, " --yes"))
	harness.Eventually(t, "room for a write", func(ctx context.Context) error {
		_, err := client.Put(ctx, "k", "v")
		return err
	})
}

func TestRecoveryOfALostQuorum(t *testing.T) {
	d := newDrill(t, 3)
	a := d.Members[0]
	before := d.holds(a, "precious")
	d.Members[1].Kill()
	d.Members[2].Kill()

	d.section("The quorum is lost")
	says(t, d.next("quoin backup save").Run(t), 0, "No quorum confirmed")
	says(t, harness.Quoin.Run(t, "restore", filepath.Join(d.dir, "survivor.backup"), "--dry-run"), 0, "No quorum confirmed")
	a.Stop()
	d.launch(a)
	if after := d.holds(a, "precious"); after < before+1e9 {
		t.Errorf("revision %d after %d", after, before)
	}
	a.WaitLog("forced a new cluster")
	d.put("/app/config", "alone")
	says(t, d.Members[1].Command().Run(t), 1, "has been replaced")
	harness.Quoin.Run(t, "backup", "verify", d.location).OK(t)
}

func TestRecoveryOfTheWholeCluster(t *testing.T) {
	d := newDrill(t, 3)
	a := d.Members[0]
	// This is shipped by the shutdown, and after the last revision.
	must(t)(a.Client().RoleAdd(harness.Context(t), "late"))
	d.Stop()
	for _, m := range d.Members {
		harness.Check(t, os.RemoveAll(m.DataDir))
	}

	d.section("All members have lost their data")
	says(t, a.Command().Run(t), 1, "quoin restore "+d.location)
	d.onEach(func(m *harness.Member) { says(t, d.next("quoin restore", d.on(m)...).Run(t), 0, "Restored revision") })
	d.onEach(d.launch)
	d.holds(a, "precious")
	must(t)(a.Client().RoleGet(harness.Context(t), "late"))

	good := d.put("/app/config", "good")
	moment := time.Now().Format(time.RFC3339Nano)
	bad := d.put("/app/config", "bad")
	d.section("A mistake must be undone")
	says(t, d.next("quoin restore", "2030-01-31T09:14:00Z", moment).Run(t), 0, fmt.Sprint("Would restore revision ", good))
	says(t, d.next("quoin history").Run(t), 0, fmt.Sprint(good))
	d.Stop()
	d.onEach(func(m *harness.Member) { d.run("quoin restore", d.on(m, "1041", fmt.Sprint(good))...) })
	d.onEach(d.launch)
	if now := d.holds(d.Members[2], "good"); now <= bad {
		t.Errorf("revision %d is used again after %d", now, bad)
	}
	awaitShipped(t, d.location, d.put("/app/config", "third history"))
	says(t, harness.Quoin.Run(t, "backup", "list", d.location), 0, "which has replaced the others")
}

func historyOf(t *testing.T, m *harness.Member) (id string) {
	t.Helper()
	var status struct{ History string }
	harness.Check(t, json.Unmarshal([]byte(harness.Quoin.Run(t, "status", "--json", "--endpoints="+m.ClientURL).OK(t)), &status))
	return status.History
}

func TestRecoveryFromARolledBackDirectory(t *testing.T) {
	d := newDrill(t, 1)
	a := d.Members[0]
	first := historyOf(t, a)
	a.Stop()
	snapshot := filepath.Join(t.TempDir(), "snapshot")
	harness.Check(t, os.CopyFS(snapshot, os.DirFS(a.DataDir)))
	a.Start()
	lost := d.put("/app/config", "only in the backups")
	a.Stop()
	harness.Check(t, os.RemoveAll(a.DataDir))
	harness.Check(t, os.Rename(snapshot, a.DataDir))
	says(t, a.Command().Run(t), 1, "has been rolled back")

	// With no backups to tell it, it takes other writes at the same revisions.
	a.RemoveFlags("backup-url")
	a.Start()
	for range 3 {
		must(t)(a.Client().Put(harness.Context(t), "/app/config", "the other branch"))
	}
	a.Stop()
	a.SetFlag("backup-url", d.location)
	a.Start()
	a.WaitLog("hold writes that this cluster lacks")
	a.WaitLog("backed up")
	second := historyOf(t, a)
	a.Stop()

	d.section("Restore asks which history")
	if out := says(t, harness.Quoin.Run(t, "restore", d.location, "--dry-run"), 1, "--history=ID"); !strings.Contains(out, first) || !strings.Contains(out, second) {
		t.Errorf("want %s and %s in:\n%s", first, second, out)
	}
	says(t, d.next("quoin backup list").Run(t), 0, "needs --history")
	says(t, d.next("quoin restore", "5f0c2a81d3b7e941", first).Run(t), 0, fmt.Sprint("Would restore revision ", lost))
	deletion := d.next("quoin backup delete", "77d1e6b0a94c3f28", second)
	says(t, deletion.Run(t), 1, "is the latest one here")
	deletion.Args[1] += " --force"
	deletion.Run(t).OK(t)
	harness.Quoin.Run(t, append([]string{"restore", d.location, "--force", "--config-file"}, d.on(a)[1])...).OK(t)
	a.Start()
	d.holds(a, "only in the backups")
}

func TestALoneMemberFoundsNothingOverItsBackups(t *testing.T) {
	d := newDrill(t, 1)
	a := d.Members[0]
	a.Kill()
	harness.Check(t, os.RemoveAll(a.DataDir))
	refusal := says(t, a.Command().Run(t), 1, "To start afresh")
	advice := regexp.MustCompile("`quoin (restore [^`]*)`").FindStringSubmatch(refusal)[1]
	harness.Quoin.Run(t, strings.Fields(advice)...).OK(t)
	a.Start()
	d.holds(a, "precious")

	a.Kill()
	harness.Check(t, os.RemoveAll(a.DataDir))
	a.SetFlag("initial-cluster-token", "afresh")
	a.Start()
	if got, err := a.Client().Get(harness.Context(t), "/", clientv3.WithPrefix()); err != nil || got.Count != 0 {
		t.Errorf("afresh, it has %v, %v", got, err)
	}
}

func TestASurvivorBehindTheBackupsIsNotForced(t *testing.T) {
	d := newDrill(t, 3)
	c := d.Members[2]
	c.Stop()
	d.put("/app/config", "without c")
	d.Kill()
	c.SetFlag("force-new-cluster", "true")
	refusal := says(t, c.Command().Run(t), 1, "the backups go further")
	advice := regexp.MustCompile("`quoin (restore [^`]*)`").FindStringSubmatch(refusal)[1]
	harness.Quoin.Run(t, strings.Fields(advice)...).OK(t)

	// Its list still has three members, as has that of each member that is restored alone by mistake.
	c.RemoveFlags("force-new-cluster")
	says(t, c.Command().Run(t), 1, "was restored as a cluster of this member alone")
	c.SetFlag("force-new-cluster", "true")
	c.Start()
	d.holds(c, "without c")
}

func TestARestoreSaysWhatItWouldPassOver(t *testing.T) {
	d := newDrill(t, 1)
	a := d.Members[0]
	a.Stop()
	a.RemoveFlags("backup-url")
	a.Start()
	must(t)(a.Client().Put(harness.Context(t), "/app/config", "never shipped"))
	a.Kill()
	restore := func(args ...string) harness.Result {
		return harness.Quoin.Run(t, append([]string{"restore", d.location, "--force", "--config-file", d.on(a)[1]}, args...)...)
	}
	says(t, restore("--data-dir", filepath.Join(a.DataDir, "quoin")), 1, "is a part of the data directory")
	says(t, restore("--data-dir", filepath.Join(a.DataDir, "member")), 1, "is a part of the data directory")
	says(t, restore("--wal-dir", filepath.Join(a.DataDir, "member", "wal")), 1, "move that directory away first")
	says(t, restore(), 0, "is further on than the backup")
}

func TestMovingTheOldMemberDirectoryBackIsNotIgnored(t *testing.T) {
	d := newDrill(t, 1)
	a, scratch := d.Members[0], t.TempDir()
	snapshot, member := filepath.Join(scratch, "snapshot"), filepath.Join(a.DataDir, "member")
	harness.Etcdctl.Run(t, "--endpoints="+a.ClientURL, "snapshot", "save", snapshot).OK(t)
	d.put("/app/config", "after the snapshot")
	a.Stop()
	harness.Etcdutl.Run(t, "snapshot", "restore", snapshot, "--data-dir", scratch+"/restored", "--name=a",
		"--initial-cluster=a="+a.PeerURL, "--initial-advertise-peer-urls="+a.PeerURL).OK(t)
	harness.Check(t, errors.Join(os.Rename(member, member+".old"), os.Rename(scratch+"/restored/member", member)))
	a.Start()
	d.holds(a, "precious")
	a.Stop()

	harness.Check(t, errors.Join(os.Rename(member, member+".bad"), os.Rename(member+".old", member)))
	refusal := says(t, a.Command().Run(t), 1, "to go back")
	harness.Command{Path: "/bin/sh", Args: []string{"-c", regexp.MustCompile("`(mv [^`]*)`").FindStringSubmatch(refusal)[1]}}.Run(t).OK(t)
	a.Start()
	d.holds(a, "after the snapshot")
}
