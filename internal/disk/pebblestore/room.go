package pebblestore

import (
	"bytes"
	"math"
	"slices"
	"sort"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
)

// A compaction frees its inputs only once all its outputs are written. One file of deletions can span the whole store,
// and would need room for a copy of what is left. So where the disk lacks that, new files are cut into slices.

const (
	// slicesInRoom is how many slices fit in the free space.
	slicesInRoom = 4
	// minSliceBytes keeps the files of deletions from being taken for slices of their own.
	minSliceBytes = 1 << 20
)

// room is what the store has been told of its disk.
type room struct {
	free atomic.Pointer[int64]
	// cuts are the first keys of the slices, in order.
	cuts atomic.Pointer[[][]byte]
	// The cuts were made for so much free space, after so many flushes.
	cutFor  int64
	cutWhen uint64
}

// SetRoom says how many bytes are free on the disk, and takes the store's size. One call may run at a time.
func (s *Store) SetRoom(free, size int64) {
	r, flushes := &s.room, s.flushes.Load()
	r.free.Store(&free)
	switch {
	case size <= free/2 || s.deterministic:
		r.cuts.Store(nil)
	case r.cuts.Load() == nil || flushes != r.cutWhen || free < r.cutFor*3/4:
		r.cuts.Store(new(s.cut(free / slicesInRoom)))
		r.cutFor, r.cutWhen = free, flushes
	}
}

// Room returns what SetRoom was last told, or else the most that there can be.
func (s *Store) Room() int64 {
	if free := s.room.free.Load(); free != nil {
		return *free
	}
	return math.MaxInt64
}

// cut returns keys between which lie at most so many bytes of sstables, or else only one.
func (s *Store) cut(sliceBytes int64) (cuts [][]byte) {
	if s.acquire() != nil {
		return nil
	}
	defer s.done()
	levels, _ := s.db.SSTables() // it fails only when asked for properties
	files := slices.Concat(levels...)
	slices.SortFunc(files, func(a, b pebble.SSTableInfo) int { return bytes.Compare(a.Smallest.UserKey, b.Smallest.UserKey) })
	var held int64
	for _, f := range files {
		if held > minSliceBytes && held+int64(f.Size) > sliceBytes {
			cuts, held = append(cuts, slices.Clone(f.Smallest.UserKey)), 0
		}
		held += int64(f.Size)
	}
	return cuts
}

// splitFiles is Pebble's SpanPolicyFunc. It ends a file where its table or its slice does.
func (r *room) splitFiles(start []byte) (pebble.SpanPolicy, []byte, error) {
	end := endOfTable(start)
	if cuts := r.cuts.Load(); cuts != nil {
		next := sort.Search(len(*cuts), func(i int) bool { return bytes.Compare((*cuts)[i], start) > 0 })
		if next < len(*cuts) && (end == nil || bytes.Compare((*cuts)[next], end) < 0) {
			end = (*cuts)[next]
		}
	}
	return pebble.SpanPolicy{}, end, nil
}
