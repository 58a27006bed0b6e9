package sim

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/core/control"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/core/task"
	"github.com/quoinkv/quoin/internal/sim/simdisk"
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

// admits is the transport's handshake. A peer that is refused is told why.
func (p *process) admits(from *process, hello admission.Hello) bool {
	if p.admitted[from] {
		return true
	}
	refusal, stop := p.judge.Admit(hello)
	switch {
	case stop != nil:
		p.failf("%v gives up its cluster at a word from %v: %w", p, from, stop)
	case refusal == nil:
		p.admitted[from] = true
	case p.open(p.id, from.id):
		refusal.By = p.judge.Hello(from.id)
		from.later(p.around(p.cfg.Latency), func() { from.refused(refusal) })
	}
	return refusal == nil
}

func (p *process) refused(refusal *admission.Refusal) {
	if refusal.Reason != admission.Removed && (refusal.Reason != admission.WrongLevel || !p.mayLag) {
		p.failf("%v is refused without cause: %w", p, refusal)
	}
	switch stop := p.judge.Refused(refusal, p.clock()); {
	case stop == nil && refusal.Reason == admission.WrongLevel:
		p.upgradeSoon() // it cannot trust the peer enough to stop, and the operator reads the refusal in its log
	case stop == nil:
	case refusal.Reason == admission.Removed:
		p.retire()
	default:
		p.reach(RefusedForLevel)
		p.crash(simdisk.Stop{})
		p.maxLevel = command.MaxLevel
		p.restartSoon()
	}
}

func (p *process) send(m *raftpb.Message) {
	data, to := p.encode(m), p.world.node(m.GetTo())
	delay, arrives := p.carry(route{p.id, m.GetTo()}, len(data), replica.Bulk(m))
	if !arrives || to == nil {
		return
	}
	// It may reach a later process than the one that ran when it was sent.
	hello := p.judge.Hello(to.id)
	p.after(delay, func() {
		if q := to.proc; q != nil {
			q.run(func() {
				if q.admits(p, hello) {
					q.receive(data)
				}
			})
		}
	})
}

func (p *process) receive(data []byte) {
	m := new(raftpb.Message)
	p.must(proto.Unmarshal(data, m))
	if p.trace != nil {
		p.remarkf("%s", raft.DescribeMessage(m, func(data []byte) string { return fmt.Sprint(len(data), " bytes") }))
	}
	p.do(func(c *core.Core) { c.Step(m) })
}

// sendControl reaches only the process that it was sent to, and only while its sender lives, as on one stream.
func (p *process) sendControl(e control.Envelope) {
	data, to := p.encode(e.Message), p.world.node(e.To)
	delay, arrives := p.carry(route{p.id, e.To}, len(data), false)
	if !arrives || to == nil || to.proc == nil {
		return
	}
	q := to.proc
	q.later(delay, func() {
		if !p.ended && q.admits(p, p.judge.Hello(q.id)) {
			m := new(control.Message)
			q.must(proto.Unmarshal(data, m))
			q.do(func(c *core.Core) { c.Hear(p.id, m) })
		}
	})
}

var errLost = errors.New("the transfer has failed")

func (p *process) sendSnapshot(t *task.Send) {
	var (
		msg    *raftpb.Message
		stream bytes.Buffer
	)
	to := p.world.node(t.Request.GetTo())
	delay, arrives := p.transit(p.id, t.Request.GetTo())
	t.Stream = func(m *raftpb.Message, body io.WriterTo) (err error) {
		if msg = m; !arrives || to == nil || to.proc == nil || to.proc.paused {
			return errLost
		}
		_, err = body.WriteTo(&stream)
		return err
	}
	if _, err := p.perform(t, "send a snapshot", CrashDuringFlush); p.ended {
		return
	} else if err != nil {
		if !errors.Is(err, errLost) && !errors.Is(err, datadir.ErrFenced) {
			p.excuse("send a snapshot", err)
		}
		p.later(p.around(p.cfg.Latency), func() { p.finish(t, err) })
		return
	}
	p.notef("%v sends %v a snapshot at index %d", p, to, msg.GetSnapshot().GetMetadata().GetIndex())
	delay += p.share(route{p.id, to.id}, stream.Len())
	whole := p.calm || !p.chance(p.cfg.LossPercent)
	if !whole {
		stream.Truncate(p.rng.IntN(stream.Len()))
	}
	q, tainted, hello := to.proc, p.tainted, p.judge.Hello(to.id)
	p.after(delay, func() {
		err := errLost
		if !q.ended && !q.paused && q.admits(p, hello) && q.receiveSnapshot(msg, &stream, whole, tainted) && p.open(q.id, p.id) {
			err = nil
		}
		p.later(p.around(p.cfg.Latency), func() { p.finish(t, err) })
	})
}

func (p *process) receiveSnapshot(m *raftpb.Message, stream *bytes.Buffer, whole, tainted bool) bool {
	var t *task.Receive
	if p.do(func(c *core.Core) { t, _ = c.Receive(m, stream) }); t == nil {
		return false
	}
	p.mayCrashWithin(25)
	alive, err := p.perform(t, "stage a snapshot", CrashDuringStaging)
	switch {
	case !alive:
		return false
	case errors.Is(err, datadir.ErrLevel) && p.mayLag:
		p.upgradeSoon()
	case err != nil && whole:
		p.excuse("stage a snapshot", err)
	case err == nil:
		p.stagedTainted = tainted
		if len(p.watchers) > 0 && !p.calm && p.chance(50) {
			pick(p.world, p.watchers...).moveTo(p)
		}
	}
	p.later(p.diskDelay(), func() { p.finish(t, err) })
	return err == nil
}

// announce connects a new process to its peers.
func (p *process) announce() {
	for _, q := range p.running() {
		q.later(p.around(p.cfg.Latency), q.checkLinks)
	}
}

// hangUp tells the peers of a process's end: at once if its connections were closed, and else when they next check their links.
func (p *process) hangUp(closed bool) {
	for _, q := range p.running() {
		if closed && p.open(p.id, q.id) {
			q.later(p.around(p.cfg.Latency), func() { q.setLink(p.id, roster.LinkDead) })
		}
	}
}

func (p *process) keepCheckingLinks() {
	p.later(p.cfg.Upkeep, p.keepCheckingLinks)
	p.checkLinks()
}

func (p *process) checkLinks() {
	clear(p.admitted)
	for _, n := range p.nodes {
		if n == p.node {
			continue
		}
		reachable := p.cfg.SilentPartitions || p.open(p.id, n.id) && p.open(n.id, p.id) && (n.proc == nil || !n.proc.paused)
		if n.proc != nil && reachable && p.admits(n.proc, n.proc.judge.Hello(p.id)) && n.proc.admits(p, p.judge.Hello(n.id)) {
			p.setLink(n.id, roster.LinkUp)
		} else if p.links[n.id] == roster.LinkUp {
			p.setLink(n.id, roster.LinkDown)
		}
	}
}

func (p *process) setLink(peer uint64, link roster.LinkState) {
	if p.links[peer] != link {
		if p.links[peer] = link; link == roster.LinkUp {
			p.judge.Connected(peer)
		}
		p.do(func(c *core.Core) { c.Link(peer, link) })
	}
}
