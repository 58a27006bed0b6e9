//go:build linux

package migrate

import (
	"bufio"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quoinkv/quoin/e2e/harness"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

const megabyte = 1_000_000

// writeSnapshot writes a snapshot of keys with random values.
func writeSnapshot(t *testing.T, path string, keys, valueSize int) {
	source := image.SourceFunc(func(_ context.Context, fn func(image.Record) error) (image.Summary, error) {
		random, value := rand.NewChaCha8([32]byte{}), make([]byte, valueSize)
		for i := range int64(keys) {
			_, _ = random.Read(value) // never fails
			kv := &mvccpb.KeyValue{Key: fmt.Appendf(nil, "/registry/pods/%09d", i), Value: value, CreateRevision: i + 2, ModRevision: i + 2, Version: 1}
			if err := fn(image.Record{Revision: i + 2, KV: kv}); err != nil {
				return image.Summary{}, err
			}
		}
		return image.Summary{Revision: int64(keys) + 1, Compacted: image.NeverCompacted, Auth: image.Auth{Revision: 1}}, nil
	})
	snapshot, err := etcdfile.NewSnapshot(t.Context(), source)
	harness.Check(t, err)
	file, err := os.Create(path)
	harness.Check(t, err)
	defer file.Close()
	out := bufio.NewWriterSize(file, 1<<20)
	trailer, err := snapshot.Write(t.Context(), out)
	harness.Check(t, err)
	must(t)(out.Write(trailer))
	harness.Check(t, out.Flush())
}

// procMB returns a figure from a process's status, or zero once the process has gone.
func procMB(pid int, field string) (mb int) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if _, rest, found := strings.Cut(string(status), field+":"); found {
		_, _ = fmt.Sscan(rest, &mb)
	}
	return mb * 1024 / megabyte
}

// peakWhile runs a command, and returns the peak resident memory of the server, or with none of the command itself.
func peakWhile(t *testing.T, c harness.Command, server *harness.Member) (mb int) {
	p := c.Start(t, filepath.Base(c.Path))
	for ; p.Running(); time.Sleep(10 * time.Millisecond) {
		if server != nil {
			mb = max(mb, procMB(server.Pid(), "VmRSS"))
		} else {
			mb = max(mb, procMB(p.Pid(), "VmHWM"))
		}
	}
	if p.Wait() != 0 {
		t.Fatalf("%v failed:\n%s", c.Args, p.Log())
	}
	return mb
}

// footprint is in megabytes: of the restoring process, and of a server before and at the peak of each export.
type footprint struct{ Import, RestoreBackup, Idle, Snapshot, Backup int }

func measure(t *testing.T, keys, valueSize int) (f footprint) {
	dir, quoin := t.TempDir(), harness.Quoin.Path(t)
	defer os.RemoveAll(dir)
	in, saved := filepath.Join(dir, "in.db"), filepath.Join(dir, "backup")
	writeSnapshot(t, in, keys, valueSize)
	c := harness.New(t, harness.Options{Server: harness.Quoin, Flags: []string{"--memory-budget=256MiB"}})
	m := c.Members[0]
	restore := func(from string) harness.Command {
		harness.Check(t, os.RemoveAll(m.DataDir))
		return harness.Command{Path: quoin, Args: []string{"restore", from, "--data-dir=" + m.DataDir, "--name=" + m.Name, "--initial-cluster=" + c.InitialCluster()}}
	}
	f.Import = peakWhile(t, restore(in), nil)
	harness.Check(t, os.Remove(in))
	c.Start()
	f.Idle = procMB(m.Pid(), "VmRSS")
	f.Snapshot = peakWhile(t, c.EtcdctlCommand([]string{"snapshot", "save", in, "--command-timeout=1h"}), m)
	f.Backup = peakWhile(t, harness.Command{Path: quoin, Args: append([]string{"backup", "save", saved}, c.ConnectionFlags()...)}, m)
	c.Kill()
	f.RestoreBackup = peakWhile(t, restore(saved), nil)
	harness.Check(t, os.RemoveAll(m.DataDir))
	t.Logf("%d MB in %d keys: %+v", keys*valueSize/megabyte, keys, f)
	return f
}

// The two sizes have the same keys, so that the key index is the same. A server's own caches are bounded by its budget.
func TestMemoryDoesNotGrowWithTheFile(t *testing.T) {
	t.Parallel()
	keys, slack := 2500, 150
	if harness.Full() {
		keys = 20_000
	}
	small, large := measure(t, keys, 10_000), measure(t, keys, 100_000)
	for what, growth := range map[string]int{
		"import":   large.Import - small.Import,
		"restore":  large.RestoreBackup - small.RestoreBackup,
		"snapshot": large.Snapshot - small.Snapshot,
		"backup":   large.Backup - small.Backup,
	} {
		if growth > slack {
			t.Errorf("%s took %d MB more for ten times the data", what, growth)
		}
	}
}
