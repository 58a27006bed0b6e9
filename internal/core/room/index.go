package room

import (
	"github.com/quoinkv/quoin/internal/core/control"
	"github.com/quoinkv/quoin/internal/state"
)

// index is the key index against its limit. A limit of zero means none.
type index struct {
	limit, bytes, deleted int64
	allCompacted          bool
	low, ample            bool
}

func (x *index) measure(v *state.View) {
	x.bytes, x.deleted, x.allCompacted = v.IndexBytes(), v.DeletedBytes(), v.Revision() <= v.Compacted()
	x.ample = x.isAmple(x.size())
	x.low = !x.ample && (x.low || x.size() >= x.limit)
}

func (x *index) size() int64 { return x.counted(x.bytes, x.deleted, x.allCompacted) }

// relieve ends low, unless the index is at its limit.
func (x *index) relieve() { x.low = x.low && x.size() >= x.limit }

// halfSpent reports whether the index is halfway from its limit to the most that a member bears.
func (x *index) halfSpent() bool { return x.low && x.bytes > x.limit+x.limit/4 }

// counted returns how much of an index counts toward the limit. The deletions at the compaction's own revision stay
// until a later one, which there cannot be without a write.
func (x *index) counted(bytes, deleted int64, allCompacted bool) int64 {
	if allCompacted {
		return bytes - deleted
	}
	return bytes - min(deleted, x.limit/4)
}

func (x *index) isAmple(size int64) bool { return x.limit == 0 || size < x.limit-x.limit/10 }

// ampleWith reports whether there would be ample room with another member's index.
func (x *index) ampleWith(other *control.Room) bool {
	return x.isAmple(x.counted(other.GetIndexBytes(), other.GetDeletedBytes(), other.GetAllCompacted()))
}

// bears reports whether an index of this size, with its deleted keys, would leave the member enough memory to delete and
// compact. With as high a limit as the leader's, it is as well off as the leader.
func (x *index) bears(bytes int64, leader *control.Room) bool {
	return x.limit == 0 || bytes <= x.limit+x.limit/2 || leader.GetIndexLimit() != 0 && leader.GetIndexLimit() <= x.limit
}
