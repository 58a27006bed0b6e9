package state

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/command"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/store"
)

func TestCollectWaitsForOlderViewsAndForAge(t *testing.T) {
	f := newFixture(t, Options{Linger: true})
	f.do(`put {key: "a" value: "1"}`, `put {key: "a" value: "2"}`, `compact {revision: 3}`)
	expect := func(when string, oldest int64, rows int) {
		t.Helper()
		if f.collectAll(); f.keys.OldestChange() != oldest || f.rows(store.Records) != rows {
			t.Fatalf("%s: changes from %d and %d rows, want %d and %d", when, f.keys.OldestChange(), f.rows(store.Records), oldest, rows)
		}
	}
	f.Age()
	expect("after one Age", -1, 2)
	old := f.View()
	f.Age()
	expect("under an old view", 3, 2)
	old.Release()
	expect("at last", 3, 1)
}

func TestViewOfAClosedMachineHasNoDisk(t *testing.T) {
	f := newFixture(t, Options{MemoryBudget: 1})
	f.do(`put {key: "a" value: "1"}`)
	before := f.View()
	defer before.Release()
	f.Close()
	check(t, f.store.Close())
	req := &pb.RangeRequest{Key: []byte("a")}
	must(before.Range(nil, req))
	f.view(func(v *View) {
		if _, err := v.Range(nil, req); !errors.Is(err, store.ErrClosed) || v.Revision() != 2 {
			t.Fatalf("got %v at revision %d", err, v.Revision())
		}
	})
}

// write puts n random values of 1 KiB, over that many keys.
func (f *fixture) write(n, keys int) {
	random := rand.NewChaCha8([32]byte{})
	for i := 0; i < n; {
		commands := make([]*command.Command, 100)
		for j := range commands {
			commands[j] = putOf(fmt.Sprintf("key-%06d", i%keys), make([]byte, 1024))
			must(random.Read(commands[j].GetPut().Value))
			i++
		}
		f.run(commands...)
	}
}

func TestDiskSpaceReturnsByItself(t *testing.T) {
	s := must(store.Open(vfs.NewMem(), "", store.Options{MemTableBytes: 2 << 20}))
	check(t, NewBuilder(s, Options{}).Finish())
	f := &fixture{t: t, Machine: must(Open(s, Options{}))}
	defer f.stop()
	f.write(30_000, 1000)
	check(t, s.Flush())
	full := s.DiskBytes()
	f.do(fmt.Sprintf(`compact {revision: %d}`, f.keys.Revision()))
	if size := f.keys.Size(); size != 1000*(10+1024) {
		t.Fatalf("size is %d", size)
	}
	for deadline := time.Now().Add(2 * time.Minute); s.DiskBytes() > full/5; time.Sleep(10 * time.Millisecond) {
		if f.collectAll(); time.Now().After(deadline) {
			t.Fatalf("the files went from %d to only %d bytes", full, s.DiskBytes())
		}
	}
}

func TestMemoryStaysWithinTheBudget(t *testing.T) {
	const budget = 8 << 20
	s := must(store.Open(vfs.Default, t.TempDir(), store.Options{MemTableBytes: 1 << 20, CacheBytes: 1 << 20}))
	check(t, NewBuilder(s, Options{}).Finish())
	f := &fixture{t: t, Machine: must(Open(s, Options{MemoryBudget: budget}))}
	defer f.stop()
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // empties the pools
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	f.write(30_000, 20_000)
	f.view(func(v *View) {
		must(v.Range(nil, &pb.RangeRequest{Key: []byte("k"), RangeEnd: []byte("l")}))
		check(t, v.Changes(0, v.Revision(), func(c kv.Change) bool { return len(must(c.Encoded())) > 0 }))
	})
	check(t, s.Flush())
	if grown := heap() - before; grown > budget+6<<20 { // the rest is the store's
		t.Fatalf("30 MB of values grew the heap by %d bytes", grown)
	}
}
