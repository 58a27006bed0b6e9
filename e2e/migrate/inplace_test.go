package migrate

import (
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/e2e/harness"
)

func TestInPlace(t *testing.T)             { inPlace(t, etcd37(t)) }
func TestClientEtcd34InPlace(t *testing.T) { inPlace(t, etcd34(t)) }

func inPlace(t *testing.T, v version) {
	t.Parallel()
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint(size, " stopped"), func(t *testing.T) { afterCleanStop(t, v, size) })
		t.Run(fmt.Sprint(size, " killed"), func(t *testing.T) { afterKill(t, v, size) })
	}
}

// etcdFiles describes every file of etcd's in the members' directories.
func etcdFiles(t *testing.T, c *harness.Cluster) (files []string) {
	for _, m := range c.Members {
		harness.Check(t, filepath.Walk(filepath.Join(m.DataDir, "member"), func(path string, info fs.FileInfo, err error) error {
			if err == nil {
				files = append(files, fmt.Sprint(path, info.Size(), info.ModTime()))
			}
			return err
		}))
	}
	return files
}

func membership(t *testing.T, m *harness.Member) []string {
	reply, err := m.Client(root).MemberList(harness.Context(t))
	harness.Check(t, err)
	list := []string{fmt.Sprintf("cluster %x, member %x", reply.Header.ClusterId, reply.Header.MemberId)}
	for _, m := range reply.Members {
		list = append(list, fmt.Sprintf("%x %s %s %s", m.ID, m.Name, m.PeerURLs, m.ClientURLs))
	}
	slices.Sort(list)
	return list
}

func afterCleanStop(t *testing.T, v version, size int) {
	t.Parallel()
	// Snapshots move the membership from etcd's log into its .snap files.
	c := newCluster(t, v.server, harness.Options{Size: size, TLS: size > 1, Flags: []string{"--snapshot-count=20"}})
	if size == 1 {
		c.Members[0].SetFlag("wal-dir", filepath.Join(t.TempDir(), "wal"))
	}
	c.Start()
	writeHistory(t, c.Client())
	want, members := observe(t, c.Members[0]), membership(t, c.Members[0])
	c.Stop()
	files := etcdFiles(t, c)

	use(c, harness.Quoin.Path(t))
	if size > 1 {
		c.Members[0].Launch()
		c.Members[0].WaitLog("waiting for every member")
		c.Members[0].Kill()
	}
	c.Start()
	for _, m := range c.Members {
		same(t, m.Name, want, observe(t, m))
	}
	same(t, "the membership", members, membership(t, c.Members[0]))

	must(t)(c.Client(root).Put(harness.Context(t), "after", "the move"))
	want = observe(t, c.Members[0])
	c.Kill()
	c.Start()
	same(t, "the restarted cluster", want, observe(t, c.Members[size-1]))
	same(t, "etcd's files", files, etcdFiles(t, c))
}

var conversionIndexes = regexp.MustCompile(`"database_index":(\d+),"last_index":(\d+)`)

func afterKill(t *testing.T, v version, size int) {
	t.Parallel()
	// With commits this rare, the last writes are in the log alone.
	c := newCluster(t, v.server, harness.Options{Size: size, Flags: []string{"--backend-batch-interval=1h"}})
	c.Start()
	writeHistory(t, c.Client())
	ctx, client, ok := harness.Context(t), c.Client(root), must(t)
	brief, err := client.Grant(ctx, 6000)
	harness.Check(t, err)
	ok(client.Put(ctx, "brief", "", clientv3.WithLease(brief.ID)))
	ok(client.Revoke(ctx, brief.ID))
	ok(client.Delete(ctx, "app/3"))
	held, err := client.Grant(ctx, 7000)
	harness.Check(t, err)
	ok(client.Txn(ctx).If(clientv3.Compare(clientv3.Version("app/3"), "=", 0)).Then(clientv3.OpPut("held", "", clientv3.WithLease(held.ID))).Commit())
	if _, err := c.Client(harness.As("app", "apppw")).Put(ctx, "app/denied", ""); err == nil {
		t.Fatal("a reader wrote")
	}
	before := observe(t, c.Members[0])
	w := startWriter(t, client)
	c.Kill()
	acked := w.stop()

	use(c, harness.Quoin.Path(t))
	c.Start()
	if found := conversionIndexes.FindStringSubmatch(c.Members[0].Log()); found == nil || found[1] == found[2] {
		t.Errorf("nothing was left to replay: %q", found)
	}
	client = c.Members[size-1].Client(root)
	reply, err := client.Get(harness.Context(t), "load/", clientv3.WithPrefix())
	harness.Check(t, err)
	last := slices.Max(slices.Collect(maps.Values(acked)))
	for _, kv := range reply.Kvs {
		if acked[string(kv.Key)] == kv.ModRevision {
			delete(acked, string(kv.Key))
		}
	}
	if len(acked) > 0 {
		t.Errorf("acknowledged writes are lost or moved: %v", acked)
	}
	after := observe(t, c.Members[0])
	same(t, "leases and auth", slices.Concat(before.Leases, before.Auth), slices.Concat(after.Leases, after.Auth))
	hash := hashAt(t, client, last).Hash
	c.Kill()

	// etcd, recovering from the same files, must arrive at the same history.
	use(c, v.server)
	c.Start()
	client = c.Members[0].Client(root)
	keysAt(t, client, 0) // which waits for the member to have applied it all
	same(t, "the hash", hashAt(t, client, last).Hash, hash)
	c.Kill()

	use(c, harness.Quoin.Path(t))
	if refusal := c.Members[0].Command().Run(t); refusal.Code != 1 || !strings.Contains(refusal.Stderr, "etcd has run on") {
		t.Errorf("after etcd ran again: %v", refusal)
	}
}

func TestDivergedCopiesWaitForTheOperator(t *testing.T) {
	t.Parallel()
	v := etcd37(t)
	old := newCluster(t, v.server, harness.Options{})
	old.Start()
	writeHistory(t, old.Client())
	want, early := observe(t, old.Members[0]), saveSnapshot(t, v, old.Members[0])
	must(t)(old.Client(root).Put(harness.Context(t), "only", "on two members"))
	late := saveSnapshot(t, v, old.Members[0])
	old.Kill()

	c := newCluster(t, harness.Quoin.Path(t), harness.Options{Size: 3})
	for i, m := range c.Members {
		harness.Etcdutl.Run(t, "snapshot", "restore", []string{late, late, early}[i], "--data-dir="+m.DataDir, "--name="+m.Name,
			"--initial-cluster="+c.InitialCluster(), "--initial-advertise-peer-urls="+m.PeerURL).OK(t)
		m.Launch()
	}
	for _, m := range c.Members {
		m.WaitLog("copies differ at the same Raft index")
	}
	c.Members[0].Stop()
	c.Members[0].SetFlag("convert-from", c.Members[2].Name)
	c.Members[0].Launch()
	for _, m := range c.Members {
		m.WaitReady()
		same(t, m.Name, want, observe(t, m))
	}
}
