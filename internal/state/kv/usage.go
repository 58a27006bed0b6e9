package kv

import (
	"bytes"
	"iter"

	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/quota"
)

// PrefixEnd returns the range end that selects the keys with a prefix.
func PrefixEnd(prefix []byte) []byte {
	for i := len(prefix) - 1; i >= 0; i-- {
		if prefix[i] != 0xff {
			return append(bytes.Clone(prefix[:i]), prefix[i]+1)
		}
	}
	return []byte{0}
}

func spanOf(prefix []byte) span { return span{prefix, PrefixEnd(prefix)} }

// KeySize is one key's part of Size.
type KeySize struct {
	quota.Usage
	// Current is the part of Bytes that no compaction can free: the key and its value, if it is live.
	Current int64
}

// sizeOf passes over what waits for Collect, so that every member finds the same.
func (x *index) sizeOf(h *keyHistory) (s KeySize) {
	r, keyBytes := h.newest.Load(), int64(len(h.key))
	for r != nil && r.mod > x.revision {
		r = r.prev.Load()
	}
	if r.live() {
		s.Keys, s.Current = 1, keyBytes+int64(r.valueLen)
	}
	for ; r != nil && r.mod > x.compacted; r = r.prev.Load() {
		s.Bytes, s.Revisions = s.Bytes+keyBytes+int64(r.valueLen), s.Revisions+1
	}
	if r.live() {
		s.Bytes, s.Revisions = s.Bytes+keyBytes+int64(r.valueLen), s.Revisions+1
	}
	return s
}

// Sizes yields, in order, each key with that prefix that counts towards Size. A deleted one does until it is compacted.
func (v *View) Sizes(prefix []byte) iter.Seq2[[]byte, KeySize] {
	return func(yield func([]byte, KeySize) bool) {
		v.histories(spanOf(prefix), true, func(h *keyHistory) bool {
			s := v.sizeOf(h)
			return s.Revisions == 0 || yield(h.key, s)
		})
	}
}

// Usage adds up Sizes, in half the time: about a tenth of a second for a million keys. A start waits for it.
func (v *View) Usage(prefix string) (u quota.Usage) {
	keys := spanOf([]byte(prefix))
	var room [128]*keyHistory
	for _, tree := range [...]keyTree{v.live, v.deleted} {
		at := tree.From(keys.key)
		for left := countIn(tree, keys); left > 0; left -= len(room) {
			batch := room[:min(left, len(room))]
			for i := range batch {
				batch[i] = at.Next()
			}
			prefetch(batch)
			for _, h := range batch {
				u.Add(v.sizeOf(h).Usage)
			}
		}
	}
	return u
}

// prefetch loads some keys' newest records. Each key misses the cache twice, and only in loops as short as these does
// the processor wait for many at once. Atomic loads are never optimised away.
func prefetch(batch []*keyHistory) {
	for _, h := range batch {
		h.newest.Load()
	}
	for _, h := range batch {
		h.newest.Load().prev.Load()
	}
}

// Count measures a prefix for a command that makes its quota, so that apply need not.
func (v *View) Count(prefix []byte) *command.QuotaChange_Count {
	u := v.Usage(string(prefix))
	return &command.QuotaChange_Count{Revision: v.revision, StoreBytes: v.size, Bytes: u.Bytes, Revisions: u.Revisions}
}

// usageFrom is Usage, from a count and the changes since. It counts anew unless those changes account for the whole
// store's size, which they do not if a compaction has come between, or if the count is of a state that had diverged.
func (v *View) usageFrom(count *command.QuotaChange_Count, prefix string) quota.Usage {
	if count == nil || count.Revision < v.compacted || count.Revision > v.revision {
		return v.Usage(prefix)
	}
	raw, size := []byte(prefix), count.StoreBytes
	u := quota.Usage{Bytes: count.Bytes, Revisions: count.Revisions, Keys: int64(countIn(v.live, spanOf(raw)))}
	for i := v.changes.search(count.Revision + 1); i < v.changes.len(); i++ {
		r := v.changes.at(i)
		if size += r.weight(); bytes.HasPrefix(r.of.key, raw) {
			u.Add(quota.Usage{Bytes: r.weight(), Revisions: 1})
		}
	}
	if size != v.size {
		return v.Usage(prefix)
	}
	return u
}
