package limits

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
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

			allow := denyDescriptors(t, m)
			connect(t, m.ClientURL, "")
			m.WaitLog("cannot accept a connection")
			var writes atomic.Int64
			var enough atomic.Bool
			var writer errgroup.Group
			putOf := func(key []byte, valueBytes int) []*pb.RequestOp {
				return []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: key, Value: make([]byte, valueBytes)}}}}
			}
			writer.Go(func() (err error) {
				for err == nil && !enough.Load() {
					// The branch that is not taken fills the log and not the state.
					key := fmt.Appendf(nil, "k%d", writes.Load())
					_, err = kv.Txn(ctx, &pb.TxnRequest{Success: putOf(key, 1), Failure: putOf(key, c.logBytes)})
					writes.Add(1)
				}
				return err
			})
			waiting := regexp.MustCompile("waiting for a file descriptor.*" + c.file)
			others := 0
			await(t, "an open waits", func() bool {
				log := m.Log()
				if waiting.MatchString(log) {
					return true
				}
				// The open of another file may come first, and hold up the writes that lead to this one.
				if n := strings.Count(log, "waiting for a file descriptor"); n > others {
					before := writes.Load()
					allow()
					await(t, "writes go on", func() bool { return writes.Load() > before })
					others, allow = n, denyDescriptors(t, m)
				}
				return false
			})
			enough.Store(true)
			allow()
			harness.Check(t, writer.Wait())
			harness.Check(t, put(ctx, m.Dial(nil).KV, "after"))
			if strings.Contains(m.Log(), `"level":"error"`) {
				t.Error("the member logged an error")
			}

			m.Restart()
			harness.Eventually(t, "every write is there", func(ctx context.Context) error {
				found, err := count(ctx, kv, "k")
				if err == nil && found != writes.Load() {
					t.Fatalf("%d of %d keys are left", found, writes.Load())
				}
				return err
			})
		})
	}
}
