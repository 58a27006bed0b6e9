package limits

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/e2e/harness"
)

// fillAndRecover writes until it is refused, and then makes room as an operator would.
func fillAndRecover(t *testing.T, m *harness.Member) {
	ctx, kv, value := harness.Context(t), m.Stubs().KV, randomBytes(256<<10)
	var written int64
	for ; ; written++ {
		_, err := kv.Put(ctx, &pb.PutRequest{Key: fmt.Appendf(nil, "k%07d", written), Value: value})
		if errors.Is(rpctypes.Error(err), rpctypes.ErrNoSpace) {
			break
		}
		harness.Check(t, err)
	}
	t.Logf("refused after %d MB", written/4)
	if found, err := count(ctx, kv, "k"); err != nil || found != written || written == 0 {
		t.Fatalf("%d of %d keys are there: %v", found, written, err)
	}

	key, end := prefix("k")
	remove := &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: key, RangeEnd: end}}
	_, err := kv.Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{{Request: remove}}})
	harness.Check(t, err)
	harness.Check(t, compactAll(ctx, kv))
	harness.Eventually(t, "writes work again", func(ctx context.Context) error { return fill(ctx, kv, "k", 1, len(value)) })
	if problems := m.Status().Errors; len(problems) > 0 {
		t.Errorf("the status still says %q", problems)
	}
}

func TestTheQuotaIsReached(t *testing.T) {
	fillAndRecover(t, startOne(t, "--quota-backend-bytes=8000000"))
}

func TestTheIndexReachesItsShareOfMemory(t *testing.T) {
	m, ctx := startOne(t, "--memory-budget=32MiB"), harness.Context(t)
	round := 0
	for ; ; round++ {
		err := fillAs(ctx, m.Stubs().KV, fmt.Sprint("k", round, "/%07d", strings.Repeat("-", 100)), 10_000, 0)
		if errors.Is(rpctypes.Error(err), rpctypes.ErrNoSpace) {
			break
		}
		if harness.Check(t, err); round == 100 {
			t.Fatal("a million keys were taken")
		}
	}
	// A deletion is taken under the alarm, and follows whatever writes are still on their way.
	_, err := m.Stubs().KV.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte("absent")})
	harness.Check(t, err)
	before := m.Status().RaftAppliedIndex
	m.Restart()
	m.WaitLog("the key index has reached")
	// Only the new term's entry may follow. More would be the alarm going down and up again.
	if after := m.Status().RaftAppliedIndex; after != before+1 {
		t.Errorf("the restart took the log from index %d to %d", before, after)
	}
	if doctor := harness.Quoin.Run(t, "doctor", "--endpoints="+m.ClientURL); !strings.Contains(doctor.Stdout, "half of --memory-budget on member") {
		t.Errorf("the cause is not named: %v", doctor)
	}

	remove := func(p string) error {
		key, end := prefix(p)
		_, err := m.Stubs().KV.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: key, RangeEnd: end}, grpc.WaitForReady(true))
		return err
	}
	// The index holds more keys than the rest of the budget can delete at once.
	if err := remove("k"); status.Code(err) != codes.ResourceExhausted || !strings.Contains(err.Error(), "narrower range") {
		t.Fatalf("deleting all of a full index: %v", err)
	}
	for ; round >= 0; round-- {
		harness.Check(t, remove(fmt.Sprint("k", round, "/")))
	}
	harness.Check(t, compactAll(ctx, m.Stubs().KV))
	harness.Eventually(t, "writes work again", func(ctx context.Context) error { return put(ctx, m.Stubs().KV, "k") })
	harness.Check(t, compactAll(ctx, m.Stubs().KV))
	await(t, "the index is all but empty", func() bool { return m.Metric("quoin_index_bytes") < 1000 })
}

// stallDisk holds each fsync of a member, until the returned function is called.
func stallDisk(t *testing.T, strace string, m *harness.Member) (resume func()) {
	tracer := harness.Command{Path: strace, Args: []string{
		"--follow-forks", "--attach", strconv.Itoa(m.Pid()), "--trace=fsync,fdatasync", "--inject=fsync,fdatasync:delay_enter=600s",
	}}.Start(t, "strace")
	tracer.WaitLog("attached")
	return tracer.Kill
}

func TestClientsGoOnWhileADiskStalls(t *testing.T) {
	strace := harness.Need(t, "strace")
	c := harness.Start(t, harness.Options{Size: 3})
	ctx, first := harness.Context(t), c.Leader()
	healthy := c.Except(first)
	kv := healthy[0].Stubs().KV

	resume := stallDisk(t, strace, first)
	harness.Eventually(t, "another member leads", func(ctx context.Context) error {
		if err := put(ctx, kv, "while the leader stalls"); err != nil || healthy[0].Status().Leader != first.ID() {
			return err
		}
		return errors.New("the stalled member still leads")
	})
	// It is now a slow follower.
	harness.Check(t, fill(ctx, kv, "k", 10_000, 1<<10))
	resume()
	c.WaitAgreed()
}

func TestNobodyReadsTheLog(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "log")
	harness.Check(t, syscall.Mkfifo(pipe, 0o600))
	held, err := syscall.Open(pipe, syscall.O_RDWR|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	harness.Check(t, err)
	defer syscall.Close(held)
	for err == nil {
		_, err = syscall.Write(held, []byte{'\n'})
	}

	c := harness.New(t, harness.Options{Flags: []string{"--log-level=debug", "--warning-unary-request-duration=1ns"}})
	m := c.Members[0]
	underShell(m, fmt.Sprintf(`exec "$@" >'%s' 2>&1`, pipe))
	c.Start()
	harness.Check(t, fill(harness.Context(t), m.Stubs().KV, "k", 10_000, 10))
	if code := m.Stop(); code != 0 {
		t.Errorf("it stopped with code %d", code)
	}
}

func directoryBytes(dir string) (total int64) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error { // files come and go meanwhile
		if info, err := os.Stat(path); err == nil {
			total += info.Size()
		}
		return nil
	})
	return total
}
