package member

import (
	"cmp"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/net/peer"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

// A refusal counts for this many election timeouts. One that still holds is repeated once in each.
const refusalTimeouts = 3

// SupersededError is why a member stops when a peer shows that its cluster should never have been founded.
type SupersededError struct{ error }

// refusals holds when each peer last refused this member on grounds that are not final by themselves.
type refusals struct {
	mu sync.Mutex
	at map[uint64]time.Time
}

// Slot hashes a name or a URL of a member with the cluster token. It is the same for a server that has lost its disk,
// and differs for one that an operator has given a new token, to start afresh.
func Slot(name, token string) uint64 { return cluster.MemberID([]string{name}, token) }

// Standing returns what a member with this storage judges its peers by.
func Standing(s *datadir.Dir) core.Standing {
	view := s.View()
	defer view.Release()
	id := s.Identity()
	return core.Standing{Applied: view.Cluster(), History: s.History(), ID: id.MemberID, Incarnation: id.Incarnation}
}

func applicant(h peer.Hello) core.Applicant {
	return core.Applicant{
		ID: h.MemberID, Incarnation: h.Incarnation, MaxLevel: h.MaxLevel, PeerURLs: h.PeerURLs, Expects: h.Expects,
		History: &command.History{Start: h.Start, Root: h.Root, Cause: h.Cause},
	}
}

func (h peerHandler) Acquaintance(to uint64) peer.Acquaintance {
	own := Standing(h.storage)
	a := peer.Acquaintance{Start: own.History.GetStart(), Root: own.History.GetRoot(), Cause: own.History.GetCause()}
	if listed, _ := own.Applied.Member(to); listed.Name != "" || listed.Incarnation != 0 {
		a.Expects, a.Slot = listed.Incarnation, Slot(listed.Name, h.opts.ClusterToken)
	}
	return a
}

func (h peerHandler) Admit(hello peer.Hello) *peer.Refusal {
	own := Standing(h.storage)
	if h.yield(own, hello, true) {
		return &peer.Refusal{Reason: peer.OtherCluster, Message: fmt.Sprintf("member %x was founded in error, and has stopped", own.ID)}
	}
	switch own.Admit(applicant(hello)) {
	case core.RefusedAsRemoved:
		return &peer.Refusal{Reason: peer.Removed, Message: fmt.Sprintf("member %x has been removed from the cluster", hello.MemberID)}
	case core.RefusedForLostDisk:
		listed, _ := own.Applied.Member(hello.MemberID)
		return &peer.Refusal{Reason: peer.LostDisk, Message: LostDisk(listed.ID, listed.Name, listed.PeerURLs).Error()}
	case core.RefusedForLevel:
		return &peer.Refusal{Reason: peer.WrongLevel, Message: WrongLevel(own.Applied.Level(), hello.MinLevel, hello.MaxLevel).Error()}
	case core.RefusedAsStale:
		listed, _ := own.Applied.Member(hello.MemberID)
		return &peer.Refusal{Reason: peer.Stale, Message: fmt.Sprintf(
			"member %x has the data of another history than member %x, so one of them is from before a restore or a new start. "+
				"If you are restoring, stop all members, and restore each from the same source with the same flags. "+
				"To make %[1]x a member of the other's cluster instead, start it with an empty data directory and --initial-cluster-state=existing; "+
				"if it has run in that cluster, or is not listed there, first run `etcdctl member remove %[1]x` and `%[3]s`",
			hello.MemberID, own.ID, AddCommand(cmp.Or(listed.Name, "NAME"), hello.PeerURLs))}
	case core.RefusedAsStranger:
		return &peer.Refusal{Reason: peer.OtherCluster, Message: fmt.Sprintf(
			"members %x and %x started from different states: give every founder the same --initial-cluster, with the same names",
			hello.MemberID, own.ID)}
	}
	return nil
}

// Misdirected looks at a peer that wants another member, or another cluster's, at this one's address.
func (h peerHandler) Misdirected(hello peer.Hello) {
	own := Standing(h.storage)
	if hello.Slot == Slot(h.opts.Core.Self.GetName(), h.opts.ClusterToken) &&
		(hello.ClusterID != h.id.ClusterID || own.OtherHistory(applicant(hello))) {
		h.yield(own, hello, false)
	}
}

// yield stops the member if it must give way to a peer. sameID says that the peer knows it by its present ID.
func (h peerHandler) yield(own core.Standing, to peer.Hello, sameID bool) bool {
	if !own.Yields(applicant(to)) {
		return false
	}
	// A member that has lost its disk cannot know the others. But under auth no stranger has a say.
	view := h.View()
	defer view.Release()
	if view.Auth().Enabled() && !to.Proved {
		return false
	}
	cause := h.lostDisk(to)
	if to.Expects == 0 {
		cause = fmt.Errorf("this server founded a cluster, but %s was restored as a member of one that lists this server too; "+
			"to take that one's state, move this data aside, and start this server with an empty data directory while that one runs", describe(to))
	} else if sameID {
		cause = LostDisk(own.ID, h.opts.Core.Self.GetName(), h.opts.PeerURLs)
	}
	h.stop(SupersededError{cause})
	return true
}

func (h peerHandler) lostDisk(witness peer.Hello) error {
	name := h.opts.Core.Self.GetName()
	return fmt.Errorf("%s knows %q with another data directory, so this server has run before and lost its data; "+
		"on that cluster, run `etcdctl member remove` with the ID that `etcdctl member list` gives for it, and `%s`, "+
		"then start this server with an empty data directory and --initial-cluster-state=existing",
		describe(witness), name, AddCommand(name, h.opts.PeerURLs))
}

func describe(h peer.Hello) string {
	return fmt.Sprintf("member %x at %.200q", h.MemberID, strings.Join(h.PeerURLs, ","))
}

// Refused stops the member when a peer of its own history will not have it: that is committed state, and final. The
// word of another history counts only once it leaves this member no quorum.
func (h peerHandler) Refused(refusal *peer.Refusal) {
	own, cause := Standing(h.storage), error(refusal)
	if refusal.Reason == peer.OtherCluster || h.yield(own, refusal.By, true) {
		return
	}
	switch {
	case refusal.Reason == peer.Removed:
		cause = ErrRemoved
	case refusal.Reason == peer.LostDisk && own.History.GetCause() == command.History_FOUNDED && len(own.Applied.Members()) > 0:
		cause = SupersededError{refusal}
	}
	if refusal.Reason != peer.Stale && own.Believes(applicant(refusal.By)) {
		h.stop(cause)
	} else if h.refusals.add(refusal.By.MemberID, own, refusalTimeouts*h.opts.Core.ElectionTimeout) {
		h.stop(fmt.Errorf("too many voters refuse this member for it to reach a quorum: %w", refusal))
	}
}

// add reports whether the member is now outnumbered.
func (r *refusals) add(by uint64, own core.Standing, lasts time.Duration) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.at, func(_ uint64, at time.Time) bool { return time.Since(at) > lasts })
	r.at[by] = time.Now()
	return own.Outnumbered(func(id uint64) bool { return !r.at[id].IsZero() })
}

func (r *refusals) forget(by uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.at, by)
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
