package state

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
)

func TestCollectWaitsForOlderViewsAndForAge(t *testing.T) {
	f := newFixture(t, Options{Linger: true})
	f.do(`put {key: "a" value: "1"}`, `put {key: "a" value: "2"}`, `compact {revision: 3}`)
	expect := func(when string, oldest int64, rows int) {
		t.Helper()
		if f.collectAll(); f.keys.OldestChange() != oldest || f.rows(pebblestore.Records) != rows {
			t.Fatalf("%s: changes from %d and %d rows, want %d and %d", when, f.keys.OldestChange(), f.rows(pebblestore.Records), oldest, rows)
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
		if _, err := v.Range(nil, req); !errors.Is(err, pebblestore.ErrClosed) || v.Revision() != 2 {
			t.Fatalf("got %v at revision %d", err, v.Revision())
		}
	})
}

// write puts n random values of a size, over that many keys.
func (f *fixture) write(n, keys, size int) {
	random := rand.NewChaCha8([32]byte{})
	for i := 0; i < n; {
		commands := make([]*command.Command, 100)
		for j := range commands {
			commands[j] = putOf(fmt.Sprintf("key-%06d", i%keys), make([]byte, size))
			must(random.Read(commands[j].GetPut().Value))
			i++
		}
		f.run(commands...)
	}
}

// The values are few and large, so the deletions are too few for Pebble to see a reason to compact.
func TestDiskSpaceReturnsByItself(t *testing.T) {
	for _, stopsMidway := range []bool{false, true} {
		f := &fixture{t: t, fs: vfs.NewMem()}
		open := func(opts pebblestore.Options) {
			f.Machine = must(Open(must(pebblestore.Open(f.fs, "", opts)), Options{}))
		}
		open(pebblestore.Options{Deterministic: stopsMidway})
		f.write(100, 5, 100<<10)
		check(t, f.store.Compact(t.Context()))
		f.do(fmt.Sprintf(`compact {revision: %d}`, f.keys.Revision()))
		if f.collectAll(); stopsMidway {
			f.stop()
			open(pebblestore.Options{})
		}
		for deadline := time.Now().Add(2 * time.Minute); f.store.DiskBytes() > 2*f.keys.Size(); time.Sleep(10 * time.Millisecond) {
			if f.collectAll(); time.Now().After(deadline) {
				t.Fatalf("the files still take %d bytes for %d", f.store.DiskBytes(), f.keys.Size())
			}
		}
		f.stop()
	}
}

func TestMemoryStaysWithinTheBudget(t *testing.T) {
	if testing.Short() {
		t.Skip("writes 30 MB")
	}
	const budget = 8 << 20
	s := must(pebblestore.Open(vfs.Default, t.TempDir(), pebblestore.Options{Deterministic: true, CacheBytes: 1 << 20}))
	defer s.Close()
	check(t, NewBuilder(s, Options{}).Finish())
	f := &fixture{t: t, Machine: must(Open(s, Options{MemoryBudget: budget}))}
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // empties the pools
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	f.write(30_000, 20_000, 1024)
	f.view(func(v *View) {
		must(v.Range(nil, &pb.RangeRequest{Key: []byte("k"), RangeEnd: []byte("l")}))
		check(t, v.Changes(0, v.Revision(), func(c kv.Change) bool { return len(must(c.Encoded())) > 0 }))
	})
	check(t, s.Flush())
	// The store is at rest and stays open, so what the heap loses with the machine is the machine's alone.
	with := heap()
	f.Close()
	f.Machine = nil
	if held := with - heap(); held < budget/2 || held > budget+1<<20 {
		t.Fatalf("with 30 MB of values the machine holds %d bytes, want about its budget of %d", held, budget)
	}
}

func TestCollectOutrunsEntriesThatAreLargerThanItsStep(t *testing.T) {
	const perEntry = 50
	f := newFixture(t, Options{CollectStep: 2})
	puts := slices.Repeat([]*command.Command{putOf("key", nil)}, perEntry)
	for range 40 {
		f.run(puts...)
		f.do(fmt.Sprintf("compact: {revision: %d}", f.keys.Revision()))
		must(f.Collect())
		if kept := f.keys.Backlog(); kept > 5*perEntry {
			t.Fatalf("%d changes are kept at revision %d", kept, f.keys.Revision())
		}
	}
}

func TestAHugeEntryMakesNoHugeStep(t *testing.T) {
	f := newFixture(t, Options{CollectStep: 1})
	puts := slices.Repeat([]*command.Command{putOf("key", nil)}, 4*maxStepGrowth)
	f.run(puts...)
	f.do(fmt.Sprintf("compact: {revision: %d}", f.keys.Revision()))
	for before := f.keys.Backlog(); f.keys.Backlog() == before; {
		must(f.Collect())
	}
	f.run(puts...)
	for range 2 {
		before := f.keys.Backlog()
		if must(f.Collect()); before-f.keys.Backlog() != 1+maxStepGrowth {
			t.Errorf("a step took %d changes", before-f.keys.Backlog())
		}
	}
}
