package join

import (
	"context"
	"fmt"
	"strings"

	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/state/cluster"
)

// HasData has the Service tell other servers, from now on, that this one is a member which is starting.
func (s *Service) HasData() { s.hasData.Store(true) }

// askOthers asks the members on a member's list how they stand.
func (s *Service) askOthers(ctx context.Context, own admission.Standing) (answers []answer, owners map[contact]cluster.Member) {
	owners = map[contact]cluster.Member{}
	var contacts []contact
	for _, m := range own.Applied.Members() {
		for _, c := range contactsAt(m.PeerURLs) {
			if m.ID != own.ID {
				contacts, owners[c] = append(contacts, c), m
			}
		}
	}
	answers, _ = askAll(ctx, contacts, s.askCluster)
	return answers, owners
}

// HasLeader reports whether another member of a member's own history knows of a leader.
func (s *Service) HasLeader(ctx context.Context, own admission.Standing, clusterID uint64) bool {
	answers, _ := s.askOthers(ctx, own)
	_, led := freshest(answers, func(r *memberList) bool {
		return r.ClusterID == clusterID && r.Leader != 0 && !own.OtherHistory(r.History.History)
	})
	return led
}

// CheckForce returns why a member, whose log ends at last, must not drop the others: some that it can reach would
// lose a working cluster by it, or writes.
func (s *Service) CheckForce(ctx context.Context, own admission.Standing, clusterID, last uint64) error {
	answers, owners := s.askOthers(ctx, own)
	if err := ctx.Err(); err != nil {
		return err
	}
	present := map[uint64]bool{own.ID: true}
	var reached []string
	for _, a := range answers {
		r := a.Cluster
		switch {
		case r == nil:
		case r.ClusterID != clusterID || len(r.Members) == 0:
			continue
		case own.OtherHistory(r.History.History):
			if admission.Chosen(r.History.History) && r.Leader != 0 && r.History.TimeMs > own.History.GetTimeMs() {
				return fmt.Errorf("%s has been forced or restored since, and serves: add this server to that cluster with an empty data directory, or stop that one first", a.from)
			}
			continue
		case r.Leader != 0 && r.Leader != own.ID:
			return fmt.Errorf("the cluster has a leader, as %s says: %s", a.from, forceRemedy)
		case r.Index > last:
			return fmt.Errorf("%s has writes that this member lacks (index %d against %d): stop both, and force that one", a.from, r.Index, last)
		}
		present[owners[a.from].ID], reached = true, append(reached, a.from.String())
	}
	if len(reached) > 0 && !own.Outnumbered(func(id uint64) bool { return !present[id] }) {
		return fmt.Errorf("the quorum is not lost, because this member can reach %s: %s", strings.Join(reached, " and "), forceRemedy)
	}
	return nil
}

const forceRemedy = "start this member without the flag; or, to drop the others all the same, stop them first"
