package core

import (
	"cmp"
	"slices"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/quoinkv/quoin/internal/core/replica"
)

const (
	maxLeaseQueries = 1 << 20
	// A question with no answer is asked again after this many ticks. Asking twice does no harm.
	leaseRetryTicks = 5
)

// LeaseQuery asks the leader about a lease, from any member.
type LeaseQuery struct {
	ID    int64
	Renew bool
	// Done is called once, unless the query is cancelled first. After a renewal, remaining is the lease's TTL.
	Done func(remaining time.Duration, found bool, err error)

	serial  uint64
	age     int
	settled bool
}

// Cancel says that the caller has left.
func (q *LeaseQuery) Cancel() { q.settled = true }

func (q *LeaseQuery) settle(remaining time.Duration, found bool, err error) {
	if !q.settled {
		q.settled = true
		q.Done(remaining, found, err)
	}
}

// leaseAsker holds this member's queries until a leader has answered them.
type leaseAsker struct {
	open   []*LeaseQuery // in order of serial
	unsent []*LeaseQuery
	serial uint64
}

// AskLease queues a query.
func (c *Core) AskLease(q *LeaseQuery) {
	a := &c.asker
	switch {
	case c.fenced != "":
		q.settle(0, false, ErrFenced)
	case c.halted != "":
		q.settle(0, false, replica.ErrHalted)
	case len(a.open) >= maxLeaseQueries:
		q.settle(0, false, replica.ErrOverloaded)
	default:
		a.serial++
		q.serial = a.serial
		a.open, a.unsent = append(a.open, q), append(a.unsent, q)
	}
}

func (a *leaseAsker) tick() {
	a.open = slices.DeleteFunc(a.open, func(q *LeaseQuery) bool { return q.settled })
	for _, q := range a.open {
		if q.age++; q.age >= leaseRetryTicks {
			q.age, a.unsent = 0, append(a.unsent, q)
		}
	}
}

func (a *leaseAsker) askAllAgain() { a.unsent = slices.Clone(a.open) }

func (a *leaseAsker) fail(err error) {
	open := a.open
	a.open, a.unsent = nil, nil
	for _, q := range open {
		q.settle(0, false, err)
	}
}

func (c *Core) askAboutLeases() {
	unsent, leader := c.asker.unsent, c.seen.Leader
	c.asker.unsent = nil
	for _, q := range unsent {
		// With no leader they wait in open, and all are asked when one appears.
		if q.settled || leader == raft.None {
			continue
		}
		question := &LeaseQuestion{Origin: c.cfg.Origin, Serial: q.serial, Lease: q.ID, Renew: q.Renew}
		if leader == c.id {
			c.takeLeaseQuestion(c.id, question)
		} else {
			note := c.noteTo(leader)
			note.LeaseQuestions = append(note.LeaseQuestions, question)
		}
	}
}

func (c *Core) takeLeaseAnswer(answer *LeaseAnswer) {
	open := c.asker.open
	i, ok := slices.BinarySearchFunc(open, answer.GetSerial(), func(q *LeaseQuery, serial uint64) int {
		return cmp.Compare(q.serial, serial)
	})
	if ok && answer.GetOrigin() == c.cfg.Origin {
		open[i].settle(time.Duration(answer.GetRemainingMs())*time.Millisecond, answer.GetFound(), nil)
	}
}
