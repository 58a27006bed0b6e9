package core

import (
	"time"

	"github.com/quoinkv/quoin/internal/core/replica"
)

// A duty's commands are given up after this many election timeouts, and it decides afresh.
const dutyPatience = 2

type runningDuty struct {
	duty     Duty
	inFlight []*replica.Proposal
	waiting  int
	giveUpAt time.Time
}

func (c *Core) runDuties(o *Outlook) {
	for _, d := range c.duties {
		if !c.fit() || d.waiting > 0 && c.now.Before(d.giveUpAt) {
			continue
		}
		for _, p := range d.inFlight {
			p.Cancel()
		}
		commands := d.duty.Step(o)
		d.inFlight, d.waiting, d.giveUpAt = nil, len(commands), c.now.Add(dutyPatience*c.cfg.ElectionTimeout)
		for _, cmd := range commands {
			d.inFlight = append(d.inFlight, c.decide(cmd, func(err error) {
				d.waiting--
				if err != nil {
					c.cfg.Logger.Debug("a member's own command was refused", "error", err)
				}
			}))
		}
	}
}
