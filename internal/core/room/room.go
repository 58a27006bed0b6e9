// Package room decides what a member does when it runs short of disk, or of memory for its key index.
//
// A member is low from when it reaches its reserve until it has ample room again. If a quorum of the others has room,
// a low member holds: it takes no more entries, does not lead, and stops serving, while the cluster goes on. Otherwise
// room is scarce. The leader then raises NOSPACE (see policy.Reserve), and the low members go on, so that all can
// delete and compact. A member that holds resumes when it has room, or when the leader's state has shrunk to fit.
//
// Members with equal room never cross a threshold together, since each appends, flushes and compacts in its own time.
// So a member is let go only once it has stayed in its reserve for a while, or has used half of it.
package room

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core/control"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/core/task"
	"github.com/quoinkv/quoin/internal/state/command"
)

const (
	// A member serves on for this many heartbeats after it has begun to hold, in case the leader finds room scarce.
	graceHeartbeats = 3
	// A shortage may pass, or reach the others too, within this many election timeouts.
	patienceTimeouts = 3
	// After a snapshot has filled the disk, its size is believed for this many election timeouts.
	overflowTimeouts = 60
	// A member with only the last of its reserve still takes a backlog this small, which may be the deletes.
	smallBacklogBytes = 64 << 10
)

// Keeper is one member's room.
type Keeper struct {
	self    *roster.Self
	tasks   *task.Queue
	changed func()
	log     *slog.Logger
	disk    disk
	index   index

	scarce, warned, wantsSnapshot, needsLog bool
	// alarm is the cause of the member's NOSPACE in the applied state, or zero.
	alarm command.AlarmChange_Cause
	// cause is why the member holds, since a time. explainedAt is when it last put that in figures.
	cause              cause
	since, explainedAt time.Time
	// unfitSince is when the member came to lack the room to go on, or zero. It may not hold as yet.
	unfitSince time.Time
	// caughtUpAt is when it last had every entry that the leader had applied, or zero if it has stopped serving since.
	caughtUpAt time.Time
	// overrun is true once a backlog has taken the member to the last of its reserve.
	overrun bool
	// refusedIn is the term in which a snapshot that the member needs did not fit, or zero.
	refusedIn uint64
	// overflow is the least that a snapshot takes, until overflowUntil, by the last that filled the disk.
	overflow      int64
	overflowUntil time.Time
}

type cause int

const (
	none cause = iota
	lowDisk
	lowIndex
	snapshotTooLarge
)

// New returns the Keeper of a member that has just started. An indexLimit of zero means none. changed is called when a
// measurement changes how the member stands.
func New(self *roster.Self, indexLimit int64, tasks *task.Queue, changed func(), log *slog.Logger) *Keeper {
	k := &Keeper{self: self, tasks: tasks, changed: changed, log: log, index: index{limit: indexLimit}}
	k.disk.ample = true
	k.MeasureIndex()
	return k
}

func (k *Keeper) low() bool { return k.disk.low || k.index.low }

// Holding reports whether the member takes no entries. If it leads, it must hand over.
func (k *Keeper) Holding() bool { return k.cause != none }

// Report returns what the member tells the others.
func (k *Keeper) Report() *control.Room {
	return &control.Room{
		DiskLow: k.disk.low, IndexLow: k.index.low, Ample: k.disk.ample && k.index.ample && !k.low(),
		Holding: k.Holding(), WantsSnapshot: k.wantsSnapshot, NeedsLog: k.needsLog, Scarce: k.scarce,
		CopyBytes: k.disk.space.Copy, IndexBytes: k.index.bytes, IndexLimit: k.index.limit,
		DeletedBytes: k.index.deleted, AllCompacted: k.index.allCompacted,
	}
}

// Takes reports whether the member has room for a leader's append.
func (k *Keeper) Takes(m *raftpb.Message, leader *control.Room) bool {
	if k.low() && k.exhausted(leader) && m.GetCommit() > m.GetIndex() && replica.EntryBytes(m) > smallBacklogBytes {
		k.overrun = true
	}
	return !k.Holding() && !k.overrun
}

func (k *Keeper) exhausted(leader *control.Room) bool {
	return k.disk.exhausted() || !k.index.bears(k.index.bytes, leader)
}

// MeasureIndex looks at the applied state.
func (k *Keeper) MeasureIndex() {
	k.followAlarm()
	k.index.measure(k.self.State)
}

// followAlarm tells a restarted member that it was low. Its alarm may come only with the replay of its log.
func (k *Keeper) followAlarm() {
	was := k.alarm
	k.alarm = command.AlarmChange_OPERATOR
	for _, alarm := range k.self.State.Cluster().Alarms() {
		if alarm.Member == k.self.ID && alarm.Type == pb.AlarmType_NOSPACE {
			k.alarm = alarm.Cause
		}
	}
	if k.alarm != was {
		k.disk.low = k.disk.low || k.alarm == command.AlarmChange_DISK && (!k.disk.measured || !k.disk.ample)
		k.index.low = k.index.low || k.alarm == command.AlarmChange_MEMORY
	}
}

// Step decides whether the member holds, and returns what its Health.Short should be. last is where its log ends.
func (k *Keeper) Step(v *roster.View, last uint64) (short string) {
	k.scarce = scarce(v)
	warned := k.warned
	// With no leader, the others may only be unheard as yet.
	if k.warned = k.scarce && k.low() && (warned || v.Raft.Leader != raft.None); k.warned && !warned {
		k.log.Warn("no quorum has room, so writes will be refused; "+k.remedy(), "free_bytes", min(k.disk.space.State.Free, k.disk.space.Log.Free),
			"index_bytes", k.index.bytes, "index_limit_bytes", k.index.limit)
	}
	leader := v.Leader
	// The state may grow by the time that the leader hears of this.
	k.needsLog = !v.IsLeader() && !k.disk.bears(k.copyBytes(leader.Report.GetRoom())*5/4)
	before := k.cause
	if k.cause = k.decide(v, leader, leader.Report.GetApplied() > last); before == none {
		k.since = v.Now
	}
	switch {
	case k.cause == none && v.Short != "":
		k.log.Info("this member takes the log again, and serves once it has caught up")
		return ""
	case k.cause == none || v.IsLeader() || v.Short == "" && k.servesOn(v):
		return ""
	case v.Short != "" && k.cause == before && v.Now.Sub(k.explainedAt) < v.ElectionTimeout:
		return v.Short
	}
	short, k.explainedAt = k.explain(leader.Report.GetRoom()), v.Now
	if v.Short == "" || k.cause != before {
		k.log.Error("this member has stopped applying and serving, because " + short)
	}
	return short
}

// patient reports whether a member that serves still waits for its shortage to pass.
func (k *Keeper) patient(v *roster.View) bool {
	return v.Short == "" && v.Now.Sub(k.unfitSince) < patienceTimeouts*v.ElectionTimeout
}

// servesOn reports whether a member that holds may soon resume. An estimate is enough to hold, but not to turn clients away.
func (k *Keeper) servesOn(v *roster.View) bool {
	return v.Now.Sub(k.since) < graceHeartbeats*v.Heartbeat ||
		k.cause != snapshotTooLarge && k.patient(v) && !k.disk.measuredHalfSpent() && !k.index.halfSpent()
}

func (k *Keeper) decide(v *roster.View, leader roster.Member, behind bool) cause {
	theirs, needed := leader.Report.GetRoom(), k.scarce
	if theirs != nil && leader.ID != v.ID {
		needed = theirs.GetScarce()
	}
	// To stay low until there is ample room keeps the alarm up, or a member stopped. It is no reason to stop one.
	if !needed && v.Short == "" {
		k.disk.relieve()
		k.index.relieve()
	}
	if !behind && theirs != nil {
		k.caughtUpAt = v.Now
	} else if v.Short != "" {
		k.caughtUpAt = time.Time{}
	}
	k.overrun = k.overrun && k.low() && k.exhausted(theirs) && leader.ID != raft.None && !v.IsLeader()
	if k.refusedIn != v.Raft.Term || leader.ID == raft.None || k.fits(theirs) {
		k.refusedIn = 0
	}
	// The way through the log may pass a peak that the leader has long left behind. A snapshot skips it, but would
	// needlessly stop a member that is only a moment behind.
	lags := behind && v.Now.Sub(k.caughtUpAt) >= patienceTimeouts*v.ElectionTimeout
	shrinks := k.low() && lags && theirs != nil && k.disk.ampleWith(theirs.GetCopyBytes()) && k.index.ampleWith(theirs) &&
		k.index.bears(theirs.GetIndexBytes(), theirs)
	k.wantsSnapshot = shrinks && k.fits(theirs)
	catchesUp := !behind || theirs == nil || k.disk.bears(theirs.GetCopyBytes()-k.disk.space.Copy) && k.index.bears(theirs.GetIndexBytes(), theirs)
	able := catchesUp && !k.overrun && !k.wantsSnapshot
	fit := !k.low() || able && (needed || shrinks)
	if fit {
		k.unfitSince = time.Time{}
	} else if k.unfitSince.IsZero() {
		k.unfitSince = v.Now
	}
	switch {
	case k.refusedIn != 0:
		return snapshotTooLarge
	case fit, able && k.patient(v) && !k.disk.halfSpent && !k.index.halfSpent():
		return none
	case k.disk.low:
		return lowDisk
	}
	return lowIndex
}

// scarce reports whether some voter is low, and no quorum has room. A member is let go only while a quorum has ample
// room. Otherwise the others would soon be low too, and it could no longer follow the deletes. If they elect nobody, it
// may be the only one that can lead.
func scarce(v *roster.View) bool {
	var low, serving, roomy, ample int
	canLead := false
	for _, m := range v.Members {
		switch room := m.Report.GetRoom(); {
		case m.Learner || !v.Live(m):
		case room.GetDiskLow() || room.GetIndexLow():
			if low++; m.Health().Short == "" {
				serving++
			}
		case !room.GetHolding():
			if roomy++; room == nil || room.GetAmple() {
				ample++
			}
			canLead = canLead || v.Healthy(m)
		}
	}
	return low > 0 && (!canLead || v.Leaderless() || roomy < v.Quorum() || serving > 0 && ample < v.Quorum())
}

// copyBytes returns what a snapshot would take on disk. Where its sender does not say, this member's state stands in.
func (k *Keeper) copyBytes(sender *control.Room) int64 {
	size := sender.GetCopyBytes()
	if sender == nil {
		size = k.disk.space.Copy
	}
	if k.self.Now.Before(k.overflowUntil) {
		return max(size, k.overflow)
	}
	return size
}

func (k *Keeper) fits(sender *control.Room) bool {
	return k.disk.bears(k.copyBytes(sender)) && k.index.bears(sender.GetIndexBytes(), sender)
}

// AdmitSnapshot refuses a snapshot that would not fit. The member then holds until it would.
func (k *Keeper) AdmitSnapshot(term uint64, sender *control.Room) error {
	if k.fits(sender) {
		return nil
	}
	k.refusedIn = term
	return errors.New("the member has no room, because " + k.explainSnapshot(sender))
}

// SnapshotOverflowed says that the disk filled after so many bytes of a snapshot.
func (k *Keeper) SnapshotOverflowed(term uint64, bytes int64) {
	k.refusedIn, k.overflow, k.overflowUntil = term, bytes+bytes/4, k.self.Now.Add(overflowTimeouts*k.self.ElectionTimeout)
}

func (k *Keeper) explain(leader *control.Room) string {
	switch k.cause {
	case lowDisk:
		// Freeing room raises the reserve too, unless that is at its limit.
		disk, lack := k.disk.shortest()
		lack += max(leader.GetCopyBytes()-k.disk.space.Copy, 0) * 3 / 2 // what it has missed, in the state and for a while in the log
		return fmt.Sprintf("its disk is nearly full, with %d MiB left for its %s; it resumes once %d MiB more is free",
			disk.Free>>20, k.disk.holds(disk), mebibytes(min(lack*8/5, lack+datadir.MaxAmple-disk.Ample())))
	case lowIndex:
		return fmt.Sprintf("its key index has reached half of --memory-budget; compact, or delete keys and compact, or restart it with a budget of at least %d MiB",
			budgetFor(max(k.index.bytes, leader.GetIndexBytes())))
	default:
		return k.explainSnapshot(leader)
	}
}

func (k *Keeper) explainSnapshot(sender *control.Room) string {
	size := k.copyBytes(sender)
	if k.disk.bears(size) {
		return fmt.Sprintf("it needs a snapshot whose key index takes more than half of --memory-budget; restart it with a budget of at least %d MiB, "+
			"or delete keys and compact", budgetFor(sender.GetIndexBytes()))
	}
	return fmt.Sprintf("it needs a snapshot of about %d MiB beside its own state, and its disk has %d MiB left; it resumes once %d MiB more is free",
		mebibytes(size), k.disk.space.State.Free>>20, mebibytes(k.disk.lacks(size)))
}

func (k *Keeper) remedy() string {
	if k.disk.low {
		return "the disk is nearly full: delete keys and compact, or make room"
	}
	return "the key index has reached half of --memory-budget: compact, delete keys and compact, or raise the budget"
}

func mebibytes(bytes int64) int64 { return max(bytes, 0)>>20 + 1 }

// budgetFor returns the MiB of --memory-budget under which an index has ample room.
func budgetFor(indexBytes int64) int64 { return mebibytes(2 * (indexBytes + indexBytes/8)) }
