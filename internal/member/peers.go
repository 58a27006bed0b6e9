package member

import (
	"fmt"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/command"
	"github.com/quoinkv/quoin/internal/duty"
	"github.com/quoinkv/quoin/internal/peer"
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

// peerHandler takes what the transport receives.
type peerHandler struct{ *Member }

// Admit judges a peer by the applied state. One that is not listed yet may be newer than that state, and is let in.
func (h peerHandler) Admit(hello peer.Hello) *peer.Refusal {
	view := h.View()
	defer view.Release()
	cluster := view.Cluster()
	listed, _ := cluster.Member(hello.MemberID)
	self, selfListed := cluster.Member(h.id.MemberID)
	switch level := cluster.Level(); {
	// A removed member stops on this word, and not on applying its removal: until some voter that stays has applied
	// it too, the others may need its vote to learn that it was committed.
	case cluster.Removed(hello.MemberID) && selfListed && !self.Learner:
		return &peer.Refusal{Reason: peer.Removed, Message: ErrRemoved.Error()}
	case listed.Incarnation != 0 && listed.Incarnation != hello.Incarnation:
		return &peer.Refusal{Reason: peer.LostDisk, Message: lostDisk(hello.MemberID)}
	case level >= command.MinLevel && (level < hello.MinLevel || level > hello.MaxLevel):
		return &peer.Refusal{Reason: peer.WrongLevel, Message: fmt.Sprintf(
			"the cluster is at level %d and this member runs levels %d to %d; start it with a binary and a --max-level that cover level %d",
			level, hello.MinLevel, hello.MaxLevel, level)}
	}
	return nil
}

func lostDisk(id uint64) string {
	return fmt.Sprintf("member %x has lost data that it once held, and must not vote again; run `etcdctl member remove %x` and "+
		"`etcdctl member add`, then start it with an empty data directory and --initial-cluster-state=existing", id, id)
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
				h.stopLocked(fmt.Errorf("%w: %s", err, lostDisk(h.id.MemberID)))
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
