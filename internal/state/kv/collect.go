package kv

import (
	"bytes"

	"github.com/quoinkv/quoin/internal/state/keytree"
)

// keysPerChange is how many deleted keys Collect looks at in the time that it takes for one change.
const keysPerChange = 8

// RaiseFloor lets the history up to a compaction go: later views no longer offer its changes.
func (k *Keyspace) RaiseFloor(compacted int64) { k.floor = compacted }

// FloorKey returns the row key below which Collect deletes.
func (k *Keyspace) FloorKey() []byte {
	key := recordID{mod: max(k.floor, 0)}.rowKey()
	return key[:]
}

// HasGarbage reports whether Collect has work to do.
func (k *Keyspace) HasGarbage() bool {
	var e undoEntry
	return k.readBelow(k.undo.start, k.floor, &e) || k.readBelow(k.swept, k.floor+1, &e) || k.forgetFrom != nil
}

// readBelow reads the undo entry at a position, and reports whether there is one and it is of a revision below rev.
func (x *index) readBelow(at undoPosition, rev int64, e *undoEntry) bool {
	if at == x.undo.end {
		return false
	}
	x.undo.read(at, e)
	return e.mod < rev
}

// Backlog returns how many changes Collect will have to deal with, once they are compacted.
func (k *Keyspace) Backlog() int { return k.undo.entries }

// Collect deletes, from memory and in the batch, what up to limit changes have made obsolete. It returns the bytes of
// keys and values deleted. No view whose OldestChange is below the Keyspace's may be open.
//
// What stays is each record at or after the floor, and each earlier one that was live at it. A record is deleted no
// later than the tombstone that follows it, so a crash midway brings no key back.
func (k *Keyspace) Collect(limit int) (bytes int64) {
	var e undoEntry
	for ; limit > 0 && k.readBelow(k.undo.start, k.floor, &e); limit-- {
		// A tombstone goes in its own turn.
		if e.prev.live() && (k.undo.start >= k.swept || e.prev.mod == e.mod) {
			bytes += k.drop(&e, &e.prev)
		}
		if e.deletes {
			bytes += k.drop(&e, &numbers{recordID: e.recordID})
			k.tombstoneBytes, k.forgetFrom = k.tombstoneBytes-int64(e.next-k.undo.start), []byte{}
		}
		k.undo.dropFirst(&e)
		k.swept = max(k.swept, e.next)
	}
	// A watch may start at the floor, so the changes there stay. What they replaced can go.
	for ; limit > 0 && k.readBelow(k.swept, k.floor+1, &e); limit-- {
		if k.swept = e.next; e.prev.live() && e.prev.mod < e.mod {
			bytes += k.drop(&e, &e.prev)
		}
	}
	if limit > 0 && k.forgetFrom != nil {
		k.forgetDeleted(limit * keysPerChange)
	}
	return bytes
}

func (k *Keyspace) drop(e *undoEntry, r *numbers) int64 {
	if dropRecord(k.batch, r.recordID, e.keyLen, r.valueLen); r.valueLen > 0 {
		k.round.collected = append(k.round.collected, r.recordID)
	}
	k.lastDropped, k.records = r.recordID, k.records-1
	return e.weightOf(r) + rowOverheadBytes
}

// forgetDeleted looks at so many more deleted keys, and takes out those whose tombstones are gone. The undo log could
// not name them without holding every key again.
func (k *Keyspace) forgetDeleted(limit int) {
	var c keytree.Cursor
	var gone keytree.Builder
	var r numbers
	c.Seek(&k.deleted, k.forgetFrom, keytree.Every)
	for k.forgetFrom = nil; c.Next(); limit-- {
		if limit == 0 {
			k.forgetFrom = bytes.Clone(c.Key)
			break
		}
		if r.unpack(c.Value); r.undo < k.undo.start {
			gone.Add(c.Key, nil)
		}
	}
	k.deleted.RemoveAll(gone.Page)
}
