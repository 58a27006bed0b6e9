package kv

import (
	"bytes"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

const (
	// reencryptRowBytes is what a step is charged for each record beside its bytes, so that small ones bound it too.
	reencryptRowBytes = 256
	// garbageBatchBytes is the size at which re-encrypted garbage is committed.
	garbageBatchBytes = 4 << 20
	// maxGarbageScan bounds the changes that GarbageAhead looks at.
	maxGarbageScan = 1 << 16
)

// EncryptWith sets the keyring that encrypts what is written from now on. Until the next Publish, reads use the
// old one, which fits the rows on disk.
func (k *Keyspace) EncryptWith(ring *keyring.State) { k.writeRing = ring }

// Reencrypt writes about limit more bytes of a pass's values again, and returns how far the pass has come. The records
// of the pass, and the active key, must have been committed.
//
// Records that wait for Collect are re-encrypted too, since they can still be read. They are not counted, since members
// differ in them, so there may be any amount. They go into the garbage batch, which Reencrypt commits as it fills: that
// changes no value, so a crash may keep it without the entry.
func (k *Keyspace) Reencrypt(pass keyring.Pass, limit int64, garbage *pebblestore.Batch) (keyring.Pass, error) {
	from := pass.Next
	pass.Running, pass.Next = false, nil
	var spent int64
	err := k.scanRows(from, pass.LastRevision, func(r *record, rd *reader) error {
		batch := garbage
		if !k.isGarbage(r) {
			if spent > 0 && spent >= limit {
				next := r.rowKey()
				pass.Running, pass.Next = true, next[:]
				return errEndScan
			}
			spent += r.weight() + reencryptRowBytes
			pass.DoneBytes += r.weight()
			batch = k.batch
		}
		value, err := rd.stored(r)
		if err != nil {
			return err
		}
		if writeValue(batch, r.recordID, value, k.writeRing); garbage.Bytes() >= garbageBatchBytes {
			return garbage.Commit()
		}
		return nil
	})
	if err == nil {
		err = garbage.Commit()
	}
	if err != nil {
		return pass, &DiskError{err}
	}
	return pass, nil
}

// GarbageAhead reports whether the rest of a pass may meet more than limit bytes of records that wait for Collect.
func (v *View) GarbageAhead(pass keyring.Pass, limit int64) bool {
	count := func(e *undoEntry, r *numbers) {
		if at := r.rowKey(); r.mod < v.compacted && r.mod <= pass.LastRevision && bytes.Compare(at[:], pass.Next) >= 0 {
			limit -= e.weightOf(r) + reencryptRowBytes
		}
	}
	var e undoEntry
	from := v.undo.start
	if !v.readBelow(from, v.compacted, &e) { // the tombstones at the compaction stay, however many they are
		from = v.swept
	}
	for at, seen := from, 0; at < v.uncompacted && limit >= 0; at = e.next {
		if seen++; seen > maxGarbageScan {
			return true
		}
		if v.undo.read(at, &e); at >= v.swept && e.prev.live() {
			count(&e, &e.prev)
		}
		if e.deletes {
			count(&e, &numbers{recordID: e.recordID})
		}
	}
	return limit < 0
}
