package join

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state/cluster"
)

const (
	// refusalMemory outlasts the pause between a server's tries.
	refusalMemory = 10 * time.Second
	// maxDifferences is enough to find a typo by.
	maxDifferences = 3
)

type refusedJoin struct {
	why string
	at  time.Time
}

// Waiting returns what Form is waiting for, or nil.
func (s *Service) Waiting() *poll.Waiting { return s.waiting.Load() }

// RefusedJoin returns why this member has just turned a server away, unless one has joined since. Otherwise it returns "".
func (s *Service) RefusedJoin() string {
	if last := s.refused.Load(); last != nil && time.Since(last.at) < refusalMemory {
		return last.why
	}
	return ""
}

func (s *Service) noteRefusal(format string, args ...any) {
	s.refused.Store(&refusedJoin{fmt.Sprintf(format, args...), time.Now()})
}

// A Difference is how another server's member list differs from this member's.
type Difference struct {
	// Text is empty if they are the same.
	Text string
	// Foreign says that the server is of a cluster which has only an address in common with this one.
	Foreign bool
}

// Compare asks the server at a member's peer URLs for its member list. It reports false if that does not tell.
func (s *Service) Compare(ctx context.Context, with cluster.Member) (Difference, bool) {
	_, m := s.roles()
	answers, _ := askAll(ctx, contactsAt(with.PeerURLs), s.askCluster)
	a, found := freshest(answers, anyCluster)
	if m == nil || !found {
		return Difference{}, false
	}
	own, other := memberListOf(m), a.Cluster
	if self, _ := other.byID(other.Self); !own.related(other, with) {
		return Difference{Foreign: true, Text: fmt.Sprintf("the server there is %.100q of another cluster, %x", self.Name, other.ClusterID)}, true
	}
	return Difference{Text: own.difference(other)}, true
}

// related reports whether the list that was found at a member's address was meant to be this one. Member IDs cannot tell,
// since they follow from the address, and neither can a name that many clusters use.
func (r *memberList) related(other *memberList, at cluster.Member) bool {
	_, shared := r.find(func(m listing) bool {
		_, listed := other.byURL(m.PeerURLs)
		return listed && m.ID != at.ID
	})
	foundedAlone := len(other.Members) == 1 && other.Members[0].Name == at.Name
	return r.ClusterID == other.ClusterID || shared || foundedAlone
}

func (r *memberList) difference(other *memberList) string {
	switch ours, theirs := r.entriesNotIn(other), other.entriesNotIn(r); {
	case ours != "" && theirs != "":
		return fmt.Sprintf("it lists %s, where this member lists %s", theirs, ours)
	case theirs != "":
		return "it also lists " + theirs
	case ours != "":
		return "it does not list " + ours
	case r.ClusterID != other.ClusterID:
		return "it lists the same members under another cluster ID, so it had another --initial-cluster-token or was founded apart"
	}
	return ""
}

// entriesNotIn spells members as --initial-cluster does.
func (r *memberList) entriesNotIn(other *memberList) string {
	var entries []string
	for _, m := range r.Members {
		if same, listed := other.byURL(m.PeerURLs); !listed || same.Name != m.Name || !config.SameURLs(same.PeerURLs, m.PeerURLs) {
			entries = append(entries, fmt.Sprintf("%.100s=%.200s", m.Name, strings.Join(m.PeerURLs, ",")))
		}
	}
	slices.Sort(entries)
	return strings.Join(entries[:min(len(entries), maxDifferences)], " and ")
}

// renamed returns a founder that a running cluster knows by another name.
func (r *memberList) renamed(founders []cluster.Member) (own cluster.Member, theirs string, found bool) {
	for _, f := range founders {
		if m, _ := r.byID(f.ID); f.Name != "" && m.Name != "" && m.Name != f.Name {
			return f, m.Name, true
		}
	}
	return cluster.Member{}, "", false
}
