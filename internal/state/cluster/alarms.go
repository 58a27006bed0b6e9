package cluster

import (
	"cmp"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/command"
)

// maxAlarms bounds the alarms that operators raise, who may name any member and type.
const maxAlarms = 1024

// Alarm is one raised alarm. There is at most one for each member and type, and it affects the whole cluster.
type Alarm struct {
	Member uint64
	Type   pb.AlarmType
	Cause  command.AlarmChange_Cause
}

func compareAlarms(a, b Alarm) int {
	return cmp.Or(cmp.Compare(a.Member, b.Member), cmp.Compare(uint32(a.Type), uint32(b.Type)))
}

// Alarms returns the raised alarms, in order of member and type.
func (s *State) Alarms() []Alarm { return slices.Clip(s.alarms) }

// HasAlarm reports whether an alarm of this type is raised for any member.
func (s *State) HasAlarm(t pb.AlarmType) bool {
	return slices.ContainsFunc(s.alarms, func(a Alarm) bool { return a.Type == t })
}

// Disputed reports whether the members have raised CORRUPT themselves, so that this state may be the wrong one.
func (s *State) Disputed() bool {
	return slices.ContainsFunc(s.alarms, func(a Alarm) bool { return a.Cause == command.AlarmChange_DISAGREEMENT })
}

// Raised reports whether an alarm of this type is raised for one member.
func (s *State) Raised(member uint64, t pb.AlarmType) bool {
	_, raised := slices.BinarySearchFunc(s.alarms, Alarm{Member: member, Type: t}, compareAlarms)
	return raised
}

// ChangeAlarm raises or clears an alarm. An operator clears any alarm; another cause clears only what it raised.
// When there is nothing to do, it returns s itself.
func (s *State) ChangeAlarm(w pebblestore.Writer, c *command.AlarmChange) (*State, error) {
	alarm := Alarm{Member: c.GetMember(), Type: c.GetType(), Cause: c.GetCause()}
	byOperator := alarm.Cause == command.AlarmChange_OPERATOR
	i, raised := slices.BinarySearchFunc(s.alarms, alarm, compareAlarms)
	switch {
	case c.GetActive() && !raised && alarm.Type != pb.AlarmType_NONE:
		if byOperator && len(s.alarms) >= maxAlarms {
			return s, ErrTooManyAlarms
		}
		next := *s
		next.alarms = slices.Insert(slices.Clone(s.alarms), i, alarm)
		w.Set(pebblestore.Cluster, alarmKey(alarm), []byte{byte(alarm.Cause)})
		return &next, nil
	case !c.GetActive() && raised && (byOperator || s.alarms[i].Cause == alarm.Cause):
		return s.clearAlarm(w, alarm), nil
	}
	return s, nil
}

func (s *State) clearAlarm(w pebblestore.Writer, alarm Alarm) *State {
	next := *s
	next.alarms = slices.DeleteFunc(slices.Clone(s.alarms), func(a Alarm) bool { return compareAlarms(a, alarm) == 0 })
	w.Delete(pebblestore.Cluster, alarmKey(alarm))
	return &next
}
