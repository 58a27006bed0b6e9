package kv

import (
	"bytes"
	"errors"

	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/store"
)

// resealRowBytes is what a step is charged for each record beside its bytes, so that small ones bound it too.
const resealRowBytes = 256

// SealWith sets the keyring that seals what is written from now on. Reads go on with the one that belongs to the rows
// on disk, until the next Publish.
func (k *Keyspace) SealWith(ring *keyring.State) { k.sealer = ring }

// Reseal writes about limit more bytes of a pass's values again, and returns how far the pass has come. The records
// of the pass must have been committed.
//
// Records that wait for Collect are re-sealed too, since they can still be read. They are not counted, since members
// differ in them.
func (k *Keyspace) Reseal(pass keyring.Pass, limit int64) (keyring.Pass, error) {
	rd := reader{view: &k.View}
	defer rd.close()
	r, from := &record{of: new(history)}, pass.Next
	pass.Running, pass.Next = false, nil
	var spent int64
	err := k.disk.ScanFrom(store.Records, from, func(at, row []byte) (err error) {
		if r.of.key, err = parseRecord(r, at, row); err != nil {
			return k.disk.Damaged("record %x %v", at, err)
		}
		if r.mod > pass.LastRevision {
			return errEndScan
		}
		if r.mod >= k.compacted || k.liveAt(r, k.compacted) {
			if spent > 0 && spent >= limit {
				pass.Running, pass.Next = true, bytes.Clone(at)
				return errEndScan
			}
			spent += r.weight() + resealRowBytes
			pass.DoneBytes += r.weight()
		}
		value, err := rd.stored(r)
		if err == nil {
			writeValue(k.batch, r, value, k.sealer)
		}
		return err
	})
	if err != nil && !errors.Is(err, errEndScan) {
		return pass, &DiskError{err}
	}
	return pass, nil
}
