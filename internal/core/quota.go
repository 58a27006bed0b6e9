package core

import (
	"time"

	"github.com/quoinkv/quoin/internal/state/command"
)

// The alarm stays this long after there is room again, so that etcd's runbook (compact, defragment, disarm) still
// finds one to disarm.
const quotaAlarmLinger = 10 * time.Second

// quotaRelief clears the quota's alarm once the store has shrunk. Apply clears it sooner, at the first write that
// fits well; this covers a cluster that nobody writes to, and one that is left with only a little room.
type quotaRelief struct {
	quota int64
	// peak is the largest size seen under the alarm, and roomSince when the store came below it.
	peak      int64
	roomSince time.Time
}

func (q *quotaRelief) Step(o *Outlook) []*command.Command {
	var commands []*command.Command
	for _, alarm := range o.View.Cluster().Alarms() {
		if alarm.Cause == command.AlarmChange_QUOTA {
			change := &command.AlarmChange{Member: alarm.Member, Type: alarm.Type, Cause: alarm.Cause}
			commands = append(commands, &command.Command{Op: &command.Command_Alarm{Alarm: change}})
		}
	}
	if commands == nil {
		q.peak, q.roomSince = 0, time.Time{}
		return nil
	}
	size := o.View.Size()
	q.peak = max(q.peak, size)
	switch room := q.quota <= 0 || size <= q.quota-q.quota/10 || size < min(q.quota, q.peak); {
	case !room:
		q.roomSince = time.Time{}
	case q.roomSince.IsZero():
		q.roomSince = o.Now
	case o.Leading && o.Now.Sub(q.roomSince) >= quotaAlarmLinger:
		return commands
	}
	return nil
}
