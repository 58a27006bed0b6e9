package kv

import (
	"bytes"
	"iter"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
)

// Exists is false of the zero Change, which stands for none.
func (c Change) Exists() bool { return c.rec != nil }

// Last returns a key's last change at or before a revision, also if that deleted it and has not been collected.
func (v *View) Last(key []byte, revision int64) Change {
	if r := v.get(key, revision); r.exists() {
		return Change{v, r.clone()}
	}
	return Change{}
}

// Live yields, in key order, the change that gave each key of a range its value at an uncompacted revision.
func (v *View) Live(key, end []byte, revision int64) iter.Seq[Change] {
	return func(yield func(Change) bool) {
		v.each(span{key, end}, revision, func(r *record) bool { return yield(Change{v, r.clone()}) })
	}
}

// Within reports whether a key lies in a range that is given in etcd's way.
func Within(key, from, end []byte) bool {
	if keys := (span{from, end}); !keys.single() {
		return bytes.Compare(key, from) >= 0 && keys.reaches(key)
	}
	return bytes.Equal(key, from)
}

// A Reader reads many changes of one view from disk, and pushes nothing out of the cache. One goroutine may use it.
type Reader struct {
	values  reader
	records *pebblestore.Cursor
}

// NewReader returns a Reader that must be closed before its view is.
func (v *View) NewReader() *Reader { return &Reader{values: reader{view: v, caching: cacheNone}} }

// Close lets go of the disk.
func (rd *Reader) Close() {
	if rd.values.close(); rd.records != nil {
		rd.records.Close()
	}
}

// KeyValue is Change.KeyValue.
func (rd *Reader) KeyValue(c Change) (*mvccpb.KeyValue, error) {
	return rd.values.keyValue(c.rec, new(mvccpb.KeyValue))
}

// Stamp returns when a change was made, and by whom. That of the zero Change is zero.
func (rd *Reader) Stamp(c Change) (_ Stamp, err error) {
	if !c.Exists() {
		return Stamp{}, nil
	}
	disk := rd.values.view.disk
	if rd.records == nil {
		if rd.records, err = disk.Cursor(pebblestore.Records); err != nil {
			return Stamp{}, &DiskError{err}
		}
	}
	k := c.rec.rowKey()
	row, found, err := rd.records.Get(k[:])
	switch {
	case err != nil:
		return Stamp{}, &DiskError{err}
	case !found || len(row) == 0 || row[0]&rowStamped == 0: // a tombstone below the floor may have been collected
		return Stamp{}, nil
	}
	s, user, _, err := cutStamp(row[1:])
	if err != nil {
		return Stamp{}, &DiskError{disk.Damaged("record %x %v", k, err)}
	}
	s.User = string(user)
	return s, nil
}

// Version returns the key's version after the change, which is zero for a deletion.
func (c Change) Version() int64 { return c.rec.version }
