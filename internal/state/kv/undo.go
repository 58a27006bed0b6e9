package kv

import (
	"encoding/binary"
	"slices"
)

const (
	undoChunkBytes = 32 << 10
	// maxUndoBytes is the most that an entry takes. None begins closer than that to the end of a chunk.
	maxUndoBytes = 1 + 6*binary.MaxVarintLen64 + maxNumbersBytes

	undoDeletes = 1 << 0
	undoHasPrev = 1 << 1
	undoHasJump = 1 << 2
)

// undoPosition counts the bytes of an undo log from its beginning, which is at 1.
type undoPosition int64

// undoLog has an entry for each change that replaced a record or is a tombstone, in revision order. A key's first
// record has none, so a key that is written once costs only its place in a tree. A copy of the log is a snapshot: the
// writer fills only bytes beyond the copy's end.
type undoLog struct {
	chunks     []*[undoChunkBytes]byte // from the one that start lies in
	start, end undoPosition
	entries    int
}

// undoEntry is one change, and the record that it replaced. It lacks the key, which is known to whoever comes from a tree.
type undoEntry struct {
	recordID // sub is only that of a tombstone
	deletes  bool
	keyLen   int
	quota    int // see quotaOver
	prev     numbers
	// depth counts the key's entries. One of even depth has a jump: to that whose depth lacks the lowest of its bits.
	// So any record is reached in O(log² n) steps, and a write takes two on average.
	depth int64
	jump  undoPosition

	next undoPosition
}

func (e *undoEntry) weightOf(r *numbers) int64 { return int64(e.keyLen) + int64(r.valueLen) }

// freed returns what leaves Size once a compaction reaches the change: what it replaced, and itself if it is a tombstone.
func (e *undoEntry) freed() (weight int64) {
	if e.prev.live() {
		weight = e.weightOf(&e.prev)
	}
	if e.deletes {
		weight += int64(e.keyLen)
	}
	return weight
}

func newUndoLog() undoLog { return undoLog{start: 1, end: 1} }

func (l *undoLog) bytes() int64 { return int64(l.end - l.start) }

func (l *undoLog) from(at undoPosition) []byte {
	return l.chunks[at/undoChunkBytes-l.start/undoChunkBytes][at%undoChunkBytes:]
}

// after returns the position of the entry that follows one of that size.
func (at undoPosition) after(size int) undoPosition {
	at += undoPosition(size)
	if left := undoChunkBytes - at%undoChunkBytes; left < maxUndoBytes {
		return at + left
	}
	return at
}

// append fills in e's depth, jump and next, and returns its position.
func (l *undoLog) append(e *undoEntry) undoPosition {
	l.chain(e)
	at := l.end
	if int(at/undoChunkBytes-l.start/undoChunkBytes) == len(l.chunks) {
		l.chunks = append(l.chunks, new([undoChunkBytes]byte))
	}
	b := append(l.from(at)[:0], 0)
	for _, n := range [...]int64{e.mod, int64(e.keyLen), int64(e.quota), e.depth} {
		b = binary.AppendUvarint(b, uint64(n))
	}
	if e.jump != 0 {
		b[0] |= undoHasJump
		b = binary.AppendUvarint(b, uint64(at-e.jump))
	}
	if e.deletes {
		b[0] |= undoDeletes
		b = binary.AppendUvarint(b, uint64(e.sub))
	}
	if e.prev.exists() {
		b[0] |= undoHasPrev
		b = e.prev.pack(b)
	}
	e.next = at.after(len(b))
	l.end, l.entries = e.next, l.entries+1
	return at
}

func (l *undoLog) chain(e *undoEntry) {
	at := e.prev.undo
	if e.depth = 1; at < l.start {
		return
	}
	var older undoEntry
	l.read(at, &older)
	e.depth = older.depth + 1
	lowest := e.depth & -e.depth
	for older.depth > e.depth-lowest {
		if at = older.jump; older.depth%2 == 1 {
			at = older.prev.undo
		}
		if at < l.start {
			return
		}
		l.read(at, &older)
	}
	if lowest > 1 {
		e.jump = at
	}
}

func (l *undoLog) read(at undoPosition, e *undoEntry) {
	all := l.from(at)
	flags, b := all[0], varints(all[1:])
	*e = undoEntry{deletes: flags&undoDeletes != 0}
	e.mod, e.keyLen, e.quota, e.depth = b.next(), int(b.next()), int(b.next()), b.next()
	if flags&undoHasJump != 0 {
		e.jump = at - undoPosition(b.next())
	}
	if e.deletes {
		e.sub = b.next()
	}
	if flags&undoHasPrev != 0 {
		b = e.prev.unpack(b)
	}
	e.next = at.after(len(all) - len(b))
}

// dropFirst removes the first entry, which has been read.
func (l *undoLog) dropFirst(e *undoEntry) {
	if e.next/undoChunkBytes > l.start/undoChunkBytes {
		l.chunks = slices.Clone(l.chunks[1:]) // a mere reslice would keep the dropped chunk alive
	}
	l.start, l.entries = e.next, l.entries-1
}

// stepBack makes a record of the index the one before it, which may be none.
func (l *undoLog) stepBack(r *numbers) {
	var e undoEntry
	if r.undo >= l.start {
		l.read(r.undo, &e)
	}
	*r = e.prev
}

// rewind makes a record of the index its key's last at or before rev, which may be none. It returns the entries that it read.
func (l *undoLog) rewind(r *numbers, rev int64) (reads int) {
	for r.mod > rev && r.exists() {
		var e, older undoEntry
		if r.undo >= l.start {
			l.read(r.undo, &e)
			reads++
		}
		for e.jump >= l.start && e.prev.mod > rev {
			l.read(e.jump, &older)
			if reads++; older.mod <= rev {
				break
			}
			e = older
		}
		*r = e.prev
	}
	return reads
}
