package core

import (
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3"

	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/lease"
)

const (
	// Expiries and checkpoints go this many to a command, one command at a time, so that many leases ending
	// together leave room in the log for clients.
	leasesPerCommand = 512
	// Questions past these bounds are dropped, and asked again.
	maxInquiries = 1 << 18
	maxMourners  = 64
)

// leaseKeeper is the leader's side of leases: it alone keeps their time.
type leaseKeeper struct {
	clock time.Duration
	// term is the term that the timers belong to, or zero when this member does not lead.
	term   uint64
	timers leaseTimers
	// due asks for a look at the timers; commandsInFlight holds it back.
	due              bool
	commandsInFlight int

	// An inquiry waits for a read round, and is answered only if this member led throughout.
	arrived, confirmed []leaseInquiry
	confirming         int
	ahead              lookahead
	// gone are inquiries about leases whose end has just been applied.
	gone []leaseInquiry
}

type leaseInquiry struct {
	from, term uint64
	question   *LeaseQuestion
}

// follow keeps the timers in step with the applied state.
func (k *leaseKeeper) follow(changes []lease.Change) {
	if k.term == 0 {
		return
	}
	for _, change := range changes {
		switch t := k.timers.byID[change.ID]; {
		case t == nil && !change.Ended:
			k.timers.start(change.Lease, k.clock)
		case t != nil && change.Ended:
			k.gone = append(k.gone, t.mourners...)
			k.timers.unqueue(t)
			delete(k.timers.byID, t.id)
		}
	}
}

// checkpointAll returns the commands that record every lease's time left.
func (k *leaseKeeper) checkpointAll() (commands []*command.Command) {
	for timers := range slices.Chunk(slices.Clone(k.timers.queue), leasesPerCommand) {
		var marks []*command.LeaseCheckpoint_Mark
		for _, t := range timers {
			marks = append(marks, k.timers.checkpoint(t, k.clock))
		}
		commands = append(commands, checkpointCommand(marks))
	}
	return commands
}

func checkpointCommand(marks []*command.LeaseCheckpoint_Mark) *command.Command {
	return &command.Command{Op: &command.Command_LeaseCheckpoint{LeaseCheckpoint: &command.LeaseCheckpoint{Marks: marks}}}
}

func (c *Core) keepLeases() {
	k := &c.leases
	switch {
	case !c.leading():
		k.term, k.timers = 0, leaseTimers{}
	case k.term != c.seen.Term:
		k.term, k.timers = c.seen.Term, leaseTimers{byID: map[int64]*leaseTimer{}}
		for l := range c.view.Leases() {
			k.timers.start(l, k.clock)
		}
	}
	for _, inquiry := range k.gone {
		c.answerLease(inquiry, false, 0)
	}
	k.gone = nil
	c.confirmInquiries()
	c.answerInquiries()
	c.renewAheadOfApply()
	// Under the CORRUPT alarm apply refuses expiries.
	if k.term != 0 && k.due && k.commandsInFlight == 0 && !c.view.Cluster().HasAlarm(pb.AlarmType_CORRUPT) {
		k.due = false
		c.serveTimers()
	}
}

// serveTimers expires the leases that are overdue, and checkpoints those that have gone quiet.
func (c *Core) serveTimers() {
	k := &c.leases
	var (
		expired []*command.LeaseRef
		marks   []*command.LeaseCheckpoint_Mark
	)
	for len(k.timers.queue) > 0 && k.timers.queue[0].wake <= k.clock && len(expired)+len(marks) < leasesPerCommand {
		if t := k.timers.queue[0]; t.deadline <= k.clock {
			k.timers.unqueue(t)
			expired = append(expired, t.ref())
		} else {
			marks = append(marks, k.timers.checkpoint(t, k.clock))
		}
	}
	done := func(err error) { k.commandsInFlight, k.due = k.commandsInFlight-1, err == nil }
	if len(expired) > 0 {
		k.commandsInFlight++
		c.decide(&command.Command{Op: &command.Command_LeaseExpire{LeaseExpire: &command.LeaseExpire{Leases: expired}}}, func(err error) {
			for _, ref := range expired {
				k.timers.requeue(ref.GetId()) // one that is still there was refused
			}
			done(err)
		})
	}
	if len(marks) > 0 {
		k.commandsInFlight++
		c.decide(checkpointCommand(marks), done)
	}
}

func (c *Core) takeLeaseQuestion(from uint64, question *LeaseQuestion) {
	k := &c.leases
	if c.seen.Role != raft.StateLeader || !c.fit() || len(k.arrived)+k.confirming >= maxInquiries {
		return
	}
	// A renewal that came in time must not lose to the clock while it waits for its round.
	if t := k.timers.byID[question.GetLease()]; t != nil && question.GetRenew() && t.deadline > k.clock {
		k.timers.renew(t, k.clock)
	}
	k.arrived = append(k.arrived, leaseInquiry{from, c.seen.Term, question})
	c.again = true
}

func (c *Core) confirmInquiries() {
	k := &c.leases
	if len(k.arrived) == 0 {
		return
	}
	round := &inquiryRound{inquiries: k.arrived}
	k.arrived, k.confirming = nil, k.confirming+len(round.inquiries)
	c.Read(&replica.Read{
		Confirmed: func(index uint64) { round.index, k.ahead.rounds = index, append(k.ahead.rounds, round) },
		Done: func(err error) {
			k.confirming -= len(round.inquiries)
			if err == nil {
				k.confirmed = append(k.confirmed, round.inquiries...)
			}
			round.inquiries = nil
		},
	})
}

func (c *Core) answerInquiries() {
	k := &c.leases
	var checkpointed []leaseInquiry
	for _, inquiry := range k.confirmed {
		switch t := k.timers.byID[inquiry.question.GetLease()]; {
		case inquiry.term != k.term: // its asker turns to the new leader
		case t == nil:
			c.answerLease(inquiry, false, 0)
		case !inquiry.question.GetRenew():
			c.answerLease(inquiry, true, max(t.deadline-k.clock, 0))
		case t.deadline <= k.clock:
			// Should this leader be deposed, the lease lives on. So nobody hears of its end before the log has it.
			if k.due = true; len(t.mourners) < maxMourners {
				t.mourners = append(t.mourners, inquiry)
			}
		default:
			k.timers.renew(t, k.clock)
			if t.cleared < t.marks {
				checkpointed = append(checkpointed, inquiry)
			} else {
				c.answerLease(inquiry, true, t.ttl)
			}
		}
	}
	k.confirmed = nil
	for batch := range slices.Chunk(checkpointed, leasesPerCommand) {
		c.clearCheckpoints(batch)
	}
}

// clearCheckpoints acknowledges renewals once the log no longer says that their leases are running out.
func (c *Core) clearCheckpoints(inquiries []leaseInquiry) {
	var (
		timers []*leaseTimer
		upTo   []uint64
		marks  []*command.LeaseCheckpoint_Mark
	)
	for _, inquiry := range inquiries {
		t := c.leases.timers.byID[inquiry.question.GetLease()]
		timers, upTo, marks = append(timers, t), append(upTo, t.marks), append(marks, &command.LeaseCheckpoint_Mark{Lease: t.ref()})
	}
	c.decide(checkpointCommand(marks), func(err error) {
		if err != nil {
			return
		}
		for i, t := range timers {
			t.cleared = max(t.cleared, upTo[i])
			c.answerLease(inquiries[i], true, t.ttl)
		}
	})
}

func (c *Core) answerLease(inquiry leaseInquiry, found bool, remaining time.Duration) {
	answer := &LeaseAnswer{
		Origin:      inquiry.question.GetOrigin(),
		Serial:      inquiry.question.GetSerial(),
		Found:       found,
		RemainingMs: remaining.Milliseconds(),
	}
	if inquiry.from == c.id {
		c.takeLeaseAnswer(answer)
		return
	}
	note := c.noteTo(inquiry.from)
	note.LeaseAnswers = append(note.LeaseAnswers, answer)
}
