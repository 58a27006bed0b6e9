package kv

import (
	"bytes"
	"encoding/binary"

	"github.com/quoinkv/quoin/internal/state/keytree"
	"github.com/quoinkv/quoin/internal/state/quota"
)

// index is all that is known of the keyspace without reading the disk.
type index struct {
	// live and deleted give each key's newest record. A key's stamp is the revision at which it entered its tree.
	live, deleted keytree.Tree
	// attached has the attachment of each live key that has a lease.
	attached keytree.Tree
	undo     undoLog

	revision  int64
	compacted int64
	// floor is the compaction that Collect may carry out. It follows compacted, and differs between members.
	floor int64
	// uncompacted is the first entry of the undo log after compacted, and swept the first whose previous record Collect
	// has not dealt with.
	uncompacted, swept undoPosition
	// lastDropped is the record that Collect deleted last.
	lastDropped recordID

	size                         int64 // the weight of the records after compacted, and of those that were live at it
	liveKeyBytes, liveValueBytes int64
	tombstoneBytes               int64 // of the undo log
	records, linked              int64 // those that it has, and those that it has had since it was built

	quotas *quota.Table
	// quotaPrefixes is a hash of the quotas' prefixes, and quotasSince the first entry of the undo log that was written
	// with those.
	quotaPrefixes int64
	quotasSince   undoPosition
}

func newIndex(revision, compacted int64) index {
	undo := newUndoLog()
	return index{undo: undo, revision: revision, compacted: compacted, floor: compacted, uncompacted: undo.end, swept: undo.end}
}

// snapshot returns the index as it is now, without the quotas, for any goroutine to read.
func (x *index) snapshot() index {
	s := *x
	s.live, s.deleted, s.attached, s.quotas = x.live.Snapshot(), x.deleted.Snapshot(), x.attached.Snapshot(), nil
	return s
}

// place is a key's newest record, and where the key is or belongs in the trees. It is valid until the index changes.
type place struct {
	newest        numbers
	live, deleted keytree.Place // the second only for a key that is not live
}

func (x *index) locate(key []byte) (p place) {
	if p.live = x.live.Find(key); p.live.Found() {
		p.newest.unpack(p.live.Value)
	} else if p.deleted = x.deleted.Find(key); p.deleted.Found() {
		p.newest.unpack(p.deleted.Value)
	}
	return p
}

// get returns key's last record at or before rev, which may be a tombstone or none. It shares key.
func (x *index) get(key []byte, rev int64) record {
	r := record{key, x.locate(key).newest}
	x.undo.rewind(&r.numbers, rev)
	return r
}

// Uncompacted counts the changes of key that came after the last compaction, up to most.
func (x *index) Uncompacted(key []byte, most int) (n int) {
	for r := x.locate(key).newest; r.exists() && r.mod > x.compacted && n < most; x.undo.stepBack(&r) {
		n++
	}
	return n
}

// link makes r the newest record of its key, which was found at a place.
func (x *index) link(r *record, at *place) {
	x.succeed(r, &at.newest)
	var room [maxNumbersBytes]byte
	packed, stamp := r.pack(room[:0]), r.mod
	switch wasLive := at.newest.live(); {
	case r.live() && wasLive:
		x.live.Set(&at.live, r.key, packed, keytree.Every)
	case r.live():
		if x.live.Set(&at.live, r.key, packed, stamp); at.deleted.Found() {
			x.deleted.Remove(&at.deleted)
		}
	case wasLive:
		x.live.Remove(&at.live)
		at.deleted = x.deleted.Find(r.key)
		fallthrough
	default:
		x.deleted.Set(&at.deleted, r.key, packed, stamp)
	}
}

// succeed does all of link but what concerns the trees of keys. Every record enters the index here, whether it is
// loaded or applied.
func (x *index) succeed(r *record, prev *numbers) {
	x.records, x.linked = x.records+1, x.linked+1
	x.size += r.weight()
	x.liveValueBytes += int64(r.valueLen) - int64(prev.valueLen)
	if r.live() {
		x.liveKeyBytes += int64(len(r.key))
	}
	if prev.live() {
		x.liveKeyBytes -= int64(len(r.key))
	}
	if prev.lease != r.lease {
		x.reattach(r.key, prev.lease, r.lease)
	}
	if r.undo = 0; r.live() && !prev.exists() {
		return
	}
	e := undoEntry{recordID: r.recordID, deletes: !r.live(), keyLen: len(r.key), prev: *prev}
	if x.quotas != nil {
		e.quota = x.quotaOver(r.key)
	}
	if r.undo = x.undo.append(&e); e.deletes {
		x.tombstoneBytes += int64(e.next - r.undo)
	}
	if r.mod <= x.compacted {
		x.size, x.uncompacted = x.size-e.freed(), e.next
	}
}

// compact moves the compaction revision up.
func (x *index) compact(rev int64) {
	var e undoEntry
	for x.compacted = rev; x.uncompacted < x.undo.end; x.uncompacted = e.next {
		if x.undo.read(x.uncompacted, &e); e.mod > rev {
			return
		}
		x.size -= e.freed()
	}
}

// attachment appends what ties a key to its lease: the lease's ID, and the key.
func attachment(b []byte, lease int64, key []byte) []byte {
	return append(binary.BigEndian.AppendUint64(b, uint64(lease)), key...)
}

func (x *index) reattach(key []byte, from, to int64) {
	var room [128]byte
	if from != 0 {
		at := x.attached.Find(attachment(room[:0], from, key))
		x.attached.Remove(&at)
	}
	if to != 0 {
		tie := attachment(room[:0], to, key)
		at := x.attached.Find(tie)
		x.attached.Set(&at, tie, nil, 0)
	}
}

// eachAttached calls fn, in order and until it returns false, with each key that the lease holds. The key is valid
// only during the call.
func eachAttached(attached *keytree.Tree, lease int64, fn func(key []byte) bool) {
	var c keytree.Cursor
	prefix := attachment(nil, lease, nil)
	for c.Seek(attached, prefix, keytree.Every); c.Next() && bytes.HasPrefix(c.Key, prefix); {
		if !fn(c.Key[len(prefix):]) {
			return
		}
	}
}
