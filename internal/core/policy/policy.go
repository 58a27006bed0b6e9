// Package policy is what a member proposes by itself: to compact, promote, raise the level, encrypt, or raise an alarm.
// Each policy owns its state, reads a view of the cluster, and returns commands.
package policy

import (
	"log/slog"
	"time"

	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/state/command"
)

// A policy's commands are given up after this many election timeouts, and it decides afresh.
const patience = 2

// A Policy's Step runs once a heartbeat, except while commands from its last step are in flight, and while the member
// does not serve. Commands returned while leading take effect only in that term. A policy is not told how they ended:
// it sees that in a later view.
type Policy interface {
	Step(*roster.View) []*command.Command
}

// Runner steps policies, and proposes what they return.
type Runner struct {
	propose  replica.Decide
	log      *slog.Logger
	policies []*running
}

type running struct {
	Policy
	inFlight []*replica.Proposal
	waiting  int
	giveUpAt time.Time
}

// NewRunner returns a Runner that steps the policies in this order.
func NewRunner(propose replica.Decide, log *slog.Logger, policies ...Policy) *Runner {
	r := &Runner{propose: propose, log: log}
	for _, p := range policies {
		r.policies = append(r.policies, &running{Policy: p})
	}
	return r
}

// Step steps each policy that is not waiting for its last commands.
func (r *Runner) Step(v *roster.View) {
	for _, p := range r.policies {
		if !v.Serves() || p.waiting > 0 && v.Now.Before(p.giveUpAt) {
			continue
		}
		for _, proposal := range p.inFlight {
			proposal.Cancel()
		}
		commands := p.Step(v)
		p.inFlight, p.waiting, p.giveUpAt = nil, len(commands), v.Now.Add(patience*v.ElectionTimeout)
		for _, cmd := range commands {
			p.inFlight = append(p.inFlight, r.propose(cmd, func(err error) {
				p.waiting--
				if err != nil {
					r.log.Debug("a member's own command was refused", "error", err)
				}
			}))
		}
	}
}
