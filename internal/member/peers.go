package member

import (
	"context"
	"fmt"
	"slices"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/net/peer"
	"github.com/quoinkv/quoin/internal/state/command"
)

func (m *Member) hello() peer.Hello {
	return peer.Hello{
		ClusterID:   m.id.ClusterID,
		MemberID:    m.id.MemberID,
		Incarnation: m.id.Incarnation,
		MinLevel:    m.opts.Core.MinLevel,
		MaxLevel:    m.opts.Core.MaxLevel,
		PeerURLs:    m.opts.PeerURLs,
	}
}

// Introduce names the members, with their peer URLs, to one that has no state yet. It keeps the map.
func (m *Member) Introduce(peers map[uint64][]string) { m.introduced.Store(&peers) }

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
	return Standing(h.storage).Applied.Level() < command.HistoryLevel
}

func (h peerHandler) Raft(messages []*raftpb.Message) {
	h.do(func(core *core.Core) {
		for _, msg := range messages {
			if err := core.Step(msg); err != nil {
				h.stopLocked(fmt.Errorf("%w: %w", err, LostDisk(h.id.MemberID, h.opts.Core.Self.GetName(), h.opts.PeerURLs)))
				return
			}
		}
	})
}

func (h peerHandler) Note(from uint64, data []byte) {
	note := &core.Note{}
	if err := proto.Unmarshal(data, note); err != nil {
		h.log.Debug("dropped a peer's note", "error", err)
		return
	}
	h.do(func(core *core.Core) { core.Note(from, note) })
}

var linkStates = map[peer.LinkState]core.LinkState{peer.Up: core.LinkUp, peer.Down: core.LinkDown, peer.Dead: core.LinkDead}

func (h peerHandler) Link(id uint64, link peer.LinkState) {
	if link == peer.Up {
		h.refusals.forget(id)
	}
	h.do(func(core *core.Core) { core.Link(id, linkStates[link]) })
}
