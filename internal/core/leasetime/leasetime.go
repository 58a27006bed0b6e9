// Package leasetime keeps the time of leases. Only the leader has timers, so every member asks it to renew a lease or
// to say what is left. A lease's end goes through the log.
package leasetime

import (
	"iter"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core/control"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/lease"
)

// Log is the way to Raft.
type Log interface {
	Decide(cmd *command.Command, done func(error)) *replica.Proposal
	Read(*replica.Read)
	Vouches(peer, term uint64) bool
	Waited() (appending, applying time.Duration)
	Unapplied(past uint64) iter.Seq[*raftpb.Entry]
}

// Leases is one member's side of it: the asker, and while it leads, the keeper.
type Leases struct {
	self   *roster.Self
	outbox *control.Outbox
	asker  asker
	keeper keeper
}

// New returns the Leases of one start of a member. origin is random for each start.
func New(self *roster.Self, origin uint64, maxLevel command.Level, log Log, outbox *control.Outbox) *Leases {
	l := &Leases{self: self, outbox: outbox, asker: asker{origin: origin}}
	l.keeper = keeper{self: self, log: log, send: l.sendAnswer, ahead: lookahead{maxLevel: maxLevel}}
	return l
}

// Pass moves the timers' clock. Nobody could renew a lease here during a pause, so a pause counts for one election
// timeout at most.
func (l *Leases) Pass(elapsed time.Duration) { l.keeper.clock += min(elapsed, l.self.ElectionTimeout) }

// Tick is called once a heartbeat.
func (l *Leases) Tick() {
	l.asker.tick()
	l.keeper.due = true
}

// Ask queues a query.
func (l *Leases) Ask(q *Query) { l.asker.add(q) }

// AskAgain repeats the open queries, for a leader that may not have them.
func (l *Leases) AskAgain() { l.asker.unsent = slices.Clone(l.asker.open) }

// Fail ends the open queries.
func (l *Leases) Fail(err error) { l.asker.fail(err) }

// Follow keeps the timers in step with the applied state.
func (l *Leases) Follow(changes []lease.Change) { l.keeper.follow(changes) }

// CheckpointAll records every lease's time left, and calls done once those commands have ended.
func (l *Leases) CheckpointAll(done func()) { l.keeper.checkpointAll(done) }

// Hear takes the questions and answers in a peer's message.
func (l *Leases) Hear(from uint64, m *control.Message) {
	for _, question := range m.GetLeaseQuestions() {
		l.keeper.take(from, question)
	}
	for _, answer := range m.GetLeaseAnswers() {
		l.asker.take(answer)
	}
}

// Step does what is due, and reports whether another step has more to do.
func (l *Leases) Step() (more bool) {
	l.keeper.step()
	unsent, leader := l.asker.unsent, l.self.Raft.Leader
	l.asker.unsent = nil
	for _, q := range unsent {
		// With no leader they stay open, and all are asked when one appears.
		if q.settled || leader == raft.None {
			continue
		}
		question := &control.LeaseQuestion{Origin: l.asker.origin, Serial: q.serial, Lease: q.ID, Renew: q.Renew, Term: l.self.Raft.Term}
		if leader == l.self.ID {
			l.keeper.take(leader, question)
		} else {
			m := l.outbox.To(leader)
			m.LeaseQuestions = append(m.LeaseQuestions, question)
		}
	}
	return len(l.keeper.arrived) > 0
}

func (l *Leases) sendAnswer(to uint64, answer *control.LeaseAnswer) {
	if to == l.self.ID {
		l.asker.take(answer)
		return
	}
	m := l.outbox.To(to)
	m.LeaseAnswers = append(m.LeaseAnswers, answer)
}
