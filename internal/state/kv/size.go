package kv

// What the index takes, for estimates. A key takes its own length too, less what it shares with its neighbour, and as much
// again if it has a lease.
const (
	BytesPerKey    = 32
	BytesPerRecord = 40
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
