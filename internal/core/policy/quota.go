package policy

import (
	"time"

	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/state/command"
)

// The alarm stays this long after there is room again, so that etcd's runbook (compact, defragment, disarm) still
// finds one to disarm.
const quotaAlarmLinger = 10 * time.Second

// QuotaRelief clears the quota's alarm once the store has shrunk. Apply clears it sooner, at the first write that
// fits well; this covers a cluster that nobody writes to, and one that is left with only a little room.
type QuotaRelief struct {
	QuotaBytes int64
	// peak is the largest size seen under the alarm, and roomSince when the store came below it.
	peak      int64
	roomSince time.Time
}

// Step implements Policy.
func (q *QuotaRelief) Step(v *roster.View) []*command.Command {
	var commands []*command.Command
	for _, alarm := range v.State.Cluster().Alarms() {
		if alarm.Cause == command.AlarmChange_QUOTA {
			change := &command.AlarmChange{Member: alarm.Member, Type: alarm.Type, Cause: alarm.Cause}
			commands = append(commands, &command.Command{Op: &command.Command_Alarm{Alarm: change}})
		}
	}
	if commands == nil {
		q.peak, q.roomSince = 0, time.Time{}
		return nil
	}
	size := v.State.Size()
	q.peak = max(q.peak, size)
	switch room := q.QuotaBytes <= 0 || size <= q.QuotaBytes-q.QuotaBytes/10 || size < min(q.QuotaBytes, q.peak); {
	case !room:
		q.roomSince = time.Time{}
	case q.roomSince.IsZero():
		q.roomSince = v.Now
	case v.Leading() && v.Now.Sub(q.roomSince) >= quotaAlarmLinger:
		return commands
	}
	return nil
}
