package policy

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/state/command"
)

// The leader clears the alarm of a member that has been out of reach for this many election timeouts.
const goneTimeouts = 3

// Reserve keeps NOSPACE raised for each low voter while no quorum has room, as package room decides that. The leader
// does it for all, since a low member may be in no state to propose.
type Reserve struct{}

// Step implements Policy.
func (Reserve) Step(v *roster.View) (commands []*command.Command) {
	const disk, memory = command.AlarmChange_DISK, command.AlarmChange_MEMORY
	change := func(member uint64, cause command.AlarmChange_Cause, active bool) {
		alarm := &command.AlarmChange{Member: member, Type: pb.AlarmType_NOSPACE, Active: active, Cause: cause}
		commands = append(commands, &command.Command{Op: &command.Command_Alarm{Alarm: alarm}})
	}
	own, _ := v.Member(v.ID)
	leader := v.Leader
	// In the first release each member sees to its own alarm, and expects the others to.
	decides := func(m roster.Member) bool {
		return m.Report.GetRoom() != nil && (v.Leading() || m.ID == v.ID && leader.Report != nil && leader.Report.GetRoom() == nil)
	}
	due := func(m roster.Member, cause command.AlarmChange_Cause) bool {
		room := m.Report.GetRoom()
		return own.Report.GetRoom().GetScarce() && !m.Learner && (cause == disk && room.GetDiskLow() || cause == memory && room.GetIndexLow())
	}
	raised := map[uint64]bool{}
	for _, alarm := range v.State.Cluster().Alarms() {
		if alarm.Type != pb.AlarmType_NOSPACE {
			continue
		}
		m, listed := v.Member(alarm.Member)
		gone := v.Leading() && (!listed || !m.Connected && v.Now.Sub(m.Since) > goneTimeouts*v.ElectionTimeout)
		if (alarm.Cause == disk || alarm.Cause == memory) && (gone || decides(m) && !due(m, alarm.Cause)) {
			change(alarm.Member, alarm.Cause, false)
		} else {
			raised[alarm.Member] = true
		}
	}
	// A member has one alarm, so the other cause takes over in the step that clears it.
	for _, m := range v.Members {
		switch {
		case raised[m.ID] || !decides(m):
		case due(m, disk):
			change(m.ID, disk, true)
		case due(m, memory):
			change(m.ID, memory, true)
		}
	}
	return commands
}
