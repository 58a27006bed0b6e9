package state

import (
	"errors"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// withKeys gives a first state some of each kind of history.
func withKeys(b *Builder) {
	for _, r := range []kv.Record{
		putRecord("k0", 2, 0, 2, 1), putRecord("k1", 2, 1, 2, 1), putRecord("k0", 3, 0, 2, 2), tombstone("k1", 4, 0), putRecord("k2", 5, 0, 5, 1),
	} {
		if err := b.AddRecord(r.KV, r.Revision, r.Sub, r.Tombstone); err != nil {
			panic(err)
		}
	}
	b.Compacted = 3
}

// FuzzApply sends any commands through two unlike machines, which must survive them, agree, and load again.
func FuzzApply(f *testing.F) {
	entries, _ := recordedLog(f, level1Log)
	var seed command.Entry
	for i, e := range entries {
		if e.GetType() == raftpb.EntryNormal {
			check(f, proto.UnmarshalOptions{Merge: true}.Unmarshal(e.GetData(), &seed))
		}
		if i%8 == 7 {
			f.Add(must(proto.Marshal(&seed)))
			seed.Reset()
		}
	}
	f.Add(must(proto.Marshal(parse(&seed, `commands {member_change {kind: ADD_LEARNER id: 2 peer_urls: "http://b:1"}}`))))

	f.Fuzz(func(t *testing.T, data []byte) {
		var in command.Entry
		if (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, &in) != nil {
			return
		}
		a, b := newFixture(t, Options{}, withKeys), newFixture(t, Options{Member: self + 1, MemoryBudget: 1}, withKeys)
		a.quota = in.QuotaBytes
		for _, c := range in.Commands {
			if _, err := command.Encode(c); err != nil {
				continue
			}
			entry := []*raftpb.Entry{entryOf(a.position.Index+1, a.entryHeader(), c)}
			_, err := a.Apply(entry)
			if _, unreadable := errors.AsType[*command.UnreadableError](err); unreadable && c.GetSetLevel() != nil {
				continue
			}
			check(t, err)
			must(b.Apply(entry))
			b.collectAll()
			a.view(func(v *View) { _, _ = readTxn(v, c.Caller, c.GetTxn()) })
		}
		if b.restart(); a.position != b.position || a.hash() != b.hash() {
			t.Fatal("the machines disagree")
		}
	})
}

// FuzzRows puts any row in the store. Loading may refuse it, but nothing may panic.
func FuzzRows(f *testing.F) {
	tables := append([]pebblestore.Table{pebblestore.Revisions, pebblestore.Records, pebblestore.Values}, pebblestore.SmallTables[:]...)
	source := newFixture(f, Options{}, withKeys)
	source.do(`lease_grant {ID: 1 TTL: 5}`, `auth {role_add {name: "r"}}`, `auth {user_add {user: "u" id: 1}}`)
	source.view(func(v *View) {
		for i, table := range tables {
			check(f, v.disk.Scan(table, func(key, row []byte) error {
				f.Add(uint8(i), append([]byte{}, key...), append([]byte{}, row[:len(row)/2]...))
				f.Add(uint8(i), append([]byte{}, key...), append([]byte{}, row...))
				return nil
			}))
		}
	})
	f.Fuzz(func(t *testing.T, table uint8, key, row []byte) {
		s := newFixture(t, Options{}, withKeys).store
		b := s.NewBatch()
		b.Set(tables[int(table)%len(tables)], key, row)
		check(t, b.Commit())
		m, err := Open(s, Options{})
		if err != nil {
			return
		}
		defer m.Close()
		damaged := &fixture{t: t, Machine: m}
		damaged.view(func(v *View) {
			_, _ = v.Hash(t.Context())
			_, _ = v.HashKV(t.Context(), 0)
			_, _ = v.Range(command.Internal(), &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}})
			_ = v.Changes(v.OldestChange(), v.Revision(), func(c kv.Change) bool { _, _ = c.PrevEncoded(); return true })
		})
		damaged.run(commandOf(`delete_range {key: "\0" range_end: "\0"}`), commandOf(`compact {revision: 6}`))
		damaged.collectAll()
	})
}
