package core

import (
	"time"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// A Duty is one thing that a member decides by itself. Step runs once a heartbeat, except while commands from its
// last step are in flight, and while the member is fenced or halted. Commands returned while leading take effect
// only in that term. A duty is not told how they ended: it sees that in a later Outlook.
type Duty interface {
	Step(*Outlook) []*command.Command
}

// Outlook is what a member knows at one moment. It is valid only during the call that it is passed to.
type Outlook struct {
	Now             time.Time
	ElectionTimeout time.Duration

	Self, Leader, Term uint64
	// Leading is true on a leader that has applied an entry of its own term.
	Leading bool
	Commit  uint64
	View    *state.View
	// History is that of View, or else Config.History.
	History *command.History
	// Members has an element for each member in View, this one included, in order of ID.
	Members []Peer
}

// Peer is one member as this member sees it.
type Peer struct {
	ID      uint64
	Learner bool
	// Connected says whether the link is up, and Since when that last changed, or when the member was first seen.
	// A member is connected to itself since it started.
	Connected bool
	Since     time.Time
	// Report is the last word from the member's running process. It is nil while the link is down.
	Report  *Report
	HeardAt time.Time
	// Match is how much of the log the member holds. Only a leader knows it.
	Match uint64
}

// Member returns the member with this ID.
func (o *Outlook) Member(id uint64) (Peer, bool) {
	for _, p := range o.Members {
		if p.ID == id {
			return p, true
		}
	}
	return Peer{}, false
}

// Live reports whether p has been heard within an election timeout.
func (o *Outlook) Live(p Peer) bool {
	return p.Report != nil && o.Now.Sub(p.HeardAt) <= o.ElectionTimeout
}

// Sound reports whether p is live, applies the log, and has not been fenced.
func (o *Outlook) Sound(p Peer) bool {
	return o.Live(p) && p.Report.Fenced == "" && p.Report.Halted == ""
}

// Quorum returns the number of voters that make a majority.
func (o *Outlook) Quorum() int {
	voters := 0
	for _, p := range o.Members {
		if !p.Learner {
			voters++
		}
	}
	return voters/2 + 1
}
