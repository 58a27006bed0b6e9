package raftlog

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sort"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/disk/durable"
)

const (
	defaultSegmentBytes = 16 << 20
	defaultCacheBytes   = 16 << 20
	// maxReadGap is how many bytes between two entries are read and ignored, to save a call.
	maxReadGap = 4 << 10
)

// Options says where a log is, and how it is kept.
type Options struct {
	FS  vfs.FS
	Dir string
	// Owner is the same for the life of a log. A segment with another is refused.
	Owner uint64
	// SegmentBytes is the size past which a new segment starts. Zero means 16 MiB.
	SegmentBytes int
	// CacheBytes bounds the newest entries that stay in memory. Zero means 16 MiB.
	CacheBytes int64
	// NoSync leaves out the sync of each Append, so that a power cut loses acknowledged entries.
	NoSync bool
}

const segmentSuffix = ".log"

func (o Options) path(seq uint64) string {
	return o.FS.PathJoin(o.Dir, fmt.Sprintf("%016x%s", seq, segmentSuffix))
}

func parseSegmentName(name string) (seq uint64, ok bool) {
	digits, ok := strings.CutSuffix(name, segmentSuffix)
	seq, err := strconv.ParseUint(digits, 16, 64)
	return seq, ok && err == nil && len(digits) == 16
}

// Position names an entry.
type Position struct{ Index, Term uint64 }

// Before reports whether a log that ends at p is less up to date than one that ends at q.
func (p Position) Before(q Position) bool {
	return p.Term < q.Term || p.Term == q.Term && p.Index < q.Index
}

// HardState is Raft's term, vote and commit index.
type HardState struct{ Term, Vote, Commit uint64 }

type segment struct {
	segmentHeader
	path string
	// file is for reading only.
	file vfs.File
	// after is the log's last index when the segment began. No earlier segment has a live entry above it.
	after uint64
	// end is where its records end, and size where the file does.
	end, size int
}

// Log is an open Raft log.
type Log struct {
	opts      Options
	tornBytes int
	// provenFirst is the first segment by the proof's file. The first release deletes segments and leaves that alone.
	provenFirst  uint64
	segmentLimit atomic.Int64

	// writeMu is held through a write and its sync. It is taken before mu.
	writeMu sync.Mutex
	tail    tail

	// pruneMu keeps removals in order.
	pruneMu sync.Mutex

	mu       sync.Mutex
	index    index
	segments []*segment
	// runs has the entries that damage has cut off from the index. promised is what Open found that the log had synced.
	// Both change under writeMu too, and are dropped once the index is as far.
	runs     []index
	promised summary
	// The segments up to condemned must go, for damage.
	condemned uint64
	damage    *DamageError
}

// HardState returns the last one written.
func (l *Log) HardState() HardState {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.index.hard
}

// Generation numbers the state that this log continues. A Swap changes it.
func (l *Log) Generation() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.index.generation
}

// Bounds returns the entry before the first, and the last. They are equal in an empty log.
func (l *Log) Bounds() (base, last Position) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.index.base, l.index.last()
}

// Holds reports whether p is an entry of the log, or the one before its first.
func (l *Log) Holds(p Position) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.index.holds(p)
}

// Term is raft.Storage's.
func (l *Log) Term(i uint64) (uint64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if term, ok := l.index.term(i); ok {
		return term, nil
	}
	if i < l.index.base.Index {
		return 0, raft.ErrCompacted
	}
	return 0, raft.ErrUnavailable
}

// Entries is raft.Storage's. It may also fail with a *DamageError or the disk's own error.
func (l *Log) Entries(lo, hi, maxBytes uint64) ([]*raftpb.Entry, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	x := &l.index
	switch {
	case l.segments == nil:
		return nil, errClosed
	case lo <= x.base.Index:
		return nil, raft.ErrCompacted
	case lo > hi || hi > x.last().Index+1:
		return nil, raft.ErrUnavailable
	}
	return l.read(x, lo, hi, maxBytes)
}

func (l *Log) read(x *index, lo, hi, maxBytes uint64) ([]*raftpb.Entry, error) {
	slots := x.slots[lo-x.base.Index-1 : hi-x.base.Index-1]
	slots = slots[:countWithin(slots, maxBytes)]
	entries := make([]*raftpb.Entry, 0, len(slots))
	for len(entries) < len(slots) {
		rest := slots[len(entries):]
		if rest[0].cached != nil {
			entries = append(entries, rest[0].cached)
			continue
		}
		var err error
		if entries, err = readAdjacent(entries, lo+uint64(len(entries)), rest); err != nil {
			if damage, ok := errors.AsType[*DamageError](err); ok {
				l.condemn(rest[0].segment.seq, damage)
			}
			return nil, err
		}
	}
	return entries, nil
}

// countWithin returns how many entries surely encode in maxBytes, and at least one.
func countWithin(slots []slot, maxBytes uint64) int {
	const maxEntryFraming = 2 + 11 + 11 + 6
	var size uint64
	for i := range slots {
		if size += uint64(slots[i].size) + maxEntryFraming; size > maxBytes && i > 0 {
			return i
		}
	}
	return len(slots)
}

// readAdjacent appends the entries of the leading slots that one read can fetch. The first has the given index.
func readAdjacent(entries []*raftpb.Entry, index uint64, slots []slot) ([]*raftpb.Entry, error) {
	seg, start := slots[0].segment, slots[0].offset
	n, end := 0, start
	for ; n < len(slots) && slots[n].segment == seg && slots[n].cached == nil && slots[n].offset-end <= maxReadGap; n++ {
		end = slots[n].offset + slots[n].size
	}
	buf := make([]byte, end-start)
	switch got, err := seg.file.ReadAt(buf, int64(start)); {
	case got == len(buf):
	case errors.Is(err, io.EOF):
		return nil, seg.damage(int(start)+got, reasonBadRecord)
	case errors.Is(err, syscall.EIO):
		return nil, seg.damage(int(start)+got, reasonUnreadable)
	default:
		return nil, fmt.Errorf("read entry %d from the Raft log file %s: %w", index, seg.path, err)
	}
	for _, s := range slots[:n] {
		e := &raftpb.Entry{Index: new(index), Term: new(s.term), Type: s.kind.Enum()}
		if s.size > 0 {
			e.Data = slices.Clip(buf[s.offset-start:][:s.size])
		}
		if checksum(e.Data) != s.crc {
			return nil, seg.damage(int(s.offset), fmt.Sprintf("entry %d fails its checksum", index))
		}
		entries = append(entries, e)
		index++
	}
	return entries, nil
}

// Bytes returns the weight of the entries in (after, upTo]: their data, and a little for each.
func (l *Log) Bytes(after, upTo uint64) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.index.total(upTo) - l.index.total(after)
}

// CompactIndex returns the lowest index at which a Compact leaves at most limit bytes of the entries up to upTo.
func (l *Log) CompactIndex(upTo uint64, limit int64) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	x := &l.index
	floor := x.total(upTo) - limit
	return x.base.Index + uint64(sort.Search(len(x.slots), func(n int) bool { return x.total(x.base.Index+uint64(n)) >= floor }))
}

// Compact forgets the entries up to index. They come back at the next Open, until Prune has deleted their segment.
func (l *Log) Compact(index uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if index = min(index, l.index.last().Index); index > l.index.base.Index {
		l.index.compact(index)
	}
}

// Prune deletes the segments that hold only compacted entries. It blocks neither reads nor writes.
func (l *Log) Prune() error {
	l.pruneMu.Lock()
	defer l.pruneMu.Unlock()
	for seg := l.takeUnused(); seg != nil; seg = l.takeUnused() {
		// One at a time and oldest first, so that a crash leaves no gap.
		if err := errors.Join(seg.file.Close(), l.tail.proof.writeFirst(seg.seq+1), durable.Remove(l.opts.FS, seg.path)); err != nil {
			return l.fail(fmt.Errorf("delete the Raft log file %s: %w", seg.path, err))
		}
	}
	return nil
}

// takeUnused takes out the oldest segment, if nothing uses it.
func (l *Log) takeUnused() *segment {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.tail.stopped() != nil || l.lost() || len(l.segments) < 2 || l.segments[1].after > l.index.base.Index {
		return nil
	}
	seg := l.segments[0]
	l.segments = slices.Delete(l.segments, 0, 1)
	return seg
}

// DiskBytes returns the size of the log's files.
func (l *Log) DiskBytes() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	var n int64
	for _, seg := range l.segments {
		n += int64(seg.size)
	}
	return n
}

// Close syncs what is not yet durable, unless a write has failed, and closes the files.
func (l *Log) Close() error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.mu.Lock()
	last := l.index.summary()
	l.mu.Unlock()
	err := l.tail.close(l.claim(last))
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, seg := range l.segments {
		err = errors.Join(err, seg.file.Close())
	}
	l.segments = nil
	return err
}
