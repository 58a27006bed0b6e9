// Package lease is the replicated part of leases: which exist, and the last checkpoint of each. Deadlines are not
// here, because apply reads no clock; the leader keeps them. The keys that a lease holds belong to package kv.
package lease

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"

	"github.com/tidwall/btree"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
)

// Lease is one grant.
type Lease struct {
	ID  int64
	TTL int64 // seconds
	// GrantIndex is the log index of the grant. It tells this lease from an earlier or later one with the same ID.
	GrantIndex uint64
	// RemainingMs is the time left at the last checkpoint. Zero means that there is none.
	RemainingMs int64
}

// Change is a grant, a checkpoint or the end of a lease.
type Change struct {
	Lease
	Ended bool
}

// MaxTTL is the longest TTL, in seconds. In nanoseconds it still fits an int64.
const MaxTTL = 9_000_000_000

// MaxCount is the number of leases at which grants are refused. An imported state may have more.
const MaxCount = 10_000_000

// The ways in which a command on a lease is refused.
var (
	ErrNotFound    = errors.New("lease not found")
	ErrExists      = errors.New("lease already exists")
	ErrTTLTooLarge = errors.New("lease TTL is too large")
	ErrTooMany     = fmt.Errorf("the cluster has %d leases, the most that it takes: revoke some, or let them expire", MaxCount)
)

const (
	keyBytes = 8
	rowBytes = 3 * 8
)

// Table is the set of leases. One goroutine may change it, while any number read its copies.
type Table struct {
	byID *btree.BTreeG[Lease]
}

// Load reads the leases from the store.
func Load(r pebblestore.Reader) (*Table, error) {
	t := &Table{byID: btree.NewBTreeGOptions(
		func(a, b Lease) bool { return a.ID < b.ID }, btree.Options{NoLocks: true, Degree: 16})}
	err := r.Scan(pebblestore.Leases, func(key, row []byte) error {
		if len(key) != keyBytes || len(row) != rowBytes {
			return fmt.Errorf("%w: lease %x has a row of %d bytes", pebblestore.ErrDamaged, key, len(row))
		}
		t.byID.Set(Lease{
			ID:          int64(binary.BigEndian.Uint64(key)),
			TTL:         int64(binary.BigEndian.Uint64(row)),
			GrantIndex:  binary.BigEndian.Uint64(row[8:]),
			RemainingMs: int64(binary.BigEndian.Uint64(row[16:])),
		})
		return nil
	})
	return t, err
}

// Write stores l, for a state that is being built and has no Table yet.
func Write(w pebblestore.Writer, l Lease) {
	row := make([]byte, 0, rowBytes)
	row = binary.BigEndian.AppendUint64(row, uint64(l.TTL))
	row = binary.BigEndian.AppendUint64(row, l.GrantIndex)
	row = binary.BigEndian.AppendUint64(row, uint64(l.RemainingMs))
	w.Set(pebblestore.Leases, rowKey(l.ID), row)
}

func rowKey(id int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(id)) }

// Copy returns, in constant time, a table that later changes to t do not touch.
func (t *Table) Copy() *Table { return &Table{byID: t.byID.Copy()} }

// Get returns the lease with that ID.
func (t *Table) Get(id int64) (Lease, bool) { return t.byID.Get(Lease{ID: id}) }

// Len returns the number of leases.
func (t *Table) Len() int { return t.byID.Len() }

// All yields the leases by ascending ID.
func (t *Table) All() iter.Seq[Lease] { return t.byID.Scan }

// Set adds or replaces a lease.
func (t *Table) Set(w pebblestore.Writer, l Lease) {
	t.byID.Set(l)
	Write(w, l)
}

// Delete removes a lease.
func (t *Table) Delete(w pebblestore.Writer, id int64) {
	t.byID.Delete(Lease{ID: id})
	w.Delete(pebblestore.Leases, rowKey(id))
}
