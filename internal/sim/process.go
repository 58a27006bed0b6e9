package sim

import (
	"errors"
	"math/rand/v2"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/policy"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/core/task"
	"github.com/quoinkv/quoin/internal/core/upkeep"
	"github.com/quoinkv/quoin/internal/sim/simdisk"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/watch"
)

var errStopped = errors.New("the process has ended")

// process is one start of one member. Like package member, it only carries out what the core and the judge decide,
// with events in place of goroutines.
type process struct {
	*node
	storage *datadir.Dir
	core    *core.Core
	judge   *admission.Judge
	hub     watch.Hub
	status  core.Status
	lanes   [task.Background + 1]lane

	links map[uint64]roster.LinkState
	// admitted has the peers that have passed a handshake since the links were last checked.
	admitted map[*process]bool

	// failed is the error of the task that is being finished, which alone may stop the process.
	failed error
	ended  bool
	wakeAt time.Time
	// A paused process keeps its inputs for later.
	paused  bool
	backlog []func()

	// stagedTainted is true if the last snapshot to be staged came from a tainted member.
	stagedTainted bool
	// diverge asks for the next put to be applied wrongly.
	diverge bool
}

func (n *node) boot(s *datadir.Dir) {
	p := &process{node: n, storage: s, links: map[uint64]roster.LinkState{}, admitted: map[*process]bool{}}
	p.judge = &admission.Judge{Dir: s, Name: n.String(), PeerURLs: peerURLs(n.id), MaxLevel: n.maxLevel, ElectionTimeout: n.cfg.ElectionTimeout}
	if n.founder && n.ledger.origin == nil {
		n.ledger.origin = s.History()
	}
	cfg := core.Config{
		Name: n.String(), PeerURLs: peerURLs(n.id), Origin: n.rng.Uint64() | 1, MaxLevel: n.maxLevel,
		Heartbeat: heartbeat, ElectionTimeout: n.cfg.ElectionTimeout,
		QuotaBytes: n.cfg.QuotaBytes, EtcdQuotaBytes: n.cfg.QuotaBytes, StrictReconfig: n.cfg.Strict, ScrubInterval: n.cfg.ScrubInterval,
		UpgradeSoak: n.cfg.ElectionTimeout, KeepHistory: n.cfg.KeepHistory, KeepRevisions: n.cfg.KeepRevisions, CompactEvery: time.Second,
		IndexLimit: n.indexLimit(), Random: rand.NewChaCha8([32]byte{byte(n.id)}), ReencryptBytes: n.cfg.ReencryptBytes,
		Upkeep:    upkeep.Options{Maintain: n.cfg.Upkeep, Prune: 2 * n.cfg.Upkeep, Age: n.cfg.ElectionTimeout},
		Autopilot: policy.AutopilotOptions{PromoteAfter: n.cfg.ElectionTimeout, RemoveDeadAfter: n.cfg.RemoveDeadAfter, MinVoters: minVoters},
		Dir:       s, Logger: n.logger(),
	}
	var err error
	p.core, err = core.New(cfg, n.clock())
	n.must(err)
	n.proc, n.proofDamaged = p, false
	n.checkRemembers(s)
	p.look(func(view *state.View) {
		n.notef("%v starts at index %d, with levels up to %d", n, view.Index(), n.maxLevel)
		n.reachIf(view.Index() < n.applied, Replayed)
		n.ledger.checkState(n, view)
	})
	if p.status.Health = p.core.Status().Health; n.fenceSaved && p.status.Fenced == "" {
		n.failf("a restart lifts %v's fence", n)
	}
	p.do(func(*core.Core) {})
	p.later(n.between(0, n.cfg.Upkeep), p.keepCheckingLinks)
	p.announce()
}

// end lets go of all that the process holds. Its machine's kernel, if that lives on, tells the peers.
func (p *process) end(tellPeers bool) {
	p.ended, p.proc = true, nil
	p.core.Close(errStopped)
	p.releaseViews()
	_ = p.storage.Abandon() // on a disk that is no longer the member's
	p.hangUp(tellPeers)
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
	out, err := p.step(input)
	if err != nil {
		p.excuse("read its log", err)
		p.reach(UnappliedEntryRotted)
		p.crash(simdisk.Stop{})
		p.restartSoon()
		return
	}
	for _, m := range out.Messages {
		p.send(m)
	}
	for _, e := range out.Control {
		p.sendControl(e)
	}
	for _, t := range out.Tasks {
		p.queue(t)
	}
	if out.Stop != nil {
		if p.failed == nil || !errors.Is(out.Stop, p.failed) {
			p.failf("%v stops: %w", p, out.Stop)
		}
		p.excuse("go on", out.Stop)
		p.crash(simdisk.Stop{})
		p.restartSoon()
		return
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

func (p *process) step(input func(*core.Core)) (out *core.Output, err error) {
	defer datadir.RecoverRead(&err)
	p.core.Advance(p.clock())
	if input(p.core); p.core.Gathered() {
		return &core.Output{}, nil
	}
	return p.core.Drain(), nil
}

func (p *process) observe(status core.Status) {
	before := p.status
	if status.Fenced != "" && before.Fenced == "" {
		p.fenced(status.Fenced)
	}
	p.status = status
	if status.Role != before.Role || status.Term != before.Term || status.Leader != before.Leader {
		p.notef("%v is %v in term %d, under m%d", p, status.Role, status.Term, status.Leader)
		if status.Role == raft.StateLeader {
			p.ledger.sawLeader(p.id, status.Term)
		}
	}
	if status.Short != before.Short && status.Short != "" {
		p.short(status.Short)
	}
	p.reachIf(status.Short == "" && before.Short != "", Resumed)
	if status.Halted != "" && before.Halted == "" {
		p.halted()
	}
}

// survives reports whether the process is still there after a use of its disk.
func (p *process) survives(doing string, crashed Path) bool {
	stopped := p.disk.Stopped()
	if stopped != nil {
		p.notef("%v crashes as it tries to %s", p, doing)
		p.reach(crashed)
		p.end(p.chance(50))
		p.disk = stopped
		p.restartSoon()
	}
	return stopped == nil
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
