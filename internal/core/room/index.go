package room

import (
	"github.com/quoinkv/quoin/internal/core/control"
	"github.com/quoinkv/quoin/internal/state"
)

// index is the key index against its limit. A limit of zero means none.
type index struct {
	limit, bytes int64
	low, ample   bool
}

func (x *index) measure(v *state.View) {
	// The deletions at the compaction's own revision stay until a later one, which there cannot be without a write.
	excused := v.DeletedBytes()
	if v.Revision() > v.Compacted() {
		excused = min(excused, x.limit/4)
	}
	x.bytes = v.IndexBytes() - excused
	x.ample = x.ampleWith(x.bytes)
	x.low = !x.ample && (x.low || x.bytes >= x.limit)
}

func (x *index) ampleWith(bytes int64) bool { return x.limit == 0 || bytes < x.limit-x.limit/10 }

// bears reports whether another member's index would leave this one enough memory to delete and compact. With as
// high a limit, it is as well off as that member.
func (x *index) bears(other *control.Room) bool {
	return x.limit == 0 || other.GetIndexBytes() <= x.limit+x.limit/4 || other.GetIndexLimit() != 0 && other.GetIndexLimit() <= x.limit
}
