package state

import (
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/state/command"
)

// GoOnAlone is LeaveHistory for a state that a salvage has rebuilt with a loss. It first deletes the keys whose values
// are lost, each in a revision of its own, and makes one member the only voter.
func (m *Machine) GoOnAlone(self uint64, lost [][]byte, h *command.History) (err error) {
	for _, key := range lost {
		m.keys.StartEntry()
		if _, err := m.keys.DeleteRange(&pb.DeleteRangeRequest{Key: key}, false); err != nil {
			return err
		}
	}
	var changes []*command.MemberChange
	if member, listed := m.cluster.Member(self); !listed {
		return fmt.Errorf("member %x has been removed from its cluster: use another member", self)
	} else if member.Learner {
		changes = append(changes, &command.MemberChange{Kind: command.MemberChange_PROMOTE, Id: self})
	}
	for _, member := range m.cluster.Members() {
		if member.ID != self {
			changes = append(changes, &command.MemberChange{Kind: command.MemberChange_REMOVE, Id: member.ID})
		}
	}
	for _, change := range changes {
		if m.cluster, err = m.cluster.ChangeMember(m.batch, change); err != nil {
			return fmt.Errorf("force a change to member %x: %w", change.Id, err)
		}
	}
	return m.LeaveHistory(h)
}
