package state

import (
	"math"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// admit decides whether a change of keys or leases may go ahead. Cost is the room that it needs, and denied is what
// auth made of the caller, or a quota by prefix of the write.
//
// A write that would pass the quota raises NOSPACE, and from then on every write that needs room is refused, however
// small, with the one exception of [Machine.startsCompaction].
//
// The first write that would stay below the low-water mark clears the alarm. A compaction alone does not,
// because etcd's runbook follows it with a disarm that expects to find the alarm; the leader clears it a little later.
func (m *Machine) admit(e *entry, cost int64, denied error) error {
	if m.cluster.HasAlarm(pb.AlarmType_CORRUPT) {
		return ErrCorrupt
	}
	if cost == 0 || e.etcd != nil { // applyEtcd has seen to NOSPACE
		return denied
	}
	size := m.keys.Size() + cost
	if denied == nil && size <= lowWater(e) {
		m.clearQuotaAlarms()
	}
	switch {
	case m.cluster.HasAlarm(pb.AlarmType_NOSPACE):
		return ErrNoSpace
	case denied != nil:
		return denied
	case size > quotaOf(e):
		m.setQuotaAlarm(e.Header.Member, true)
		return ErrNoSpace
	}
	return nil
}

func quotaOf(e *entry) int64 {
	if e.Header.QuotaBytes <= 0 {
		return math.MaxInt64
	}
	return e.Header.QuotaBytes
}

func lowWater(e *entry) int64 { return quotaOf(e) - quotaOf(e)/10 }

func (m *Machine) clearQuotaAlarms() {
	for _, a := range m.cluster.Alarms() {
		if a.Cause == command.AlarmChange_QUOTA {
			m.setQuotaAlarm(a.Member, false)
		}
	}
}

func (m *Machine) setQuotaAlarm(member uint64, active bool) {
	// If there are too many alarms to raise another, the quota still refuses each write that would pass it.
	m.cluster, _ = m.cluster.ChangeAlarm(m.batch, &command.AlarmChange{
		Member: member, Type: pb.AlarmType_NOSPACE, Active: active, Cause: command.AlarmChange_QUOTA,
	})
}

// These are part of command.HistoryLevel.
const (
	// compactorKey is where Kubernetes' API servers agree on who compacts next. None compacts until it has written there.
	compactorKey = "compact_rev_key"
	// maxCompactorValue is the digits of a revision.
	maxCompactorValue = 20
	// maxCompactorWrites bounds the key's uncompacted revisions, and so the room that this exception can take. A compactor
	// that works leaves two or three.
	maxCompactorWrites = 1024
)

// startsCompaction reports whether a txn is the write with which Kubernetes begins a compaction. It is admitted under
// NOSPACE and past a quota by prefix, since the compaction is what makes room.
func (m *Machine) startsCompaction(req *pb.TxnRequest) bool {
	if m.cluster.Level() < command.HistoryLevel || len(req.GetSuccess()) != 1 {
		return false
	}
	for _, op := range req.GetFailure() {
		if op.GetRequestRange() == nil {
			return false
		}
	}
	put := req.GetSuccess()[0].GetRequestPut()
	return string(put.GetKey()) == compactorKey && len(put.GetValue()) <= maxCompactorValue && !put.GetIgnoreValue() &&
		m.keys.Uncompacted(put.GetKey(), maxCompactorWrites) < maxCompactorWrites
}

// LacksRoomFor reports whether apply would refuse a command for a member's lack of disk or memory. It passes over
// those that are as small as the compactor's write.
func (v *View) LacksRoomFor(c *command.Command) bool {
	return slices.ContainsFunc(v.cluster.Alarms(), func(a cluster.Alarm) bool {
		return a.Cause == command.AlarmChange_DISK || a.Cause == command.AlarmChange_MEMORY
	}) && !v.cluster.HasAlarm(pb.AlarmType_CORRUPT) && kv.PutCost(c.GetPut())+kv.Cost(c.GetTxn()) > int64(len(compactorKey)+maxCompactorValue)
}
