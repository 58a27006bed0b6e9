package member

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/core/control"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/logging/audit"
)

// Introduce names the members, with their peer URLs, to one that has no state yet. It keeps the map.
func (m *Member) Introduce(peers map[uint64][]string) { m.introduced.Store(&peers) }

// PeerURLs returns where the other members are, as far as this one knows. The map must not be changed.
func (m *Member) PeerURLs() map[uint64][]string {
	view := m.View()
	defer view.Release()
	if introduced := m.introduced.Load(); introduced != nil && view.Index() == 0 {
		return *introduced
	}
	urls := map[uint64][]string{}
	for _, other := range view.Cluster().Members() {
		if other.ID != m.dir.Identity().MemberID {
			urls[other.ID] = other.PeerURLs
		}
	}
	return urls
}

// followPeers keeps the transport's list of peers current, and passes on reports of damage. It looks once a heartbeat
// and not at each change, which also leaves a removed member the time to hear of its removal.
func (m *Member) followPeers() {
	ticker := time.NewTicker(m.opts.Config.HeartbeatInterval)
	defer ticker.Stop()
	for {
		m.peers.SetPeers(m.followBridge(m.PeerURLs()))
		select {
		case <-m.life.Done():
			return
		case err := <-m.opts.Damage:
			m.do(func(c *core.Core) { c.Damaged(err) })
		case <-ticker.C:
		}
	}
}

func (m *Member) streamSnapshot(msg *raftpb.Message, body io.WriterTo) error {
	m.opts.Logger.Info("sending a snapshot", "to", fmt.Sprintf("%x", msg.GetTo()), "index", msg.GetSnapshot().GetMetadata().GetIndex())
	m.opts.Audit.Record(audit.HandOver("snapshot-sent", msg.GetFrom(), msg.GetTo(), nil))
	if m.RunsEtcd(msg.GetTo()) {
		return m.opts.Bridge.SendSnapshot(m.life, msg)
	}
	return m.peers.SendSnapshot(m.life, msg, body)
}

// peerHandler takes what the transport receives.
type peerHandler struct{ *Member }

func (h peerHandler) Locate(ctx context.Context, id uint64) []string {
	// The transport hears of a change only at the next heartbeat.
	if urls := h.PeerURLs()[id]; !slices.Equal(urls, h.peers.ListedURLs(id)) || h.opts.Locate == nil {
		return urls
	}
	return h.opts.Locate(ctx, id)
}

func (h peerHandler) AdmitsReleased() bool {
	return h.judge.AdmitsReleased()
}

func (h peerHandler) Context(to uint64) admission.Context { return h.judge.Hello(to).Context }

func (h peerHandler) Admit(hello admission.Hello) *admission.Refusal {
	refusal, stop := h.judge.Admit(hello)
	h.stop(stop)
	return refusal
}

func (h peerHandler) Misdirected(hello admission.Hello) { h.stop(h.judge.Misdirected(hello)) }

func (h peerHandler) Refused(refusal *admission.Refusal) {
	h.stop(h.judge.Refused(refusal, time.Now()))
}

func (h peerHandler) Link(id uint64, link roster.LinkState) {
	if link == roster.LinkUp {
		h.judge.Connected(id)
	}
	h.relink(id, link, func(l *links) { l.own = link })
}

func (h peerHandler) Raft(messages []*raftpb.Message) {
	h.do(func(c *core.Core) {
		for _, msg := range messages {
			c.Step(msg)
		}
	})
}

func (h peerHandler) Control(from uint64, data []byte) {
	msg := &control.Message{}
	if err := proto.Unmarshal(data, msg); err != nil {
		h.opts.Logger.Debug("dropped a peer's control message", "error", err)
		return
	}
	h.do(func(c *core.Core) { c.Hear(from, msg) })
}

func (h peerHandler) Snapshot(msg *raftpb.Message, body io.Reader) error {
	return Bridged(h).Snapshot(msg, body, nil)
}
