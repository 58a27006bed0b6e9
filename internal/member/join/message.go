package join

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

// Limits on what a server says about itself.
const (
	maxPeerURLs  = 32
	maxTextBytes = 1024
)

// server is one that has no data yet, as it describes itself.
type server struct {
	Name        string        `json:"name"`
	PeerURLs    []string      `json:"peerURLs"`
	Incarnation uint64        `json:"incarnation,string"`
	Expect      int           `json:"expect"`
	MinLevel    command.Level `json:"minLevel"`
	MaxLevel    command.Level `json:"maxLevel"`
	// RootUsers is the fingerprint of --initial-root-users-file.
	RootUsers string `json:"rootUsers,omitempty"`
}

// id is the server's member ID to be. It follows from the incarnation, so a server that is unsure whether it has
// been added can look, and one that has lost its disk can never be taken for the member that it was.
func (s server) id() uint64 {
	return cluster.MemberID(s.PeerURLs, strconv.FormatUint(s.Incarnation, 16))
}

func (s server) validate() error {
	if s.Incarnation == 0 || len(s.PeerURLs) == 0 || len(s.PeerURLs) > maxPeerURLs || len(s.Name) > maxTextBytes {
		return fmt.Errorf("a server needs an incarnation, 1 to %d peer URLs, and a name of at most %d bytes", maxPeerURLs, maxTextBytes)
	}
	for _, u := range s.PeerURLs {
		if len(u) > maxTextBytes {
			return fmt.Errorf("a peer URL has more than %d bytes", maxTextBytes)
		}
		if _, err := config.ParseURL(u); err != nil {
			return err
		}
	}
	return nil
}

// step is what a request asks for.
type step string

const (
	stepProbe    step = "probe"    // say how you stand
	stepPrepare  step = "prepare"  // promise to accept no lower ballot
	stepAccept   step = "accept"   // accept these founders
	stepAnnounce step = "announce" // these founders are chosen
	stepEnter    step = "enter"    // add me to the cluster that you lead
)

// ballot orders the attempts to found a cluster. No two attempts have the same.
type ballot struct {
	Round    uint64 `json:"round,string"`
	Proposer uint64 `json:"proposer,string"`
}

func (b ballot) before(other ballot) bool {
	return cmp.Or(cmp.Compare(b.Round, other.Round), cmp.Compare(b.Proposer, other.Proposer)) < 0
}

type request struct {
	From     server   `json:"from"`
	Step     step     `json:"step"`
	Ballot   ballot   `json:"ballot,omitzero"`
	Founders []server `json:"founders,omitempty"`
}

func (r request) validate() error {
	if !slices.Contains([]step{stepProbe, stepPrepare, stepAccept, stepAnnounce, stepEnter}, r.Step) {
		return fmt.Errorf("the step %q is unknown", r.Step)
	}
	if (r.Step == stepAccept || r.Step == stepAnnounce) && len(r.Founders) == 0 {
		return errors.New("the founders are missing")
	}
	return errors.Join(r.From.validate(), validateFounders(r.Founders))
}

func validateFounders(founders []server) error {
	if len(founders) > cluster.MaxMembers {
		return fmt.Errorf("a cluster has at most %d founders", cluster.MaxMembers)
	}
	for i, f := range founders {
		if err := f.validate(); err != nil {
			return err
		}
		if clashes(founders[:i], f) {
			return errors.New("two founders are the same server")
		}
	}
	return nil
}

// clashes reports whether s is among others, or has a peer URL of one of them.
func clashes(others []server, s server) bool {
	return slices.ContainsFunc(others, func(o server) bool {
		return o.Incarnation == s.Incarnation || config.ShareURL(o.PeerURLs, s.PeerURLs)
	})
}

type reply struct {
	// Incarnation comes from any server that is looking for a cluster.
	Incarnation uint64 `json:"incarnation,string,omitempty"`
	// Server and Promise come from a server that takes part in founding.
	Server  *server `json:"server,omitempty"`
	Promise promise `json:"pledge,omitzero"`
	// Chosen are the founders, if it knows them.
	Chosen []server `json:"chosen,omitempty"`
	// Exists is set by a server that has data, or that has heard from one.
	Exists bool `json:"exists,omitempty"`
	// Cluster comes from a running member.
	Cluster *memberList `json:"cluster,omitempty"`
	// Declined says why the request was not met. Spent adds that it never will be under this incarnation.
	Declined string `json:"declined,omitempty"`
	Spent    bool   `json:"spent,omitempty"`
}

func (r reply) validate() error {
	err := errors.Join(validateFounders(r.Chosen), validateFounders(r.Promise.Founders))
	if r.Server != nil {
		err = errors.Join(err, r.Server.validate())
	}
	return err
}

// memberList is a cluster as one of its members sees it.
type memberList struct {
	ClusterID uint64        `json:"clusterID,string"`
	Self      uint64        `json:"self,string"`
	Leader    uint64        `json:"leader,string"`
	Index     uint64        `json:"index,string"`
	Level     command.Level `json:"level"`
	Members   []listing     `json:"members"`
	// Series is etcd's, at level 0.
	Series cluster.Series `json:"series,omitempty"`
	// Wrapper names the key-encryption key that a member needs. It is zero while encryption is off.
	Wrapper keyring.Fingerprint `json:"wrapper,string,omitempty"`
	History history             `json:"history,omitzero"`
}

// history travels in protobuf's JSON. It is nil if the member has no record of one.
type history struct{ *command.History }

func (h history) MarshalJSON() ([]byte, error) { return protojson.Marshal(h.History) }

func (h *history) UnmarshalJSON(data []byte) error {
	h.History = new(command.History)
	return protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, h.History)
}

type listing struct {
	ID       uint64   `json:"id,string"`
	Name     string   `json:"name"`
	PeerURLs []string `json:"peerURLs"`
	// Started is set once the member has told the cluster about its data directory.
	Started bool `json:"started"`
	// Joined marks a learner that was added at its own request.
	Joined bool `json:"joined"`
}

func (r *memberList) find(match func(listing) bool) (listing, bool) {
	if i := slices.IndexFunc(r.Members, match); i >= 0 {
		return r.Members[i], true
	}
	return listing{}, false
}

func (r *memberList) byID(id uint64) (listing, bool) {
	return r.find(func(m listing) bool { return m.ID == id })
}

func (r *memberList) byURL(peerURLs []string) (listing, bool) {
	return r.find(func(m listing) bool { return config.ShareURL(m.PeerURLs, peerURLs) })
}
