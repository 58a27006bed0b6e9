package duty

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/command"
)

// The reserve is a quarter of the room that the member has, up to this.
const maxReserveBytes = 512 << 20

// diskReserve raises NOSPACE while a member's disk still has room for deletes, compaction and the log, and clears
// it once there is half as much again.
type diskReserve struct {
	low, ample bool
}

// DiskSpace says how many bytes the member's files take, and how many more their disk can hold.
func (c *Core) DiskSpace(used, free uint64) {
	reserve := min((used+free)/4, maxReserveBytes)
	if free < reserve && !c.reserve.low {
		c.cfg.Logger.Warn("the disk is nearly full, so writes will be refused; delete keys and compact, or make room", "free_bytes", free)
	}
	c.reserve = diskReserve{low: free < reserve, ample: free >= reserve+reserve/2}
}

func (r *diskReserve) Step(o *Outlook) (commands []*command.Command) {
	change := func(member uint64, active bool) {
		alarm := &command.AlarmChange{Member: member, Type: pb.AlarmType_NOSPACE, Active: active, Cause: command.AlarmChange_DISK}
		commands = append(commands, &command.Command{Op: &command.Command_Alarm{Alarm: alarm}})
	}
	raised := false
	for _, alarm := range o.View.Cluster().Alarms() {
		if alarm.Type != pb.AlarmType_NOSPACE {
			continue
		}
		raised = raised || alarm.Member == o.Self
		// A member that is gone cannot clear its own, and must not keep the others from writing.
		p, listed := o.Member(alarm.Member)
		gone := o.Leading && (!listed || !p.Connected && o.Now.Sub(p.Since) > leaderlessTimeouts*o.ElectionTimeout)
		if alarm.Cause == command.AlarmChange_DISK && (gone || alarm.Member == o.Self && r.ample) {
			change(alarm.Member, false)
		}
	}
	if _, listed := o.Member(o.Self); listed && r.low && !raised {
		change(o.Self, true)
	}
	return commands
}
