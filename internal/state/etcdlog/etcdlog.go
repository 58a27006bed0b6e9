// Package etcdlog is the format of the log at level 0, which is etcd's own: one request in each entry. It turns those
// requests into commands, and back.
//
// etcd panics on an entry that it does not know, and again at each restart. So [Encode] writes only what the cluster's
// series reads, and refuses the rest.
package etcdlog

import (
	"math"
	"net/url"
	"slices"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

// GrantIndex stands in every lease at level 0, because etcd does not keep where one was granted.
const GrantIndex = 1

// AnyAuthRevision is in a request whose caller holds whatever has changed in auth since it was proposed.
const AnyAuthRevision = math.MaxUint64

// Request is what one entry asks for.
type Request struct {
	// ID is what the proposer waits on.
	ID uint64
	// User is who asks. The request is refused if auth has changed since AuthRevision.
	User         string
	AuthRevision uint64
	// Command has no caller. It is nil for a request that changes nothing, or only the series.
	Command *command.Command
	// Name is that of a founder whom Command adds.
	Name string
	// Learner is the role of a member whom Command updates. Some versions would otherwise list it as a voter.
	Learner bool
	// Series, unless it is zero, is what the cluster runs from now on.
	Series cluster.Series
}

// RequestID returns the ID of a member's request. As in etcd, it begins with the last two bytes of the member's ID, so
// that no other member takes the result for its own.
func RequestID(member, unique uint64) uint64 { return member<<48 | max(unique&(1<<48-1), 1) }

// From reports whether the request may be that member's.
func (r *Request) From(member uint64) bool { return r.ID>>48 == member&math.MaxUint16 }

// Holds reports whether an entry is in etcd's format, as far as its first bytes show.
func Holds(e *raftpb.Entry) bool {
	var change raftpb.ConfChange
	switch e.GetType() {
	case raftpb.EntryNormal:
		return !command.IsEntry(e.GetData())
	case raftpb.EntryConfChange:
		return proto.Unmarshal(e.GetData(), &change) == nil && !command.IsEntry(change.GetContext())
	}
	return false
}

// Member is a member as etcd writes it in JSON.
type Member struct {
	ID         uint64   `json:"id"`
	PeerURLs   []string `json:"peerURLs"`
	Learner    bool     `json:"isLearner,omitempty"`
	Name       string   `json:"name,omitempty"`
	ClientURLs []string `json:"clientURLs,omitempty"`
}

// MembersOf returns members in that form.
func MembersOf(members []cluster.Member) []Member {
	list := make([]Member, len(members))
	for i, m := range members {
		list[i] = Member{ID: m.ID, Name: m.Name, PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs, Learner: m.Learner}
	}
	return list
}

// ClusterMembers is the reverse of MembersOf.
func ClusterMembers(members []Member) []cluster.Member {
	list := make([]cluster.Member, len(members))
	for i, m := range members {
		list[i] = cluster.Member{ID: m.ID, Name: m.Name, PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs, Learner: m.Learner}
	}
	return list
}

// Attributes is the part of a Member that it publishes by itself.
type Attributes struct {
	Name       string   `json:"name,omitempty"`
	ClientURLs []string `json:"clientURLs,omitempty"`
}

// ChangeContext is the JSON in a configuration entry.
type ChangeContext struct {
	Member
	Promote bool `json:"isPromote"`
}

// UsableURL reports whether etcd takes a peer URL. It panics on one that it does not.
func UsableURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && slices.Contains([]string{"http", "https", "unix", "unixs"}, u.Scheme) && u.Path == "" && u.Port() != ""
}
