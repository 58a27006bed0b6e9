package limits

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/quoinkv/quoin/e2e/harness"
)

// denyDescriptors lets a member open nothing more, until the returned function is called.
func denyDescriptors(t *testing.T, m *harness.Member) (allow func()) {
	var usual unix.Rlimit
	harness.Check(t, unix.Prlimit(m.Pid(), unix.RLIMIT_NOFILE, nil, &usual))
	harness.Check(t, unix.Prlimit(m.Pid(), unix.RLIMIT_NOFILE, &unix.Rlimit{Max: usual.Max}, nil))
	return func() { harness.Check(t, unix.Prlimit(m.Pid(), unix.RLIMIT_NOFILE, &usual, nil)) }
}

func holdsOpen(m *harness.Member, suffix string) bool {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", m.Pid())) // fails only on a bad pattern
	return slices.ContainsFunc(descriptors, func(descriptor string) bool {
		target, _ := os.Readlink(descriptor) // it may have been closed meanwhile
		return strings.HasSuffix(target, suffix)
	})
}

func TestNoFileDescriptorIsLeft(t *testing.T) {
	for _, c := range []struct {
		name, file string
		flags      []string
		logBytes   int
	}{
		{"for a flush", `\.sst`, []string{"--snapshot-count=20"}, 10},
		{"for a new segment", `/log/`, nil, megabyte},
	} {
		t.Run(c.name, func(t *testing.T) {
			m, ctx := startOne(t, c.flags...), harness.Context(t)
			kv := m.Stubs().KV
			harness.Check(t, put(ctx, kv, "before"))
			// Or that would be the open that waits.
			await(t, "the state's first table is open", func() bool { return holdsOpen(m, ".sst") })

			allow := denyDescriptors(t, m)
			connect(t, m.ClientURL, "")
			m.WaitLog("cannot accept a connection")
			const writes = 40
			var writer errgroup.Group
			putOf := func(key []byte, valueBytes int) []*pb.RequestOp {
				return []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: key, Value: make([]byte, valueBytes)}}}}
			}
			writer.Go(func() (err error) {
				for i := 0; i < writes && err == nil; i++ {
					// The branch that is not taken fills the log and not the state.
					key := fmt.Appendf(nil, "k%d", i)
					_, err = kv.Txn(ctx, &pb.TxnRequest{Success: putOf(key, 1), Failure: putOf(key, c.logBytes)})
				}
				return err
			})
			waiting := regexp.MustCompile("waiting for a file descriptor.*" + c.file)
			await(t, "an open waits", func() bool { return waiting.MatchString(m.Log()) })
			allow()
			harness.Check(t, writer.Wait())
			harness.Check(t, put(ctx, m.Dial(nil).KV, "after"))
			if strings.Contains(m.Log(), `"level":"error"`) {
				t.Error("the member logged an error")
			}

			m.Restart()
			harness.Eventually(t, "every write is there", func(ctx context.Context) error {
				found, err := count(ctx, kv, "k")
				if err == nil && found != writes {
					t.Fatalf("%d of %d keys are left", found, writes)
				}
				return err
			})
		})
	}
}
