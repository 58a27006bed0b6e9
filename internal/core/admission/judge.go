package admission

import (
	"cmp"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/state/command"
)

// A refusal counts for this many election timeouts. One that still holds is repeated once in each.
const refusalTimeouts = 3

// Judge is one start of a member in its handshakes. Its methods may be called from any goroutine. An error that they
// return must stop the member.
type Judge struct {
	Dir *datadir.Dir
	// ClusterToken is --initial-cluster-token.
	Name, ClusterToken string
	PeerURLs           []string
	MaxLevel           command.Level
	ElectionTimeout    time.Duration

	mu sync.Mutex
	// refusedAt holds when each peer last refused this member on grounds that are not final by themselves.
	refusedAt map[uint64]time.Time
}

// Hello returns what this member says to another.
func (j *Judge) Hello(to uint64) Hello {
	own := StandingOf(j.Dir)
	h := Hello{
		ClusterID: j.Dir.Identity().ClusterID, MemberID: own.ID, Incarnation: own.Incarnation,
		MinLevel: command.MinLevel, MaxLevel: j.MaxLevel, PeerURLs: j.PeerURLs, Context: Context{History: own.History},
	}
	if listed, _ := own.Applied.Member(to); listed.Name != "" || listed.Incarnation != 0 {
		h.Expects, h.Slot = listed.Incarnation, Slot(listed.Name, j.ClusterToken)
	}
	return h
}

// Admit judges a peer of the same cluster ID. The refusal is nil for one that is let in.
func (j *Judge) Admit(peer Hello) (refusal *Refusal, stop error) {
	own := StandingOf(j.Dir)
	if stop = j.yield(own, peer, true); stop != nil {
		return &Refusal{Reason: OtherCluster, Message: fmt.Sprintf("member %x was founded in error, and has stopped", own.ID)}, stop
	}
	reason := own.admit(peer)
	if reason == 0 {
		return nil, nil
	}
	refusal = &Refusal{Reason: reason}
	switch listed, _ := own.Applied.Member(peer.MemberID); reason {
	case Removed:
		refusal.Message = fmt.Sprintf("member %x has been removed from the cluster", peer.MemberID)
	case LostDisk:
		refusal.Message = LostDiskError(listed.ID, listed.Name, listed.PeerURLs).Error()
	case WrongLevel:
		refusal.Message = WrongLevelError(own.Applied.Level(), peer.MinLevel, peer.MaxLevel).Error()
	case Stale:
		refusal.Message = fmt.Sprintf(
			"member %x has the data of another history than member %x, so one of them is from before a restore or a new start. "+
				"If you are restoring, stop all members, and restore each from the same source with the same flags. "+
				"To make %[1]x a member of the other's cluster instead, start it with an empty data directory and --initial-cluster-state=existing; "+
				"if it has run in that cluster, or is not listed there, first run `quoin member remove %[1]x` and `%[3]s`",
			peer.MemberID, own.ID, AddCommand(cmp.Or(listed.Name, "NAME"), peer.PeerURLs))
	case OtherCluster:
		refusal.Message = fmt.Sprintf(
			"members %x and %x started from different states: give every founder the same --initial-cluster, with the same names, and the same --initial-root-users-file",
			peer.MemberID, own.ID)
	}
	return refusal, nil
}

// AdmitsReleased reports whether members of the first release may still be in the cluster.
func (j *Judge) AdmitsReleased() bool {
	applied := StandingOf(j.Dir).Applied
	return applied.Level() < command.HistoryLevel && !applied.Mixed()
}

// Misdirected looks at a peer that wants another member, or another cluster's, at this one's address.
func (j *Judge) Misdirected(peer Hello) (stop error) {
	own := StandingOf(j.Dir)
	if peer.Slot == Slot(j.Name, j.ClusterToken) && (peer.ClusterID != j.Dir.Identity().ClusterID || own.OtherHistory(peer.History)) {
		return j.yield(own, peer, false)
	}
	return nil
}

// yield returns why the member must give way to a peer, or nil. sameID says that the peer knows it by its present ID.
func (j *Judge) yield(own Standing, to Hello, sameID bool) error {
	// A member that has lost its disk cannot know the others. But under auth, no stranger's word counts.
	if !own.yields(to) || own.authEnabled && !to.Proved {
		return nil
	}
	witness := fmt.Sprintf("member %x at %.200q", to.MemberID, strings.Join(to.PeerURLs, ","))
	switch {
	case to.Expects == 0:
		return SupersededError{fmt.Errorf("this server founded a cluster, but %s was restored as a member of one that lists this server too; "+
			"to take that one's state, move this data aside, and start this server with an empty data directory while that one runs", witness)}
	case sameID:
		return SupersededError{LostDiskError(own.ID, j.Name, j.PeerURLs)}
	}
	return SupersededError{fmt.Errorf("%s knows %q with another data directory, so this server has run before and lost its data; "+
		"on that cluster, run `quoin member remove` with the ID that `quoin member list` gives for it, and `%s`, "+
		"then start this server with an empty data directory and --initial-cluster-state=existing",
		witness, j.Name, AddCommand(j.Name, j.PeerURLs))}
}

// Refused stops the member when a peer of its own history will not have it: that is committed state, and final. The
// word of another history counts only once it leaves this member no quorum.
func (j *Judge) Refused(refusal *Refusal, now time.Time) (stop error) {
	own := StandingOf(j.Dir)
	if refusal.Reason == OtherCluster {
		return nil
	}
	if stop = j.yield(own, refusal.By, true); stop != nil {
		return stop
	}
	switch believed := refusal.Reason != Stale && own.believes(refusal.By); {
	case believed && refusal.Reason == Removed:
		return ErrRemoved
	case believed && refusal.Reason == LostDisk && own.History.GetCause() == command.History_FOUNDED && len(own.Applied.Members()) > 0:
		return SupersededError{refusal}
	case believed:
		return refusal
	case j.outnumbered(own, refusal.By.MemberID, now):
		return fmt.Errorf("too many voters refuse this member for it to reach a quorum: %w", refusal)
	}
	return nil
}

func (j *Judge) outnumbered(own Standing, by uint64, now time.Time) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.refusedAt == nil {
		j.refusedAt = map[uint64]time.Time{}
	}
	maps.DeleteFunc(j.refusedAt, func(_ uint64, at time.Time) bool { return now.Sub(at) > refusalTimeouts*j.ElectionTimeout })
	j.refusedAt[by] = now
	return own.Outnumbered(func(id uint64) bool { return !j.refusedAt[id].IsZero() })
}

// Connected says that a peer has let this member in.
func (j *Judge) Connected(peer uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.refusedAt, peer)
}
