package join

import (
	"fmt"
	"slices"
)

// This file is the whole of the agreement on who founds a cluster. It does no I/O and reads no clock.
//
// Counting to --bootstrap-expect is not enough: with servers to spare, each side of a partition gets there. So the
// founders are chosen by one instance of Paxos, in which every waiting server is an acceptor and a proposer.
// Paxos needs only that any two quorums share a server, and a quorum here is a set that has
//
//   - more than half of the slots, a slot being one URL of --join, which all servers have in common;
//   - --bootstrap-expect servers, which keeps fewer than twice that number safe even if their --join differ; and
//   - the proposer, whose own promise stops it from using a ballot again after a restart.
//
// A name with many addresses is one slot, and needs every one of them: its records come and go, and two
// majorities of two different lists need not meet. A server that has data is an acceptor no more, and tells all
// who ask that a cluster exists.

// promise is what an acceptor must remember across a restart.
type promise struct {
	Promised ballot   `json:"promised,omitzero"`
	Accepted ballot   `json:"accepted,omitzero"`
	Founders []server `json:"founders,omitempty"`
}

// acceptor is a waiting server's side of the agreement.
type acceptor struct {
	self    server
	promise promise
	// chosen and clusterSeen may be forgotten: they only spare it attempts.
	chosen      []server
	clusterSeen bool
}

// answer returns the next state, whose promise must be on disk before the reply leaves.
func (a acceptor) answer(req request) (acceptor, reply) {
	switch {
	case a.clusterSeen:
		return a, reply{Exists: true}
	case a.chosen != nil:
		return a, reply{Chosen: a.chosen}
	case req.Step == stepAnnounce && !a.self.sameRootUsers(req.Founders...):
		return a, reply{Declined: otherRootUsers}
	case req.Step == stepAnnounce:
		a.chosen = req.Founders
		return a, reply{Chosen: a.chosen}
	case a.self.Expect == 0:
		return a, reply{Declined: "it has no --bootstrap-expect, and waits for a cluster too"}
	case a.self.Expect != req.From.Expect:
		return a, reply{Declined: fmt.Sprintf("it has --bootstrap-expect=%d", a.self.Expect)}
	case !a.self.sameRootUsers(req.From):
		return a, reply{Declined: otherRootUsers}
	case req.Ballot.before(a.promise.Promised):
	case req.Step == stepPrepare:
		a.promise.Promised = req.Ballot
	case req.Step == stepAccept:
		a.promise = promise{Promised: req.Ballot, Accepted: req.Ballot, Founders: req.Founders}
	}
	return a, reply{Server: &a.self, Promise: a.promise}
}

const otherRootUsers = "its --initial-root-users-file differs from this server's, or its version lacks that setting: " +
	"give every founder the same file and version"

func (s server) sameRootUsers(others ...server) bool {
	return !slices.ContainsFunc(others, func(o server) bool { return o.RootUsers != s.RootUsers })
}

// vetted returns a reply as s must take it. The first release ignores root users, and so agrees with anybody.
func (s server) vetted(r reply) reply {
	switch {
	case !s.sameRootUsers(r.Chosen...):
		return reply{Incarnation: r.Incarnation, Exists: true, Declined: "it knows of founders with other root users: " + otherRootUsers}
	case r.Server != nil && !s.sameRootUsers(*r.Server):
		return reply{Incarnation: r.Incarnation, Declined: otherRootUsers}
	}
	return r
}

// contact is where to send a request: a peer URL, and which of its addresses. The zero value is this server.
type contact struct {
	url, ip string
}

// slot is one URL of --join. It is won when need of its contacts agree.
type slot struct {
	contacts []contact
	need     int
}

// answer is a reply and where it came from.
type answer struct {
	from contact
	reply
}

// attempt is one try at founding a cluster. Its driver sends request to some servers, and hands their replies to
// advance, until that returns an outcome.
type attempt struct {
	slots   []slot
	request request
}

// outcome is how an attempt ended: with the founders, or with what it lacked.
type outcome struct {
	chosen  []server
	lacking string
}

func newAttempt(self server, slots []slot) *attempt {
	return &attempt{slots: slots, request: request{From: self, Step: stepProbe}}
}

// advance takes the replies to the current request. It returns nil if there is another request to send.
func (t *attempt) advance(answers []answer) *outcome {
	if i := slices.IndexFunc(answers, func(a answer) bool { return a.Chosen != nil }); i >= 0 {
		return &outcome{chosen: answers[i].Chosen}
	}
	if slices.ContainsFunc(answers, func(a answer) bool { return a.Exists }) {
		return &outcome{lacking: "word from a server that may be of a cluster already"}
	}
	agreed := slices.DeleteFunc(slices.Clone(answers), func(a answer) bool { return !t.agrees(a) })
	if lacking := t.lacking(agreed); lacking != "" {
		if t.request.Step != stepProbe {
			lacking = "its turn to propose the founders"
		}
		return &outcome{lacking: lacking}
	}
	switch req := &t.request; req.Step {
	case stepProbe:
		req.Step, req.Ballot = stepPrepare, ballot{Proposer: req.From.Incarnation}
		for _, a := range agreed {
			req.Ballot.Round = max(req.Ballot.Round, a.Promise.Promised.Round+1)
		}
	case stepPrepare:
		if req.Step, req.Founders = stepAccept, t.propose(agreed); !req.From.sameRootUsers(req.Founders...) {
			return &outcome{lacking: "the founders that were proposed earlier to answer, with the same --initial-root-users-file"}
		}
	default:
		return &outcome{chosen: req.Founders}
	}
	return nil
}

func (t *attempt) agrees(a answer) bool {
	switch {
	case a.Server == nil:
		return false
	case t.request.Step == stepPrepare:
		return a.Promise.Promised == t.request.Ballot
	case t.request.Step == stepAccept:
		return a.Promise.Accepted == t.request.Ballot
	}
	return true
}

// lacking says what keeps these answers from being a quorum, or returns "".
func (t *attempt) lacking(agreed []answer) string {
	self := t.request.From
	if !slices.ContainsFunc(agreed, func(a answer) bool { return a.Server.Incarnation == self.Incarnation }) {
		return "its own promise"
	}
	if have := len(distinctServers(agreed)); have < self.Expect {
		return fmt.Sprintf("%d servers with different peer URLs to found a cluster, and has met %d", self.Expect, have)
	}
	won := 0
	for _, s := range t.slots {
		if count(agreed, func(a answer) bool { return slices.Contains(s.contacts, a.from) }) >= s.need {
			won++
		}
	}
	if need := len(t.slots)/2 + 1; won < need {
		return fmt.Sprintf("%d of the %d --join URLs to answer at all their addresses, so that no second cluster can form, and has %d",
			need, len(t.slots), won)
	}
	return ""
}

// propose returns the founders that may have been chosen before, or else new ones: first those whom --join names.
func (t *attempt) propose(agreed []answer) []server {
	var latest promise
	for _, a := range agreed {
		if latest.Accepted.before(a.Promise.Accepted) {
			latest = a.Promise
		}
	}
	candidates := distinctServers(agreed)
	if latest.Founders != nil {
		// A founder that answers has no data yet, and may have been given other root users since.
		founders := slices.Clone(latest.Founders)
		for i, f := range founders {
			if isFounder(f, candidates) {
				founders[i].RootUsers = t.request.From.RootUsers
			}
		}
		return founders
	}
	var named, others []server
	for _, c := range candidates {
		if slices.ContainsFunc(agreed, func(a answer) bool { return a.Server.Incarnation == c.Incarnation && t.inSlot(a.from) }) {
			named = append(named, c)
		} else {
			others = append(others, c)
		}
	}
	return append(named, others...)[:t.request.From.Expect]
}

func (t *attempt) inSlot(c contact) bool {
	return slices.ContainsFunc(t.slots, func(s slot) bool { return slices.Contains(s.contacts, c) })
}

func distinctServers(agreed []answer) []server {
	var servers []server
	for _, a := range agreed {
		if !clashes(servers, *a.Server) {
			servers = append(servers, *a.Server)
		}
	}
	return servers
}

func count[T any](items []T, match func(T) bool) int {
	n := 0
	for _, item := range items {
		if match(item) {
			n++
		}
	}
	return n
}
