package state

import (
	"slices"
	"time"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/lease"
)

// The bounds of a Journal. Past one, the older half of that part is dropped.
const (
	maxSteps     = 1 << 18
	maxLeaseUndo = 1 << 16
	maxAuthBytes = 16 << 20
)

// Journal is what a Machine remembers of the entries that it has applied since it was opened: what the state itself
// keeps no history of. It differs between members, and no result depends on it. Backups need it to restore to a
// point in time.
//
// A copy of it never changes, because the Machine only appends to its slices.
type Journal struct {
	// Steps has one element for each entry up to the last applied one, if there is an Options.Clock.
	Steps []Step
	// TermStart is the first of them in the last one's term.
	TermStart uint64
	// Leases has every grant and end after LeasesSince, and Auth every change of users and roles after AuthSince.
	Leases                 []LeaseUndo
	Auth                   []AuthUndo
	LeasesSince, AuthSince Point
	// Quotas has every change of a quota after QuotasSince.
	Quotas      []QuotaUndo
	QuotasSince Point

	authBytes int
	term      uint64
}

// Point is a position in the log: an entry, and a revision that was current in it.
type Point struct {
	Index    uint64
	Revision int64
}

// Step is the state after one entry.
type Step struct {
	Point
	Digest uint64
	// AppliedUs is when it was applied here, and ProposedMs when the entry was stamped, by its proposer's clock. Both
	// are zero for the state that the Machine was opened on, and for an entry with no stamp.
	AppliedUs, ProposedMs int64
}

// LeaseUndo is the grant or the end of a lease. Its Revision is the one before it.
type LeaseUndo struct {
	Point
	ID, TTL int64
	Ended   bool
}

// AuthUndo is the users and roles before a change.
type AuthUndo struct {
	Point
	Before *auth.State
}

// From returns the steps from an index on, as far as they are known.
func (j Journal) From(index uint64) []Step {
	if len(j.Steps) == 0 || index <= j.Steps[0].Index {
		return j.Steps
	}
	return j.Steps[min(index-j.Steps[0].Index, uint64(len(j.Steps))):]
}

func newJournal(position pebblestore.Position, revision int64, clock func() time.Time) Journal {
	at := Point{position.Index, revision}
	j := Journal{LeasesSince: at, AuthSince: at, QuotasSince: at}
	if clock != nil {
		j.Steps = []Step{{Point: at, Digest: position.Digest}}
	}
	return j
}

func (j *Journal) addStep(o *Outcome, revision int64, clock func() time.Time) {
	if clock == nil {
		return
	}
	step := Step{Point: Point{o.Index, revision}, Digest: o.Digest, ProposedMs: o.Header.TimeMs}
	if step.ProposedMs != 0 {
		step.AppliedUs = clock().UnixMicro()
	}
	if o.Term != j.term {
		j.term, j.TermStart = o.Term, o.Index
	}
	if len(j.Steps) == maxSteps {
		j.Steps = slices.Clone(j.Steps[maxSteps/2:])
	}
	j.Steps = append(j.Steps, step)
}

func (j *Journal) addLease(at Point, l lease.Lease, ended bool) {
	if len(j.Leases) == maxLeaseUndo {
		j.LeasesSince = j.Leases[maxLeaseUndo/2-1].after()
		j.Leases = slices.Clone(j.Leases[maxLeaseUndo/2:])
	}
	j.Leases = append(j.Leases, LeaseUndo{at, l.ID, l.TTL, ended})
}

func (j *Journal) addAuth(at Point, before, after *auth.State) {
	if after.Enabled() == before.Enabled() && after.Revision() == before.Revision() {
		return
	}
	if j.authBytes > maxAuthBytes {
		for j.authBytes > maxAuthBytes/2 {
			j.AuthSince, j.authBytes, j.Auth = j.Auth[0].after(), j.authBytes-j.Auth[0].Before.Bytes(), j.Auth[1:]
		}
		j.Auth = slices.Clone(j.Auth)
	}
	j.Auth = append(j.Auth, AuthUndo{at, before})
	j.authBytes += before.Bytes()
}

// after returns the first point that needs no knowledge of a change at p.
func (p Point) after() Point { return Point{p.Index, p.Revision + 1} }
