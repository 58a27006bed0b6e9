package join

import (
	"context"
	"slices"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/datadir"
)

// Replaced reports whether a leader confirms that the member with this identity is gone, and that another has been
// added at its address. It asks once, and silence is a no.
func (s *Service) Replaced(ctx context.Context, id datadir.Identity) bool {
	own := s.opts.Config.AdvertisePeerURLs
	contacts := slices.DeleteFunc(s.knownContacts(ctx), func(c contact) bool { return config.ShareURL(own, []string{c.url}) })
	answers, _ := askAll(ctx, contacts, s.askCluster)
	// A member of this one's own cluster has the first word.
	a, found := freshest(answers, func(r *memberList) bool { return r.Leader != 0 && r.ClusterID == id.ClusterID })
	if !found {
		if a, found = freshest(answers, func(r *memberList) bool { return r.Leader != 0 }); !found {
			return false
		}
	}
	// A follower may have yet to apply the entry that added this member.
	if leader, _ := a.Cluster.byID(a.Cluster.Leader); leader.ID != a.Cluster.Self {
		clusterID := a.Cluster.ClusterID
		answers, _ = askAll(ctx, contactsAt(leader.PeerURLs), s.askCluster)
		if a, found = freshest(answers, func(r *memberList) bool { return r.ClusterID == clusterID && r.Leader == r.Self }); !found {
			return false
		}
	}
	_, listed := a.Cluster.byID(id.MemberID)
	entry, added := a.Cluster.byURL(own)
	// Only `member add` makes an entry with no name. A founder's is nobody's word on this server, whose data may be the
	// last copy of a cluster that has been founded again by mistake.
	return !listed && added && !entry.Started && entry.Name == ""
}
