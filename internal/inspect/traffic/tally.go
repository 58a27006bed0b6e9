package traffic

import (
	"bytes"
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"

	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/state/kv"
)

const (
	// KeptRows is how many of its largest rows a Tally is sure to keep. It holds at most four times that.
	KeptRows = 1000
	// maxNameBytes is where a row's name is cut.
	maxNameBytes = 256
)

// A Row is the figures of one prefix or client.
type Row = inspectpb.TopResponse_Row

// A Grouping sorts the keys below Prefix by their first Depth directories.
type Grouping struct {
	Prefix []byte
	Depth  int
}

// Of returns the group of a key that has the prefix. A key with fewer
// directories belongs to the last that it has.
func (g Grouping) Of(key []byte) []byte {
	end := len(g.Prefix)
	if end < len(key) && key[end] == '/' {
		end++ // a leading slash closes no directory
	}
	for range g.Depth {
		slash := bytes.IndexByte(key[end:], '/')
		if slash < 0 {
			break
		}
		end += slash + 1
	}
	return key[:end]
}

// A Tally is rows by name, in bounded memory. Its zero value is empty.
type Tally struct{ rows map[string]*Row }

// Row returns the row of this name, which is valid until the next call.
func (t *Tally) Row(name []byte) *Row {
	name = name[:min(len(name), maxNameBytes)]
	if row, ok := t.rows[string(name)]; ok {
		return row
	}
	if t.rows == nil {
		t.rows = make(map[string]*Row)
	}
	if len(t.rows) >= 4*KeptRows {
		for _, small := range t.Busiest(len(t.rows))[KeptRows:] {
			// In a scan in key order, only the groups above this one can still grow.
			if !bytes.HasPrefix(name, small.Name) {
				delete(t.rows, string(small.Name))
			}
		}
	}
	row := &Row{Name: bytes.Clone(name)}
	t.rows[string(name)] = row
	return row
}

// Busiest returns up to limit rows, by calls and events, and then by size.
func (t *Tally) Busiest(limit int) []*Row {
	rows := slices.SortedFunc(maps.Values(t.rows), Compare)
	return rows[:min(limit, len(rows))]
}

// Compare orders rows by calls and events, and then by size, the largest first.
func Compare(a, b *Row) int {
	return cmp.Or(cmp.Compare(b.Reads+b.Writes+b.Events, a.Reads+a.Writes+a.Events), BySize(a, b), bytes.Compare(a.Name, b.Name))
}

// BySize orders rows by what they count towards the store's quota, the largest first.
func BySize(a, b *Row) int {
	return cmp.Compare(b.SizeBytes+b.HistoryBytes, a.SizeBytes+a.HistoryBytes)
}

// Add adds other's figures to row.
func Add(row, other *Row) {
	row.Reads += other.GetReads()
	row.Writes += other.GetWrites()
	row.Events += other.GetEvents()
	row.TrafficBytes += other.GetTrafficBytes()
	row.Keys += other.GetKeys()
	row.SizeBytes += other.GetSizeBytes()
	row.HistoryBytes += other.GetHistoryBytes()
	row.HistoryRevisions += other.GetHistoryRevisions()
}

// Measure adds up keys, which come in order with their sizes. It fills in the
// groups that are among rows, and returns the KeptRows largest of the others.
func Measure(ctx context.Context, g Grouping, sizes iter.Seq2[[]byte, kv.KeySize], rows []*Row) (total *Row, largest []*Row, err error) {
	wanted := make(map[string]*Row, len(rows))
	for _, row := range rows {
		wanted[string(row.Name)] = row
	}
	total = new(Row)
	var others Tally
	seen := 0
	for key, size := range sizes {
		if seen++; seen%4096 == 0 && ctx.Err() != nil {
			return nil, nil, ctx.Err()
		}
		name := g.Of(key)
		row, ok := wanted[string(name[:min(len(name), maxNameBytes)])]
		if !ok {
			row = others.Row(name)
		}
		held := &Row{
			Keys: uint64(size.Keys), SizeBytes: uint64(size.Current),
			HistoryBytes: uint64(size.Bytes - size.Current), HistoryRevisions: uint64(size.Revisions - size.Keys),
		}
		Add(row, held)
		Add(total, held)
	}
	return total, others.Busiest(KeptRows), nil
}
