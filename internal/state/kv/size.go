package kv

import (
	"fmt"
	"math"
)

// What the index takes, for estimates. A key takes its own length too, less what it shares with its neighbour, and as much
// again if it has a lease.
const (
	BytesPerKey    = 32
	BytesPerRecord = 40

	// minAtOnce keys can be deleted or sorted whatever the budget.
	minAtOnce = 1024
)

func (x *index) bytes() int64 {
	return x.live.Bytes() + x.deleted.Bytes() + x.attached.Bytes() + x.undo.bytes()
}

// IndexBytes returns the memory that the index takes.
func (v *View) IndexBytes() int64 { return v.bytes() }

// DeletedBytes is the part of IndexBytes that the deleted keys and their tombstones take.
func (v *View) DeletedBytes() int64 { return v.deleted.Bytes() + v.tombstoneBytes }

// RecordCount returns how many records have not been collected.
func (v *View) RecordCount() int64 { return v.records }

// StoredBytes returns about the most that the uncompacted records take on disk.
func (v *View) StoredBytes() int64 { return v.size + v.RecordCount()*rowOverheadBytes }

// Budget is the memory that a keyspace may use.
type Budget struct {
	// Shared is for the index and the cached values together.
	Shared int64
	// Request is for the keys that one request deletes or sorts, less what the index takes beyond as much. Zero means no limit.
	Request int64
}

// mostAtOnce returns about how many keys fit in Budget.Request. The index holds several times as many in as much
// memory, because it stores what their names share only once.
func (v *View) mostAtOnce() int64 {
	if v.budget.Request == 0 {
		return math.MaxInt64
	}
	memory := v.budget.Request - max(v.bytes()-v.budget.Request, 0)
	return max(memory/(rowOverheadBytes+v.liveKeyBytes/int64(max(v.live.Len(), 1))), minAtOnce)
}

// CheckDeletion refuses to delete so many keys in one revision, if this member lacks the memory. It is for the proposer:
// apply can refuse nothing by a member's own settings.
func (v *View) CheckDeletion(keys int64) error {
	if most := v.mostAtOnce(); keys > most {
		return fmt.Errorf("%w: it deletes %d, and %d fit; delete a narrower range, compact, and go on", ErrTooManyAtOnce, keys, most)
	}
	return nil
}

// A Sizer tells what the index of some records will take, by building it.
type Sizer struct{ index index }

// NewSizer returns the Sizer of no records.
func NewSizer() *Sizer { return &Sizer{newIndex(1, -1)} }

// Add takes records as Importer.Add does.
func (s *Sizer) Add(in Record) {
	r, _ := in.split()
	at := s.index.locate(r.key)
	s.index.link(&r, &at)
}

// Bytes returns what IndexBytes would.
func (s *Sizer) Bytes() int64 { return s.index.bytes() }
