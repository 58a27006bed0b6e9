package migrate

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/e2e/harness"
)

const loneKeys = 200

// newLoneDrill returns a member whose keys are older than its log, as those of a member that has run for long are.
func newLoneDrill(t *testing.T, flags ...string) (d drill, values map[string]string) {
	d, values = newDrill(t, 1, append(flags, "--scrub-interval=1s")...), map[string]string{"/app/config": "precious"}
	a := d.Members[0]
	var puts []clientv3.Op
	for i := range loneKeys {
		key := fmt.Sprintf("/app/%03d\x1b\xff", i)
		values[key] = rand.Text() + rand.Text() + rand.Text() + rand.Text()
		puts = append(puts, clientv3.OpPut(key, values[key]))
	}
	for some := range slices.Chunk(puts, 10) {
		must(t)(a.Client().Txn(harness.Context(t)).Then(some...).Commit())
	}
	a.Stop()
	harness.Quoin.Run(t, "restore", d.location, "--force", "--config-file="+d.on(a)[1]).OK(t)
	a.Start()
	d.put("/app/config", "precious")
	return d, values
}

// spoilValue flips a bit in the block that has a value, and waits until the scrub has fenced the member for it.
func (d drill) spoilValue(value string) {
	a := d.Members[0]
	tables, err := filepath.Glob(filepath.Join(a.DataDir, "quoin", "state-*", "*.sst"))
	harness.Check(d.t, err)
	for _, table := range tables {
		data, err := os.ReadFile(table)
		harness.Check(d.t, err)
		if at := strings.Index(string(data), value[:20]); at >= 0 {
			file, err := os.OpenFile(table, os.O_WRONLY, 0)
			harness.Check(d.t, err)
			must(d.t)(file.WriteAt([]byte{data[at] ^ 1}, int64(at)))
			harness.Check(d.t, file.Close())
		}
	}
	a.WaitLog("is fenced")
}

func (d drill) has(want map[string]string) (revision int64) {
	d.t.Helper()
	a := d.Members[0]
	a.WaitReady()
	got, err := a.Client().Get(harness.Context(d.t), "/app/", clientv3.WithPrefix())
	harness.Check(d.t, err)
	for _, kv := range got.Kvs {
		if want[string(kv.Key)] != string(kv.Value) {
			d.t.Errorf("%q has the value %q", kv.Key, kv.Value)
		}
	}
	if len(got.Kvs) != len(want) {
		d.t.Errorf("%d keys, want %d", len(got.Kvs), len(want))
	}
	return got.Header.Revision
}

const spoiledKey = "/app/100\x1b\xff"

func TestALoneMemberIsRepairedFromItsBackups(t *testing.T) {
	d, values := newLoneDrill(t)
	a := d.Members[0]
	values["/app/late"] = "only in the log"
	put, err := a.Client().Put(harness.Context(t), "/app/late", values["/app/late"])
	harness.Check(t, err)
	d.spoilValue(values[spoiledKey])
	says(t, harness.Quoin.Run(t, "backup", "save", filepath.Join(d.dir, "late.backup"), "--endpoints="+a.ClientURL), 1, "quoin repair")
	config := "--config-file=" + d.on(a)[1]
	says(t, harness.Quoin.Run(t, "repair", config), 1, "in use by another process")
	a.Kill()

	says(t, harness.Quoin.Run(t, "restore", d.location, config, "--force", "--dry-run"), 0, "Would restore")
	says(t, harness.Quoin.Run(t, "repair", config), 0, "Nothing is lost")
	says(t, harness.Quoin.Run(t, "repair", config), 0, "nothing to repair")
	a.Start()
	if revision := d.has(values); revision != put.Header.Revision {
		t.Errorf("revision %d, after %d", revision, put.Header.Revision)
	}
	d.put("/app/config", "shipped")
	harness.Quoin.Run(t, "backup", "verify", d.location).OK(t)
}

func TestRecoveryOfALoneMember(t *testing.T) {
	d, values := newLoneDrill(t)
	a := d.Members[0]
	before := d.has(values)
	d.spoilValue(values[spoiledKey])
	a.Stop()
	harness.Check(t, os.Rename(d.location, d.location+".away"))

	d.section("A lone member is damaged")
	says(t, d.next("quoin repair", d.on(a)...).Run(t), 0, `"/app/100\x1b\xff"`)
	says(t, d.next("quoin repair", d.on(a)...).Run(t), 1, "--accept-loss")
	var preview struct {
		Salvage struct {
			Lost  [][]byte `json:"lost_keys"`
			Stale [][]byte `json:"stale_keys"`
		}
	}
	harness.Check(t, json.Unmarshal([]byte(harness.Quoin.Run(t, "repair", "--config-file="+d.on(a)[1], "--dry-run", "--json").OK(t)), &preview))
	if lost := len(preview.Salvage.Lost); lost == 0 || lost > 4096/100 || len(preview.Salvage.Stale) > 0 {
		t.Fatalf("one block would cost %q", preview.Salvage)
	}
	says(t, d.next("quoin repair", d.on(a)...).Run(t), 0, "lost-2.txt")
	report, err := os.ReadFile(filepath.Join(a.DataDir, "quoin", "lost-2.txt"))
	harness.Check(t, err)
	for _, key := range preview.Salvage.Lost {
		if delete(values, string(key)); !strings.Contains(string(report), fmt.Sprintf("%q", key)) {
			t.Errorf("the report lacks %q", key)
		}
	}

	harness.Check(t, os.Rename(d.location+".away", d.location))
	d.launch(a)
	if after := d.has(values); after <= before {
		t.Errorf("revision %d, after %d", after, before)
	}
	if reply := <-a.Client().Watch(harness.Context(t), "/app/", clientv3.WithPrefix(), clientv3.WithRev(before+1)); reply.CompactRevision == 0 {
		t.Errorf("a watcher went on: %+v", reply)
	}
	d.put("/app/config", "shipped")
	harness.Quoin.Run(t, "backup", "verify", d.location).OK(t)
	harness.Quoin.Run(t, "doctor", "--endpoints="+a.ClientURL).OK(t)
}

func TestALoneMemberThatLostItsWholeState(t *testing.T) {
	for _, level := range []string{"2", "3"} {
		t.Run("level "+level, func(t *testing.T) {
			keyFile := filepath.Join(t.TempDir(), "key")
			harness.Quoin.Run(t, "keyring", "generate", keyFile).OK(t)
			d, values := newLoneDrill(t, "--max-level="+level, "--encryption-key-file="+keyFile, "--wal-dir="+t.TempDir())
			a, ok, ctx := d.Members[0], must(t), harness.Context(t)
			lease, err := a.Client().Grant(ctx, 3600)
			harness.Check(t, err)
			values["/app/leased"] = "held"
			ok(a.Client().Put(ctx, "/app/leased", "held", clientv3.WithLease(lease.ID)))
			ok(a.Client().UserAdd(ctx, "root", "rootpw"))
			ok(a.Client().UserGrantRole(ctx, "root", "root"))
			ok(a.Client().AuthEnable(ctx))
			a.Stop()
			harness.Check(t, os.RemoveAll(filepath.Join(a.DataDir, "quoin", "state-1")))

			says(t, a.Command().Run(t), 1, "quoin repair")
			says(t, harness.Quoin.Run(t, "repair", "--config-file="+d.on(a)[1], "--accept-loss"), 0, "No key is known to be lost")
			a.Start()
			if _, err := a.Client().Get(harness.Context(t), "/app/config"); err == nil {
				t.Error("auth is off")
			}
			ok(a.Client(root).Revoke(harness.Context(t), lease.ID))
			ok(a.Client(root).AuthDisable(harness.Context(t)))
			delete(values, "/app/leased")
			d.has(values)
			d.put("/app/config", "shipped")
			harness.Quoin.Run(t, "backup", "verify", d.location, "--encryption-key-file="+keyFile).OK(t)
		})
	}
}
