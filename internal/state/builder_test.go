package state

import (
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/state/lease"
)

func fillWith(t *testing.T, records []kv.Record, revision, compacted int64) func(*Builder) {
	return func(b *Builder) {
		for _, r := range records {
			check(t, b.AddRecord(r.KV, r.Revision, r.Sub, r.Tombstone))
		}
		b.Revision = revision
		b.Compacted = compacted
	}
}

func TestBuiltStateDoesNotDependOnHowFarCompactionCame(t *testing.T) {
	for seed := range uint64(5) {
		g := newGenerator(seed)
		h := drawHistory(t, g, 60)
		m := h.models[len(h.models)-1].frozen()
		m.leases = nil
		whole := newFixture(t, Options{}, fillWith(t, m.history, m.revision(), m.compacted))
		clean := newFixture(t, Options{}, fillWith(t, m.kept(), m.revision(), m.compacted))
		h.models[1], h.digests[1], h.hashes[1] = m, clean.position.Digest, clean.hash()
		whole.view(func(v *View) { h.checkView(t, g, v) })
		whole.collectAll()
		whole.view(func(v *View) { h.checkView(t, g, v) })
		checkNoGarbage(t, whole, m.kept())
	}
}

func putRecord(key string, rev, sub, create, version int64) kv.Record {
	return kv.Record{Revision: rev, Sub: sub, KV: &mvccpb.KeyValue{
		Key: []byte(key), Value: []byte("v"), CreateRevision: create, ModRevision: rev, Version: version,
	}}
}

func tombstone(key string, rev, sub int64) kv.Record {
	return kv.Record{Revision: rev, Sub: sub, Tombstone: true, KV: &mvccpb.KeyValue{Key: []byte(key)}}
}

// etcd lets some txns change a key twice, and loses the key if it compacts there.
func TestImportedRevisionMayChangeAKeyTwice(t *testing.T) {
	f := newFixture(t, Options{CollectStep: 1}, fillWith(t, []kv.Record{
		putRecord("a", 2, 0, 2, 1), tombstone("never put", 2, 1),
		tombstone("a", 3, 0), putRecord("a", 3, 1, 3, 1), putRecord("b", 3, 2, 3, 1), tombstone("b", 3, 5),
	}, 9, -1))
	for _, step := range []struct {
		command string
		rows    int
	}{{`compact {revision: 3}`, 4}, {`compact {revision: 9}`, 1}} {
		f.do(step.command)
		hash := f.hash()
		for must(f.Collect()) {
			if f.restart(); f.hash() != hash {
				t.Fatal("collecting changed the state")
			}
			f.collectAll()
		}
		f.expect(`key: "a" range_end: "z"`, `count: 1 kvs {key: "a" value: "v" create_revision: 3 mod_revision: 3 version: 1}`)
		if got := f.rows(pebblestore.Records); got != step.rows {
			t.Fatalf("after %s: %d records, want %d", step.command, got, step.rows)
		}
	}
}

func TestBuilderRefusesWhatEtcdCannotHaveWritten(t *testing.T) {
	f := newFixture(t, Options{})
	for name, r := range map[string]kv.Record{
		"repeated":       putRecord("a", 5, 1, 5, 1),
		"older":          putRecord("a", 4, 2, 4, 1),
		"no key":         tombstone("", 6, 0),
		"no version":     putRecord("a", 6, 0, 6, 0),
		"created later":  putRecord("a", 6, 0, 7, 1),
		"vast revision":  tombstone("a", kv.MaxRevision+1, 0),
		"other revision": {Revision: 7, KV: putRecord("a", 6, 0, 6, 1).KV},
	} {
		b := NewBuilder(f.store, Options{})
		check(t, b.AddRecord(putRecord("a", 5, 1, 5, 1).KV, 5, 1, false))
		if b.AddRecord(r.KV, r.Revision, r.Sub, r.Tombstone) == nil {
			t.Errorf("%s: accepted", name)
		}
	}
	if NewBuilder(f.store, Options{}).AddLease(lease.Lease{ID: 1, TTL: -1}) == nil {
		t.Error("a negative TTL was accepted")
	}
}
