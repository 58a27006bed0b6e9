package kv

import (
	"fmt"
	"math"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

// Importer writes a history that was made elsewhere, straight to disk.
type Importer struct {
	batch             *pebblestore.Batch
	ring              *keyring.State
	revision, nextSub int64
}

// NewImporter returns an importer that writes to batch.
func NewImporter(batch *pebblestore.Batch) *Importer { return &Importer{batch: batch} }

// EncryptWith sets the keyring that encrypts the values added from now on.
func (im *Importer) EncryptWith(ring *keyring.State) { im.ring = ring }

// Add writes the next record.
func (im *Importer) Add(in Record) error {
	if in.Revision < im.revision || in.Revision == im.revision && in.Sub < im.nextSub || in.Sub < 0 || in.Sub > math.MaxUint32 {
		return fmt.Errorf("the record of revision %d.%d is out of order", in.Revision, in.Sub)
	}
	r, value := in.split()
	if !in.Tombstone && in.KV.GetModRevision() != in.Revision {
		return fmt.Errorf("the record of revision %d.%d says that it is of revision %d", in.Revision, in.Sub, in.KV.GetModRevision())
	}
	if err := r.check(r.key, uint64(len(value)), in.Tombstone); err != nil {
		return fmt.Errorf("the record of revision %d.%d %w", in.Revision, in.Sub, err)
	}
	writeRecord(im.batch, &r, nil)
	writeValue(im.batch, r.recordID, value, im.ring)
	im.revision, im.nextSub = in.Revision, in.Sub+1
	return nil
}

func (in Record) split() (r record, value []byte) {
	r.key, r.recordID = in.KV.GetKey(), recordID{in.Revision, in.Sub}
	if !in.Tombstone {
		value = in.KV.GetValue()
		r.create, r.version, r.lease, r.valueLen = in.KV.GetCreateRevision(), in.KV.GetVersion(), in.KV.GetLease(), uint32(len(value))
	}
	return r, value
}

// Finish writes the revisions. The current one is raised, if need be, to the last record and to the compaction.
func (im *Importer) Finish(revision, compacted int64) error {
	revision = max(revision, compacted, im.revision, 1)
	if revision > MaxRevision/2 {
		return fmt.Errorf("revision %d leaves too little room for more: the most is %d", revision, MaxRevision/2)
	}
	writeRevisions(im.batch, revision, max(compacted, -1))
	return nil
}
