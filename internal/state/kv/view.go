package kv

import (
	"bytes"
	"iter"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

// View is the keyspace at one revision. It is safe for concurrent use, for as long as its snapshot is open and
// Collect has not been let past its OldestChange.
type View struct {
	index
	recent recentLog
	disk   *pebblestore.Snapshot
	values *valueCache
	// round has the values that are not committed yet. It is nil but in the writer's view.
	round  *roundValues
	ring   *keyring.State // decrypts the values on disk
	budget Budget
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
		eachAttached(&attached, id, func(key []byte) bool { return yield(bytes.Clone(key)) })
	}
}

// Extent is what a read of a range may have to pass over.
type Extent struct {
	// Live and Deleted count the range's keys. A deleted one counts until it has been collected.
	Live, Deleted int64
	// Turnover counts the range's keys that have come or gone since the revision that is read, and their neighbours.
	Turnover int64
}

// Extent measures a range of more than one key for a read at rev, without walking over it. Zero means the current
// revision, at which no deleted key is in the way.
func (v *View) Extent(key, end []byte, rev int64) Extent {
	keys := span{key, end}
	e := Extent{Live: int64(countIn(&v.live, keys))}
	if rev > 0 {
		e.Deleted, e.Turnover = int64(countIn(&v.deleted, keys)), v.turnover(keys, rev)
	}
	return e
}

// Reclaimable returns how much of Size a compaction at the current revision would free.
func (v *View) Reclaimable() int64 { return v.size - v.liveKeyBytes - v.liveValueBytes }
