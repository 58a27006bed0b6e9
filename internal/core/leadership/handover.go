package leadership

import (
	"cmp"
	"errors"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/core/roster"
)

var (
	// ErrBadTransferee means that the member named is not a voter, or cannot lead.
	ErrBadTransferee = errors.New("that member cannot take over as leader")
	// ErrHandoverFailed means that leadership did not reach the member named in time.
	ErrHandoverFailed = errors.New("leadership was not handed over")
)

// A hand-over has failed after this many election timeouts.
const handoverPatience = 3

// Handover is a planned change of leader: checkpoint the leases, transfer, and wait to hear from the new leader. The
// zero value is none.
type Handover struct {
	// to is zero when any successor will do.
	to       uint64
	giveUpAt time.Time
	done     func(error)

	// checkpointed is nil until the checkpoints are proposed. Those of an earlier hand-over set that one's.
	checkpointed *bool
	transferred  bool
}

// Begin hands over to a member, or to whoever is best placed if to is zero. It calls done once that one leads.
func (h *Handover) Begin(v *roster.View, to uint64, done func(error)) {
	switch successor, listed := v.Member(to); {
	case !v.IsLeader():
		done(replica.ErrNotLeader)
	case to != raft.None && (!listed || successor.Learner || !successor.Health().Serves() || successor.Report.GetRoom().GetHolding()):
		done(ErrBadTransferee)
	case to == v.ID:
		done(nil)
	default:
		h.End(ErrHandoverFailed)
		*h = Handover{to: to, done: done, giveUpAt: v.Now.Add(handoverPatience * v.ElectionTimeout)}
	}
}

// End ends the hand-over that is under way, if there is one.
func (h *Handover) End(err error) {
	if done := h.done; done != nil {
		*h = Handover{}
		done(err)
	}
}

// Active reports whether a hand-over is under way.
func (h *Handover) Active() bool { return h.done != nil }

// Step returns the member to which Raft is to transfer leadership now, or zero. checkpoint records the time left of
// all leases in the log.
func (h *Handover) Step(v *roster.View, checkpoint func(done func())) (transferTo uint64) {
	switch leader := v.Raft.Leader; {
	case leader != raft.None && leader != v.ID && (h.to == raft.None || h.to == leader):
		h.End(nil)
	case leader != raft.None && leader != v.ID, v.Now.After(h.giveUpAt), h.to == raft.None && !reachesQuorum(v):
		h.End(ErrHandoverFailed)
	case v.Leading() && h.checkpointed == nil:
		checkpointed := new(bool)
		h.checkpointed = checkpointed
		checkpoint(func() { *checkpointed = true })
	}
	if v.Leading() && h.checkpointed != nil && *h.checkpointed && !h.transferred {
		h.transferred = true
		if transferTo = cmp.Or(h.to, bestSuccessor(v)); transferTo == raft.None {
			h.End(ErrHandoverFailed)
		}
	}
	return transferTo
}

func reachesQuorum(v *roster.View) bool {
	connected := 0
	for _, m := range v.Members {
		if m.Connected && !m.Learner {
			connected++
		}
	}
	return connected >= v.Quorum()
}

// bestSuccessor returns the able voter that holds most of the log, or none.
func bestSuccessor(v *roster.View) uint64 {
	var best roster.Member
	for _, m := range v.Members {
		if m.ID != v.ID && !m.Learner && v.Able(m) && m.Match > best.Match {
			best = m
		}
	}
	return best.ID
}
