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

// sizeOf takes a key's newest record. It passes over what waits for Collect, so that every member finds the same.
func (x *index) sizeOf(r *record) (s KeySize) {
	if r.live() {
		s.Keys, s.Current = 1, r.weight()
	}
	for ; r.mod > x.compacted && r.exists(); x.undo.stepBack(&r.numbers) {
		s.Bytes, s.Revisions = s.Bytes+r.weight(), s.Revisions+1
	}
	if r.live() {
		s.Bytes, s.Revisions = s.Bytes+r.weight(), s.Revisions+1
	}
	return s
}

// Sizes yields, in order, each key with that prefix that counts towards Size. A deleted one does until it is compacted.
// A key is valid only during the call.
func (v *View) Sizes(prefix []byte) iter.Seq2[[]byte, KeySize] {
	return func(yield func([]byte, KeySize) bool) {
		for w := v.walk(spanOf(prefix), v.compacted); w.next(); {
			if s := v.sizeOf(&w.record); s.Revisions > 0 && !yield(w.key, s) {
				return
			}
		}
	}
}

// Usage adds up Sizes.
func (v *View) Usage(prefix string) (u quota.Usage) {
	for _, s := range v.Sizes([]byte(prefix)) {
		u.Add(s.Usage)
	}
	return u
}

// Count measures a prefix for a command that makes its quota, so that apply need not.
func (v *View) Count(prefix []byte) *command.QuotaChange_Count {
	u := v.Usage(string(prefix))
	return &command.QuotaChange_Count{Revision: v.revision, StoreBytes: v.size, Bytes: u.Bytes, Revisions: u.Revisions}
}

// usageFrom is Usage, from a count and the changes since. It counts anew unless those are in memory and account for the
// whole store's size, which they do not if a compaction has come between, or if the count is of a state that had diverged.
func (v *View) usageFrom(count *command.QuotaChange_Count, prefix string) quota.Usage {
	if count == nil || count.Revision < v.compacted || count.Revision > v.revision || !v.recent.has(recordID{mod: count.Revision + 1}) {
		return v.Usage(prefix)
	}
	raw, size := []byte(prefix), count.StoreBytes
	u := quota.Usage{Bytes: count.Bytes, Revisions: count.Revisions, Keys: int64(countIn(&v.live, spanOf(raw)))}
	v.recent.each(recordID{mod: count.Revision + 1}, func(r *record) bool {
		if size += r.weight(); bytes.HasPrefix(r.key, raw) {
			u.Add(quota.Usage{Bytes: r.weight(), Revisions: 1})
		}
		return true
	})
	if size != v.size {
		return v.Usage(prefix)
	}
	return u
}
