package join

import (
	"testing"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/state/command"
)

// Two servers have lost their disks, and found a cluster from their list. The third has the only copy of the data.
func TestAFoundersEntryReplacesNobody(t *testing.T) {
	t.Parallel()
	sites := newSites(t, 3)
	for _, s := range sites {
		s.listing("new", sites...).opts.Config.StrictReconfigCheck = false
	}
	founded := startAll(sites[:2]...)[0].ClusterID
	survivor := sites[2].listing("existing", sites...)
	for _, clusterID := range []uint64{founded, founded + 1} {
		if survivor.open().Replaced(t.Context(), datadir.Identity{ClusterID: clusterID, MemberID: 7}) {
			t.Errorf("a member of cluster %x was replaced, though nobody was added", clusterID)
		}
	}

	entry, _ := sites[0].memberList().byURL([]string{survivor.url})
	sites[0].change(&command.MemberChange{Kind: command.MemberChange_REMOVE, Id: entry.ID})
	sites[0].change(&command.MemberChange{Kind: command.MemberChange_ADD_VOTER, Id: 42, PeerUrls: []string{survivor.url}})
	for _, clusterID := range []uint64{founded, founded + 1} {
		eventually(t, "the member that was added replaces it", func() bool {
			return survivor.open().Replaced(t.Context(), datadir.Identity{ClusterID: clusterID, MemberID: 7})
		})
	}
}
