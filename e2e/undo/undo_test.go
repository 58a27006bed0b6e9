// Package undo tests quoin undo, copy and their kin as real processes: beside etcd, through faults, and at scale.
package undo

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/e2e/harness"
)

func quoin(t *testing.T, c *harness.Cluster, home string, args ...string) harness.Command {
	args = append(append(args, "--dial-timeout=30s", "--command-timeout=20s"), c.ConnectionFlags()...)
	return harness.Command{Path: harness.Quoin.Path(t), Args: args, Env: []string{"XDG_STATE_HOME=" + home}, Timeout: 20 * time.Minute}
}

// fill returns the revision of its last write.
func fill(t *testing.T, client *clientv3.Client, keys int) (revision int64) {
	for first := 0; first < keys; first += 100 {
		var puts []clientv3.Op
		for i := first; i < first+100; i++ {
			puts = append(puts, clientv3.OpPut(fmt.Sprintf("/app/%07d", i), fmt.Sprintf("\xff%0100d", i)))
		}
		reply, err := client.Txn(t.Context()).Then(puts...).Commit()
		harness.Check(t, err)
		revision = reply.Header.Revision
	}
	return revision
}

func count(ctx context.Context, client *clientv3.Client) (int64, error) {
	reply, err := client.Get(ctx, "/app/", clientv3.WithPrefix(), clientv3.WithCountOnly())
	if err != nil {
		return 0, err
	}
	return reply.Count, nil
}

func TestCopyGoesToAndFromEtcd(t *testing.T) {
	harness.SkipOnEtcd(t)
	t.Parallel()
	ours, theirs := harness.Start(t, harness.Options{}), harness.Start(t, harness.Options{Server: harness.Etcd, TLS: true})
	there := func(side string) []string {
		return []string{"--" + side, theirs.Members[0].ClientURL, "--" + side + "-cacert", theirs.CA.CertFile,
			"--" + side + "-cert", theirs.ClientCert.CertFile, "--" + side + "-key", theirs.ClientCert.KeyFile}
	}
	run := func(want int, flags []string, args ...string) string {
		t.Helper()
		result := quoin(t, ours, t.TempDir(), append(args, flags...)...).Run(t)
		if result.Code != want {
			t.Fatal(result)
		}
		return result.Stdout + result.Stderr
	}
	filled := fill(t, theirs.Client(), 1000)
	run(0, there("from"), "copy", "--prefix=/app/")
	run(0, there("from"), "diff", "--prefix=/app/")

	run(0, nil, "del", "/app/00001", "--prefix")
	run(0, nil, "put", "/app/0000005", "changed")
	run(3, there("from"), "diff", "--prefix=/app/")
	if said := run(0, there("to"), "copy", "--prefix=/app/", "--prune", "--yes"); !strings.Contains(said, "updated 1 and deleted 100") {
		t.Error(said)
	}
	snapshot := filepath.Join(t.TempDir(), "snapshot.db")
	theirs.Etcdctl("snapshot", "save", snapshot).OK(t)
	run(0, nil, "diff", "--prefix=/app/", "--from", snapshot)
	run(0, there("to"), "diff", "--prefix=/app/", "--from", snapshot, fmt.Sprint("--at=", filled), fmt.Sprint("--to-at=", filled))
	if said := run(1, there("from"), "export", "--prefix=/app/", "--at=-1m"); !strings.Contains(said, "needs Quoin") {
		t.Error(said)
	}
}

// The history has been compacted, the first try is killed, and the leader dies under the second.
func TestUndoGoesOnThroughFaults(t *testing.T) {
	harness.SkipOnEtcd(t)
	t.Parallel()
	keys := 40_000
	if harness.Full() {
		keys = 1_000_000
	}
	backups, home := t.TempDir(), t.TempDir()
	c := harness.Start(t, harness.Options{Size: 3, Flags: []string{"--backup-url=" + backups, "--backup-ship-interval=200ms"}})
	client := c.Client()
	good := fill(t, client, keys)
	deleted, err := client.Delete(t.Context(), "/app/", clientv3.WithPrefix())
	harness.Check(t, err)
	harness.Eventually(t, "the deletion to be backed up", func(context.Context) error {
		if files, _ := filepath.Glob(fmt.Sprintf("%s/*-r%d.*", backups, deleted.Header.Revision)); len(files) == 0 {
			return os.ErrNotExist
		}
		return nil
	})
	_, err = client.Compact(t.Context(), deleted.Header.Revision)
	harness.Check(t, err)

	undo := quoin(t, c, home, "undo", "--prefix=/app/", fmt.Sprint("--to-revision=", good), "--yes")
	// start returns with the undo stopped in the middle of its writes.
	start := func() *harness.Process {
		watch := client.Watch(harness.Context(t), "/app/", clientv3.WithPrefix(), clientv3.WithCreatedNotify())
		<-watch
		p := undo.Start(t, "undo")
		if reply := <-watch; len(reply.Events) == 0 {
			t.Fatalf("the watch got %v:\n%s", reply, p.Log())
		}
		p.Pause()
		return p
	}
	start().Kill()
	second := start()
	if n, err := count(t.Context(), client); err != nil || n == int64(keys) {
		t.Fatalf("the undo was not interrupted: %d keys, %v", n, err)
	}
	leader := c.Leader()
	leader.Kill()
	second.Resume()
	started, peak := time.Now(), 0
	for ; second.Running(); time.Sleep(50 * time.Millisecond) {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", second.Pid()))
		if found := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status); found != nil {
			peak, _ = strconv.Atoi(string(found[1]))
		}
	}
	if code := second.Wait(); code != 0 || !strings.Contains(second.Log(), "goes on with the undo") {
		t.Fatalf("exit code %d:\n%s", code, second.Log())
	}
	t.Logf("%d keys were written in %v, with at most %d MiB", keys, time.Since(started), peak>>10)
	if peak>>10 > 200 {
		t.Errorf("the command took %d MiB", peak>>10)
	}
	leader.Start()
	if result := quoin(t, c, home, "diff", "--prefix=/app/", fmt.Sprint("--at=", good)).Run(t); result.Code != 0 || !strings.Contains(result.Stderr, fmt.Sprint(keys, " the same")) {
		t.Error(result)
	}
}
