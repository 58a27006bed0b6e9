package admission

import (
	"slices"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

// Standing is what a member knows of itself when it judges a peer. Its state may be far behind.
type Standing struct {
	Applied         *cluster.State
	History         *command.History
	ID, Incarnation uint64
	authEnabled     bool
}

// StandingOf returns that of the member with this data directory.
func StandingOf(dir *datadir.Dir) Standing {
	view, id := dir.View(), dir.Identity()
	defer view.Release()
	return Standing{view.Cluster(), dir.History(), id.MemberID, id.Incarnation, view.Auth().Enabled()}
}

// admit returns why a peer is refused, or zero. A peer that is not listed yet is let in, and so is one that no longer
// runs this level: the cluster's may have risen since.
func (s Standing) admit(peer Hello) Reason {
	judge, judgeListed := s.Applied.Member(s.ID)
	switch {
	case s.OtherHistory(peer.History) && !s.forcedOut(peer):
		if Chosen(s.History) || s.replaced(peer) {
			return Stale
		}
		return OtherCluster
	// A removed member stops on this word, and not on applying its removal: until some voter that stays has applied
	// it too, the others may need its vote to learn that it was committed.
	case s.Applied.Removed(peer.MemberID) && judgeListed && !judge.Learner:
		return Removed
	case s.otherDisk(peer):
		return LostDisk
	case s.Applied.Level() > peer.MaxLevel:
		return WrongLevel
	}
	return 0
}

// Chosen reports whether an operator chose the state that a history began with. One that was founded may be no more
// than an empty disk and a restart.
func Chosen(h *command.History) bool {
	cause := h.GetCause()
	return cause == command.History_RESTORED || cause == command.History_FORCED || cause == command.History_CONVERTED
}

// OtherHistory reports whether a peer's history is known to be another.
func (s Standing) OtherHistory(peer *command.History) bool {
	differ := func(a, b uint64) bool { return a != 0 && b != 0 && a != b }
	return differ(s.History.GetRoot(), peer.GetRoot()) || differ(s.History.GetStart(), peer.GetStart())
}

// forcedOut reports whether the peer is of the history that this one left by force, which removed it.
func (s Standing) forcedOut(peer Hello) bool {
	return s.History.GetCause() == command.History_FORCED && s.Applied.Removed(peer.MemberID) &&
		peer.History.GetStart() == s.History.GetParent().GetStart()
}

func (s Standing) otherDisk(peer Hello) bool {
	listed, _ := s.Applied.Member(peer.MemberID)
	return listed.Incarnation != 0 && listed.Incarnation != peer.Incarnation
}

func (s Standing) replaced(peer Hello) bool {
	return s.Applied.Removed(peer.MemberID) || s.otherDisk(peer)
}

// yields reports whether a peer shows that this member's cluster should never have been founded: the peer has run
// with another directory in this member's place, or was restored with this member on its list. That counts only while
// the cluster is this member alone, or still waits for that very founder. Any other peer is only a leftover.
func (s Standing) yields(peer Hello) bool {
	members := s.Applied.Members()
	if s.History.GetCause() != command.History_FOUNDED || len(members) == 0 || s.Applied.Removed(peer.MemberID) {
		return false
	}
	awaited := slices.ContainsFunc(members, func(m cluster.Member) bool {
		// A member that MemberAdd has listed has no name yet.
		atItsURL := m.Name != "" && config.ShareURL(m.PeerURLs, peer.PeerURLs)
		return m.Incarnation == 0 && (m.ID == peer.MemberID || atItsURL)
	})
	return (awaited || len(members) == 1) && (peer.Expects != 0 && peer.Expects != s.Incarnation || Chosen(peer.History))
}

// believes reports whether a peer that calls this member removed, or another disk, speaks for this member's history.
// A stale member says the same of those that were restored under the old names.
func (s Standing) believes(peer Hello) bool {
	if listed, _ := s.Applied.Member(peer.MemberID); listed.Incarnation != 0 && peer.Incarnation != 0 {
		return listed.Incarnation == peer.Incarnation
	}
	switch {
	case s.OtherHistory(peer.History):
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
