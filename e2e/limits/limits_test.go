// Package limits puts real members under load, on sick disks and among bad neighbours. In each case the cluster must
// keep serving its other clients, lose nothing, and recover by itself.
package limits

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"

	"github.com/quoinkv/quoin/e2e/harness"
)

const megabyte = 1 << 20

func randomBytes(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}

func prefix(p string) (key, end []byte) {
	end = []byte(p)
	end[len(end)-1]++
	return []byte(p), end
}

func list(p string) *pb.RangeRequest {
	key, end := prefix(p)
	return &pb.RangeRequest{Key: key, RangeEnd: end}
}

// fill writes numbered keys, in txns of about 100 keys or 256 KiB.
func fill(ctx context.Context, kv pb.KVClient, prefix string, keys, valueBytes int) error {
	return fillAs(ctx, kv, prefix+"%07d", keys, valueBytes)
}

// fillAs names the keys by a format for their number.
func fillAs(ctx context.Context, kv pb.KVClient, format string, keys, valueBytes int) error {
	value, step := randomBytes(valueBytes), min(100, 1+256<<10/(valueBytes+1))
	var writers errgroup.Group
	writers.SetLimit(8)
	for first := 0; first < keys; first += step {
		writers.Go(func() error {
			txn := &pb.TxnRequest{}
			for i := first; i < min(first+step, keys); i++ {
				put := &pb.PutRequest{Key: fmt.Appendf(nil, format, i), Value: value}
				txn.Success = append(txn.Success, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}})
			}
			_, err := kv.Txn(ctx, txn)
			return err
		})
	}
	return writers.Wait()
}

func put(ctx context.Context, kv pb.KVClient, key string) error {
	_, err := kv.Put(ctx, &pb.PutRequest{Key: []byte(key), Value: []byte("v")})
	return err
}

func count(ctx context.Context, kv pb.KVClient, p string) (int64, error) {
	r := list(p)
	r.CountOnly = true
	reply, err := kv.Range(ctx, r)
	return reply.GetCount(), err
}

// compactAll compacts at the current revision.
func compactAll(ctx context.Context, kv pb.KVClient) error {
	reply, err := kv.Range(ctx, &pb.RangeRequest{Key: []byte("-")})
	if err == nil {
		_, err = kv.Compact(ctx, &pb.CompactionRequest{Revision: reply.Header.Revision})
	}
	return err
}

// memory returns a size in bytes from the member's /proc status: VmRSS for now, VmHWM for the peak.
func memory(t testing.TB, m *harness.Member, field string) int {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", m.Pid()))
	if err != nil {
		t.Skipf("this system does not tell a process's memory: %v", err)
	}
	_, rest, _ := strings.Cut(string(status), field+":")
	kilobytes, err := strconv.Atoi(strings.Fields(rest)[0])
	harness.Check(t, err)
	return kilobytes << 10
}

// limitGrowth returns a check that the member's memory has at no time been more than limit above what it is now.
func limitGrowth(t *testing.T, m *harness.Member, limit int) (check func()) {
	before := memory(t, m, "VmRSS")
	return func() {
		t.Helper()
		grown := memory(t, m, "VmHWM") - before
		if t.Logf("memory grew by %d MB", grown/megabyte); grown > limit {
			t.Errorf("that is over %d MB", limit/megabyte)
		}
	}
}

// underShell makes a member start through a shell script, which must end by running "$@".
func underShell(m *harness.Member, script string, wrapper ...string) {
	command := append(wrapper, "/bin/sh", "-c", script, "sh", m.Binary)
	m.Binary, m.Args = command[0], append(command[1:], m.Args...)
}

func onlyInFullRuns(t *testing.T) {
	t.Helper()
	if !harness.Full() {
		t.Skip("it takes long: set QUOIN_E2E_FULL")
	}
}

func startOne(t testing.TB, flags ...string) *harness.Member {
	return harness.Start(t, harness.Options{Flags: flags}).Members[0]
}

func await(t testing.TB, what string, holds func() bool) {
	t.Helper()
	harness.Eventually(t, what, func(context.Context) error {
		if !holds() {
			return errors.New("not yet")
		}
		return nil
	})
}
