package salvage

import (
	"bytes"
	"context"
	"slices"

	"github.com/tidwall/btree"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// keyspace writes the changes that are left, and follows what each key lacks.
//
// A value that is lost is written as zeros. Its record keeps the key's revisions and size right while the rest of the log
// is applied, and the key is deleted before anybody can read it.
type keyspace struct {
	records   *kv.Importer
	compacted int64
	// live has the last change of each key that is not deleted.
	live btree.Map[string, head]
	// unknown are the revisions that lack records, and lostPast the keys that lack a revision other than their last.
	unknown  []Span
	lostPast keySet
	// unsure counts the live keys with that fate.
	unsure int
	// inferred are the revisions whose records are inferred, and mayBeLive the keys that were last deleted in one of them.
	inferred    []Span
	mayBeLive   keySet
	anyInferred bool
}

type head struct {
	place
	create, version, lease int64
	valueLen               int
	lost, unsure, inferred bool
}

type keySet map[string]bool

// writeKeyspace writes every change, and the revisions.
func (r *run) writeKeyspace(ctx context.Context, batch *pebblestore.Batch, ring *keyring.State) (*keyspace, error) {
	k := &keyspace{records: kv.NewImporter(batch), compacted: r.compacted, lostPast: keySet{}, mayBeLive: keySet{}}
	k.records.EncryptWith(ring)
	for _, s := range r.unknown {
		k.unknown = addSpan(k.unknown, Span{s.From, min(s.To, r.compacted)})
	}
	for rev, err := range r.revisions(ctx) {
		if err != nil {
			return nil, err
		}
		if authors := r.authors[rev.number]; len(authors) > 0 {
			wasOpen, inferred := rev.open, !r.logReaches(rev.number)
			r.result.FromLog += k.refill(&rev, authors, inferred)
			if inferred && wasOpen && !rev.open {
				k.inferred = addSpan(k.inferred, Span{rev.number, rev.number})
			}
		}
		if rev.open && rev.number > r.compacted {
			k.unknown = addSpan(k.unknown, Span{rev.number, rev.number})
		}
		for _, c := range rev.changes {
			if c.backedUp && c.fate != collected {
				r.result.FromBackups++
			}
			if err = k.add(c); err == nil && batch.Bytes() >= batchBytes {
				err = batch.Commit()
			}
			if err != nil {
				return nil, err
			}
		}
	}
	if !r.placed {
		return k, k.records.Finish(r.revision, -1) // the log may compact at any revision
	}
	return k, k.records.Finish(r.revision, r.compacted)
}

func (k *keyspace) add(c change) error {
	if c.KV == nil {
		return nil
	}
	key := string(c.KV.Key)
	k.anyInferred = k.anyInferred || c.inferred
	before, wasLive := k.live.Delete(key)
	follows := c.Tombstone || c.KV.Version == before.version+1
	switch {
	case !wasLive:
	case c.Revision < k.compacted || before.unsure && !follows:
		k.records.Drop(before.revision, before.sub, before.valueLen)
	case (before.lost || before.inferred) && (c.Revision > k.compacted || before.revision == k.compacted):
		k.lostPast[key] = true
	}
	if before.unsure {
		k.unsure--
	}
	if !follows && c.Revision > k.compacted && len(k.unknown) > 0 {
		k.lostPast[key] = true
	}
	if delete(k.mayBeLive, key); c.Tombstone && c.inferred {
		k.mayBeLive[key] = true
	}
	if c.fate == collected || c.Tombstone && c.Revision < k.compacted {
		return nil
	}
	if !c.Tombstone {
		k.live.Set(key, head{place{c.Revision, c.Sub}, c.KV.CreateRevision, c.KV.Version, c.KV.Lease, c.valueLen, !c.hasValue, c.fate == unsure, c.inferred})
		if c.fate == unsure {
			k.unsure++
		}
	}
	if c.KV.Value = c.value; !c.hasValue {
		c.KV.Value = make([]byte, c.valueLen)
	}
	return k.records.Add(c.Record)
}

// whole reports whether nothing is lost.
func (k *keyspace) whole() bool {
	for _, h := range k.live.Scan {
		if h.lost || h.inferred {
			return false
		}
	}
	return len(k.unknown)+len(k.inferred)+len(k.lostPast)+k.unsure == 0
}

// refill completes a revision where all who may have made it agree, and returns how many changes it has added to.
func (k *keyspace) refill(rev *revision, authors []*author, inferred bool) (filled int64) {
	if slices.ContainsFunc(authors, (*author).opaque) {
		return 0
	}
	// A record depends on all that came before it.
	if rev.open && rev.number > k.compacted && len(k.unknown) == 0 && k.unsure == 0 {
		if changes := k.agreedChanges(*rev, authors); changes != nil {
			filled = int64(len(changes))
			for _, c := range rev.changes {
				if c.KV != nil && c.hasValue {
					filled--
				}
			}
			for i := range changes {
				changes[i].inferred = inferred
			}
			rev.changes, rev.open = changes, false
			return filled
		}
	}
	for i, c := range rev.changes {
		if c.hasValue || c.KV == nil {
			continue
		}
		if value := agreedValue(c, authors); value != nil {
			rev.changes[i].setValue(value)
			rev.changes[i].inferred = inferred
			filled++
		}
	}
	return filled
}

func agreedValue(c change, authors []*author) (value []byte) {
	for _, a := range authors {
		for _, op := range a.ops {
			if !mayHaveMade(op, c) {
				continue
			}
			put := op.GetRequestPut()
			if put.IgnoreValue || value != nil && !bytes.Equal(value, put.Value) {
				return nil
			}
			value = put.Value
		}
	}
	return value
}

func (k *keyspace) agreedChanges(rev revision, authors []*author) (agreed []change) {
	for _, a := range authors {
		changes := k.changesBy(a, rev.number)
		if len(changes) == 0 || !complete(changes, rev.changes) {
			continue
		}
		if agreed != nil && !slices.EqualFunc(agreed, changes, sameChange) {
			return nil
		}
		agreed = changes
	}
	return agreed
}

// complete reports whether what is left of a revision is among changes, and gives those the values that they lack.
func complete(changes, left []change) bool {
	for _, c := range left {
		if c.Sub >= int64(len(changes)) {
			return false
		}
		made := &changes[c.Sub]
		if c.KV != nil && (!sameRecord(c.KV, made.KV) || c.valueLen != made.valueLen) {
			return false
		}
		if c.hasValue && !made.hasValue && c.valueLen == made.valueLen {
			made.setValue(c.value)
		}
		if c.hasValue && (!made.hasValue || !bytes.Equal(c.value, made.value)) {
			return false
		}
	}
	return true
}

// changesBy returns what an author would do to the keys as they are, or nil if it would be refused.
func (k *keyspace) changesBy(a *author, number int64) (changes []change) {
	deleted := keySet{}
	add := func(c change) {
		c.Revision, c.Sub = number, int64(len(changes))
		changes = append(changes, c)
	}
	remove := func(key string) {
		if !deleted[key] {
			deleted[key] = true
			add(change{Record: kv.Record{KV: &mvccpb.KeyValue{Key: []byte(key)}, Tombstone: true}, hasValue: true})
		}
	}
	if a.lease != 0 {
		for key, h := range k.live.Scan {
			if h.lease == a.lease {
				remove(key)
			}
		}
	}
	for _, op := range a.ops {
		if deletion := op.GetRequestDeleteRange(); deletion != nil {
			k.live.Ascend(string(deletion.Key), func(key string, _ head) bool {
				within := inRange([]byte(key), deletion.Key, deletion.RangeEnd)
				if within {
					remove(key)
				}
				return within
			})
			continue
		}
		c, ok := k.put(op.GetRequestPut(), number)
		if !ok {
			return nil
		}
		add(c)
	}
	return changes
}

func (k *keyspace) put(put *pb.PutRequest, number int64) (c change, ok bool) {
	before, live := k.live.Get(string(put.Key))
	c.KV = &mvccpb.KeyValue{Key: put.Key, CreateRevision: number, ModRevision: number, Version: before.version + 1, Lease: put.Lease}
	if live {
		c.KV.CreateRevision = before.create
	}
	if put.IgnoreLease {
		c.KV.Lease = before.lease
	}
	if c.valueLen = before.valueLen; !put.IgnoreValue || c.valueLen == 0 {
		c.setValue(put.Value)
	}
	return c, live || !put.IgnoreLease && !put.IgnoreValue
}

func sameChange(a, b change) bool {
	return sameRecord(a.KV, b.KV) && a.hasValue == b.hasValue && bytes.Equal(a.value, b.value)
}

// sameRecord compares all but the values and the revisions of two changes that have one place.
func sameRecord(a, b *mvccpb.KeyValue) bool {
	return bytes.Equal(a.Key, b.Key) && a.CreateRevision == b.CreateRevision && a.Version == b.Version && a.Lease == b.Lease
}

func withoutValue(record *mvccpb.KeyValue) *mvccpb.KeyValue {
	return &mvccpb.KeyValue{
		Key: record.Key, CreateRevision: record.CreateRevision, ModRevision: record.ModRevision, Version: record.Version, Lease: record.Lease,
	}
}
