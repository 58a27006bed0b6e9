package join

import (
	"context"
	"maps"
	"slices"
	"time"
)

// Guide tells a member where the others are, until it has its first state or ctx ends. With no state it knows nobody
// to dial, so it would wait for ever if it had been removed or had moved since it was added.
func (s *Service) Guide(ctx context.Context, m Member) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(s.opts.Config.ElectionTimeout): // as a rule the leader has called by then
		}
		status := m.Status()
		if status.Applied > 0 {
			return
		}
		answers, obstacles := askAll(ctx, s.knownContacts(ctx), s.askCluster)
		a, found := freshest(answers, func(r *memberList) bool { return r.ClusterID == status.ClusterID })
		if !found {
			s.guideLog.Do(func() { s.log.Info("waiting for a member of this server's cluster to answer", "obstacles", obstacles) })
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
