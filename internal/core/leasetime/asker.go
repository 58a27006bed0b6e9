package leasetime

import (
	"cmp"
	"slices"
	"time"

	"github.com/quoinkv/quoin/internal/core/control"
	"github.com/quoinkv/quoin/internal/core/replica"
)

const (
	maxQueries = 1 << 20
	// A question with no answer is asked again after this many ticks. Asking twice does no harm.
	retryTicks = 5
)

// Query asks the leader about a lease, from any member.
type Query struct {
	ID    int64
	Renew bool
	// Done is called once, unless the query is cancelled first. After a renewal, remaining is the lease's TTL.
	Done func(remaining time.Duration, found bool, err error)

	serial  uint64
	age     int
	settled bool
}

// Cancel says that the caller has left.
func (q *Query) Cancel() { q.settled = true }

func (q *Query) settle(remaining time.Duration, found bool, err error) {
	if !q.settled {
		q.settled = true
		q.Done(remaining, found, err)
	}
}

// asker holds this member's queries until a leader has answered them.
type asker struct {
	open           []*Query // in order of serial
	unsent         []*Query
	origin, serial uint64
}

func (a *asker) add(q *Query) {
	if len(a.open) >= maxQueries {
		q.settle(0, false, replica.ErrOverloaded)
		return
	}
	a.serial++
	q.serial = a.serial
	a.open, a.unsent = append(a.open, q), append(a.unsent, q)
}

func (a *asker) tick() {
	a.open = slices.DeleteFunc(a.open, func(q *Query) bool { return q.settled })
	for _, q := range a.open {
		if q.age++; q.age >= retryTicks {
			q.age, a.unsent = 0, append(a.unsent, q)
		}
	}
}

func (a *asker) fail(err error) {
	open := a.open
	a.open, a.unsent = nil, nil
	for _, q := range open {
		q.settle(0, false, err)
	}
}

func (a *asker) take(answer *control.LeaseAnswer) {
	i, ok := slices.BinarySearchFunc(a.open, answer.GetSerial(), func(q *Query, serial uint64) int { return cmp.Compare(q.serial, serial) })
	if ok && answer.GetOrigin() == a.origin {
		a.open[i].settle(time.Duration(answer.GetRemainingMs())*time.Millisecond, answer.GetFound(), nil)
	}
}
