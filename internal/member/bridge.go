package member

import (
	"context"
	"io"
	"maps"
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/core/control"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/core/task"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state"
)

// Bridge reaches the members that run etcd, in a cluster at level 0. Send and SendControl must not block.
type Bridge interface {
	// Attach comes first.
	Attach(Bridged)
	SetPeers(map[uint64][]string)
	Send(*raftpb.Message)
	SendControl(to uint64, m *control.Message)
	// SendSnapshot sends the state as it is by then.
	SendSnapshot(context.Context, *raftpb.Message) error
	// VersionOf returns what a member runs, for people to read.
	VersionOf(id uint64) string
	LoggedIn([]state.Login)
}

// links is how a peer stands on Quoin's own transport and on the bridge. It runs one server at a time, but one link may
// come up before the other is known to be down.
type links struct{ own, bridged roster.LinkState }

func (l links) runsEtcd() bool { return l.bridged == roster.LinkUp && l.own != roster.LinkUp }

// RunsEtcd reports whether a member is connected, and runs etcd.
func (m *Member) RunsEtcd(id uint64) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.links[id].runsEtcd()
}

// relink takes a change in one of a peer's links.
func (m *Member) relink(id uint64, link roster.LinkState, change func(*links)) {
	m.do(func(c *core.Core) {
		l := m.links[id]
		change(&l)
		up := l.own == roster.LinkUp || l.bridged == roster.LinkUp
		if m.links[id] = l; !up {
			delete(m.links, id)
		}
		if !up || link == roster.LinkUp {
			c.Link(id, link)
		}
		m.reportFor(c, id)
	})
}

// reportFor stands in for the reports that etcd does not send. Its levels are 0 to 0.
func (m *Member) reportFor(c *core.Core, id uint64) {
	if m.links[id].runsEtcd() {
		c.Hear(id, &control.Message{Report: &control.Report{Version: "etcd " + m.opts.Bridge.VersionOf(id)}})
	}
}

// followBridge gives the bridge the peers, and returns those that are left to Quoin's own transport.
func (m *Member) followBridge(peers map[uint64][]string) map[uint64][]string {
	if m.opts.Bridge == nil {
		return peers
	}
	m.opts.Bridge.SetPeers(peers)
	peers = maps.Clone(peers)
	m.do(func(c *core.Core) {
		for id, l := range m.links {
			if m.reportFor(c, id); l.runsEtcd() {
				delete(peers, id)
			}
		}
	})
	return peers
}

// sendAcross takes out of the core's output what is for members that run etcd.
func (m *Member) sendAcross(out *core.Output) {
	out.Messages = slices.DeleteFunc(out.Messages, func(msg *raftpb.Message) bool {
		across := m.links[msg.GetTo()].runsEtcd()
		if across {
			m.opts.Bridge.Send(msg)
		}
		return across
	})
	out.Control = slices.DeleteFunc(out.Control, func(e control.Envelope) bool {
		across := m.links[e.To].runsEtcd()
		if across {
			m.opts.Bridge.SendControl(e.To, e.Message)
		}
		return across
	})
}

// Bridged is a member, with the ways in that only its Bridge has.
type Bridged struct{ *Member }

// Raft takes messages from etcd.
func (b Bridged) Raft(messages []*raftpb.Message) { peerHandler(b).Raft(messages) }

// Link takes a change in the connection to a member that runs etcd.
func (b Bridged) Link(id uint64, link roster.LinkState) {
	b.relink(id, link, func(l *links) { l.bridged = link })
}

// Hear takes a control message that stands for etcd's answer.
func (b Bridged) Hear(from uint64, m *control.Message) { b.do(func(c *core.Core) { c.Hear(from, m) }) }

// Snapshot takes a MsgSnap and its body. build is task.Receive's.
func (b Bridged) Snapshot(msg *raftpb.Message, body io.Reader, build func(io.Reader, *pebblestore.Store) error) error {
	var receive *task.Receive
	err := ErrStopped
	if b.do(func(c *core.Core) { receive, err = c.Receive(msg, body) }); err != nil {
		return err
	}
	receive.Build = build
	return b.run(receive)
}

// Fence has the member serve no more, because its state is wrong.
func (b Bridged) Fence(reason string) { b.do(func(c *core.Core) { c.Fence(reason) }) }

// Evicted stops the member, which its cluster has removed.
func (b Bridged) Evicted() { b.stop(admission.ErrRemoved) }
