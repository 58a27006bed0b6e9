package member

import (
	"fmt"
	"strings"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/command"
	"github.com/quoinkv/quoin/internal/duty"
	"github.com/quoinkv/quoin/internal/peer"
	"github.com/quoinkv/quoin/internal/state/cluster"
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

func (h peerHandler) Admit(hello peer.Hello) *peer.Refusal {
	applied := h.cluster()
	switch duty.Admit(applied, h.id.MemberID, duty.Applicant{ID: hello.MemberID, Incarnation: hello.Incarnation, MaxLevel: hello.MaxLevel}) {
	case duty.RefusedAsRemoved:
		return &peer.Refusal{Reason: peer.Removed, Message: fmt.Sprintf("member %x has been removed from the cluster", hello.MemberID)}
	case duty.RefusedForLostDisk:
		listed, _ := applied.Member(hello.MemberID)
		return &peer.Refusal{Reason: peer.LostDisk, Message: LostDisk(listed.ID, listed.Name, listed.PeerURLs).Error()}
	case duty.RefusedForLevel:
		return &peer.Refusal{Reason: peer.WrongLevel, Message: WrongLevel(applied.Level(), hello.MinLevel, hello.MaxLevel).Error()}
	}
	return nil
}

func (m *Member) cluster() *cluster.State {
	view := m.View()
	defer view.Release()
	return view.Cluster()
}

// LostDisk says what to do about a member that has forgotten its log and its votes.
func LostDisk(id uint64, name string, peerURLs []string) error {
	return fmt.Errorf("member %x has run before and lost its data, so it must not vote again; run `etcdctl member remove %x` and `%s`, "+
		"then start it with an empty data directory and --initial-cluster-state=existing", id, id, AddCommand(name, peerURLs))
}

// AddCommand returns the command that makes a place for a server.
func AddCommand(name string, peerURLs []string) string {
	return fmt.Sprintf("etcdctl member add %s --peer-urls=%s", name, strings.Join(peerURLs, ","))
}

// WrongLevel says what to do about a server that does not run the cluster's level.
func WrongLevel(level, lowest, highest command.Level) error {
	return fmt.Errorf("the cluster is at level %d and this server runs levels %d to %d; start it with a binary and a --max-level that cover level %d",
		level, lowest, highest, level)
}

// Refused stops the member when a peer of its own cluster will not have it: that is committed state, and final.
func (h peerHandler) Refused(_ uint64, refusal *peer.Refusal) {
	switch refusal.Reason {
	case peer.Removed:
		h.stop(ErrRemoved)
	case peer.LostDisk, peer.WrongLevel:
		h.stop(refusal)
	}
}

func (h peerHandler) Raft(messages []*raftpb.Message) {
	h.do(func(core *duty.Core) {
		for _, msg := range messages {
			if err := core.Step(msg); err != nil {
				h.stopLocked(fmt.Errorf("%w: %w", err, LostDisk(h.id.MemberID, h.opts.Core.Self.GetName(), h.opts.PeerURLs)))
				return
			}
		}
	})
}

func (h peerHandler) Note(from uint64, data []byte) {
	note := &duty.Note{}
	if err := proto.Unmarshal(data, note); err != nil {
		h.log.Debug("dropped a peer's note", "error", err)
		return
	}
	h.do(func(core *duty.Core) { core.Note(from, note) })
}

var linkStates = map[peer.LinkState]duty.LinkState{peer.Up: duty.LinkUp, peer.Down: duty.LinkDown, peer.Dead: duty.LinkDead}

func (h peerHandler) Link(id uint64, link peer.LinkState) {
	h.do(func(core *duty.Core) { core.Link(id, linkStates[link]) })
}
