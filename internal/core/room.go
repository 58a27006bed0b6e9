package core

import (
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/core/roster"
)

// stepRoom has the member hold or resume, and returns the cluster as it then is. The policies must see no older
// verdict, or they would clear an alarm that a replay has just brought.
func (c *Core) stepRoom() *roster.View {
	c.room.MeasureIndex()
	was := c.self.Short
	if c.self.Short = c.room.Step(c.ViewCluster(), c.cfg.Dir.LastIndex()); c.self.Short != "" && was == "" {
		c.readiness.suspend()
		c.gate.FailWaiting(replica.ErrHalted)
		c.leases.Fail(replica.ErrHalted)
	}
	return c.ViewCluster()
}

// roomChanged does not wait for the next tick, by when fast writers may have used up the reserve.
func (c *Core) roomChanged() {
	v := c.stepRoom()
	c.policies.Step(v)
	c.handOverIfUnfit(v)
	c.sendReports(v)
}
