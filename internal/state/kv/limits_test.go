package kv

import (
	"errors"
	"fmt"
	"runtime"
	"testing"
	"unsafe"

	"github.com/cockroachdb/pebble/v2/vfs"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/lease"
)

// Most of this package is tested through package state, against a model.

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func emptyKeyspace(t *testing.T) (*Keyspace, *lease.Table) {
	s := must(pebblestore.Open(vfs.NewMem(), "", pebblestore.Options{Deterministic: true}))
	disk := must(s.Snapshot())
	t.Cleanup(func() {
		if err := errors.Join(disk.Close(), s.Close()); err != nil {
			t.Error(err)
		}
	})
	k := must(Load(disk, s.NewBatch(), 1<<20))
	k.StartEntry()
	return k, must(lease.Load(disk))
}

func TestEntryThatWouldWriteTooMuchIsRefused(t *testing.T) {
	k, leases := emptyKeyspace(t)
	leases.Set(k.batch, lease.Lease{ID: 1, TTL: 5})
	for _, key := range []string{"a", "b", "c"} {
		must(k.Put(&pb.PutRequest{Key: []byte(key), Value: make([]byte, 1000), Lease: 1}, leases, false))
	}
	again := &pb.PutRequest{Key: []byte("a"), IgnoreValue: true}
	all := &pb.DeleteRangeRequest{Key: []byte("a"), RangeEnd: []byte{0}}
	k.allowance = 2 * (1 + rowOverheadBytes)

	_, putErr := k.Put(again, leases, true)
	_, deleteErr := k.DeleteRange(all, true)
	_, txnErr := k.Txn(&pb.TxnRequest{Success: []*pb.RequestOp{
		{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte("0")}}},
		{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: all}},
	}}, leases, true)
	for i, err := range []error{putErr, deleteErr, txnErr, k.DeleteLeased(1)} {
		if !errors.Is(err, ErrWriteTooLarge) || k.revision != 4 {
			t.Errorf("command %d: got %v at revision %d", i, err, k.revision)
		}
	}
	if resp := must(k.DeleteRange(&pb.DeleteRangeRequest{Key: []byte("b"), RangeEnd: []byte{0}}, true)); resp.Deleted != 2 {
		t.Errorf("a deletion that just fits: %v", resp)
	}
}

func TestCostOfTheHotPaths(t *testing.T) {
	if size := unsafe.Sizeof(record{}); size > 64 {
		t.Errorf("a record takes %d bytes", size)
	}
	k, leases := emptyKeyspace(t)
	put := &pb.PutRequest{Key: []byte("a"), Value: make([]byte, 256)}
	if n := testing.AllocsPerRun(1000, func() { must(k.Put(put, leases, false)) }); n > 2 {
		t.Errorf("an overwrite makes %v allocations, more than the record and its encoding", n)
	}
	get, reply := &pb.RangeRequest{Key: put.Key}, make([]byte, 0, 512)
	if n := testing.AllocsPerRun(100, func() { must(must(k.Select(get)).AppendTo(reply)) }); n > 2 {
		t.Errorf("a get makes %v allocations", n)
	}
}

func TestCopyOfTheLogIsASnapshot(t *testing.T) {
	var log recordLog
	var copies []recordLog
	for rev := range int64(5 * logChunk) {
		log.append(&record{mod: rev / 2 * 2})
		if rev%300 == 299 {
			copies = append(copies, log)
			log.dropFirst(200)
		}
	}
	for n, c := range copies {
		for i := 0; i < c.len(); i += 2 {
			rev := int64(200*n + i)
			if c.at(i).mod != rev || c.search(rev) != i || c.search(rev+1) != i+2 {
				t.Fatalf("copy %d has revision %d at %d, and finds it at %d", n, c.at(i).mod, i, c.search(rev))
			}
		}
	}
}

func TestALargeRoundTakesLittleMoreThanItsRows(t *testing.T) {
	k, leases := emptyKeyspace(t)
	for i := range 1000 {
		must(k.Put(&pb.PutRequest{Key: fmt.Appendf(nil, "%05000d", i), Value: make([]byte, i)}, leases, false))
	}
	must(k.DeleteRange(&pb.DeleteRangeRequest{Key: []byte{0}, RangeEnd: []byte{0}}, false))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	k.Write()
	runtime.ReadMemStats(&after)
	if took, rows := after.TotalAlloc-before.TotalAlloc, uint64(k.batch.Bytes()); took > rows+rows/8 {
		t.Errorf("rows of %d bytes took %d", rows, took)
	}
	if err := k.batch.Commit(); err != nil {
		t.Error(err)
	}
}
