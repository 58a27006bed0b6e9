package join

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/net/poll"
)

// enterTimeout bounds a request for which the leader must commit changes.
const enterTimeout = 15 * time.Second

// formByJoin follows --join: it enters the cluster that it finds, or else tries to found one.
func (s *Service) formByJoin(ctx context.Context, self server, caller *answer) (_ Plan, err error) {
	if !s.mayJoin() {
		return Plan{}, errors.New("--join needs --join-token-file or --peer-trusted-ca-file: without one of them, every join is refused")
	}
	c, err := openCandidate(s.opts.FS, s.opts.Config.DataDir, self)
	if err != nil {
		return Plan{}, err
	}
	var known []contact
	if caller != nil {
		c.sawCluster()
		for _, m := range caller.Cluster.Members {
			known = append(known, contactsAt(m.PeerURLs)...)
		}
	}
	s.setCandidate(c)
	defer func() {
		s.setCandidate(nil)
		err = errors.Join(err, c.close())
	}()
	return poll.Retry(ctx, s.backoff(c.news), func() (Plan, error) { return s.tryJoin(ctx, c, known) })
}

// tryJoin is one try of formByJoin. known are the members of a cluster that has this server on its list.
func (s *Service) tryJoin(ctx context.Context, c *candidate, known []contact) (Plan, error) {
	own, err := c.state()
	if err != nil {
		return Plan{}, err
	}
	if isFounder(own.self, own.chosen) {
		return foundersPlan(own.self, own.chosen), nil
	}
	slots, unresolved := s.slots(ctx)
	try := newAttempt(own.self, slots)
	contacts := append(contactsOf(own, slots, c.callerURLs()), known...)
	answers, failures := s.broadcast(ctx, c, contacts, try.request)
	failures = append(unresolved, failures...)

	if a, running := freshest(answers, anyCluster); running {
		c.sawCluster()
		if other, split := freshest(answers, func(r *memberList) bool { return r.ClusterID != a.Cluster.ClusterID }); split {
			return Plan{}, poll.WaitFor(failures, "--join to lead to one cluster: %s is of %x, and %s is of %x",
				a.from, a.Cluster.ClusterID, other.from, other.Cluster.ClusterID)
		}
		return s.enter(ctx, c, own.self, a)
	}
	if own.self.Expect == 0 || known != nil {
		return Plan{}, poll.WaitFor(failures, "a member of a running cluster to answer")
	}
	if err := s.opts.MayFound(ctx, 0); errors.As(err, new(*poll.Waiting)) {
		return Plan{}, err
	} else if err != nil {
		c.sawCluster() // its members may only be out of reach
		return Plan{}, poll.WaitFor(failures, "a member of a running cluster to answer, because %v", err)
	}

	contacts = contacts[:0]
	for _, a := range answers {
		contacts = append(contacts, a.from)
	}
	end := try.advance(answers)
	for end == nil {
		answers, _ = s.broadcast(ctx, c, contacts, try.request)
		end = try.advance(answers)
	}
	if end.chosen == nil {
		return Plan{}, poll.WaitFor(failures, "%s", end.lacking)
	}
	if own.chosen == nil {
		s.broadcast(ctx, c, contacts, request{From: own.self, Step: stepAnnounce, Founders: end.chosen})
	}
	if !isFounder(own.self, end.chosen) {
		return Plan{}, poll.WaitFor(failures, "the servers that were chosen as founders to start the cluster")
	}
	return foundersPlan(own.self, end.chosen), nil
}

func isFounder(self server, founders []server) bool {
	return slices.ContainsFunc(founders, func(f server) bool { return f.id() == self.id() })
}

// contactsOf returns this server, those that --join names, and the others that it has heard of.
func contactsOf(own acceptor, slots []slot, callers []string) []contact {
	contacts := []contact{{}}
	for _, s := range slots {
		contacts = append(contacts, s.contacts...)
	}
	for _, f := range own.chosen {
		callers = append(callers, f.PeerURLs...)
	}
	for _, u := range callers {
		if !slices.ContainsFunc(contacts, func(c contact) bool { return c.url == u }) {
			contacts = append(contacts, contact{url: u})
		}
	}
	return contacts
}

func (s *Service) broadcast(ctx context.Context, c *candidate, contacts []contact, req request) ([]answer, []string) {
	return askAll(ctx, contacts, func(ctx context.Context, to contact) (reply, error) {
		if to == (contact{}) {
			return c.answer(req), nil
		}
		r, err := s.meet(ctx, to, req)
		return req.From.vetted(r), err
	})
}

// enter finds or asks for this server's entry in the cluster that a describes.
func (s *Service) enter(ctx context.Context, c *candidate, self server, a answer) (Plan, error) {
	if leader, led := a.Cluster.byID(a.Cluster.Leader); led && leader.ID != a.Cluster.Self {
		clusterID := a.Cluster.ClusterID
		answers, failures := s.broadcast(ctx, c, contactsAt(leader.PeerURLs), request{From: self, Step: stepProbe})
		var reached bool
		if a, reached = freshest(answers, func(r *memberList) bool { return r.ClusterID == clusterID }); !reached {
			return Plan{}, poll.WaitFor(failures, "the cluster's leader to answer")
		}
	}
	r := a.Cluster
	if err := s.checkFit(r); err != nil {
		return Plan{}, err
	}
	if _, listed := r.byID(self.id()); listed { // a founder that missed the news, or an earlier try went through
		return joinerPlan(self, r, self.id()), nil
	}
	if m, listed := r.byURL(self.PeerURLs); listed && !m.Started && !m.Joined { // MemberAdd has listed it
		return joinerPlan(self, r, m.ID), nil
	}
	if r.Leader != r.Self {
		return Plan{}, poll.WaitFor(nil, "the cluster to have a leader, which needs a majority of its voters running with their data")
	}

	ctx, cancel := context.WithTimeout(ctx, enterTimeout)
	defer cancel()
	verdict, err := s.meet(ctx, a.from, request{From: self, Step: stepEnter})
	if err != nil {
		return Plan{}, poll.WaitFor([]string{a.from.String() + ": " + err.Error()}, "the cluster's leader to answer")
	}
	if verdict.Cluster != nil && verdict.Cluster.ClusterID == r.ClusterID {
		if _, listed := verdict.Cluster.byID(self.id()); listed {
			return joinerPlan(self, r, self.id()), nil
		}
	}
	if verdict.Spent {
		if err := c.renew(member.RandomID()); err != nil {
			return Plan{}, err
		}
	}
	return Plan{}, poll.WaitFor(nil, "the leader to add this server: %s", verdict.Declined)
}
