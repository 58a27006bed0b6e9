package core

import (
	"errors"
	"fmt"

	"go.etcd.io/raft/v3"

	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

var (
	// ErrFenced means that this member's state is not to be trusted. Nothing was proposed.
	ErrFenced = errors.New("this member is fenced")
	// ErrLevelTooLow means that a command belongs to a level that the cluster has not reached.
	ErrLevelTooLow = errors.New("the cluster's level is too low")
)

// gate is the replica behind the checks that every command and read must pass.
type gate struct {
	*replica.Replica
	self *roster.Self
	// busy is set when the replica has been given more to do.
	busy bool
}

func (g *gate) Propose(p *replica.Proposal) {
	switch level := g.self.State.Cluster().Level(); {
	case g.self.Fenced != "":
		p.Done(state.Result{Err: ErrFenced})
	case g.self.Short != "":
		p.Done(state.Result{Err: replica.ErrHalted})
	case p.Level() > max(level, command.MinLevel) && level != command.MixedLevel: // there, the replica has to find etcd's request for it
		p.Done(state.Result{Err: fmt.Errorf("%w: this needs level %d, and the cluster is at %d; see `quoin upgrade status`",
			ErrLevelTooLow, p.Level(), level)})
	default:
		g.Replica.Propose(p)
		g.busy = true
	}
}

// Decide is a replica.Decide. A leader's command takes effect in its term or never.
func (g *gate) Decide(cmd *command.Command, done func(error)) *replica.Proposal {
	cmd.Caller = command.Internal()
	p, err := replica.NewProposal(cmd)
	if err != nil {
		done(err)
		return &replica.Proposal{}
	}
	if g.self.IsLeader() {
		p.Term = g.self.Raft.Term
	}
	p.Done = func(result state.Result) { done(result.Err) }
	g.Propose(p)
	return p
}

func (g *gate) Read(rd *replica.Read) {
	switch {
	case g.self.Fenced != "":
		rd.Done(ErrFenced)
	case g.self.Short != "":
		rd.Done(replica.ErrHalted)
	default:
		g.Replica.Read(rd)
		g.busy = true
	}
}

func (g *gate) Campaign() {
	g.Replica.Campaign()
	g.busy = true
}

// TransferLeadership does nothing if there is no successor.
func (g *gate) TransferLeadership(successor uint64) {
	if successor != raft.None {
		g.Replica.TransferLeadership(successor)
		g.busy = true
	}
}
