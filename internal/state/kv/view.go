package kv

import (
	"iter"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

// View is the keyspace at one revision. It is safe for concurrent use, for as long as its snapshot is open and
// Collect has not been let past its OldestChange.
type View struct {
	index
	disk   *pebblestore.Snapshot
	values *valueCache
	ring   *keyring.State // decrypts the values on disk
	// sortBytes bounds the values that a sort by value holds at once.
	sortBytes int64
	// keyspaceID is the same pointer in all the views of one Keyspace, and keeps nothing else in memory.
	keyspaceID *byte
}

// Revision returns the current revision.
func (v *View) Revision() int64 { return v.revision }

// Compacted returns the revision of the last compaction, or -1.
func (v *View) Compacted() int64 { return v.compacted }

// OldestChange returns the lowest revision from which Changes is complete. It is at most Compacted, and unlike
// Compacted it differs between members.
func (v *View) OldestChange() int64 { return v.floor }

// Size returns the bytes of the keys and values of every uncompacted revision. It is what the quota limits.
func (v *View) Size() int64 { return v.size }

// KeyCount returns the number of live keys.
func (v *View) KeyCount() int { return v.live.Len() }

// LeaseKeys yields, in order, the keys that a lease holds. It may outlast the view, and does not keep that in memory.
func (v *View) LeaseKeys(id int64) iter.Seq[[]byte] {
	attached := v.attached
	return func(yield func([]byte) bool) {
		eachAttached(attached, id, func(h *keyHistory) bool { return yield(h.key) })
	}
}

// Extent is what a read of a range may have to pass over.
type Extent struct {
	// Live and Deleted count the range's keys. A deleted one counts until it has been collected.
	Live, Deleted int64
	// Turnover counts the creations and deletions, in any range, since the revision that is read.
	Turnover int64
}

// Extent measures a range of more than one key for a read at rev, without walking over it. Zero means the current
// revision, at which no deleted key is in the way.
func (v *View) Extent(key, end []byte, rev int64) Extent {
	keys := span{key, end}
	e := Extent{Live: int64(countIn(v.live, keys))}
	if rev > 0 {
		e.Deleted = int64(countIn(v.deleted, keys))
		e.Turnover = int64(v.turnover.len() - v.turnover.search(min(rev, v.revision)+1))
	}
	return e
}

// reader fetches values, and opens the disk only when one is not cached. One goroutine may use it.
type reader struct {
	view   *View
	cursor *pebblestore.Cursor
	// listing keeps what is read from pushing other values out of memory.
	listing bool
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
	if r.valueLen == 0 {
		return false
	}
	rd.room -= cacheCost(r)
	return !rd.listing || rd.room >= 0
}

// encoded returns r as an encoded mvccpb.KeyValue.
func (rd *reader) encoded(r *record) ([]byte, error) {
	if encoded := r.cached(); encoded != nil {
		return encoded, nil
	}
	value, err := rd.stored(r)
	if err != nil {
		return nil, err
	}
	encoded := r.encode(value)
	if rd.keeps(r) {
		rd.view.values.offer(r, encoded)
	}
	return encoded, nil
}

// appendEncoded is encoded without a copy in between for a value that will not be cached.
func (rd *reader) appendEncoded(b []byte, r *record) ([]byte, error) {
	if encoded := r.cached(); encoded != nil {
		return append(b, encoded...), nil
	}
	value, err := rd.stored(r)
	if err != nil {
		return nil, err
	}
	if rd.keeps(r) {
		rd.view.values.offer(r, r.encode(value))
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

func (v *View) encoded(r *record) ([]byte, error) {
	rd := reader{view: v}
	defer rd.close()
	return rd.encoded(r)
}

func (v *View) value(r *record) ([]byte, error) {
	rd := reader{view: v}
	defer rd.close()
	return rd.value(r)
}

func (v *View) keyValue(r *record) (*mvccpb.KeyValue, error) {
	value, err := v.value(r)
	if err != nil {
		return nil, err
	}
	return r.fill(new(mvccpb.KeyValue), value), nil
}
