package kv

import (
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
)

// caching is what becomes of a value that has been read from disk.
type caching int

const (
	cacheAlways caching = iota
	// cacheIfRoom keeps a list from pushing other values out of memory.
	cacheIfRoom
	// cacheNone is for history, which is seldom read twice.
	cacheNone
)

func cachingOf(listing bool) caching {
	if listing {
		return cacheIfRoom
	}
	return cacheAlways
}

// reader fetches values, and opens the disk only when one is not cached. One goroutine may use it.
type reader struct {
	view    *View
	cursor  *pebblestore.Cursor
	caching caching
	room    int64
}

func (rd *reader) close() {
	if rd.cursor != nil {
		rd.cursor.Close()
	}
}

// stored reads r's value from disk. It is valid until the next read.
func (rd *reader) stored(r *record) ([]byte, error) {
	if r.valueLen == 0 {
		return nil, nil
	}
	disk := rd.view.disk
	if rd.cursor == nil {
		cursor, err := disk.Cursor(pebblestore.Values)
		if err != nil {
			return nil, &DiskError{err}
		}
		rd.cursor, rd.room = cursor, rd.view.values.room()
	}
	k := r.rowKey()
	row, found, err := rd.cursor.Get(k[:])
	if err != nil {
		return nil, &DiskError{err}
	}
	if !found {
		return nil, &DiskError{disk.Damaged("the value of revision %d.%d is missing", r.mod, r.sub)}
	}
	value, err := readValue(r, row, rd.view.ring)
	if err != nil {
		return nil, &DiskError{disk.Damaged("the value of revision %d.%d %v", r.mod, r.sub, err)}
	}
	return value, nil
}

// keeps reports whether r, which has just been read from disk, is worth offering to the cache.
func (rd *reader) keeps(r *record) bool {
	if r.valueLen == 0 || rd.caching == cacheNone {
		return false
	}
	rd.room -= cacheCost(r)
	return rd.caching == cacheAlways || rd.room >= 0
}

// cached returns r's encoding, or nil.
func (rd *reader) cached(r *record) []byte {
	if r.valueLen == 0 {
		return nil
	}
	if round := rd.view.round; round != nil {
		if encoded := round.written.get(r.recordID); encoded != nil {
			return encoded
		}
	}
	return rd.view.values.get(r.recordID)
}

// encoded returns r as an encoded mvccpb.KeyValue.
func (rd *reader) encoded(r *record) ([]byte, error) {
	if encoded := rd.cached(r); encoded != nil {
		return encoded, nil
	}
	value, err := rd.stored(r)
	if err != nil {
		return nil, err
	}
	encoded := r.encode(value)
	if rd.keeps(r) {
		rd.view.values.offer(r.recordID, encoded)
	}
	return encoded, nil
}

// appendEncoded is encoded without a copy in between for a value that will not be cached.
func (rd *reader) appendEncoded(b []byte, r *record) ([]byte, error) {
	if encoded := rd.cached(r); encoded != nil {
		return append(b, encoded...), nil
	}
	value, err := rd.stored(r)
	if err != nil {
		return nil, err
	}
	if rd.keeps(r) {
		rd.view.values.offer(r.recordID, r.encode(value))
	}
	return r.appendEncoded(b, value), nil
}

func (rd *reader) value(r *record) ([]byte, error) {
	if r.valueLen == 0 {
		return nil, nil
	}
	encoded, err := rd.encoded(r)
	if err != nil {
		return nil, err
	}
	return r.valueIn(encoded), nil
}

// keyValue makes kv r. It does not keep r's key.
func (rd *reader) keyValue(r *record, kv *mvccpb.KeyValue) (*mvccpb.KeyValue, error) {
	encoded, err := rd.encoded(r)
	if err != nil {
		return nil, err
	}
	return r.fillFrom(kv, encoded), nil
}

func (v *View) encodedOnce(r *record) ([]byte, error) {
	rd := reader{view: v, caching: cacheNone}
	defer rd.close()
	return rd.encoded(r)
}

func (v *View) value(r *record) ([]byte, error) {
	rd := reader{view: v}
	defer rd.close()
	return rd.value(r)
}

func (v *View) keyValue(r *record) (*mvccpb.KeyValue, error) {
	rd := reader{view: v}
	defer rd.close()
	return rd.keyValue(r, new(mvccpb.KeyValue))
}
