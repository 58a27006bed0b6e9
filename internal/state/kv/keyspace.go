package kv

import (
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/state/quota"
)

// What the index costs in memory beyond the bytes of the keys, measured on amd64.
const (
	bytesPerKey    = 64
	BytesPerRecord = 80
)

// largeRoundBytes is the size from which a round is measured before it is written.
const largeRoundBytes = 4 << 20

// Keyspace is the writer's side of the keyspace. Its View is that of the changes so far, and is for the writer alone.
//
// A round is: any number of changes, Write, the commit of the batch, and Publish.
type Keyspace struct {
	View
	batch     *pebblestore.Batch
	budget    int64
	writeRing *keyring.State // see EncryptWith

	// unwritten is the records of this round. Their values are cached whatever the budget.
	unwritten      []*record
	unwrittenBytes int64
	stamps         []stampRun
	open           bool // the command in progress has made a revision
	nextSub        uint32
	scratch        []byte // for an encoding that is not cached

	entryLimits
	replies replyMemory
	tally   Tally
}

// Load reads the index from disk, which is all of the store. Changes will be written to batch. The index and the
// cached values share budget bytes.
func Load(disk *pebblestore.Snapshot, batch *pebblestore.Batch, budget int64) (*Keyspace, error) {
	revision, compacted, err := readRevisions(disk)
	if err != nil {
		return nil, err
	}
	k := &Keyspace{
		View:  View{index: newIndex(revision, compacted), disk: disk, values: &valueCache{}, sortBytes: budget / 8, keyspaceID: new(byte)},
		batch: batch, budget: budget,
	}
	err = disk.Scan(pebblestore.Records, func(at, row []byte) error {
		r := new(record)
		key, err := parseRecord(r, at, row)
		if err != nil {
			return disk.Damaged("record %x %v", at, err)
		}
		if r.mod > revision {
			return disk.Damaged("it is at revision %d, and has a record of revision %d", revision, r.mod)
		}
		k.link(k.historyOf(key), r)
		return nil
	})
	if err != nil {
		return nil, err
	}
	limits, err := quota.Load(disk)
	k.quotas = quota.NewTable(limits, k.Usage)
	return k, err
}

// UnwrittenBytes returns about how much Write will add to the batch.
func (k *Keyspace) UnwrittenBytes() int64 { return k.unwrittenBytes }

// Write adds the round's changes to the batch. It writes one table after the other, because Pebble inserts a run of
// ascending keys faster than keys that alternate.
func (k *Keyspace) Write() {
	if k.unwrittenBytes > largeRoundBytes {
		k.batch.Grow(batchBytes(k.unwritten, k.stamps))
	}
	writeRevisions(k.batch, k.revision, k.compacted)
	k.writeRecords()
	for _, r := range k.unwritten {
		writeValue(k.batch, r, r.valueIn(r.cached()), k.writeRing)
	}
}

// Publish ends a round, and returns the view of it. The snapshot was taken after the commit, and must stay open until
// the next Publish.
func (k *Keyspace) Publish(disk *pebblestore.Snapshot) *View {
	k.disk, k.ring = disk, k.writeRing
	// An index that outgrows the budget still leaves the values an eighth of it.
	k.values.written(k.unwritten, max(k.budget-k.IndexBytes(), k.budget/8))
	clear(k.unwritten)
	if k.unwritten = k.unwritten[:0]; cap(k.unwritten) > 64*logChunk {
		k.unwritten = nil
	}
	k.unwrittenBytes, k.replies = 0, replyMemory{}

	v := k.View
	v.live, v.deleted, v.attached = k.live.Snapshot(), k.deleted.Snapshot(), k.attached.Copy()
	v.quotas = k.quotas.Snapshot()
	return &v
}

// IndexBytes estimates the memory that the index takes.
func (v *View) IndexBytes() int64 {
	return v.keyBytes + int64(v.live.Len()+v.deleted.Len())*bytesPerKey + v.records*BytesPerRecord
}

// DeletedBytes is the part of IndexBytes that the deleted keys and their tombstones take.
func (v *View) DeletedBytes() int64 {
	return v.keyBytes - v.liveKeyBytes + int64(v.deleted.Len())*(bytesPerKey+BytesPerRecord)
}

// WithoutDisk returns a view like v whose reads of the disk fail with pebblestore.ErrClosed.
func (v *View) WithoutDisk() *View {
	return &View{index: v.index, values: v.values, sortBytes: v.sortBytes, keyspaceID: v.keyspaceID}
}

// Tally counts the operations that have been applied, for metrics. It is no part of the state.
type Tally struct {
	Puts, PutBytes, Deletes, Ranges, Txns, Compactions int
}

// TakeTally returns the counts since it was last called.
func (k *Keyspace) TakeTally() Tally {
	taken := k.tally
	k.tally = Tally{}
	return taken
}
