package sim

import (
	"errors"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/sim/simdisk"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/watch"
)

var errStopped = errors.New("the process has ended")

// process is one start of one member. It drives the core as package member does, with events in place of goroutines.
type process struct {
	*node
	storage *datadir.Dir
	core    *core.Core
	hub     watch.Hub
	status  core.Status
	links   map[uint64]core.LinkState
	// runs is the highest level of its binary. The node's is that of the next start.
	runs command.Level
	// standing is what the transport last learned from the state.
	standing core.Standing

	ended  bool
	wakeAt time.Time
	// A paused process keeps its inputs for later.
	paused  bool
	backlog []func()

	// applying is true from an Apply until the core has been told of it.
	applying  bool
	receiving bool
	// stagedTainted is true if the last snapshot to be staged came from a tainted member.
	stagedTainted bool
	scrubbing     *state.View
	purge         purge
	agedAt        time.Duration
	// diverge asks for the next put to be applied wrongly.
	diverge bool
}

func (n *node) boot(s *datadir.Dir) {
	p := &process{node: n, storage: s, runs: n.maxLevel, links: map[uint64]core.LinkState{}}
	if n.founder && n.ledger.origin == nil {
		n.ledger.origin = s.History()
	}
	cfg := core.Config{
		Self:     &command.MemberPublish{Id: n.id, Name: n.String(), Incarnation: n.identity().Incarnation},
		Origin:   n.rng.Uint64() | 1,
		MinLevel: command.MinLevel, MaxLevel: n.maxLevel,
		Heartbeat: heartbeat, ElectionTimeout: n.cfg.ElectionTimeout,
		QuotaBytes: n.cfg.QuotaBytes, StrictReconfig: n.cfg.Strict, ScrubInterval: n.cfg.ScrubInterval,
		Duties: []core.Duty{
			n.keyringDuty(),
			core.NewLevels(n.cfg.ElectionTimeout),
			core.NewAutopilot(core.AutopilotOptions{PromoteAfter: n.cfg.ElectionTimeout, RemoveDeadAfter: n.cfg.RemoveDeadAfter, MinVoters: minVoters}),
		},
		History: s.History(), Store: s, Logger: n.logger(),
	}
	if n.cfg.KeepHistory > 0 {
		cfg.Duties = append(cfg.Duties, core.KeepHistory(n.cfg.KeepHistory))
	}
	if fence, fenced := s.Fenced(); fenced {
		cfg.Fenced = &core.Verdict{Index: fence.Index, Reason: fence.Reason}
	}
	var err error
	p.core, err = core.New(cfg, n.clock())
	n.must(err)
	n.proc = p
	p.look(func(view *state.View) {
		n.notef("%v starts at index %d, with levels up to %d", n, view.Index(), n.maxLevel)
		n.reachIf(view.Index() < n.applied, Replayed)
		n.ledger.checkState(n, view)
	})
	p.learnStanding()
	p.do(func(*core.Core) {})
	p.later(n.between(0, n.cfg.Upkeep), p.upkeep)
	p.announce()
}

// end lets go of all that the process holds. Its machine's kernel, if that lives on, tells the peers.
func (p *process) end(tellPeers bool) {
	p.ended, p.proc = true, nil
	p.core.Close(errStopped)
	if p.scrubbing != nil {
		p.scrubbing.Release()
	}
	_ = p.storage.Abandon() // on a disk that is no longer the member's
	p.mourn(tellPeers)
	for _, watcher := range p.watchers {
		watcher.lose(p)
	}
}

// later runs do in this process, if it lives that long.
func (p *process) later(delay time.Duration, do func()) { p.after(delay, func() { p.run(do) }) }

func (p *process) run(do func()) {
	switch {
	case p.ended:
	case p.paused:
		p.backlog = append(p.backlog, do)
	default:
		do()
	}
}

// resume lets the process's threads wake in any order.
func (p *process) resume() {
	if !p.paused {
		return
	}
	p.notef("%v resumes", p)
	backlog := p.backlog
	p.paused, p.backlog = false, nil
	for _, do := range backlog {
		p.later(p.between(0, time.Millisecond), do)
	}
}

func (p *process) look(at func(*state.View)) {
	view := p.storage.View()
	defer view.Release()
	at(view)
}

// do gives the core one input, and does what comes of it.
func (p *process) do(input func(*core.Core)) {
	p.core.Advance(p.clock())
	input(p.core)
	out := p.core.Drain()
	for _, m := range out.Messages {
		p.send(m)
	}
	for _, letter := range out.Notes {
		p.sendNote(letter)
	}
	if batch := out.Append; batch != nil {
		p.ledger.sawProposed(batch)
		p.later(p.diskDelay(), func() { p.append(batch) })
	}
	if entries := out.Apply; entries != nil {
		p.later(p.around(p.cfg.DiskLatency/2), func() { p.apply(entries) })
	}
	if out.Scrub != nil {
		p.scrubbing = out.Scrub
		p.later(p.around(heartbeat), p.scrub)
	}
	if verdict := out.Fence; verdict != nil {
		p.fenced(*verdict)
	}
	if generation := out.Confirm; generation != 0 {
		p.reach(CopyConfirmed)
		p.later(p.diskDelay(), func() { p.survives("save a confirmation", p.storage.MarkVerified(generation), CrashDuringAppend) })
	}
	if next := p.core.NextWake(); !next.Equal(p.wakeAt) {
		p.wakeAt = next
		p.later(p.until(next), func() {
			if p.wakeAt.Equal(next) {
				p.wakeAt = time.Time{}
				p.do(func(*core.Core) {})
			}
		})
	}
	p.observe(p.core.Status())
}

func (p *process) observe(status core.Status) {
	before := p.status
	p.status = status
	if status.Role != before.Role || status.Term != before.Term || status.Leader != before.Leader {
		p.notef("%v is %v in term %d, under m%d", p, status.Role, status.Term, status.Leader)
		if status.Role == raft.StateLeader {
			p.ledger.sawLeader(p.id, status.Term)
		}
	}
	if status.Halted != "" && before.Halted == "" {
		p.halted()
	}
}

// survives reports whether the process is still there after a use of its disk. An error ends it, as it ends a member.
func (p *process) survives(doing string, err error, crashed Path) bool {
	if stopped := p.disk.Stopped(); stopped != nil {
		p.notef("%v crashes as it tries to %s", p, doing)
		p.reach(crashed)
		p.end(p.chance(50))
		p.disk = stopped
	} else if err != nil {
		p.excuse(doing, err)
		p.crash(simdisk.Stop{})
	} else {
		return true
	}
	p.restartSoon()
	return false
}

func (p *process) append(batch []*raftpb.Message) {
	snapshot := batch[0].GetSnapshot()
	swaps, crashed := !raft.IsEmptySnap(snapshot), CrashDuringAppend
	if swaps {
		crashed = CrashDuringSwap
		p.mayCrashWithin(1)
		if p.stagedTainted {
			p.copyDivergence()
		}
	}
	last, err := p.storage.Raft().LastIndex()
	p.must(err)
	if _, err := p.storage.Append(batch); !p.survives("append", err, crashed) {
		return
	}
	p.reachIf(!swaps && slices.ContainsFunc(batch, func(m *raftpb.Message) bool {
		return len(m.GetEntries()) > 0 && m.GetEntries()[0].GetIndex() <= last
	}), Overwritten)
	if swaps {
		p.notef("%v installs a snapshot at index %d", p, snapshot.GetMetadata().GetIndex())
		p.reach(SnapshotInstalled)
		p.reachIf(!p.hub.Idle(), SnapshotDuringWatch)
		p.look(func(view *state.View) { p.ledger.checkState(p.node, view) })
		p.changed()
	}
	p.later(p.around(p.cfg.DiskLatency/10), func() { p.do((*core.Core).Appended) })
}

func (p *process) apply(entries []*raftpb.Entry) {
	given := entries
	if p.diverge {
		given = p.tamper(entries)
	}
	applied, err := p.storage.Apply(given)
	fatal := err
	if _, unreadable := errors.AsType[*command.UnreadableError](err); unreadable {
		fatal = nil
	}
	// Also if the process ends here: a rise of the level is flushed within Apply, so these may be on disk already.
	for i := range applied.Entries {
		p.applied = max(p.applied, applied.Entries[i].Index)
		p.ledger.sawApplied(p.node, entries[i], &applied.Entries[i])
	}
	if !p.survives("apply", fatal, CrashDuringAppend) {
		return
	}
	p.applying = true
	p.later(p.around(p.cfg.DiskLatency/10), func() {
		p.applying = false
		p.do(func(core *core.Core) { p.must(core.Applied(applied, err)) })
		p.changed()
	})
}

// changed tells the watches that the state has moved on.
func (p *process) changed() {
	if !p.hub.Idle() {
		p.later(p.around(p.cfg.Latency), func() {
			p.look(func(view *state.View) {
				for p.hub.Advance(view) {
				}
			})
		})
	}
}

func (p *process) upkeep() {
	p.later(p.cfg.Upkeep, p.upkeep)
	p.checkLinks()
	const used = 1 << 30
	if p.lowOnDisk {
		p.core.DiskSpace(used, 0)
	} else {
		p.core.DiskSpace(used, used)
	}
	if p.applying {
		return
	}
	if p.purgeIfDue(); p.ended {
		return
	}
	if p.now-p.agedAt >= p.cfg.ElectionTimeout {
		p.agedAt = p.now
		p.storage.Age()
	}
	// Now and then it leaves work half done, as if entries had come in between.
	for more, once := true, p.chance(10); more; more = more && !once {
		var err error
		if more, err = p.storage.Maintain(p.core.KeepFrom()); !p.survives("flush or cut", err, CrashDuringFlush) {
			return
		}
	}
	// Files go on another goroutine, and so may go late.
	if !p.chance(20) {
		p.survives("prune", p.storage.Prune(), CrashDuringFlush)
	}
}

func (p *process) scrub() {
	view := p.scrubbing
	p.scrubbing = nil
	defer view.Release()
	hash := p.ledger.checkHash(p.node, view)
	p.do(func(core *core.Core) { core.Scrubbed(view.Index(), hash, nil) })
}
