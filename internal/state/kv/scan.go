package kv

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/quota"
)

// Record is one change as etcd stores it.
type Record struct {
	// KV has only the key, if this is a tombstone.
	KV            *mvccpb.KeyValue
	Revision, Sub int64
	Tombstone     bool
}

// errEndScan stops a scan that has seen enough.
var errEndScan = errors.New("end of the scan")

// scanRows reads the stored records from a row key on, up to revision last, until fn fails. One record serves all
// the calls, and its value is to be had from rd.
func (v *View) scanRows(from []byte, last int64, fn func(r *record, rd *reader) error) error {
	rd := reader{view: v}
	defer rd.close()
	r := new(record)
	err := v.disk.ScanFrom(pebblestore.Records, from, func(at, row []byte) (err error) {
		if r.key, err = parseRecord(r, at, row); err != nil {
			return v.disk.Damaged("record %x %v", at, err)
		}
		if r.mod > last {
			return errEndScan
		}
		return fn(r, &rd)
	})
	if errors.Is(err, errEndScan) {
		return nil
	}
	return err
}

// scan reads from disk, in revision order, the records up to last that compaction keeps. What Collect has yet to delete
// is passed over, so every member sees the same. The record and the value are valid only during the call.
func (v *View) scan(ctx context.Context, last int64, fn func(r *record, value []byte) error) error {
	return v.scanRows(nil, last, func(r *record, rd *reader) error {
		if err := ctx.Err(); err != nil || v.isGarbage(r) {
			return err
		}
		value, err := rd.stored(r)
		if err != nil {
			return err
		}
		return fn(r, value)
	})
}

// isGarbage reports whether r lies before the compaction, and was not live at it.
func (v *View) isGarbage(r *record) bool { return r.mod < v.compacted && !v.liveAt(r, v.compacted) }

// liveAt reports whether r, which came from disk, was its key's value at rev.
func (v *View) liveAt(r *record, rev int64) bool {
	if !r.live() {
		return false
	}
	known := v.get(r.key, rev)
	return known.recordID == r.recordID
}

// Records calls fn with every uncompacted record, in revision order, until it fails. Each is fn's to keep.
func (v *View) Records(fn func(Record) error) error {
	return v.scan(context.Background(), v.revision, func(r *record, value []byte) error {
		kv := &mvccpb.KeyValue{}
		if r.live() {
			r.fill(kv, bytes.Clone(value))
		}
		kv.Key = bytes.Clone(r.key)
		return fn(Record{KV: kv, Revision: r.mod, Sub: r.sub, Tombstone: !r.live()})
	})
}

// HashResult is the reply to HashKV.
type HashResult struct {
	Hash                uint32
	Revision, Compacted int64
}

// HashKV returns the hash that etcd gives for the same history up to rev. Zero means the current revision.
func (v *View) HashKV(ctx context.Context, rev int64) (HashResult, error) {
	switch {
	case rev == 0:
		rev = v.revision
	case rev > v.revision:
		return HashResult{}, ErrFutureRev
	case rev > 0 && rev < v.compacted:
		return HashResult{}, ErrCompacted
	}
	// Of the compacted revisions etcd hashes only what is still live at rev, unless nothing at all is.
	anyLive := rev > 0 && v.count(span{end: []byte{0}}, rev) > 0
	h := crc32.New(castagnoli)
	buf := []byte("key") // the name of etcd's bucket
	h.Write(buf)
	err := v.scan(ctx, rev, func(r *record, value []byte) error {
		if r.mod <= v.compacted && (!r.live() || anyLive && !v.liveAt(r, rev)) {
			return nil
		}
		buf = binary.BigEndian.AppendUint64(buf[:0], uint64(r.mod))
		buf = binary.BigEndian.AppendUint64(append(buf, '_'), uint64(r.sub))
		if r.live() {
			buf = r.appendEncoded(buf, value)
		} else {
			buf = appendBytes(append(buf, 't'), tagKey, r.key)
		}
		h.Write(buf)
		return nil
	})
	return HashResult{Hash: h.Sum32(), Revision: rev, Compacted: v.compacted}, err
}

// Scrub passes to fold all that the keyspace holds, as read from disk, in a form that is the same on every member. It
// fails with pebblestore.ErrDamaged if the disk and the memory disagree. With onlyLive, it leaves out the changes at the
// compaction revision that only a watch can see.
func (v *View) Scrub(ctx context.Context, fold func([]byte), onlyLive bool) error {
	revision, compacted, err := readRevisions(v.disk)
	if err != nil {
		return err
	}
	buf := binary.BigEndian.AppendUint64(nil, uint64(revision))
	fold(binary.BigEndian.AppendUint64(buf, uint64(compacted)))

	limits, err := quota.Load(v.disk)
	if err != nil {
		return err
	}
	recount := uncounted(limits)
	var size int64
	liveKeys, leased := 0, 0
	err = v.scan(ctx, v.revision, func(r *record, value []byte) error {
		buf = r.appendEncoded(binary.BigEndian.AppendUint32(buf[:0], uint32(r.sub)), value)
		counts := r.mod != v.compacted || v.liveAt(r, v.compacted)
		if counts {
			size += r.weight()
			recount.Add(r.key, quota.Usage{Bytes: r.weight(), Revisions: 1})
		}
		if counts || !onlyLive {
			fold(buf)
		}
		current, agrees := v.agrees(r)
		if cached := v.values.get(r.recordID); !agrees || cached != nil && !bytes.Equal(cached, buf[4:]) {
			return v.disk.Damaged("revision %d.%d is not the same on disk as in memory", r.mod, r.sub)
		}
		if current {
			if liveKeys++; r.lease != 0 {
				leased++
			}
			recount.Add(r.key, quota.Usage{Keys: 1})
		}
		return nil
	})
	if err == nil && (size != v.size || liveKeys != v.KeyCount() || leased != v.attached.Len()) {
		return v.disk.Damaged("the disk has %d keys, %d of them with a lease, and %d bytes of history; the memory has %d, %d and %d",
			liveKeys, leased, size, v.KeyCount(), v.attached.Len(), v.size)
	}
	if err == nil && !slices.Equal(recount.All(), v.quotas.All()) {
		return v.disk.Damaged("the quotas by prefix, or their use, are not the same on disk as in memory")
	}
	return err
}

// agrees reports whether the index has a stored record that is not garbage, and whether as its key's current value.
func (x *index) agrees(r *record) (current, agrees bool) {
	known := x.get(r.key, x.revision).numbers
	if current = known.live() && known.recordID == r.recordID; current && r.lease != 0 {
		if p := x.attached.Find(attachment(nil, r.lease, r.key)); !p.Found() {
			return true, false
		}
	}
	x.undo.rewind(&known, r.mod)
	for known.mod == r.mod && known.sub > r.sub { // imported history can change a key twice in a revision
		x.undo.stepBack(&known)
	}
	return current, known.sameRow(r.numbers)
}
