package kv

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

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
	k := must(Load(disk, s.NewBatch(), Budget{Shared: 1 << 20}, nil))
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
	k, leases := emptyKeyspace(t)
	put := &pb.PutRequest{Key: []byte("a"), Value: make([]byte, 256)}
	if n := testing.AllocsPerRun(1000, func() { must(k.Put(put, leases, false)) }); n > 1 {
		t.Errorf("an overwrite makes %v allocations, more than its encoding", n)
	}
	get, reply := &pb.RangeRequest{Key: put.Key}, make([]byte, 0, 512)
	if n := testing.AllocsPerRun(100, func() { must(must(k.Select(get)).AppendTo(reply)) }); n > 2 {
		t.Errorf("a get makes %v allocations", n)
	}
}

func TestCopyOfTheRecentLogIsASnapshot(t *testing.T) {
	log := recentLog{first: recordID{mod: 1}, limit: 200 << 10}
	copies := map[int64]recentLog{}
	for n := int64(3); n < 9000; n++ {
		log.append(&record{fmt.Appendf(nil, "%0*d", n%100, n), numbers{recordID: recordID{n / 3, n % 3}}})
		if n%700 == 0 {
			copies[n] = log
		}
	}
	for last, c := range copies {
		if c.fullBytes > c.limit || !c.has(recordID{mod: last/3 - 200}) || last > 3000 && c.has(recordID{mod: 1}) {
			t.Fatalf("after %d changes the log has %d bytes, from %v on", last, c.fullBytes, c.first)
		}
		for from := last + 1; c.has(recordID{from / 3, from % 3}); from -= 37 {
			n := from
			c.each(recordID{from / 3, from % 3}, func(r *record) bool {
				n++
				return r.recordID == recordID{(n - 1) / 3, (n - 1) % 3} && string(r.key) == fmt.Sprintf("%0*d", (n-1)%100, n-1)
			})
			if n != last+1 {
				t.Fatalf("a read from change %d ends before %d, and not after %d", from, n, last)
			}
		}
	}
}

func TestALargeRoundTakesLittleMoreThanItsRows(t *testing.T) {
	k, leases := emptyKeyspace(t)
	for i := range manyDeletions {
		must(k.Put(&pb.PutRequest{Key: fmt.Appendf(nil, "%0500d", i), Value: make([]byte, i)}, leases, false))
	}
	// The recent log and the trees allocate too, but keep little of it.
	for _, step := range []func(){k.Write, func() { must(k.DeleteRange(&pb.DeleteRangeRequest{Key: []byte{0}, RangeEnd: []byte{0}}, false)) }} {
		before := liveHeap() - int64(k.batch.Bytes())
		step()
		if took, rows := liveHeap()-before, int64(k.batch.Bytes()); took > rows+rows/8 {
			t.Errorf("rows of %d bytes took %d", rows, took)
		}
		if err := k.batch.Commit(); err != nil {
			t.Error(err)
		}
		k.Publish(k.disk)
	}
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestARequestThatWouldHoldTooManyKeysIsRefused(t *testing.T) {
	k, leases := emptyKeyspace(t)
	k.budget.Request = 2000 * (rowOverheadBytes + 4)
	leases.Set(k.batch, lease.Lease{ID: 1, TTL: 5})
	put := func(i int) *pb.PutRequest { return &pb.PutRequest{Key: fmt.Appendf(nil, "%04d", i), Lease: 1} }
	for i := range 2001 {
		if err := k.CheckAttachment(put(i)); errors.Is(err, ErrTooManyAtOnce) != (i == 2000) {
			t.Fatalf("key %d of a lease: %v", i, err)
		}
		must(k.Put(put(i), leases, false))
	}
	if again, other := k.CheckAttachment(put(7)), k.CheckAttachment(&pb.PutRequest{Key: []byte("new"), Lease: 2}); again != nil || other != nil {
		t.Errorf("a key that the full lease has: %v; another lease: %v", again, other)
	}
	deleting := func(keys int) error {
		return k.CheckDeletions(slices.Repeat([]*pb.DeleteRangeRequest{{Key: []byte("0"), RangeEnd: put(keys).Key}}, 1+keys%3))
	}
	if fits, over := deleting(2000), deleting(2001); fits != nil || !errors.Is(over, ErrTooManyAtOnce) {
		t.Errorf("deleting as many keys as fit: %v; one more: %v", fits, over)
	}
	backward := &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}, SortOrder: pb.RangeRequest_DESCEND}
	if _, err := k.Select(backward); !errors.Is(err, ErrTooManyAtOnce) {
		t.Errorf("a sort of all: %v", err)
	}
	reply, err := k.Txn(&pb.TxnRequest{Success: []*pb.RequestOp{
		{Request: &pb.RequestOp_RequestRange{RequestRange: backward}},
		{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte("last")}}},
	}}, leases, true)
	if !errors.Is(err, ErrReplyDropped) || k.KeyCount() != 2002 {
		t.Errorf("apply must not depend on the budget, and gave %v, %v", reply, err)
	}
	if backward.Limit = 1500; must(k.Select(backward)).Len() != 1500 {
		t.Error("a sort with a limit is refused")
	}
	for k.IndexBytes() < 2*k.budget.Request {
		must(k.Put(&pb.PutRequest{Key: []byte("last")}, leases, false))
	}
	if fits, over := deleting(minAtOnce), deleting(minAtOnce+1); fits != nil || over == nil {
		t.Errorf("with an index that has taken the room of requests: %v, and for one more: %v", fits, over)
	}
}

// The worst case for a selection is that it takes every other key from its leaf.
func TestSelectMemoryIsNearWhatASelectionHolds(t *testing.T) {
	const keys = 10_000
	k, leases := emptyKeyspace(t)
	put := func(format string, first, step int) (revision int64) {
		for i := first; i < keys; i += step {
			k.StartEntry()
			must(k.Put(&pb.PutRequest{Key: fmt.Appendf(nil, format, i)}, leases, false))
		}
		return k.revision
	}
	put("long/%d"+strings.Repeat("n", 2000), 0, 5)
	even := put("short/%07d", 0, 2)
	all := put("short/%07d", 1, 2)
	grown := k.Publish(k.disk)
	put("short/%07d", 0, 2)
	changed := k.Publish(k.disk)
	const byMod, byValue = pb.RangeRequest_MOD, pb.RangeRequest_VALUE
	for name, c := range map[string]struct {
		view   *View
		prefix string
		r      *pb.RangeRequest
		most   int64
	}{
		"a list":             {changed, "short/", &pb.RangeRequest{}, 0},
		"a count":            {changed, "short/", &pb.RangeRequest{Revision: all, CountOnly: true}, 0},
		"before creations":   {grown, "short/", &pb.RangeRequest{Revision: even}, keys * 128},
		"before overwrites":  {changed, "short/", &pb.RangeRequest{Revision: all}, keys * 128},
		"a page":             {changed, "short/", &pb.RangeRequest{Revision: all, Limit: 500}, 256 << 10},
		"filtered":           {changed, "short/", &pb.RangeRequest{MaxModRevision: all}, keys * 32},
		"sorted":             {changed, "short/", &pb.RangeRequest{SortTarget: byMod}, keys * 128},
		"a lock's owner":     {changed, "short/", &pb.RangeRequest{SortTarget: byMod, Limit: 1}, 1 << 10},
		"long names, sorted": {changed, "long/", &pb.RangeRequest{SortTarget: byMod}, keys / 5 * 2200},
		"by value":           {changed, "short/", &pb.RangeRequest{SortTarget: byValue}, keys*128 + changed.budget.sortedValues()},
		"none, by value":     {changed, "other/", &pb.RangeRequest{SortTarget: byValue, Revision: all}, 0},
	} {
		c.r.Key, c.r.RangeEnd = []byte(c.prefix), []byte(c.prefix+"\xff")
		s, least := must(c.view.Select(c.r)), int64(0)
		if c.most > 0 {
			least = int64(len(s.runs)*runBytes) * 9 / 10
		}
		if !InKeyOrder(c.r) && s.Len() > minAtOnce {
			least = int64(s.held)
		}
		if got := c.view.SelectMemory(c.r); got < least || got > c.most {
			t.Errorf("%s: counted as %d bytes, want %d to %d", name, got, least, c.most)
		}
	}
}

func TestSelectMemoryCountsTheValuesThatASortHolds(t *testing.T) {
	k, leases := emptyKeyspace(t)
	for _, key := range []string{"a", "b", "c"} {
		must(k.Put(&pb.PutRequest{Key: []byte(key), Value: make([]byte, 50_000)}, leases, false))
	}
	view := k.Publish(k.disk)
	got := view.SelectMemory(&pb.RangeRequest{Key: []byte("a"), RangeEnd: []byte("d"), SortTarget: pb.RangeRequest_VALUE})
	if values := view.budget.sortedValues(); got < values || got > values+1000 {
		t.Errorf("counted as %d bytes, want about %d", got, values)
	}
}
