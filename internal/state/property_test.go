package state

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
)

var seeds = flag.Uint64("seeds", 24, "how many random histories to try")

// history is a random log, and what must be true after each of its entries. All is indexed by Raft index.
type history struct {
	entries []*raftpb.Entry
	results [][]Result
	models  []*model
	// These come from a machine that applies one entry at a time, and never restarts or collects.
	digests, hashes []uint64
}

func drawHistory(t *testing.T, g *generator, length int) *history {
	plain, m := newFixture(t, Options{}), newModel()
	h := &history{
		entries: make([]*raftpb.Entry, 2), results: make([][]Result, 2), models: []*model{nil, m.frozen()},
		digests: []uint64{0, plain.position.Digest}, hashes: []uint64{0, plain.hash()},
	}
	for range length {
		var commands []*command.Command
		var results []Result
		for range 1 + g.IntN(3) {
			g.revision, g.compacted = m.revision(), m.compacted
			c := g.command()
			resp, err := m.apply(c)
			commands, results = append(commands, c), append(results, Result{resp, err})
		}
		h.entries = append(h.entries, entryOf(uint64(len(h.entries)), plain.entryHeader(), commands...))
		h.results, h.models = append(h.results, results), append(h.models, m.frozen())
		h.digests, h.hashes = append(h.digests, plain.run(commands...).Digest), append(h.hashes, plain.hash())
	}
	return h
}

// The machine agrees with the model, whatever the batching, the budget, the collecting, the crashes, the saved indexes
// and the snapshots.
func TestMachineFollowsModel(t *testing.T) {
	n := *seeds
	if testing.Short() {
		n = 4
	}
	for seed := range n {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			g := newGenerator(seed)
			h := drawHistory(t, g, 120)
			f := newFixture(t, g.options())
			var held []*View
			release := func() {
				for _, v := range held {
					h.checkView(t, g, v)
					v.Release()
				}
				held = nil
			}
			for int(f.position.Index) < len(h.entries)-1 {
				h.applyBatch(t, f, 1+g.IntN(6))
				f.view(func(v *View) { h.checkView(t, g, v) })
				for range g.IntN(4) {
					f.Age()
					must(f.Collect())
				}
				switch g.IntN(16) {
				case 0, 1:
					held = append(held, f.View())
				case 2, 3, 4:
					release()
				case 5:
					check(t, f.store.Flush())
				case 6, 9, 10:
					f.saveIndex()
				case 7, 11:
					release()
					check(t, f.store.Flush())
					f.reopen(g.options())
				case 8:
					if release(); g.oneIn(3) {
						f.reopen(g.options())
					} else {
						f.replaceBySnapshot(g.options())
					}
				}
			}
			release()
			for range 3 {
				f.Age()
				f.collectAll()
			}
			f.view(func(v *View) { h.checkView(t, g, v) })
			checkNoGarbage(t, f, h.models[f.position.Index].kept())
		})
	}
}

// checkNoGarbage looks at the disk, and at the memory by comparing it with what a restart loads.
func checkNoGarbage(t *testing.T, f *fixture, kept []kv.Record) {
	values := slices.DeleteFunc(slices.Clone(kept), func(r kv.Record) bool { return len(r.KV.Value) == 0 })
	if r, v := f.rows(pebblestore.Records), f.rows(pebblestore.Values); r != len(kept) || v != len(values) {
		t.Fatalf("the disk has %d records and %d values, want %d and %d", r, v, len(kept), len(values))
	}
	held := func() string {
		return fmt.Sprintf("%d records, keys %+v", f.keys.RecordCount(), f.keys.Extent([]byte{0}, []byte{0}, kv.MaxRevision))
	}
	before := held()
	f.saved = nil
	if f.restart(); held() != before {
		t.Fatalf("the index had %s, and %s after a restart", before, held())
	}
}

func (f *fixture) replaceBySnapshot(opts Options) {
	var stream bytes.Buffer
	f.view(func(v *View) {
		snap := v.Snapshot()
		must(snap.WriteTo(&stream))
		check(f.t, snap.Close())
	})
	f.fs, f.saved = vfs.NewCrashableMem(), nil
	check(f.t, pebblestore.Import(f.fs, "", testStore, &stream))
	f.reopen(opts)
}

func (h *history) applyBatch(t *testing.T, f *fixture, n int) {
	next := int(f.position.Index) + 1
	for _, o := range must(f.Apply(h.entries[next:min(next+n, len(h.entries))])).Entries {
		if o.Digest != h.digests[o.Index] {
			t.Fatalf("entry %d gave another digest", o.Index)
		}
		for i, want := range h.results[o.Index] {
			got := o.Results[i]
			if !errors.Is(got.Err, want.Err) {
				t.Fatalf("entry %d, command %d: got %v, want %v", o.Index, i, got.Err, want.Err)
			}
			if f.opts.Member != self+1 {
				same(t, fmt.Sprintf("entry %d, command %d", o.Index, i), got.Response, want.Response)
			}
		}
	}
}

func (h *history) checkView(t *testing.T, g *generator, v *View) {
	m := h.models[v.Index()]
	g.revision, g.compacted = m.revision(), m.compacted
	got := fmt.Sprint(v.Revision(), v.Compacted(), v.Size(), v.KeyCount(), v.LeaseCount(), v.Digest(), must(v.Hash(t.Context())))
	want := fmt.Sprint(m.revision(), m.compacted, m.size(), len(m.revisions[m.revision()]), len(m.leases), h.digests[v.Index()], h.hashes[v.Index()])
	if got != want {
		t.Fatalf("at index %d: got %s, want %s", v.Index(), got, want)
	}
	for _, id := range slices.Sorted(maps.Keys(m.leases)) {
		if got := slices.Collect(v.LeaseKeys(id)); !slices.EqualFunc(got, m.leaseKeys(id), bytes.Equal) {
			t.Fatalf("lease %d holds %q, want %q", id, got, m.leaseKeys(id))
		}
	}
	var sizes, wantSizes []any
	for key, size := range v.Sizes([]byte("k1")) {
		if size.Keys > 0 {
			sizes = append(sizes, string(key), int(size.Current))
		}
	}
	for _, x := range m.keys([]byte("k1"), []byte("k2"), m.revision()) {
		wantSizes = append(wantSizes, string(x.Key), len(x.Key)+len(x.Value))
	}
	if used := v.Usage(""); used.Bytes != v.Size() || used.Keys != int64(v.KeyCount()) {
		t.Fatalf("all keys use %+v, and the size is %d", used, v.Size())
	}
	if !slices.Equal(sizes, wantSizes) {
		t.Fatalf("got sizes %v, want %v", sizes, wantSizes)
	}
	for range 8 {
		checkRange(t, v, m, g.read())
	}
	txn := g.txn(2, false)
	gotTxn, err := readTxn(v, nil, txn)
	if wantTxn, wantErr := m.txn(txn); !errors.Is(err, wantErr) {
		t.Fatalf("%v: got %v, want %v", txn, err, wantErr)
	} else if err == nil {
		same(t, txn, gotTxn, wantTxn)
	}
	rev := max(g.anyRevision(), 1)
	if got, err := v.HashKV(t.Context(), rev); !errors.Is(err, m.checkRevision(rev)) || err == nil && got.Hash != m.hashKV(rev) {
		t.Fatalf("HashKV at %d: got %v, %v", rev, got, err)
	}
	var records []kv.Record
	check(t, v.Records(func(r kv.Record) error { records = append(records, r); return nil }))
	if !slices.EqualFunc(records, m.kept(), func(a, b kv.Record) bool {
		return a.Revision == b.Revision && a.Sub == b.Sub && a.Tombstone == b.Tombstone && proto.Equal(a.KV, b.KV)
	}) {
		t.Fatalf("got records %v, want %v", records, m.kept())
	}
	checkChanges(t, v, m, pick(g, v.OldestChange(), g.anyRevision()), g.anyRevision())
}

func checkRange(t *testing.T, v *View, m *model, req *pb.RangeRequest) {
	got, err := v.Range(nil, req)
	want, wantErr := m.read(req)
	if !errors.Is(err, wantErr) {
		t.Fatalf("%v: got %v, want %v", req, err, wantErr)
	} else if err != nil {
		return
	}
	same(t, req, got, want)

	s := must(v.Select(nil, req))
	var encoded []byte
	for part := range s.Chunks(200) {
		before := len(encoded)
		encoded = must(part.AppendTo(encoded))
		if n := len(encoded) - before; n != part.Size() || n > 200 && part.Len() > 1 {
			t.Fatalf("%v: a part of %d keys has %d bytes, and says %d", req, part.Len(), n, part.Size())
		}
	}
	if !bytes.Equal(encoded, must(proto.Marshal(&pb.RangeResponse{Kvs: want.Kvs}))) || len(encoded) != s.Size() {
		t.Fatalf("%v: the encoding is not protobuf's", req)
	}
}

func checkChanges(t *testing.T, v *View, m *model, from, to int64) {
	want := slices.DeleteFunc(slices.Clone(m.history), func(r kv.Record) bool { return r.Revision < from || r.Revision > to })
	err := v.Changes(from, to, func(c kv.Change) bool {
		r := want[0]
		want = want[1:]
		record, prev := r.KV, m.revisions[r.Revision-1][string(r.KV.Key)]
		if r.Tombstone {
			record = &mvccpb.KeyValue{Key: r.KV.Key, ModRevision: r.Revision}
		}
		if c.Revision() != r.Revision || c.Sub() != r.Sub || c.Deleted() != r.Tombstone {
			t.Fatalf("change %d.%d is not %v", c.Revision(), c.Sub(), r)
		}
		if r.Revision == v.OldestChange() {
			prev = nil
		}
		same(t, "change", must(c.KeyValue()), record)
		if !bytes.Equal(must(c.Encoded()), must(proto.Marshal(record))) || c.Size() != proto.Size(record) ||
			!bytes.Equal(must(c.PrevEncoded()), must(proto.Marshal(prev))) || c.PrevSize() != proto.Size(prev) {
			t.Fatalf("change %d.%d: the encoding is not protobuf's", c.Revision(), c.Sub())
		}
		return true
	})
	switch {
	case v.OldestChange() > v.Compacted():
		t.Fatalf("changes start at %d, after the compaction at %d", v.OldestChange(), v.Compacted())
	case from < v.OldestChange() != errors.Is(err, kv.ErrCompacted), err == nil && len(want) > 0:
		t.Fatalf("changes from %d: got %v, with %d missing", from, err, len(want))
	}
}

// This is for the race detector above all.
func TestViewsStayTrueBesideApply(t *testing.T) {
	h := drawHistory(t, newGenerator(7), 200)
	f := newFixture(t, Options{MemoryBudget: 4000, CollectStep: 2})
	var readers sync.WaitGroup
	turns := make(chan uint64)
	for range 3 {
		readers.Go(func() {
			for seed := range turns {
				f.view(func(v *View) { h.checkView(t, newGenerator(seed), v) })
			}
		})
	}
	for int(f.position.Index) < len(h.entries)-1 && !t.Failed() {
		turns <- f.position.Index
		h.applyBatch(t, f, 1)
		f.collectAll()
	}
	close(turns)
	readers.Wait()
}
