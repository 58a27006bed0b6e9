package sim

import (
	"bytes"
	"errors"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/sim/simdisk"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

const (
	// maxNodes bounds the members that a run ever has.
	maxNodes = 7
	// minVoters is the autopilot's floor.
	minVoters = 3
)

// operator is what has been done to the cluster on purpose.
type operator struct {
	added int
	// doomed are the members whose removal has been asked for. It may take effect at any later time.
	doomed []uint64
	// promotable are those whose promotion has been asked for, or that joined by themselves.
	promotable   []uint64
	ranLowOnDisk bool
	// finalized is true once the operator has asked to leave level 0.
	finalized bool
	// Only one member of a run ever diverges or has its state damaged.
	everDiverged, everDamaged bool
	everLogDamaged            bool
	// repairing is true once the operator repairs every member that is tainted, fenced or not.
	repairing bool
}

// order proposes a command of the operator's, who waits only so long for it.
func (p *process) order(c *command.Command) {
	c.Caller = command.Internal()
	proposal, err := replica.NewProposal(c)
	p.must(err)
	proposal.Done = func(result state.Result) { p.notef("%v answers the operator: %v", p, result.Err) }
	p.later(0, func() { p.do(func(c *core.Core) { c.Propose(proposal) }) })
	p.later(3*p.cfg.ElectionTimeout, proposal.Cancel)
}

func (p *process) orderChange(change *command.MemberChange) {
	p.notef("%v is asked to %v m%d", p, change.GetKind(), change.GetId())
	if change.GetKind() == command.MemberChange_REMOVE {
		p.operator.doomed = append(p.operator.doomed, change.GetId())
	} else if change.GetKind() == command.MemberChange_PROMOTE || change.GetAutoPromote() {
		p.operator.promotable = append(p.operator.promotable, change.GetId())
	}
	p.order(&command.Command{Op: &command.Command_MemberChange{MemberChange: change}})
}

func (w *world) voters() []*node {
	return slices.DeleteFunc(w.members(), func(n *node) bool { return w.ledger.learners[n.id] })
}

// lasting returns the voters that nobody has asked to remove.
func (w *world) lasting() []*node {
	return slices.DeleteFunc(w.voters(), func(n *node) bool { return slices.Contains(w.operator.doomed, n.id) })
}

// changeMembers adds a member, or promotes or removes n.
func (n *node) changeMembers() {
	p := n.anyNode().proc
	switch id := uint64(n.cfg.Founders + n.operator.added + 1); {
	case p == nil:
	case n.ledger.learners[n.id] && n.chance(70):
		p.orderChange(&command.MemberChange{Kind: command.MemberChange_PROMOTE, Id: n.id})
	case n.chance(50) && id <= maxNodes:
		n.operator.added++
		kind := pick(n.world, command.MemberChange_ADD_VOTER, command.MemberChange_ADD_LEARNER)
		p.orderChange(&command.MemberChange{Kind: kind, Id: id, PeerUrls: peerURLs(id), AutoPromote: n.chance(50)})
	case !n.operator.everDiverged && !n.operator.everDamaged: // a repair needs a healthy member to stay
		p.orderChange(&command.MemberChange{Kind: command.MemberChange_REMOVE, Id: n.id})
	}
}

func (n *node) handOver() {
	if p := n.leader(); p != nil {
		to := n.anyNode().id
		p.later(0, func() {
			p.do(func(c *core.Core) {
				c.HandOver(to, func(err error) { n.reachIf(err == nil && to != p.id, HandedOver) })
			})
		})
	}
}

// restart is SIGTERM, and a start with a binary that may be newer or older.
func (n *node) restart() {
	level := n.anyLevel()
	if p := n.proc; p != nil {
		p.shutDown(level)
	}
}

// rollBack kills a member, and starts an older binary in its place.
func (n *node) rollBack() {
	n.crashFor(n.around(heartbeat), simdisk.Stop{})
	n.maxLevel, n.mayLag = n.olderLevel(), true
}

// upgradeAll restarts each member that runs an old binary with the new one, in quick succession.
func (n *node) upgradeAll() {
	for _, p := range n.running() {
		if p.maxLevel < command.MaxLevel {
			p.upgradeSoon()
		}
	}
}

func (p *process) shutDown(nextLevel command.Level) {
	exit := func() {
		if err := p.storage.Close(); p.survives("close", CrashDuringFlush) {
			if err != nil {
				p.excuse("close", err)
			}
			p.crash(simdisk.Stop{})
			p.restartSoon()
		}
		p.mayLag = p.mayLag || nextLevel < p.maxLevel
		p.maxLevel = nextLevel
	}
	p.later(0, func() { p.do(func(c *core.Core) { c.Leave(func() { p.later(0, exit) }) }) })
	p.later(p.cfg.ElectionTimeout, exit)
}

func (p *process) upgradeSoon() {
	p.later(p.between(0, p.cfg.ElectionTimeout), func() { p.shutDown(command.MaxLevel) })
}

func (p *process) halted() {
	if !p.mayLag || p.maxLevel == command.MaxLevel {
		p.failf("%v cannot read the log: %s", p, p.status.Halted)
	}
	p.notef("%v halts", p)
	p.reach(Halted)
	p.upgradeSoon()
}

func (w *world) anyTainted() bool {
	return slices.ContainsFunc(w.nodes, func(n *node) bool { return n.tainted })
}

func (n *node) needsRepair() bool { return n.tainted || n.damaged }

// diverge has a member apply its next put wrongly, as a bug in apply or a flipped bit in memory would. Only one member
// ever does, and only with a healthy voter beside it.
func (n *node) diverge() {
	if lasting := n.lasting(); n.proc != nil && !n.mixed() && !n.operator.everDiverged && !n.operator.everDamaged && !n.operator.everLogDamaged && len(lasting) >= 2 && slices.Contains(lasting, n) {
		n.proc.diverge, n.operator.everDiverged = true, true
	}
}

// tamper returns entries in which one put has another value.
func (p *process) tamper(entries []*raftpb.Entry) []*raftpb.Entry {
	for i, e := range entries {
		var entry command.Entry
		if e.GetType() != raftpb.EntryNormal || proto.Unmarshal(e.GetData(), &entry) != nil {
			continue
		}
		for _, c := range entry.GetCommands() {
			if p.spoilPut(c) {
				data, err := proto.Marshal(&entry)
				p.must(err)
				p.notef("%v diverges at index %d", p, e.GetIndex())
				p.diverge, p.tainted = false, true
				return slices.Replace(slices.Clone(entries), i, i+1, &raftpb.Entry{Index: e.Index, Term: e.Term, Type: e.Type, Data: data})
			}
		}
	}
	return entries
}

// spoilPut changes c's value, and reports whether c is a put.
func (p *process) spoilPut(c *command.Command) bool {
	encrypted := c.GetEncrypted()
	if encrypted == nil {
		if c.GetPut() != nil {
			c.GetPut().Value[0] = '?'
		}
		return c.GetPut() != nil
	}
	ring := p.keyring()
	inner, err := ring.DecryptCommand(encrypted, p.maxLevel)
	if err != nil || !p.spoilPut(inner) {
		return false
	}
	spoiled, err := ring.EncryptCommand(inner, encrypted.GetSalt())
	p.must(err)
	c.Op = spoiled.GetOp()
	return true
}

// copyDivergence is called as a member installs a tainted snapshot.
func (p *process) copyDivergence() {
	p.notef("%v copies a diverged state", p)
	p.reach(DivergenceCopied)
	wasTainted := p.tainted
	p.tainted = true
	if !slices.ContainsFunc(p.voters(), func(n *node) bool { return !n.tainted }) {
		panic(noHealthyVoter{})
	}
	if !wasTainted && p.operator.repairing {
		p.after(p.cfg.ElectionTimeout, p.repair)
	}
}

func (p *process) fenced(why string) {
	if !p.tainted && !p.damaged {
		p.failf("%v is healthy, and fences itself: %s", p, why)
	}
	p.notef("%v fences itself", p)
	p.reachIf(p.damaged, FencedForDamage)
	p.reachIf(p.status.Leader == p.id, LeaderFenced)
	p.reachIf(p.status.Leader != p.id, FollowerFenced)
	if !p.calm {
		p.after(p.outage(), p.repair)
	}
}

// repair is `quoin repair`, tried again until it works.
func (n *node) repair() {
	if !n.needsRepair() {
		return
	}
	n.after(n.cfg.ElectionTimeout, n.repair)
	var source *process
	for _, p := range n.running() {
		if !p.needsRepair() && (source == nil || p.status.Applied > source.status.Applied) {
			source = p
		}
	}
	if source == nil || source.status.Applied == 0 {
		return
	}
	snapshot, err := source.storage.OpenSnapshot()
	n.must(err)
	var stream bytes.Buffer
	_, err = snapshot.WriteTo(&stream)
	n.must(errors.Join(err, snapshot.Close()))

	n.crash(simdisk.Stop{})
	n.maxLevel, n.fenceSaved = command.MaxLevel, false
	if !n.logDamaged {
		n.synced = raftlog.Position{} // the snapshot may replace entries of a later term that were never committed
	}
	n.mayCrashWithin(35)
	_, err = datadir.Repair(n.storageOptions(), &stream)
	switch stopped := n.disk.Stopped(); {
	case stopped != nil:
		n.reach(CrashDuringRepair)
		n.disk = stopped
	case err == nil:
		n.notef("%v is repaired from %v, at index %d", n, source, snapshot.Metadata().GetIndex())
		n.reach(Repaired)
		n.tainted, n.damaged, n.refusesToStart = false, false, false
	case !errors.Is(err, datadir.ErrBadSnapshot):
		n.excuse("be repaired", err)
	}
	n.restartSoon()
}

func (p *process) underCorrupt() (raised bool) {
	p.look(func(view *state.View) { raised = view.Cluster().HasAlarm(pb.AlarmType_CORRUPT) })
	return raised
}

// clearCorrupt disarms the CORRUPT alarm, as the operator must after a repair, and reports whether it was up.
func (p *process) clearCorrupt() (raised bool) {
	p.look(func(view *state.View) {
		for _, alarm := range view.Cluster().Alarms() {
			if alarm.Type == pb.AlarmType_CORRUPT {
				raised = true
				p.order(&command.Command{Op: &command.Command_Alarm{Alarm: &command.AlarmChange{Member: alarm.Member, Type: alarm.Type}}})
			}
		}
	})
	return raised
}
