package state

import (
	"math"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/state/command"
)

// admit decides whether a change of keys or leases may go ahead. Cost is the room that it needs, and denied is what
// auth made of the caller.
//
// A write that would pass the quota raises NOSPACE, and from then on every write that needs room is refused, however
// small, but for [Machine.isCompactorsTurn].
//
// The first write that would stay below the low-water mark clears the alarm. A compaction alone does not,
// because etcd's runbook follows it with a disarm that expects to find the alarm; the leader clears it a little later.
func (m *Machine) admit(p *proposal, cost int64, denied error) error {
	if m.cluster.HasAlarm(pb.AlarmType_CORRUPT) {
		return ErrCorrupt
	}
	if cost == 0 {
		return denied
	}
	size := m.keys.Size() + cost
	if denied == nil && size <= lowWater(p) {
		m.clearQuotaAlarms()
	}
	switch {
	case m.cluster.HasAlarm(pb.AlarmType_NOSPACE):
		return ErrNoSpace
	case denied != nil:
		return denied
	case size > quotaOf(p):
		m.setQuotaAlarm(p.Header.Member, true)
		return ErrNoSpace
	}
	return nil
}

func quotaOf(p *proposal) int64 {
	if p.Header.QuotaBytes <= 0 {
		return math.MaxInt64
	}
	return p.Header.QuotaBytes
}

func lowWater(p *proposal) int64 { return quotaOf(p) - quotaOf(p)/10 }

func (m *Machine) clearQuotaAlarms() {
	for _, a := range m.cluster.Alarms() {
		if a.Cause == command.AlarmChange_QUOTA {
			m.setQuotaAlarm(a.Member, false)
		}
	}
}

func (m *Machine) setQuotaAlarm(member uint64, active bool) {
	// If there are too many alarms to raise another, the quota still refuses each write that would pass it.
	_ = m.setCluster(m.cluster.ChangeAlarm(m.batch, &command.AlarmChange{
		Member: member, Type: pb.AlarmType_NOSPACE, Active: active, Cause: command.AlarmChange_QUOTA,
	}))
}
