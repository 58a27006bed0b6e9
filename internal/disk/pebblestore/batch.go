package pebblestore

import (
	"encoding/binary"
	"fmt"

	"github.com/cespare/xxhash/v2"
	"github.com/cockroachdb/pebble/v2"
)

// Position says how far into the Raft log a state is.
type Position struct {
	Index, Term uint64
	// Digest sums up the effects of every entry up to Index.
	Digest uint64
}

const positionBytes = 3 * 8

// Batch gathers changes that are committed together. It is a Writer, and is used again after each Commit.
//
// Set, Delete and Fold feed the running digest. Reserve and Drop do not: they are for bytes that members need not
// agree on, such as how a value is encrypted and when compacted history is deleted.
type Batch struct {
	store   *Store
	rows    *pebble.Batch
	digest  xxhash.Digest
	scratch [8]byte
}

// NewBatch returns an empty batch.
func (s *Store) NewBatch() *Batch {
	b := &Batch{store: s, rows: s.db.NewBatch()}
	b.digest.Reset()
	return b
}

// Set writes a row of a small table.
func (b *Batch) Set(t Table, key, value []byte) {
	b.FoldNumber(uint64(t) << 1)
	b.Fold(key)
	b.Fold(value)
	copy(b.Reserve(t, key, len(value)), value)
}

// Delete removes a row of a small table.
func (b *Batch) Delete(t Table, key []byte) {
	b.FoldNumber(uint64(t)<<1 | 1)
	b.Fold(key)
	setKey(b.rows.DeleteDeferred(1+len(key)), t, key)
}

// Reserve writes a row, and returns the room for its value. Fill it before the next call.
func (b *Batch) Reserve(t Table, key []byte, size int) []byte {
	op := b.rows.SetDeferred(1+len(key), size)
	setKey(op, t, key)
	return op.Value
}

// Drop removes a row. Its size, which may be an estimate, tells Pebble how much a compaction would gain.
func (b *Batch) Drop(t Table, key []byte, size int) {
	setKey(b.rows.DeleteSizedDeferred(1+len(key), uint32(size)), t, key)
}

// setKey completes op. Its Finish method does nothing for a batch with no index.
func setKey(op *pebble.DeferredBatchOp, t Table, key []byte) {
	op.Key[0] = byte(t)
	copy(op.Key[1:], key)
}

// Fold adds bytes to the digest.
func (b *Batch) Fold(data []byte) {
	b.FoldNumber(uint64(len(data)))
	_, _ = b.digest.Write(data) // never fails
}

// FoldNumber adds a number to the digest.
func (b *Batch) FoldNumber(n uint64) {
	binary.BigEndian.PutUint64(b.scratch[:], n)
	_, _ = b.digest.Write(b.scratch[:]) // never fails
}

// TakeDigest returns the hash of all that was folded since it was last called.
func (b *Batch) TakeDigest() uint64 {
	sum := b.digest.Sum64()
	b.digest.Reset()
	return sum
}

// SetPosition records the position that the batch brings the state to.
func (b *Batch) SetPosition(p Position) {
	row := b.Reserve(position, nil, positionBytes)
	binary.BigEndian.PutUint64(row, p.Index)
	binary.BigEndian.PutUint64(row[8:], p.Term)
	binary.BigEndian.PutUint64(row[16:], p.Digest)
}

// Bytes returns the size of the batch, which must stay below 4 GiB.
func (b *Batch) Bytes() int { return b.rows.Len() }

// Commit makes the changes visible to new snapshots, all at once. It does not make them durable.
func (b *Batch) Commit() error {
	s := b.store
	if err := s.acquire(); err != nil {
		return err
	}
	defer s.done()
	s.pacer.admit(b.Bytes(), s.health.writable.Done())
	if err := s.health.fatal(); err != nil {
		return err
	}
	if err := b.rows.Commit(pebble.NoSync); err != nil {
		return fmt.Errorf("write the state: %w", err)
	}
	// Pebble may keep a large batch as a memtable, so the old one goes back to its pool and is not reset.
	if err := b.rows.Close(); err != nil {
		return fmt.Errorf("write the state: %w", err)
	}
	b.rows = s.db.NewBatch()
	return s.health.fatal()
}
