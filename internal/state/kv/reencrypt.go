package kv

import (
	"bytes"
	"errors"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

const (
	// reencryptRowBytes is what a step is charged for each record beside its bytes, so that small ones bound it too.
	reencryptRowBytes = 256
	// asideBytes is the size at which re-encrypted garbage is committed.
	asideBytes = 4 << 20
	// maxGarbageLook bounds the changes that GarbageAhead looks at.
	maxGarbageLook = 1 << 16
)

// EncryptWith sets the keyring that encrypts what is written from now on. Reads go on with the one that belongs to the rows
// on disk, until the next Publish.
func (k *Keyspace) EncryptWith(ring *keyring.State) { k.encrypter = ring }

// Reencrypt writes about limit more bytes of a pass's values again, and returns how far the pass has come. The records
// of the pass, and the active key, must have been committed.
//
// Records that wait for Collect are re-encrypted too, since they can still be read. They are not counted, since members
// differ in them, so there may be any amount. They go through the batch aside, which Reencrypt commits as it fills: that
// changes no value, so a crash may keep it without the entry.
func (k *Keyspace) Reencrypt(pass keyring.Pass, limit int64, aside *pebblestore.Batch) (keyring.Pass, error) {
	rd := reader{view: &k.View}
	defer rd.close()
	r, from := &record{of: new(history)}, pass.Next
	pass.Running, pass.Next = false, nil
	var spent int64
	err := k.disk.ScanFrom(pebblestore.Records, from, func(at, row []byte) (err error) {
		if r.of.key, err = parseRecord(r, at, row); err != nil {
			return k.disk.Damaged("record %x %v", at, err)
		}
		if r.mod > pass.LastRevision {
			return errEndScan
		}
		batch := aside
		if r.mod >= k.compacted || k.liveAt(r, k.compacted) {
			if spent > 0 && spent >= limit {
				pass.Running, pass.Next = true, bytes.Clone(at)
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
		if writeValue(batch, r, value, k.encrypter); aside.Bytes() >= asideBytes {
			return aside.Commit()
		}
		return nil
	})
	if err == nil || errors.Is(err, errEndScan) {
		err = aside.Commit()
	}
	if err != nil {
		return pass, &DiskError{err}
	}
	return pass, nil
}

// GarbageAhead reports whether the rest of a pass may meet more than limit bytes of records that wait for Collect.
func (v *View) GarbageAhead(pass keyring.Pass, limit int64) bool {
	count := func(r *record) {
		if at := r.rowKey(); r.mod <= pass.LastRevision && bytes.Compare(at[:], pass.Next) >= 0 {
			limit -= r.weight() + reencryptRowBytes
		}
	}
	end := v.changes.search(v.compacted + 1)
	if end-v.swept > maxGarbageLook {
		return true
	}
	for i := v.swept; i < end && limit >= 0; i++ {
		r := v.changes.at(i)
		if prev := r.prev.Load(); prev.live() && prev.mod < v.compacted {
			count(prev)
		}
		if !r.live() && r.mod < v.compacted {
			count(r)
		}
	}
	return limit < 0
}
