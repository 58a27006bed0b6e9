package join

import (
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/singleflight"

	"github.com/quoinkv/quoin/internal/config"
)

// Locate returns the peer URLs that a member has now, by the word of one that is further along. That is how a member
// which has been away comes to know one that was added or moved meanwhile.
func (s *Service) Locate(ctx context.Context, id uint64) []string {
	_, m := s.roles()
	if m == nil {
		return nil
	}
	own, known := rosterOf(m), m.PeerURLs()
	runs := false
	news := func(r *memberList) []string {
		runs = runs || r.Self == id
		if l, _ := r.byID(id); r.Index >= own.Index && !slices.Equal(l.PeerURLs, known[id]) {
			return l.PeerURLs
		}
		return nil
	}
	urls, answered := s.askRosters(ctx, contactsAt(slices.Concat(slices.Collect(maps.Values(known))...)), own.ClusterID, news)
	if urls != nil || runs || len(own.Members) == 1 || ctx.Err() != nil {
		return urls
	}
	// The settings may name addresses that have passed to others, so they count only where no member can speak. A move
	// that has cost the quorum cannot be put on the list.
	if l, listed := own.byID(id); listed && l.Name != "" {
		if urls = s.opts.Config.InitialCluster[l.Name]; urls != nil && !config.SameURLs(urls, l.PeerURLs) {
			return urls
		}
	}
	if answered {
		return nil
	}
	urls, _ = s.askRosters(ctx, s.knownContacts(ctx), own.ClusterID, news)
	return urls
}

// askRosters returns the first URLs that pick finds in a memberList, and whether any other member of the cluster gave one.
// Any stranger can prompt it, so callers share the question that is on its way to a contact.
func (s *Service) askRosters(ctx context.Context, contacts []contact, clusterID uint64, pick func(*memberList) []string) (urls []string, answered bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	rosters := make(chan *memberList, len(contacts))
	for _, c := range contacts {
		shared := s.asking.DoChan(c.String(), func() (any, error) {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), askTimeout)
			defer cancel()
			r, err := s.askCluster(ctx, c)
			return r.Cluster, err
		})
		go func() {
			var result singleflight.Result
			select {
			case result = <-shared:
			case <-ctx.Done():
			}
			r, _ := result.Val.(*memberList)
			rosters <- r
		}()
	}
	for range contacts {
		if r := <-rosters; r != nil && r.ClusterID == clusterID && len(r.Members) > 0 {
			if urls, answered = pick(r), true; urls != nil {
				break
			}
		}
	}
	return urls, answered
}
