package join

import (
	"context"
	"maps"
	"slices"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/net/poll"
)

// Locate returns the peer URLs that a member has now, by the word of one that is further along. That is how a member
// which has been away comes to know one that was added or moved meanwhile.
func (s *Service) Locate(ctx context.Context, id uint64) []string {
	_, m := s.roles()
	if m == nil {
		return nil
	}
	own, known := memberListOf(m), m.PeerURLs()
	moved := func(r *memberList) []string {
		if l, _ := r.byID(id); r.Index >= own.Index && !slices.Equal(l.PeerURLs, known[id]) {
			return l.PeerURLs
		}
		return nil
	}
	urls, answered := s.askMemberLists(ctx, contactsAt(slices.Concat(slices.Collect(maps.Values(known))...)), own.ClusterID, moved)
	if urls != nil || slices.Contains(answered, id) || len(own.Members) == 1 || ctx.Err() != nil {
		return urls
	}
	// The settings may name addresses that have passed to others, so they count only where no member can speak. A move
	// that has cost the quorum cannot be put on the list.
	if l, listed := own.byID(id); listed && l.Name != "" {
		if urls = s.opts.Config.InitialCluster[l.Name]; urls != nil && !config.SameURLs(urls, l.PeerURLs) {
			return urls
		}
	}
	if len(answered) > 0 {
		return nil
	}
	urls, _ = s.askMemberLists(ctx, s.knownContacts(ctx), own.ClusterID, moved)
	return urls
}

// askMemberLists returns the URLs that pick finds in a memberList, as soon as it does, and the members that gave a list.
// Any stranger can prompt it, so callers share the question that is on its way to a contact.
func (s *Service) askMemberLists(ctx context.Context, contacts []contact, clusterID uint64, pick func(*memberList) []string) (urls []string, answered []uint64) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	lists := poll.All(ctx, askTimeout, contacts, func(ctx context.Context, c contact) *memberList {
		shared := s.asking.DoChan(c.String(), func() (any, error) {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), askTimeout)
			defer cancel()
			r, err := s.askCluster(ctx, c)
			return r.Cluster, err
		})
		select {
		case result := <-shared:
			if r := result.Val.(*memberList); r != nil && r.ClusterID == clusterID && len(r.Members) > 0 {
				if pick(r) != nil {
					cancel()
				}
				return r
			}
		case <-ctx.Done():
		}
		return nil
	})
	for _, r := range lists {
		if r != nil && urls == nil {
			urls, answered = pick(r), append(answered, r.Self)
		}
	}
	return urls, answered
}

// FindPeers tells a member where the others are, until it has its first state or ctx ends. With no state it knows nobody
// to dial, so it would wait for ever if it had been removed or had moved since it was added.
func (s *Service) FindPeers(ctx context.Context, m Member) {
	for poll.Pause(ctx, s.opts.Config.ElectionTimeout) == nil { // as a rule the leader has called by then
		status := m.Status()
		if status.Applied > 0 {
			return
		}
		answers, failures := askAll(ctx, s.knownContacts(ctx), s.askCluster)
		a, found := freshest(answers, func(r *memberList) bool { return r.ClusterID == status.ClusterID })
		if !found {
			s.findLog.Do(func() { s.log.Info("waiting for a member of this server's cluster to answer", "errors", failures) })
			continue
		}
		m.Introduce(a.Cluster.peers())
	}
}

// knownContacts returns the servers that the configuration names, as far as DNS answers now.
func (s *Service) knownContacts(ctx context.Context) (contacts []contact) {
	cfg := s.opts.Config
	switch {
	case len(cfg.Join) > 0:
		slots, _ := s.slots(ctx)
		for _, slot := range slots {
			contacts = append(contacts, slot.contacts...)
		}
		return contacts
	case cfg.DiscoverySRV != "":
		urls, _ := s.lookupSRV(ctx)
		return contactsAt(urls)
	}
	return contactsAt(slices.Concat(slices.Collect(maps.Values(cfg.InitialCluster))...))
}
