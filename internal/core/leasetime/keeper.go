package leasetime

import (
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/core/control"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/lease"
)

const (
	// Expiries and checkpoints go this many to a command, one command at a time, so that many leases ending
	// together leave room in the log for clients.
	leasesPerCommand = 512
	// Questions past these bounds are dropped, and asked again.
	maxInquiries = 1 << 18
	maxLate      = 64
)

// keeper is the leader's side of leases: it alone keeps their time.
type keeper struct {
	self *roster.Self
	log  Log
	send func(to uint64, answer *control.LeaseAnswer)

	clock time.Duration
	// term is the term that the timers belong to, or zero when this member does not lead.
	term   uint64
	timers timers
	// due asks for a look at the timers; commandsInFlight holds it back.
	due              bool
	commandsInFlight int

	// An inquiry waits for a read, and is answered only if this member led throughout. Those that their askers vouch for
	// need no round.
	arrived, vouched, confirmed []inquiry
	confirming                  int
	ahead                       lookahead
	// gone are inquiries about leases whose end has just been applied.
	gone []inquiry
}

type inquiry struct {
	from, term uint64
	question   *control.LeaseQuestion
}

func (k *keeper) follow(changes []lease.Change) {
	if k.term == 0 {
		return
	}
	for _, change := range changes {
		switch t := k.timers.byID[change.ID]; {
		case t == nil && !change.Ended:
			k.timers.start(change.Lease, k.clock)
		case t != nil && change.Ended:
			k.gone = append(k.gone, t.late...)
			k.timers.unqueue(t)
			delete(k.timers.byID, t.id)
		}
	}
}

func (k *keeper) checkpointAll(done func()) {
	waiting := 1
	ended := func(error) {
		if waiting--; waiting == 0 {
			done()
		}
	}
	defer ended(nil)
	for batch := range slices.Chunk(slices.Clone(k.timers.queue), leasesPerCommand) {
		var marks []*command.LeaseCheckpoint_Mark
		for _, t := range batch {
			marks = append(marks, k.timers.checkpoint(t, k.clock))
		}
		waiting++
		k.log.Decide(checkpointCommand(marks), ended)
	}
}

func checkpointCommand(marks []*command.LeaseCheckpoint_Mark) *command.Command {
	return &command.Command{Op: &command.Command_LeaseCheckpoint{LeaseCheckpoint: &command.LeaseCheckpoint{Marks: marks}}}
}

func (k *keeper) step() {
	switch {
	case !k.self.Leading():
		k.term, k.timers = 0, timers{}
	case k.term != k.self.Raft.Term:
		k.term, k.timers = k.self.Raft.Term, timers{byID: map[int64]*timer{}}
		for l := range k.self.State.Leases() {
			k.timers.start(l, k.clock)
		}
	}
	for _, in := range k.gone {
		k.answer(in, false, 0)
	}
	k.gone = nil
	k.confirmInquiries(k.arrived, false)
	k.confirmInquiries(k.vouched, true)
	k.arrived, k.vouched = nil, nil
	k.answerInquiries()
	k.renewAheadOfApply()
	// Under the CORRUPT alarm apply refuses expiries.
	if k.term != 0 && k.due && k.commandsInFlight == 0 && !k.self.State.Cluster().HasAlarm(pb.AlarmType_CORRUPT) {
		k.due = false
		k.serveTimers()
	}
}

// serveTimers expires the leases that are overdue, and checkpoints those that have gone quiet.
func (k *keeper) serveTimers() {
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
	perCommand := leasesPerCommand
	if k.self.Mixed() {
		perCommand = 1
	}
	for batch := range slices.Chunk(expired, perCommand) {
		k.commandsInFlight++
		k.log.Decide(&command.Command{Op: &command.Command_LeaseExpire{LeaseExpire: &command.LeaseExpire{Leases: batch}}}, func(err error) {
			for _, ref := range batch {
				k.timers.requeue(ref.GetId()) // one that is still there was refused
			}
			done(err)
		})
	}
	if len(marks) > 0 {
		k.commandsInFlight++
		k.log.Decide(checkpointCommand(marks), done)
	}
}

func (k *keeper) take(from uint64, question *control.LeaseQuestion) {
	if !k.self.IsLeader() || !k.self.Serves() || len(k.arrived)+len(k.vouched)+k.confirming >= maxInquiries {
		return
	}
	// A renewal that came in time must not lose to the clock while it waits for its round.
	if t := k.timers.byID[question.GetLease()]; t != nil && question.GetRenew() && t.deadline > k.clock {
		k.timers.renew(t, k.clock)
	}
	in := inquiry{from, k.self.Raft.Term, question}
	if question.GetTerm() == in.term && k.log.Vouches(from, in.term) {
		k.vouched = append(k.vouched, in)
	} else {
		k.arrived = append(k.arrived, in)
	}
}

func (k *keeper) confirmInquiries(inquiries []inquiry, vouched bool) {
	if len(inquiries) == 0 {
		return
	}
	round := &inquiryRound{inquiries: inquiries}
	k.confirming += len(inquiries)
	k.log.Read(&replica.Read{
		Vouched:   vouched,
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

func (k *keeper) answerInquiries() {
	var checkpointed []inquiry
	for _, in := range k.confirmed {
		switch t := k.timers.byID[in.question.GetLease()]; {
		case in.term != k.term: // its asker turns to the new leader
		case t == nil:
			k.answer(in, false, 0)
		case !in.question.GetRenew():
			k.answer(in, true, max(t.deadline-k.clock, 0))
		case t.deadline <= k.clock:
			// Should this leader be deposed, the lease lives on. So nobody hears of its end before the log has it.
			if k.due = true; len(t.late) < maxLate {
				t.late = append(t.late, in)
			}
		default:
			k.timers.renew(t, k.clock)
			if t.cleared < t.marks {
				checkpointed = append(checkpointed, in)
			} else {
				k.answer(in, true, t.ttl)
			}
		}
	}
	k.confirmed = nil
	for batch := range slices.Chunk(checkpointed, leasesPerCommand) {
		k.clearCheckpoints(batch)
	}
}

// clearCheckpoints acknowledges renewals once the log no longer says that their leases are running out.
func (k *keeper) clearCheckpoints(inquiries []inquiry) {
	var (
		renewed []*timer
		upTo    []uint64
		marks   []*command.LeaseCheckpoint_Mark
	)
	for _, in := range inquiries {
		t := k.timers.byID[in.question.GetLease()]
		renewed, upTo, marks = append(renewed, t), append(upTo, t.marks), append(marks, &command.LeaseCheckpoint_Mark{Lease: t.ref()})
	}
	k.log.Decide(checkpointCommand(marks), func(err error) {
		if err != nil {
			return
		}
		for i, t := range renewed {
			t.cleared = max(t.cleared, upTo[i])
			k.answer(inquiries[i], true, t.ttl)
		}
	})
}

func (k *keeper) answer(in inquiry, found bool, remaining time.Duration) {
	k.send(in.from, &control.LeaseAnswer{
		Origin: in.question.GetOrigin(), Serial: in.question.GetSerial(), Found: found, RemainingMs: remaining.Milliseconds(),
	})
}
