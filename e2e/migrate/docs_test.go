package migrate

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/e2e/harness"
)

// doc runs the commands of a page in a shell, with the test's addresses and directories in place of the examples'.
type doc struct {
	t        *testing.T
	member   *harness.Member
	dir      string
	env      []string
	swaps    []string
	sections map[string][]string
	// pending are the current section's commands that have yet to run.
	pending []string
}

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

// readDoc lets the page's member a live at m's addresses. swaps are further pairs of example and replacement.
func readDoc(t *testing.T, name string, m *harness.Member, swaps ...string) *doc {
	text, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", name))
	harness.Check(t, err)
	d := &doc{t: t, member: m, dir: t.TempDir(), sections: map[string][]string{}}
	for _, section := range strings.Split(string(text), "\n## ") {
		title, _, _ := strings.Cut(section, "\n")
		for _, block := range shellBlock.FindAllStringSubmatch(section, -1) {
			for line := range strings.Lines(strings.TrimSpace(strings.ReplaceAll(block[1], "\\\n", ""))) {
				d.sections[title] = append(d.sections[title], strings.TrimSpace(line)) // a numbered step indents its block
			}
		}
	}
	d.swaps = append(swaps, "http://10.0.0.1:2379", m.ClientURL, "http://10.0.0.1:2380", m.PeerURL, "/var/", d.dir+"/")
	bin := t.TempDir()
	for _, p := range []harness.Program{harness.Quoin, harness.Etcd, harness.Etcdctl, harness.Etcdutl} {
		harness.Check(t, os.Symlink(p.Path(t), filepath.Join(bin, string(p))))
	}
	d.env = []string{"PATH=" + bin, "ETCDCTL_ENDPOINTS=" + m.ClientURL, "ETCDCTL_DIAL_TIMEOUT=60s", "ETCDCTL_COMMAND_TIMEOUT=60s"}
	t.Cleanup(d.endSection)
	return d
}

func (d *doc) section(title string) {
	d.endSection()
	d.pending = d.sections[title]
	delete(d.sections, title)
}

func (d *doc) endSection() {
	if len(d.pending) > 0 && !d.t.Failed() {
		d.t.Errorf("commands were not run: %q", d.pending)
	}
}

// finish checks that only the named sections, which another test runs, are left.
func (d *doc) finish(elsewhere ...string) {
	for _, title := range elsewhere {
		delete(d.sections, title)
	}
	if len(d.sections) > 0 {
		d.t.Errorf("commands were not run: %q", d.sections)
	}
}

// next returns the section's next command, which must start as expected.
func (d *doc) next(start string, swaps ...string) harness.Command {
	d.t.Helper()
	if len(d.pending) == 0 || !strings.HasPrefix(d.pending[0], start) {
		d.t.Fatalf("want a command that starts with %q, and the page has %q", start, d.pending)
	}
	line := strings.NewReplacer(append(swaps, d.swaps...)...).Replace(d.pending[0])
	if strings.Contains(line, "10.0.0.") || strings.Contains(line, "example.com") {
		d.t.Fatalf("an example's address is left in %s", line)
	}
	d.pending = d.pending[1:]
	return harness.Command{Path: "/bin/sh", Args: []string{"-c", "exec " + line}, Env: d.env, Dir: d.dir}
}

func (d *doc) run(start string, swaps ...string) string {
	d.t.Helper()
	return d.next(start, swaps...).Run(d.t).OK(d.t)
}

// serve starts the next command, and waits until it serves as member a.
func (d *doc) serve(start string) *harness.Process {
	d.t.Helper()
	p := d.next(start).Start(d.t, "a")
	harness.Eventually(d.t, "the page's server", func(ctx context.Context) error {
		code, body, err := d.member.Fetch(ctx, http.MethodGet, "/readyz", "")
		if err == nil && code != http.StatusOK {
			err = fmt.Errorf("status %d: %s", code, body)
		}
		return err
	})
	return p
}

// rename gives the members the names that the pages use.
func rename(c *harness.Cluster) {
	for i, m := range c.Members {
		m.Name = string(rune('a' + i))
		m.SetFlag("name", m.Name)
	}
	for _, m := range c.Members {
		m.SetFlag("initial-cluster", c.InitialCluster())
	}
}

func TestMigratingPage(t *testing.T) {
	t.Parallel()
	c := newCluster(t, etcd37(t).server, harness.Options{})
	rename(c)
	m := c.Members[0]
	d := readDoc(t, "migrating.md", m, "/var/lib/etcd ", m.DataDir+" ")
	c.Start()
	writeHistory(t, c.Client())
	d.env = append(d.env, "ETCDCTL_USER=root:rootpw")
	want := observe(t, m)

	d.section("By snapshot")
	d.run("etcdctl snapshot save")
	c.Stop()
	d.run("quoin restore")
	server := d.serve("quoin --data-dir")
	if out := d.run("etcdctl endpoint hashkv"); !strings.Contains(out, fmt.Sprint(want.Hash)) {
		t.Errorf("want hash %d, got %s", want.Hash, out)
	}
	server.Stop()

	d.section("In place")
	server = d.serve("quoin --name")
	same(t, "the converted member", want, observe(t, m))

	d.section("etcd's runbooks")
	must(t)(m.Client(root).Put(harness.Context(t), "undone", "by the restore"))
	server.Stop()
	d.env[0] += ":" + os.Getenv("PATH")
	d.run("etcdutl snapshot restore")
	d.run("mv", "/var/lib/etcd/", m.DataDir+"/")
	d.run("mv", "/var/lib/etcd/", m.DataDir+"/")
	server = d.serve("quoin --name")
	same(t, "the restored member", want, observe(t, m))

	d.section("Back to etcd")
	server.Stop()
	d.run("quoin migrate back")
	d.run("quoin migrate back", "/var/lib/etcd", m.DataDir)
	m.Start()
	same(t, "etcd on its own files", want, observe(t, m))
	m.Stop()
	use(c, harness.Quoin.Path(t))
	m.Start()
	server = m.Process
	d.run("etcdctl snapshot save")
	d.run("etcdutl snapshot status")
	server.Stop()
	d.run("etcdutl snapshot restore")
	d.serve("etcd --data-dir")
	same(t, "etcd again", want, observe(t, m))
	d.finish("Rolling")
}

func TestMigratingPageRolls(t *testing.T) {
	t.Parallel()
	etcd := etcd37(t).server
	c := newCluster(t, etcd, harness.Options{})
	rename(c)
	m := c.Members[0]
	d := readDoc(t, "migrating.md", m, "/var/lib/etcd", m.DataDir)
	c.Start()
	put(t, m, "key", "value")
	over := func() {
		m.Stop()
		m.UseQuoin()
		m.Start()
	}

	d.section("Rolling")
	d.run("quoin migrate check")
	d.run("quoin migrate prepare", "10.0.0.1:2379", m.ClientURL)
	over()
	finalize := d.next("quoin upgrade finalize")
	// There is neither a kubelet nor systemd to run the steps between.
	d.pending = d.pending[slices.IndexFunc(d.pending, func(line string) bool { return strings.HasPrefix(line, "etcdctl member add") }):]
	swaps := []string{
		"b=http://10.0.0.2:2380,c=http://10.0.0.3:2380,", "", "10.0.0.4:2380", harness.FreeAddress(t), "10.0.0.4:2379", harness.FreeAddress(t),
	}
	d.run("etcdctl member add", swaps...)
	d.next("quoin --name d", swaps...).Start(t, "d")
	c.AwaitMigrateStatus(m)

	m.Stop()
	d.run("quoin migrate back")
	m.UseEtcd(etcd)
	m.Start()
	same(t, "etcd's value", "value", get(t, m, "key"))
	over()
	c.AwaitMigrateStatus(m)
	harness.Eventually(t, "the level to rise", func(context.Context) error {
		if result := finalize.Run(t); result.Code != 0 {
			return errors.New(result.String())
		}
		return nil
	})
	same(t, "Quoin's value", "value", get(t, m, "key"))
}

func TestBackupPage(t *testing.T) {
	t.Parallel()
	c := newCluster(t, harness.Quoin.Path(t), harness.Options{})
	rename(c)
	a, ok := c.Members[0], must(t)
	d := readDoc(t, "backup.md", a, "/var/lib/quoin", a.DataDir)
	location := filepath.Join(d.dir, "backups", "quoin")
	d.env = append(d.env, "ETCD_BACKUP_SHIP_INTERVAL=100ms")

	d.section("Schedule backups")
	server := d.serve("quoin --backup-url")
	client := a.Client()
	ok(client.Put(harness.Context(t), "app/1", "precious"))
	want, revision := keysAt(t, client, 0)
	awaitShipped(t, location, revision)
	moment := time.Now().Format(time.RFC3339Nano)
	ok(client.Delete(harness.Context(t), "app/", clientv3.WithPrefix()))
	awaitShipped(t, location, revision+1)
	d.run("quoin backup list")
	d.run("quoin backup verify")

	d.section("Take a backup now")
	d.run("quoin backup save")
	if out := d.run("quoin backup inspect"); !strings.Contains(out, "2 records") {
		t.Errorf("inspect:\n%s", out)
	}

	d.section("Restore")
	if out := d.run("quoin restore", "2030-01-31T09:14:00Z", moment); !strings.Contains(out, fmt.Sprint("Would restore revision ", revision)) {
		t.Errorf("dry run:\n%s", out)
	}
	server.Stop()
	d.run("quoin restore", "1041", fmt.Sprint(revision))
	a.Start()
	got, _ := keysAt(t, a.Client(), 0)
	same(t, "the restored member", want, got)
	d.finish()
}
