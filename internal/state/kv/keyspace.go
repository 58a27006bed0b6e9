package kv

import (
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/state/quota"
)

// largeRoundBytes is the size from which a round is measured before it is written.
const largeRoundBytes = 4 << 20

// Keyspace is the writer's side of the keyspace. Its View is that of the changes so far, and is for the writer alone.
//
// A round is: any number of changes, Write, the commit of the batch, and Publish.
type Keyspace struct {
	View
	batch     *pebblestore.Batch
	writeRing *keyring.State // see EncryptWith

	// unwritten is the values of this round, in the order of round.written.
	unwritten      [][]byte
	unwrittenBytes int64
	stamp          []byte // encoded
	open           bool   // the command in progress has made a revision
	nextSub        int64
	scratch        []byte // for an encoding that is not cached
	// forgetFrom is the deleted key at which forgetDeleted goes on, or nil if it is done.
	forgetFrom []byte

	entryLimits
	replies replyMemory
	tally   Tally
}

// Load reads the index from disk, which is all of the store. With a saved one, which must Fit it, it reads only the
// records since. Changes will be written to batch.
func Load(disk *pebblestore.Snapshot, batch *pebblestore.Batch, budget Budget, saved *SavedIndex) (*Keyspace, error) {
	revision, compacted, err := readRevisions(disk)
	if err != nil {
		return nil, err
	}
	k := &Keyspace{
		View: View{
			index:  newIndex(revision, compacted),
			recent: recentLog{first: recordID{mod: revision + 1}, limit: int(min(budget.Shared/16, maxRecentBytes))},
			disk:   disk, values: newValueCache(), round: new(roundValues), budget: budget, keyspaceID: new(byte),
		},
		batch: batch,
	}
	var tail []byte
	if saved != nil {
		k.index, tail = saved.index.snapshot(), RowKey(saved.index.revision+1, 0)
		k.compact(compacted)
		if k.revision, k.floor = revision, compacted; k.deleted.Len() > 0 {
			k.forgetFrom = []byte{}
		}
	}
	limits, err := quota.Load(disk)
	if err != nil {
		return nil, err
	}
	k.setQuotas(uncounted(limits))
	var r record
	err = disk.ScanFrom(pebblestore.Records, tail, func(id, row []byte) (err error) {
		if r.key, err = parseRecord(&r, id, row); err != nil {
			return disk.Damaged("record %x %v", id, err)
		}
		if r.mod > revision {
			return disk.Damaged("it is at revision %d, and has a record of revision %d", revision, r.mod)
		}
		at := k.locate(r.key)
		k.link(&r, &at)
		return nil
	})
	if err != nil {
		return nil, err
	}
	k.quotas = quota.NewTable(limits, k.Usage)
	return k, nil
}

// UnwrittenBytes returns about how much Write will add to the batch.
func (k *Keyspace) UnwrittenBytes() int64 { return k.unwrittenBytes }

// Write adds the round's values to the batch, which has their records already. Pebble inserts a run of ascending keys
// faster than keys that alternate between two tables.
func (k *Keyspace) Write() {
	if k.unwrittenBytes > largeRoundBytes {
		k.batch.Grow(int(k.unwrittenBytes) + closingBytes)
	}
	for i, value := range k.unwritten {
		writeValue(k.batch, k.round.written.ids[i], value, k.writeRing)
	}
	writeRevisions(k.batch, k.revision, k.compacted)
}

// Publish ends a round, and returns the view of it. The snapshot was taken after the commit, and must stay open until
// the next Publish.
func (k *Keyspace) Publish(disk *pebblestore.Snapshot) *View {
	k.disk, k.ring = disk, k.writeRing
	// An index that outgrows the budget still leaves the values an eighth of it.
	k.values.commit(k.round, max(k.budget.Shared-k.IndexBytes(), k.budget.Shared/8), k.budget.Shared/2)
	k.round.reset()
	clear(k.unwritten)
	if k.unwritten = k.unwritten[:0]; cap(k.unwritten) > maxReplacedInRound {
		k.unwritten = nil
	}
	k.unwrittenBytes, k.stamp, k.replies = 0, k.stamp[:0], replyMemory{}

	v := k.View
	v.index = k.snapshot()
	v.quotas, v.round = k.quotas.Snapshot(), nil
	return &v
}

// WithoutDisk returns a view like v whose reads of the disk fail with pebblestore.ErrClosed.
func (v *View) WithoutDisk() *View {
	return &View{index: v.index, recent: v.recent, values: v.values, budget: v.budget, keyspaceID: v.keyspaceID}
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
