package core

import (
	"slices"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

// Standing is what a member knows of itself when it judges a peer. Its state may be far behind.
type Standing struct {
	Applied         *cluster.State
	History         *command.History
	ID, Incarnation uint64
}

// Applicant is what a peer says about itself when it connects. What it leaves out is zero.
type Applicant struct {
	ID, Incarnation uint64
	MaxLevel        command.Level
	PeerURLs        []string
	// History has the start, the root and the cause of the peer's history.
	History *command.History
	// Expects is the incarnation that the peer has on record for the member that it is talking to.
	Expects uint64
}

// Admission says whether a member talks to a peer, or why not.
type Admission int

// A refused peer may stop, so each refusal rests on a fact that no later entry can undo.
const (
	Admitted Admission = iota
	RefusedAsRemoved
	RefusedForLostDisk
	RefusedForLevel
	// RefusedAsStale is for a peer of a history that this member's has replaced.
	RefusedAsStale
	// RefusedAsStranger is for a peer of another history, when this member cannot tell which of the two is wanted.
	RefusedAsStranger
)

// Admit judges a peer of the same cluster ID. A peer that is not listed yet is let in, and so is one that no longer
// runs this level: the cluster's may have risen since.
func (s Standing) Admit(peer Applicant) Admission {
	judge, judgeListed := s.Applied.Member(s.ID)
	switch {
	case s.OtherHistory(peer) && !s.forcedOut(peer):
		if Chosen(s.History) || s.replaced(peer) {
			return RefusedAsStale
		}
		return RefusedAsStranger
	// A removed member stops on this word, and not on applying its removal: until some voter that stays has applied
	// it too, the others may need its vote to learn that it was committed.
	case s.Applied.Removed(peer.ID) && judgeListed && !judge.Learner:
		return RefusedAsRemoved
	case s.otherDisk(peer):
		return RefusedForLostDisk
	case s.Applied.Level() > peer.MaxLevel:
		return RefusedForLevel
	}
	return Admitted
}

// Chosen reports whether an operator chose the state that a history began with. One that was founded may be no more
// than an empty disk and a restart.
func Chosen(h *command.History) bool {
	cause := h.GetCause()
	return cause == command.History_RESTORED || cause == command.History_FORCED || cause == command.History_CONVERTED
}

// OtherHistory reports whether the peer is known to be of another history.
func (s Standing) OtherHistory(peer Applicant) bool {
	differ := func(a, b uint64) bool { return a != 0 && b != 0 && a != b }
	return differ(s.History.GetRoot(), peer.History.GetRoot()) || differ(s.History.GetStart(), peer.History.GetStart())
}

// forcedOut reports whether the peer is of the history that this one left by force, which removed it.
func (s Standing) forcedOut(peer Applicant) bool {
	return s.History.GetCause() == command.History_FORCED && s.Applied.Removed(peer.ID) &&
		peer.History.GetStart() == s.History.GetParent().GetStart()
}

func (s Standing) otherDisk(peer Applicant) bool {
	listed, _ := s.Applied.Member(peer.ID)
	return listed.Incarnation != 0 && listed.Incarnation != peer.Incarnation
}

func (s Standing) replaced(peer Applicant) bool {
	return s.Applied.Removed(peer.ID) || s.otherDisk(peer)
}

// Yields reports whether a peer shows that this member's cluster should never have been founded: the peer has run
// with another directory in this member's place, or was restored with this member on its list. That counts only while
// the cluster is this member alone, or still waits for that very founder. Any other peer is only a leftover.
func (s Standing) Yields(peer Applicant) bool {
	members := s.Applied.Members()
	if s.History.GetCause() != command.History_FOUNDED || len(members) == 0 || s.Applied.Removed(peer.ID) {
		return false
	}
	awaited := slices.ContainsFunc(members, func(m cluster.Member) bool {
		// A place that MemberAdd has made has no name yet.
		atItsURL := m.Name != "" && config.ShareURL(m.PeerURLs, peer.PeerURLs)
		return m.Incarnation == 0 && (m.ID == peer.ID || atItsURL)
	})
	return (awaited || len(members) == 1) && (peer.Expects != 0 && peer.Expects != s.Incarnation || Chosen(peer.History))
}

// Believes reports whether a peer that calls this member removed, or another disk, speaks for this member's history.
// A stale member says the same of those that were restored under the old names.
func (s Standing) Believes(peer Applicant) bool {
	if listed, _ := s.Applied.Member(peer.ID); listed.Incarnation != 0 && peer.Incarnation != 0 {
		return listed.Incarnation == peer.Incarnation
	}
	switch {
	case s.OtherHistory(peer):
		return false
	case len(s.Applied.Members()) == 0:
		return s.History.GetRoot() == peer.History.GetRoot() || !Chosen(s.History)
	}
	return !Chosen(s.History) || s.History.GetRoot() != 0 && s.History.GetRoot() == peer.History.GetRoot()
}

// Outnumbered reports whether no quorum is left without the voters that refuse this member.
func (s Standing) Outnumbered(refuses func(id uint64) bool) bool {
	voters := s.Applied.ConfState().GetVoters()
	left := slices.DeleteFunc(slices.Clone(voters), refuses)
	return len(voters) > 0 && len(left) <= len(voters)/2
}
