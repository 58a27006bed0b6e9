package join

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state/cluster"
)

// listingPatience is how long a server waits to be listed: the members that answer may be behind.
const listingPatience = 5 * time.Second

// list is the members that the configuration names, and which of them this server is.
type list struct {
	members []cluster.Member
	own     cluster.Member
}

// others returns where the other members are.
func (l list) others() []contact {
	var contacts []contact
	for _, m := range l.members {
		if m.ID != l.own.ID {
			contacts = append(contacts, contactsAt(m.PeerURLs)...)
		}
	}
	return contacts
}

// formByList follows --initial-cluster or --discovery-srv.
func (s *Service) formByList(ctx context.Context, self server, caller *answer) (Plan, error) {
	read := s.readInitialCluster
	if s.opts.Config.DiscoverySRV != "" {
		read = s.readSRV
	}
	l, err := poll.Retry(ctx, s.backoff(nil), func() (list, error) { return read(ctx) })
	if err != nil {
		return Plan{}, err
	}
	if s.opts.Config.InitialClusterState == "existing" {
		return s.enterExisting(ctx, self, l)
	}
	return poll.Retry(ctx, s.backoff(nil), func() (Plan, error) { return s.found(ctx, self, l, caller) })
}

func (s *Service) readInitialCluster(ctx context.Context) (list, error) {
	cfg := s.opts.Config
	var l list
	owners := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(cfg.InitialCluster)) {
		urls := slices.Compact(slices.Sorted(slices.Values(cfg.InitialCluster[name])))
		for _, u := range urls {
			if other, taken := owners[config.CanonicalURL(u)]; taken && other != name {
				return l, fmt.Errorf("--initial-cluster gives the peer URL %s to both %q and %q", u, other, name)
			}
			owners[config.CanonicalURL(u)] = name
		}
		m := cluster.Member{ID: cluster.MemberID(urls, cfg.InitialClusterToken), Name: name, PeerURLs: urls}
		if l.members = append(l.members, m); name == cfg.Name {
			l.own = m
		}
	}
	if len(l.own.PeerURLs) == 0 {
		return l, fmt.Errorf("--initial-cluster has no entry for this member's --name, %q", cfg.Name)
	}
	if cfg.InitialClusterState == "existing" {
		return l, nil // the running cluster says where this member is
	}
	own, failures := s.ownURLs(ctx, l.own.PeerURLs)
	switch sameCount := len(l.own.PeerURLs) == len(cfg.AdvertisePeerURLs); {
	case sameCount && len(own) == len(l.own.PeerURLs):
		return l, nil
	case sameCount && len(failures) > 0:
		return l, poll.WaitFor(failures, "DNS, to tell whether this member's entry in --initial-cluster matches --initial-advertise-peer-urls")
	}
	return l, fmt.Errorf("--initial-cluster has %s=%s, but --initial-advertise-peer-urls has %s: make them the same",
		cfg.Name, strings.Join(l.own.PeerURLs, ","), strings.Join(cfg.AdvertisePeerURLs, ","))
}

// readSRV leaves the members without names. All founders must write the same first state, and each knows only its own.
func (s *Service) readSRV(ctx context.Context) (list, error) {
	cfg := s.opts.Config
	urls, err := s.lookupSRV(ctx)
	if err != nil {
		return list{}, err
	}
	own, failures := s.ownURLs(ctx, urls)
	switch {
	case len(own) == 0:
		return list{}, poll.WaitFor(failures, "an SRV record that leads to this member, %s, among %s",
			strings.Join(cfg.AdvertisePeerURLs, ","), strings.Join(urls, ","))
	case len(own) > 1:
		return list{}, fmt.Errorf("the SRV records %s all lead to this member: keep one for each", strings.Join(own, " and "))
	}
	var l list
	for _, u := range urls {
		m := cluster.Member{ID: cluster.MemberID([]string{u}, cfg.InitialClusterToken), PeerURLs: []string{u}}
		if l.members = append(l.members, m); u == own[0] {
			l.own = m
		}
	}
	return l, nil
}

// found makes this server a founder, unless a running member or the backups show that the time for that has passed.
func (s *Service) found(ctx context.Context, self server, l list, caller *answer) (Plan, error) {
	if len(l.members) > cluster.MaxMembers {
		return Plan{}, fmt.Errorf("a cluster has at most %d members, not %d", cluster.MaxMembers, len(l.members))
	}
	plan := founderPlan(self, l.own.ID, l.members)
	// In this order, backups that the other founders have only just begun are known to be theirs.
	forbidden := s.opts.MayFound(ctx, plan.ClusterID)
	// It asks once, as most of the others may not be running yet. What this misses, they refuse when they meet.
	answers, _ := askAll(ctx, l.others(), s.askCluster)
	if err := ctx.Err(); err != nil {
		return Plan{}, err
	}
	if caller != nil {
		answers = append(answers, *caller)
	}
	restored := func(r *memberList) bool {
		_, listed := r.byURL(l.own.PeerURLs)
		return listed && (r.Series != 0 || admission.Chosen(r.History.History) || r.ClusterID == plan.ClusterID && r.History.GetId() != 0)
	}
	if a, running := freshest(answers, restored); running {
		return s.listedPlan(a.Cluster, self, l) // its first state is not the empty one
	}
	if a, running := freshest(answers, func(r *memberList) bool { return r.ClusterID == plan.ClusterID }); running {
		// It may have been removed, and added again under another ID.
		listed, err := s.listedPlan(a.Cluster, self, l)
		if err != nil || listed.MemberID != plan.MemberID {
			return listed, err
		}
		// Names are part of the first state, so the one that this list gives would be refused for good.
		if own, theirs, renamed := a.Cluster.renamed(l.members); renamed && a.Cluster.Leader != 0 {
			s.log.Warn("--initial-cluster names a member differently than the running cluster does, so this server takes its state from that",
				"peer_urls", own.PeerURLs, "here", own.Name, "there", theirs)
			return listed, nil
		}
		return plan, nil
	}
	// Another cluster counts only if it has a leader, or has called. One founder with a typo in its list must not stop the rest.
	if a, running := freshest(answers, func(r *memberList) bool { return r.Leader != 0 || caller != nil && r == caller.Cluster }); running {
		if m, listed := a.Cluster.byURL(l.own.PeerURLs); listed && m.Started {
			return Plan{}, admission.LostDiskError(m.ID, self.Name, self.PeerURLs)
		} else if listed {
			return Plan{}, fmt.Errorf("%s is a member of a running cluster, which expects this server: start it with --initial-cluster-state=existing", a.from)
		}
	}
	return plan, forbidden
}

// enterExisting becomes the member that MemberAdd has listed.
func (s *Service) enterExisting(ctx context.Context, self server, l list) (Plan, error) {
	if len(l.members) == 1 {
		return Plan{}, fmt.Errorf("--initial-cluster-state=existing needs the other members in --initial-cluster, and the data directory %s is empty", s.opts.Config.DataDir)
	}
	var firstAnswer time.Time
	return poll.Retry(ctx, s.backoff(nil), func() (Plan, error) {
		answers, failures := askAll(ctx, l.others(), s.askCluster)
		a, running := freshest(answers, anyCluster)
		if !running {
			return Plan{}, poll.WaitFor(failures, "a member of the existing cluster to answer")
		}
		if firstAnswer.IsZero() {
			firstAnswer = time.Now()
		}
		plan, err := s.listedPlan(a.Cluster, self, l)
		if err != nil && (a.Cluster.Self != a.Cluster.Leader || a.Cluster.Series != 0) && time.Since(firstAnswer) < listingPatience {
			return Plan{}, poll.WaitFor(failures, "the cluster to list this server as an added member")
		}
		return plan, err
	})
}

// listedPlan returns the plan of the member that the memberList has at this server's address.
func (s *Service) listedPlan(r *memberList, self server, l list) (Plan, error) {
	m, listed := r.byURL(l.own.PeerURLs)
	if !listed {
		m, listed = r.byURL(self.PeerURLs)
	}
	switch {
	case !listed:
		return Plan{}, fmt.Errorf("the running cluster has no member at %s; run `%s`, then start this server with --initial-cluster-state=existing",
			strings.Join(self.PeerURLs, ","), admission.AddCommand(self.Name, self.PeerURLs))
	case m.Started:
		return Plan{}, admission.LostDiskError(m.ID, self.Name, self.PeerURLs)
	}
	return joinerPlan(self, r, m.ID), s.checkFit(r)
}
