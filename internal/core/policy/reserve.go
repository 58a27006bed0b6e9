package policy

import (
	"log/slog"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// The disk's reserve is a quarter of the room that the member has, up to this.
const maxReserveBytes = 512 << 20

// The leader clears the alarm of a member that has been out of reach for this many election timeouts.
const goneTimeouts = 3

// Reserve raises NOSPACE while a member's disk and memory still have room for deletes and compaction, and clears it
// once there is ample room again.
type Reserve struct {
	// IndexLimit is the state.View.IndexBytes at which memory is short. Zero means none.
	IndexLimit   int64
	Log          *slog.Logger
	disk, memory room
}

type room struct{ low, ample bool }

// DiskSpace says how many bytes the member's files take, and how many more their disk can hold.
func (r *Reserve) DiskSpace(used, free uint64) {
	kept := min((used+free)/4, maxReserveBytes)
	if free < kept && !r.disk.low {
		r.Log.Warn("the disk is nearly full, so writes will be refused; delete keys and compact, or make room", "free_bytes", free)
	}
	r.disk = room{low: free < kept, ample: free >= kept+kept/2}
}

func (r *Reserve) measureIndex(v *state.View) {
	// The deletions at the compaction's own revision stay until a later one, which there cannot be without a write.
	excused := v.DeletedBytes()
	if v.Revision() > v.Compacted() {
		excused = min(excused, r.IndexLimit/4)
	}
	size := v.IndexBytes() - excused
	low := r.IndexLimit > 0 && size >= r.IndexLimit
	if low && !r.memory.low {
		r.Log.Warn("the key index has reached half of --memory-budget, so writes will be refused; compact, delete keys and compact, or raise the budget",
			"index_bytes", v.IndexBytes(), "limit_bytes", r.IndexLimit, "keys", v.KeyCount(), "leases", v.LeaseCount())
	}
	r.memory = room{low: low, ample: r.IndexLimit == 0 || size < r.IndexLimit-r.IndexLimit/10}
}

// Step implements Policy.
func (r *Reserve) Step(v *roster.View) (commands []*command.Command) {
	const disk, memory = command.AlarmChange_DISK, command.AlarmChange_MEMORY
	change := func(member uint64, cause command.AlarmChange_Cause, active bool) {
		alarm := &command.AlarmChange{Member: member, Type: pb.AlarmType_NOSPACE, Active: active, Cause: cause}
		commands = append(commands, &command.Command{Op: &command.Command_Alarm{Alarm: alarm}})
	}
	r.measureIndex(v.State)
	raised := false
	for _, alarm := range v.State.Cluster().Alarms() {
		if alarm.Type != pb.AlarmType_NOSPACE {
			continue
		}
		own := alarm.Member == v.ID
		relieved := own && (alarm.Cause == disk && r.disk.ample || alarm.Cause == memory && r.memory.ample)
		// A member that is gone cannot clear its own, and must not keep the others from writing.
		p, listed := v.Member(alarm.Member)
		gone := v.Leading() && (!listed || !p.Connected && v.Now.Sub(p.Since) > goneTimeouts*v.ElectionTimeout)
		if relieved || gone && (alarm.Cause == disk || alarm.Cause == memory) {
			change(alarm.Member, alarm.Cause, false)
		} else if own {
			raised = true
		}
	}
	// A member has one alarm, so the other cause takes over in the step that clears it.
	switch _, listed := v.Member(v.ID); {
	case raised || !listed:
	case r.disk.low:
		change(v.ID, disk, true)
	case r.memory.low:
		change(v.ID, memory, true)
	}
	return commands
}
