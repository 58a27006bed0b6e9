// Package leadership decides when a member stands for election, and when it hands leadership over.
package leadership

import (
	"time"

	"go.etcd.io/raft/v3"

	"github.com/quoinkv/quoin/internal/core/roster"
)

const (
	// Members take turns to campaign, this many in a heartbeat.
	turnsPerHeartbeat = 5
	// Once an election has begun, turns are this many times longer, which leaves room for its writes to disk.
	contestedSlowdown = 10
)

// Failover elects a leader without waiting out the election timeout, when there is reason to think that there is
// none. It only ever asks for pre-votes, so a wrong guess disturbs nobody.
type Failover struct {
	active      bool
	next, until time.Time
	term        uint64
	// This member has turn number rank out of voters.
	rank, voters int
}

// Start begins taking turns, in a term, with every voter but the one that is gone.
func (f *Failover) Start(self *roster.Self, term, gone uint64) {
	*f = Failover{until: self.Now.Add(self.ElectionTimeout), term: term}
	for _, m := range self.State.Cluster().Members() {
		if m.Learner || m.ID == gone {
			continue
		}
		if m.ID == self.ID {
			f.active, f.rank = true, f.voters
		}
		f.voters++
	}
	f.next = self.Now.Add(turns(self, f.rank))
}

// Prolong starts the turns, or has them go on for longer: a peer has connected to a member with no leader.
func (f *Failover) Prolong(self *roster.Self, term uint64) {
	if f.active {
		f.until = self.Now.Add(self.ElectionTimeout)
	} else {
		f.Start(self, term, raft.None)
	}
}

func turns(self *roster.Self, n int) time.Duration {
	return time.Duration(n) * self.Heartbeat / turnsPerHeartbeat
}

// NextTurn returns when Due is to be asked next, and false if no turns are being taken.
func (f *Failover) NextTurn() (time.Time, bool) { return f.next, f.active }

// Due reports whether it is this member's turn to campaign.
func (f *Failover) Due(self *roster.Self) bool {
	switch {
	case !f.active:
	case self.Raft.Leader != raft.None || self.Now.After(f.until):
		f.active = false
	case self.Raft.Term != f.term:
		f.term, f.next = self.Raft.Term, self.Now.Add(contestedSlowdown*turns(self, 1+f.rank))
	case !self.Now.Before(f.next):
		f.next = self.Now.Add(turns(self, f.voters))
		return true
	}
	return false
}
