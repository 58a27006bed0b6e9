package core

import (
	"slices"

	"go.etcd.io/raft/v3"

	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// publisher tells the cluster this member's name, client URLs and incarnation. A restart that changes none of
// them writes nothing.
type publisher struct {
	self *command.MemberPublish
}

func (p publisher) Step(o *Outlook) []*command.Command {
	if _, listed := o.Member(o.Self); !listed || o.Leader == raft.None || p.published(o.View) {
		return nil
	}
	return []*command.Command{{Op: &command.Command_MemberPublish{MemberPublish: p.self}}}
}

func (p publisher) published(view *state.View) bool {
	m, ok := view.Cluster().Member(p.self.GetId())
	return ok && m.Name == p.self.GetName() && m.Incarnation == p.self.GetIncarnation() &&
		slices.Equal(m.ClientURLs, p.self.GetClientUrls())
}

// startup leads to Status.Ready.
type startup struct {
	reading, caughtUp, ready bool
}

func (c *Core) checkReady() {
	s := &c.startup
	switch {
	case s.ready || s.reading || !c.fit():
	case s.caughtUp:
		s.ready = publisher{c.cfg.Self}.published(c.view) && !c.awaitsRaise()
	default:
		s.reading = true
		c.Read(&replica.Read{Done: func(err error) { s.reading, s.caughtUp = false, err == nil }})
	}
}
