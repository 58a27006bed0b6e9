package policy

import (
	"slices"

	"go.etcd.io/raft/v3"

	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// Publish tells the cluster this member's name, client URLs and incarnation. A restart that changes none of them
// writes nothing.
type Publish struct {
	Self *command.MemberPublish
}

// Step implements Policy.
func (p Publish) Step(v *roster.View) []*command.Command {
	if _, listed := v.Member(v.ID); !listed || v.Raft.Leader == raft.None || p.Done(v.State) {
		return nil
	}
	return []*command.Command{{Op: &command.Command_MemberPublish{MemberPublish: p.Self}}}
}

// Done reports whether a state has all of them.
func (p Publish) Done(view *state.View) bool {
	m, ok := view.Cluster().Member(p.Self.GetId())
	return ok && m.Name == p.Self.GetName() && slices.Equal(m.ClientURLs, p.Self.GetClientUrls()) &&
		(m.Incarnation == p.Self.GetIncarnation() || view.Cluster().Mixed()) // etcd's log has no place for one
}
