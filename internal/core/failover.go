package core

import (
	"time"

	"go.etcd.io/raft/v3"
)

const (
	// Members take turns to campaign, this many in a heartbeat.
	turnsPerHeartbeat = 5
	// Once an election has begun, turns are this many times longer, which leaves room for its writes to disk.
	contestedSlowdown = 10
)

// failover elects a leader without waiting out the election timeout, when there is reason to think that there is
// none. It only ever asks for pre-votes, so a wrong guess disturbs nobody.
type failover struct {
	active      bool
	next, until time.Time
	term        uint64
	// This member has turn number rank out of voters.
	rank, voters int
}

// hurryElection starts taking turns with every voter but the one that is gone.
func (c *Core) hurryElection(gone uint64) {
	f := failover{until: c.now.Add(c.cfg.ElectionTimeout), term: c.replica.Status().Term}
	for _, m := range c.view.Cluster().Members() {
		if m.Learner || m.ID == gone {
			continue
		}
		if m.ID == c.id {
			f.active, f.rank = true, f.voters
		}
		f.voters++
	}
	f.next = c.now.Add(c.turns(f.rank))
	c.failover = f
}

func (c *Core) turns(n int) time.Duration {
	return time.Duration(n) * c.cfg.Heartbeat / turnsPerHeartbeat
}

func (c *Core) campaignIfDue() {
	f := &c.failover
	switch {
	case !f.active:
	case c.seen.Leader != raft.None || c.now.After(f.until):
		f.active = false
	case c.seen.Term != f.term:
		f.term, f.next = c.seen.Term, c.now.Add(contestedSlowdown*c.turns(1+f.rank))
	case !c.now.Before(f.next):
		f.next = c.now.Add(c.turns(f.voters))
		// While a vote is on its way to disk, standing again would only throw it away.
		if !c.replica.Appending() && c.mayStand() {
			c.replica.Campaign()
			c.again = true
		}
	}
}
