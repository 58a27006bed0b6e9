package kv

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/lease"
	"github.com/quoinkv/quoin/internal/state/quota"
)

// fixture is a keyspace with its store, for more keys than one leaf holds.
type fixture struct {
	*Keyspace
	t      testing.TB
	store  *pebblestore.Store
	leases *lease.Table
}

func newFixture(t testing.TB) *fixture {
	b := &fixture{t: t, store: must(pebblestore.Open(vfs.NewMem(), "", pebblestore.Options{Deterministic: true}))}
	b.load(nil)
	b.leases = must(lease.Load(b.disk))
	for id := range int64(3) {
		b.leases.Set(b.batch, lease.Lease{ID: id + 1, TTL: 5})
	}
	t.Cleanup(func() { b.check(errors.Join(b.disk.Close(), b.store.Close())) })
	return b
}

func (b *fixture) check(err error) {
	if b.t.Helper(); err != nil {
		b.t.Fatal(err)
	}
}

func (b *fixture) load(saved *SavedIndex) {
	if b.Keyspace != nil {
		b.check(b.disk.Close())
	}
	b.Keyspace = must(Load(must(b.store.Snapshot()), b.store.NewBatch(), Budget{Shared: 256 << 10}, saved))
	b.StartEntry()
}

func (b *fixture) commit() *View {
	b.Write()
	b.check(errors.Join(b.batch.Commit(), b.disk.Close()))
	b.StartEntry()
	return b.Publish(must(b.store.Snapshot()))
}

func (b *fixture) put(key string, valueBytes int, lease int64) {
	must(b.Put(&pb.PutRequest{Key: []byte(key), Value: make([]byte, valueBytes), Lease: lease}, b.leases, false))
}

var owner = Owner{Incarnation: 1<<63 + 5, Generation: 2}

func (b *fixture) save() []byte {
	var file bytes.Buffer
	b.check(b.commit().SavedIndex().Write(&file, owner))
	return file.Bytes()
}

func (b *fixture) fit(file []byte) (*SavedIndex, error) {
	saved, err := ReadSavedIndex(bytes.NewReader(file), int64(len(file)), owner)
	if err != nil {
		return nil, err
	}
	return saved, saved.Fit(b.disk)
}

func (b *fixture) scrub() error { return b.commit().Scrub(b.t.Context(), func([]byte) {}, false) }

// past is the model of a keyspace: the revision and the lease of each live key, at some revisions.
type past map[int64]map[string][2]int64

func (p past) check(t *testing.T, v *View, from, to string) {
	t.Helper()
	type entry struct {
		key string
		put [2]int64
	}
	revisions := slices.Sorted(maps.Keys(p))
	for _, rev := range []int64{revisions[0], revisions[len(revisions)/2], v.revision} {
		keys := p[rev]
		var want, got []entry
		for key, put := range keys {
			if key >= from && key < to {
				want = append(want, entry{key, put})
			}
		}
		slices.SortFunc(want, func(a, b entry) int { return strings.Compare(a.key, b.key) })
		req := &pb.RangeRequest{Key: []byte(from), RangeEnd: []byte(to), Revision: rev, Limit: 150}
		for more := true; more; {
			page := must(v.Select(req))
			if int(page.Count) != len(want)-len(got) {
				t.Fatalf("%v counts %d, want %d", req, page.Count, len(want)-len(got))
			}
			for _, kv := range must(page.KeyValues()) {
				got, req.Key = append(got, entry{string(kv.Key), [2]int64{kv.ModRevision, kv.Lease}}), append(bytes.Clone(kv.Key), 0)
			}
			more = page.More
		}
		if !slices.Equal(got, want) {
			t.Fatalf("at revision %d, from %s to %s:\n got %v\nwant %v", rev, from, to, got, want)
		}
	}
}

func TestManyKeysFollowAModelThroughDeletionsCompactionsAndSavedIndexes(t *testing.T) {
	for seed := range uint64(2) {
		r, b := rand.New(rand.NewPCG(seed, 4)), newFixture(t)
		name := func(n int) string { return fmt.Sprintf("/pods/%d/name-%05d", n/1000, n) }
		now, history, outdated := map[string][2]int64{}, past{}, 0
		var file []byte
		for round := range 100 {
			for range r.IntN(400) {
				key, lease := name(r.IntN(5000)), max(r.Int64N(8)-4, 0)
				b.put(key, r.IntN(30), lease)
				now[key] = [2]int64{b.revision, lease}
			}
			first := r.IntN(5000)
			from, to := name(first), name(min(first+r.IntN(1500), 5000))
			switch r.IntN(10) {
			case 0, 1:
				must(b.DeleteRange(&pb.DeleteRangeRequest{Key: []byte(from), RangeEnd: []byte(to)}, false))
				maps.DeleteFunc(now, func(key string, _ [2]int64) bool { return key >= from && key < to })
			case 2:
				b.check(b.DeleteLeased(2))
				maps.DeleteFunc(now, func(_ string, put [2]int64) bool { return put[1] == 2 })
			case 3:
				b.SetQuota(quota.Limit{Prefix: from[:6+r.IntN(2)], Keys: r.Int64N(3)}, nil)
			case 4, 5:
				if revisions := slices.Sorted(maps.Keys(history)); len(revisions) > 0 && revisions[len(revisions)/2] > b.compacted {
					b.check(b.Compact(revisions[len(revisions)/2]))
					maps.DeleteFunc(history, func(rev int64, _ map[string][2]int64) bool { return rev < b.compacted })
				}
			case 6:
				if r.IntN(3) == 0 {
					file = b.save()
				}
			}
			history[b.revision] = maps.Clone(now)
			if b.commit(); !b.HasGarbage() {
				b.RaiseFloor(b.compacted)
			}
			b.Collect(r.IntN(1000))
			if b.commit(); round%7 == 0 {
				var saved *SavedIndex
				if file != nil && round%21 != 0 {
					if saved = must(b.fit(file)); !saved.Progress().Leads(b.compacted) {
						outdated++
					}
				}
				b.load(saved)
			}
			if history.check(t, b.commit(), name(r.IntN(first+1)), to); round%4 == 0 {
				b.check(b.scrub())
			}
		}
		must(b.DeleteRange(&pb.DeleteRangeRequest{Key: []byte("/"), RangeEnd: []byte("0")}, false))
		b.Raise(b.revision + 1)
		for b.RaiseFloor(b.compacted); b.HasGarbage(); b.commit() {
			b.Collect(1000)
		}
		b.check(b.disk.Scan(pebblestore.Records, func(id, _ []byte) error { return fmt.Errorf("record %x is left", id) }))
		if b.IndexBytes() != 0 || b.DeletedBytes() != 0 || b.Size() != 0 || b.RecordCount() != 0 || outdated == 0 {
			t.Errorf("no keys take %d bytes of index, %d of quota and %d records; %d saved indexes were older than a compaction",
				b.IndexBytes(), b.Size(), b.RecordCount(), outdated)
		}
	}
}

func filled(t *testing.T, prefix string) *fixture {
	b := newFixture(t)
	for i := range 3000 {
		b.put(fmt.Sprint(prefix, i%2000), 3, int64(i%2))
	}
	b.commit()
	return b
}

func TestADamagedSavedIndexIsRefused(t *testing.T) {
	b := filled(t, "/a/")
	file := b.save()
	for at := 0; at < len(file); at += 1 + at/16 {
		flipped := bytes.Clone(file)
		flipped[at] ^= 0x10
		for _, bad := range [][]byte{flipped, file[:at]} {
			if _, err := b.fit(bad); err == nil {
				t.Fatalf("damage at byte %d of %d goes unseen", at, len(file))
			}
		}
	}
	must(b.fit(file))
}

func TestASavedIndexFitsNoOtherStore(t *testing.T) {
	own, twin := filled(t, "/a/"), filled(t, "/a/")
	refused := func(why string, b *fixture, file []byte) {
		t.Helper()
		b.commit()
		if _, err := b.fit(file); err == nil {
			t.Errorf("it fits %s", why)
		}
	}
	first := own.save()
	must(twin.fit(first))
	for _, other := range []Owner{{7, owner.Generation}, {owner.Incarnation, 3}} {
		if _, err := ReadSavedIndex(bytes.NewReader(first), int64(len(first)), other); err == nil {
			t.Errorf("%v takes the index of %v", other, owner)
		}
	}
	refused("other keys", filled(t, "/b/"), first)

	own.put("/a/1", 1, 0)
	refused("an earlier store", twin, own.save())
	twin.put("/a/2", 1, 0)
	refused("a fork", twin, own.save())

	own, twin = filled(t, "/a/"), filled(t, "/a/")
	own.check(errors.Join(own.Compact(2500), twin.Compact(2500)))
	own.RaiseFloor(2500)
	own.Collect(100)
	refused("a store that has what it takes for collected", twin, own.save())

	twin.put("/a/1", 1, 0)
	twin.Raise(twin.revision + 1)
	refused("that store after a later compaction", twin, own.save())
	other := filled(t, "/b/")
	other.Raise(other.revision + 1)
	refused("other keys after a compaction", other, first)
}

func TestASavedIndexForgetsTheKeysWhoseTombstonesAreGone(t *testing.T) {
	b := newFixture(t)
	for i := range 9000 { // several pages of them
		b.put(fmt.Sprintf("/%d/%016x", i%3, uint64(i)*0x9e3779b97f4a7c15), 3, int64(i%2))
	}
	file := b.save()
	must(b.DeleteRange(&pb.DeleteRangeRequest{Key: []byte("/0/"), RangeEnd: []byte("/2/")}, false))
	b.Raise(b.revision + 1)
	for b.RaiseFloor(b.compacted); b.HasGarbage(); b.commit() {
		b.Collect(1000)
	}
	want := b.index
	b.load(must(b.fit(file)))
	if b.check(b.scrub()); b.KeyCount() != 3000 || b.records != want.records || b.liveKeyBytes != want.liveKeyBytes || b.liveValueBytes != want.liveValueBytes {
		t.Errorf("%d keys, in %+v; want 3000, in %+v", b.KeyCount(), b.index, want)
	}
}

func TestTheScrubComparesAllOfTheIndexWithTheStore(t *testing.T) {
	key := []byte("/a/501") // written twice, with a lease
	for name, spoil := range map[string]func(*Keyspace){
		"a key is missing":    func(k *Keyspace) { k.live.Remove(new(k.live.Find(key))) },
		"a key is added":      func(k *Keyspace) { k.live.Set(new(k.live.Find([]byte("x"))), []byte("x"), k.live.Find(key).Value, 0) },
		"a version differs":   func(k *Keyspace) { setNumbers(k, key, func(n *numbers) { n.version++ }) },
		"a past is missing":   func(k *Keyspace) { setNumbers(k, key, func(n *numbers) { n.undo = 0 }) },
		"a lease lacks a key": func(k *Keyspace) { k.reattach(key, 1, 0) },
		"the wrong lease":     func(k *Keyspace) { k.reattach(key, 1, 2) },
	} {
		b := filled(t, "/a/")
		b.check(b.scrub())
		if spoil(b.Keyspace); !errors.Is(b.scrub(), pebblestore.ErrDamaged) {
			t.Errorf("%s, and the scrub passes", name)
		}
	}
}

func setNumbers(k *Keyspace, key []byte, change func(*numbers)) {
	at := k.locate(key)
	change(&at.newest)
	k.live.Set(&at.live, key, at.newest.pack(nil), 0)
}

func BenchmarkDeleteAMillionKeys(b *testing.B) {
	for b.Loop() {
		b.StopTimer()
		k := newFixture(b)
		for i := range 1_000_000 {
			if k.put(fmt.Sprintf("/registry/pods/team-%03d/frontend-7d9f8c6b54-%08x", i%1000, uint32(i)*0x9e3779b1), 0, 0); i%10_000 == 0 {
				k.commit()
			}
		}
		k.commit()
		k.check(k.store.Flush())
		b.StartTimer()
		must(k.DeleteRange(&pb.DeleteRangeRequest{Key: []byte("/"), RangeEnd: []byte("0")}, false))
		k.commit()
	}
}

func TestACountAtAnOldRevisionIsForeseenToPassTheDeletedKeys(t *testing.T) {
	b := filled(t, "/a/")
	must(b.DeleteRange(&pb.DeleteRangeRequest{Key: []byte("/"), RangeEnd: []byte("0")}, false))
	if e := b.commit().Extent([]byte("/"), []byte("0"), b.revision-1); e.Turnover != 2000 {
		t.Errorf("got %+v", e)
	}
}

func TestARestartMakesNoCompactionCountTheQuotasAgain(t *testing.T) {
	b := newFixture(t)
	b.SetQuota(quota.Limit{Prefix: "/a/", Keys: 5}, nil)
	b.put("/a/1", 1, 0)
	b.put("/a/1", 1, 0)
	for _, saved := range []*SavedIndex{must(b.fit(b.save())), nil} {
		if b.load(saved); b.quotasSince > b.uncompacted {
			t.Errorf("the undo log names quotas from %d on, and begins at %d", b.quotasSince, b.uncompacted)
		}
	}
}

func TestABulkLoadEvictsNoValueThatIsBeingRead(t *testing.T) {
	b := filled(t, "/hot/")
	b.load(nil)
	hot := &pb.RangeRequest{Key: []byte("/hot/10"), RangeEnd: []byte("/hot/11")}
	must(must(b.commit().Select(hot)).KeyValues())
	for i := range 5000 {
		if b.put(fmt.Sprint("/load/", i), 100, 0); i%100 == 0 {
			b.commit()
		}
	}
	v := b.commit()
	last := &pb.RangeRequest{Key: []byte("/load/4999")}
	if must(v.Select(hot)).OnDisk() || must(v.Select(last)).OnDisk() || !must(v.Select(&pb.RangeRequest{Key: []byte("/load/1")})).OnDisk() {
		t.Error("the values that were read and the last that were written should be cached, and no others")
	}
}
