package roster

import (
	"time"

	"github.com/quoinkv/quoin/internal/core/control"
)

// View is the cluster as a member sees it at one moment. It is valid only during the call that it is passed to.
type View struct {
	Self
	// Members has an element for each member in State, this one included, in order of ID.
	Members []Member
	// Leader is zero if none is known. State may be too old to list it.
	Leader Member
}

// Member is one member as this member sees it.
type Member struct {
	ID      uint64
	Learner bool
	// Connected says whether the link is up, and Since when that last changed, or when the member was first seen.
	// A member is connected to itself since it started.
	Connected bool
	Since     time.Time
	// Report is the last word from the member's running process. It is nil while the link is down.
	Report  *control.Report
	HeardAt time.Time
	// Match is how much of the log the member holds. Only a leader knows it.
	Match uint64
}

// Health returns what the member last reported.
func (m Member) Health() Health {
	return Health{m.Report.GetFenced(), m.Report.GetHalted(), m.Report.GetShort()}
}

// Member returns the member with this ID.
func (v *View) Member(id uint64) (Member, bool) {
	for _, m := range v.Members {
		if m.ID == id {
			return m, true
		}
	}
	return Member{}, false
}

// Live reports whether m has been heard within an election timeout.
func (v *View) Live(m Member) bool {
	return m.Report != nil && v.Now.Sub(m.HeardAt) <= v.ElectionTimeout
}

// Healthy reports whether m is live, and serves.
func (v *View) Healthy(m Member) bool { return v.Live(m) && m.Health().Serves() }

// Able reports whether m is healthy, its disk keeps up, and it is not shutting down.
func (v *View) Able(m Member) bool { return v.Healthy(m) && !m.Report.Stalled && !m.Report.Leaving }

// Quorum returns the number of voters that make a majority.
func (v *View) Quorum() int {
	voters := 0
	for _, m := range v.Members {
		if !m.Learner {
			voters++
		}
	}
	return voters/2 + 1
}
