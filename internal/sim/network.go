package sim

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/sim/simdisk"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// The network loses, delays and reorders. Like the real transport, it never repeats.

type route struct{ from, to uint64 }

func (w *world) open(from, to uint64) bool { return w.calm || w.cuts[route{from, to}] == 0 }

// transit returns how long a message takes, and false if it is lost.
func (w *world) transit(from, to uint64) (time.Duration, bool) {
	switch {
	case w.calm:
		return w.between(0, w.cfg.Latency), true
	case !w.open(from, to) || w.chance(w.cfg.LossPercent):
		return 0, false
	case w.chance(w.cfg.LatePercent):
		return w.between(0, 3*w.cfg.ElectionTimeout), true
	}
	return w.around(w.cfg.Latency), true
}

// encode gives the receiver a copy of its own, and makes the message part of the trace.
func (w *world) encode(m proto.Message) []byte {
	data, err := proto.Marshal(m)
	w.must(err)
	_, _ = w.hash.Write(binary.AppendVarint(data, int64(w.now))) // never fails
	return data
}

// admits is the transport's handshake. A peer that is refused is told why, and stops.
func (p *process) admits(from *process) bool {
	listed, _ := from.standing.Applied.Member(p.id)
	applicant := core.Applicant{
		ID: from.id, Incarnation: from.standing.Incarnation, MaxLevel: from.runs,
		PeerURLs: peerURLs(from.id), History: from.standing.History, Expects: listed.Incarnation,
	}
	if p.standing.Yields(applicant) {
		p.failf("%v gives up its cluster at a word from %v", p, from)
	}
	admission := p.standing.Admit(applicant)
	if admission != core.Admitted && p.open(p.id, from.id) {
		from.later(p.around(p.cfg.Latency), func() { from.refused(admission) })
	}
	return admission == core.Admitted
}

func (p *process) refused(why core.Admission) {
	switch {
	case why == core.RefusedAsRemoved:
		p.retire()
	case why == core.RefusedForLevel && p.mayLag:
		p.reach(RefusedForLevel)
		p.crash(simdisk.Stop{})
		p.maxLevel = command.MaxLevel
		p.restartSoon()
	default:
		p.failf("%v is refused without cause, for reason %d", p, why)
	}
}

func (p *process) send(m *raftpb.Message) {
	if m.GetType() == raftpb.MsgSnap {
		p.later(p.around(p.cfg.Latency), func() { p.sendSnapshot(m) })
		return
	}
	data, to := p.encode(m), p.world.node(m.GetTo())
	delay, arrives := p.transit(p.id, m.GetTo())
	if !arrives || to == nil {
		return
	}
	// It may reach a later process than the one that ran when it was sent.
	p.after(delay, func() {
		if q := to.proc; q != nil {
			q.run(func() { q.receive(p, data) })
		}
	})
}

func (p *process) receive(from *process, data []byte) {
	if !p.admits(from) {
		return
	}
	m := new(raftpb.Message)
	p.must(proto.Unmarshal(data, m))
	if p.trace != nil {
		p.remarkf("%s", raft.DescribeMessage(m, func(data []byte) string { return fmt.Sprint(len(data), " bytes") }))
	}
	p.do(func(core *core.Core) {
		if err := core.Step(m); err != nil {
			p.failf("%v stops at a message from %v: %w", p, from, err)
		}
	})
}

// sendNote reaches only the process that it was sent to, and only while its sender lives, as on one stream.
func (p *process) sendNote(letter core.Letter) {
	data, to := p.encode(letter.Note), p.world.node(letter.To)
	delay, arrives := p.transit(p.id, letter.To)
	if !arrives || to == nil || to.proc == nil {
		return
	}
	q := to.proc
	q.later(delay, func() {
		if !p.ended && q.admits(p) {
			note := new(core.Note)
			q.must(proto.Unmarshal(data, note))
			q.do(func(core *core.Core) { core.Note(p.id, note) })
		}
	})
}

func (p *process) sendSnapshot(request *raftpb.Message) {
	report := func(ok bool) {
		p.later(p.around(p.cfg.Latency), func() { p.do(func(core *core.Core) { core.SnapshotSent(request.GetTo(), ok) }) })
	}
	to := p.world.node(request.GetTo())
	delay, arrives := p.transit(p.id, request.GetTo())
	if !arrives || to == nil || to.proc == nil || to.proc.receiving || to.proc.paused {
		report(false)
		return
	}
	snapshot, err := p.storage.OpenSnapshot()
	p.must(err)
	var stream bytes.Buffer
	_, err = snapshot.WriteTo(&stream)
	p.must(errors.Join(err, snapshot.Close()))
	p.notef("%v sends %v a snapshot at index %d", p, to, snapshot.Metadata().GetIndex())
	whole := p.calm || !p.chance(p.cfg.LossPercent)
	if !whole {
		stream.Truncate(p.rng.IntN(stream.Len()))
	}
	q, tainted := to.proc, p.tainted
	p.after(delay, func() {
		taken := !q.ended && !q.paused && q.admits(p) && q.receiveSnapshot(proto.CloneOf(request), &stream, whole, tainted)
		report(taken && p.open(q.id, p.id))
	})
}

func (p *process) receiveSnapshot(m *raftpb.Message, stream *bytes.Buffer, whole, tainted bool) bool {
	if p.receiving || p.core.AwaitsSnapshot() {
		return false
	}
	p.mayCrashWithin(25)
	staged, err := p.storage.Stage(stream)
	switch {
	case !p.survives("stage a snapshot", nil, CrashDuringStaging):
		return false
	case errors.Is(err, datadir.ErrLevel) && p.mayLag:
		p.upgradeSoon()
		return false
	case err != nil && whole:
		p.excuse("stage a snapshot", err)
		return false
	case err != nil:
		return false
	}
	if len(p.watchers) > 0 && !p.calm && p.chance(50) {
		pick(p.world, p.watchers...).moveTo(p)
	}
	p.receiving, p.stagedTainted = true, tainted
	p.later(p.diskDelay(), func() {
		p.receiving, m.Snapshot = false, staged
		accepted := false
		if p.do(func(core *core.Core) { accepted = core.OfferSnapshot(m) }); !accepted {
			p.reach(SnapshotDeclined)
			p.survives("discard a snapshot", p.storage.Discard(staged), CrashDuringStaging)
		}
	})
	return true
}

// announce connects a new process to its peers.
func (p *process) announce() {
	for _, q := range p.running() {
		q.later(p.around(p.cfg.Latency), q.checkLinks)
	}
}

// mourn tells the peers of a process's end: at once if its connections were closed, and else at their next upkeep.
func (p *process) mourn(closed bool) {
	for _, q := range p.running() {
		if closed && p.open(p.id, q.id) {
			q.later(p.around(p.cfg.Latency), func() { q.setLink(p.id, core.LinkDead) })
		}
	}
}

func (p *process) learnStanding() {
	p.look(func(view *state.View) {
		p.standing = core.Standing{Applied: view.Cluster(), History: p.storage.History(), ID: p.id, Incarnation: p.identity().Incarnation}
	})
}

func (p *process) checkLinks() {
	p.learnStanding()
	for _, n := range p.nodes {
		if n == p.node {
			continue
		}
		reachable := p.cfg.SilentPartitions || p.open(p.id, n.id) && p.open(n.id, p.id) && (n.proc == nil || !n.proc.paused)
		if n.proc != nil && reachable && p.admits(n.proc) && n.proc.admits(p) {
			p.setLink(n.id, core.LinkUp)
		} else if p.links[n.id] == core.LinkUp {
			p.setLink(n.id, core.LinkDown)
		}
	}
}

func (p *process) setLink(peer uint64, link core.LinkState) {
	if p.links[peer] != link {
		p.links[peer] = link
		p.do(func(core *core.Core) { core.Link(peer, link) })
	}
}
