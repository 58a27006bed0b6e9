package kv

// RaiseFloor lets the history up to a compaction go: later views no longer offer its changes.
func (k *Keyspace) RaiseFloor(compacted int64) {
	k.floor, k.swept, k.shortcuts = compacted, 0, new(shortcuts)
	k.turnover.dropFirst(k.turnover.search(compacted + 1))
}

// FloorKey returns the row key below which Collect deletes.
func (k *Keyspace) FloorKey() []byte {
	key := (&record{mod: max(k.floor, 0)}).rowKey()
	return key[:]
}

// HasGarbage reports whether Collect has work to do.
func (k *Keyspace) HasGarbage() bool {
	return k.swept < k.changes.len() && k.changes.at(k.swept).mod <= k.floor
}

// Changes returns how many are kept, garbage included.
func (k *Keyspace) Changes() int { return k.changes.len() }

// Collect deletes, from memory and in the batch, what up to limit changes have made obsolete. It returns the bytes of
// keys and values deleted. No view whose OldestChange is below the Keyspace's may be open.
//
// What stays is each record at or after the floor, and each earlier one that was live at it. A record is deleted no
// later than the tombstone that follows it, so a crash midway brings no key back.
func (k *Keyspace) Collect(limit int) (bytes int64) {
	done := 0
	for ; done < limit && done < k.changes.len() && k.changes.at(done).mod < k.floor; done++ {
		r := k.changes.at(done)
		bytes += k.dropPrev(r)
		if !r.live() {
			bytes += k.dropTombstone(r)
		}
	}
	k.changes.dropFirst(done)

	// A watch may start at the floor, so the changes there stay in the log. What they replaced can go.
	for ; done < limit && k.HasGarbage(); done++ {
		r := k.changes.at(k.swept)
		if prev := r.prev.Load(); prev != nil && prev.mod < k.floor {
			bytes += k.dropPrev(r)
		}
		k.swept++
	}
	return bytes
}

func (k *Keyspace) dropPrev(r *record) int64 {
	prev := r.prev.Swap(nil)
	if !prev.live() {
		return 0 // a tombstone goes in its own turn
	}
	return k.drop(prev)
}

func (k *Keyspace) dropTombstone(r *record) int64 {
	if h := r.of; h.newest.Load() == r {
		k.deleted.Remove(h)
		k.keyBytes -= int64(len(h.key))
	}
	return k.drop(r)
}

func (k *Keyspace) drop(r *record) int64 {
	dropRecord(k.batch, r)
	k.values.forget(r)
	k.records--
	return r.weight() + rowOverheadBytes
}
