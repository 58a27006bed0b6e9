package replica

import (
	"errors"
	"math"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

const (
	// An entry takes commands up to this size. A larger command goes alone.
	entryBytes = 256 << 10
	// With this many entries on their way, proposals gather into the next one. Two keep the disk busy; more only
	// make the entries smaller, and Raft's cost is by the entry.
	pipelineDepth = 2
	// Bounds on what has been sent and not yet applied, and on what waits behind that.
	maxSentBytes   = 32 << 20
	maxQueuedBytes = 256 << 20
	// What a proposal is taken to cost beside its command.
	proposalOverhead = 256
	// Bounds the peers' proposals that wait on a leader that is paused.
	maxHeldMessages = 4096
	maxHeldBytes    = 4 * maxSentBytes
)

const (
	// maxCommandBytes has room for the largest request that any member may be set to take, with its caller, and encrypted.
	maxCommandBytes = 257 << 20
	// MaxMessageBytes is what the transport must carry. An entry that it could not would stop all commits for good.
	MaxMessageBytes = maxCommandBytes + maxMessageBytes
)

// ErrTooLarge refuses a command of more than maxCommandBytes.
var ErrTooLarge = errors.New("the command is too large to be replicated")

// Proposal is one command on its way through the log.
type Proposal struct {
	// Done is called once, unless the proposal is cancelled first.
	Done func(state.Result)
	// Term, if not zero, marks a leader's own decision, which takes effect in that term or never.
	Term uint64
	// Timing is complete when Done is called with the command's own result.
	Timing Timing

	data       []byte
	level      command.Level
	membership bool
	alone      bool
	// etcdOnly is for level 0 alone. There, caughtUp says that a refusal does not come of a state that lags.
	etcdOnly, caughtUp bool
	finished           bool
	queuedAt           time.Time
}

// Timing says where a proposal's time went. Fsync is that of the last write to the local log before it was applied.
type Timing struct {
	Queue, Fsync, Quorum, Apply time.Duration
	// Attempts is above one when it was proposed again under a new leader.
	Attempts int
}

// Decide proposes a command of the member's own, and calls done with how it ended.
type Decide func(cmd *command.Command, done func(error)) *Proposal

// NewProposal encodes a command. It needs no replica, so callers do this work in parallel.
func NewProposal(c *command.Command) (*Proposal, error) {
	p := new(Proposal)
	return p, p.Load(c)
}

// Load makes p a new proposal with the same Done, in the memory of the old. That must not have been cancelled: the
// replica lets go of a proposal when it calls Done, but keeps a cancelled one for a while.
func (p *Proposal) Load(c *command.Command) error {
	data, level, err := command.EncodeInto(p.data, c)
	if len(data) > maxCommandBytes {
		return ErrTooLarge
	}
	*p = Proposal{Done: p.Done, data: data, level: level, membership: c.GetMemberChange() != nil, alone: c.NeedsOwnEntry(), etcdOnly: c.GetEtcdOnly() != nil}
	return err
}

// Bytes returns the memory that the proposal's command takes.
func (p *Proposal) Bytes() int { return cap(p.data) }

// Level returns the lowest cluster level at which the command may be proposed.
func (p *Proposal) Level() command.Level { return p.level }

// Cancel says that the caller has left: the command is not sent from now on, though it may have been already.
func (p *Proposal) Cancel() { p.finished = true }

func (p *Proposal) finish(result state.Result) {
	if !p.finished {
		p.finished = true
		p.Done(result)
	}
}

// joins reports whether p may share an entry with first. A small command would wait for the link along with a large one.
func (p *Proposal) joins(first *Proposal) bool {
	return !p.alone && !first.alone && (len(p.data) > smallBytes) == (len(first.data) > smallBytes)
}

func (p *Proposal) cost() int { return len(p.data) + proposalOverhead }

// pendingEntry is an entry that this member has proposed, and has not yet seen applied.
type pendingEntry struct {
	// origin and serial are what its outcome's header will have.
	origin, serial, term uint64
	proposals            []*Proposal
	bytes                int
	sentAt               time.Time
	// fresh is false once a tick has passed, so that a lost entry does not block the pipeline.
	fresh bool
}

func (e *pendingEntry) is(origin, serial uint64) bool {
	return e.origin == origin && e.serial == serial
}

func (e *pendingEntry) abandoned() bool {
	return !slices.ContainsFunc(e.proposals, func(p *Proposal) bool { return !p.finished })
}

// proposals is this member's commands that have no result yet: first in queue, and then in a pending entry.
type proposals struct {
	queue       []*Proposal
	queuedBytes int
	pending     []*pendingEntry // in the order of their sending, and so of term
	sentBytes   int
	sent        int // the proposals in pending
	fresh       int
	serial      uint64
	held        []*raftpb.Message // from followers, while this leader is paused or, at level 0, there is none
	heldBytes   int64
	// scratch is where a leader encodes its entries, since Raft puts a copy in its log.
	scratch []byte
}

// Propose queues a command.
func (r *Replica) Propose(p *Proposal) {
	switch {
	case r.halted:
		p.finish(state.Result{Err: ErrHalted})
	case r.proposals.queuedBytes > maxQueuedBytes && p.Term == 0:
		p.finish(state.Result{Err: ErrOverloaded})
	default:
		p.queuedAt = r.cfg.Now()
		r.proposals.queue = append(r.proposals.queue, p)
		r.proposals.queuedBytes += p.cost()
	}
}

// Pending returns the number of proposals that wait for their result.
func (r *Replica) Pending() int { return len(r.proposals.queue) + r.proposals.sent }

func (ps *proposals) tick() {
	ps.queue = slices.DeleteFunc(ps.queue, func(p *Proposal) bool {
		if p.finished {
			ps.queuedBytes -= p.cost()
		}
		return p.finished
	})
	ps.remove((*pendingEntry).abandoned)
	for _, e := range ps.pending {
		e.fresh = false
	}
	ps.fresh = 0
}

// remove takes out the pending entries that match, and returns them.
func (ps *proposals) remove(match func(*pendingEntry) bool) (removed []*pendingEntry) {
	ps.pending = slices.DeleteFunc(ps.pending, func(e *pendingEntry) bool {
		if !match(e) {
			return false
		}
		ps.sent, ps.sentBytes = ps.sent-len(e.proposals), ps.sentBytes-e.bytes
		if e.fresh {
			ps.fresh--
		}
		removed = append(removed, e)
		return true
	})
	return removed
}

// awaits reports whether any caller still waits for an entry.
func (ps *proposals) awaits(serial uint64) bool {
	return slices.ContainsFunc(ps.pending, func(e *pendingEntry) bool { return e.serial == serial && !e.abandoned() })
}

func (ps *proposals) requeue(again []*Proposal) {
	for _, p := range again {
		ps.queuedBytes += p.cost()
	}
	ps.queue = append(again, ps.queue...)
}

func (r *Replica) proposalsDue() bool {
	ps := &r.proposals
	if len(ps.queue) == 0 || ps.sentBytes >= maxSentBytes {
		return false
	}
	if r.mixed() {
		return len(ps.pending) < maxPendingRequests
	}
	return ps.fresh < pipelineDepth || ps.queuedBytes >= entryBytes
}

// GathersProposals reports whether the queued proposals wait for an earlier entry, so that a Flush would send none.
func (r *Replica) GathersProposals() bool { return len(r.proposals.queue) > 0 && !r.proposalsDue() }

func (ps *proposals) hold(m *raftpb.Message) {
	if len(ps.held) < maxHeldMessages && ps.heldBytes < maxHeldBytes {
		ps.held, ps.heldBytes = append(ps.held, m), ps.heldBytes+EntryBytes(m)
	}
}

func (ps *proposals) track(e *pendingEntry) {
	for _, p := range e.proposals {
		p.Timing.Attempts++
		e.bytes += p.cost()
	}
	ps.pending = append(ps.pending, e)
	ps.sent, ps.sentBytes = ps.sent+len(e.proposals), ps.sentBytes+e.bytes
	ps.fresh++
}

func (r *Replica) transferring() bool {
	return r.role == raft.StateLeader && r.node.BasicStatus().LeadTransferee != raft.None
}

// paused reports whether this leader must add nothing to its log for now: during a leadership transfer, and while a
// membership change may be unapplied. A member that held later entries, and had not heard that the change was
// committed, could neither campaign nor vote for a leader that lost those entries in a crash.
func (r *Replica) paused() bool {
	return r.role == raft.StateLeader && (!r.leading() || r.changes.pendingTerm == r.term || r.changes.drains() || r.transferring())
}

func (r *Replica) sendProposals() {
	ps := &r.proposals
	if !r.proposalsDue() && len(ps.held) == 0 || r.paused() {
		return
	}
	held := ps.held
	ps.held, ps.heldBytes = nil, 0
	for _, m := range held {
		r.stepProposal(m)
	}
	for r.proposalsDue() && r.canReachLeader() && !ps.hasOlder(r.term) && !r.changes.drains() {
		switch batch := ps.nextBatch(r.term, r.role == raft.StateLeader, r.mixed()); {
		case len(batch) == 0:
		case r.mixed():
			r.sendToEtcdLog(batch[0])
		case !r.send(batch):
			ps.requeue(batch)
			return
		}
	}
}

// hasOlder reports whether entries of an earlier term are undecided. If they failed, they must be sent again first.
func (ps *proposals) hasOlder(term uint64) bool {
	return len(ps.pending) > 0 && ps.pending[0].term != term
}

// nextBatch takes the next entry's proposals off the queue. At level 0 that is one.
func (ps *proposals) nextBatch(term uint64, leader, mixed bool) (batch []*Proposal) {
	for size := 0; len(ps.queue) > 0; {
		p := ps.queue[0]
		if len(batch) > 0 && (mixed || !p.joins(batch[0]) || size+len(p.data) > entryBytes) {
			break
		}
		ps.queue[0], ps.queue = nil, ps.queue[1:]
		ps.queuedBytes -= p.cost()
		if p.Term != 0 && (p.Term != term || !leader) {
			p.finish(state.Result{Err: ErrNotLeader})
		} else if p.etcdOnly && !mixed {
			p.finish(state.Result{Err: state.ErrLevelRaised})
		}
		if !p.finished {
			batch = append(batch, p)
			size += len(p.data)
		}
	}
	return batch
}

// send proposes one entry, and reports false if Raft refused it on the spot.
func (r *Replica) send(batch []*Proposal) bool {
	ps := &r.proposals
	header := r.nextHeader()
	e := &pendingEntry{origin: header.Origin, serial: header.Serial, term: r.term, proposals: batch, sentAt: r.cfg.Now(), fresh: true}
	commands, size, decides := make([][]byte, len(batch)), 0, false
	for i, p := range batch {
		commands[i], size, decides = p.data, size+len(p.data), decides || p.Term != 0
	}

	var err error
	switch {
	case batch[0].membership && r.role == raft.StateLeader:
		r.queueChange(queuedChange{header: header, data: command.EncodeEntry(header, commands)})
	case batch[0].membership:
		err = r.node.ProposeConfChange(confChange(command.EncodeEntry(header, commands)))
	case r.node.BasicStatus().RaftState != raft.StateLeader:
		err = r.node.Propose(command.EncodeEntry(header, commands))
	// A leader's decisions must keep their order: a lease's checkpoint may not pass its clearing, nor the reverse.
	case !decides && r.window.holdsBack(size):
		entries := []*raftpb.Entry{{Data: command.EncodeEntry(header, commands)}}
		proposal := &raftpb.Message{Type: raftpb.MsgProp.Enum(), From: new(r.cfg.ID), Entries: entries}
		if !r.window.hold(waitingEntry{proposal, e.serial, e.sentAt}) {
			return false
		}
	default:
		data := command.AppendEntry(ps.scratch[:0], header, commands)
		if size <= 2*entryBytes {
			ps.scratch = data
		}
		if err = r.node.Propose(data); err == nil {
			r.window.count(size, e.sentAt)
		}
	}
	if err == nil {
		ps.track(e)
	}
	return err == nil
}

func (r *Replica) nextHeader() command.Header {
	r.proposals.serial++
	return command.Header{
		Level:      r.cfg.Level(),
		Term:       r.term,
		Member:     r.cfg.ID,
		Origin:     r.cfg.Origin,
		Serial:     r.proposals.serial,
		TimeMs:     r.cfg.Now().UnixMilli(),
		QuotaBytes: r.cfg.QuotaBytes,
	}
}

// stepProposal takes a follower's proposal. Any member but the leader drops it: in another term it would be
// ignored, and its proposer sends it again on seeing that term.
func (r *Replica) stepProposal(m *raftpb.Message) {
	status := r.node.BasicStatus()
	if len(m.GetEntries()) != 1 {
		return
	}
	switch entry := m.GetEntries()[0]; {
	case status.RaftState != raft.StateLeader || r.ineligible:
		r.forwardForEtcd(m, status.Lead)
	case entry.GetType() == raftpb.EntryConfChange:
		r.stepChange(m)
	case entry.GetType() != raftpb.EntryNormal:
	case r.window.holdsBack(len(entry.GetData())):
		if !r.window.hold(waitingEntry{proposal: m, since: r.cfg.Now()}) {
			r.turnAway(m)
		}
	case !r.paused():
		r.admit(m)
	default:
		// Were it dropped and the term went on, nothing would tell the proposer.
		r.proposals.hold(m)
	}
}

// deliverResults gives this member's callers the results of their entry.
func (r *Replica) deliverResults(outcome *state.Outcome) {
	h := &outcome.Header
	if h.Origin != etcdOrigin && (h.Origin != r.cfg.Origin || outcome.Ignored) {
		return
	}
	now := r.cfg.Now()
	for _, e := range r.proposals.remove(func(e *pendingEntry) bool { return e.is(h.Origin, h.Serial) }) {
		if outcome.Ignored {
			r.proposals.requeue(e.proposals)
			continue
		}
		replication := r.disk.applyStarted.Sub(e.sentAt)
		fsync := min(r.disk.lastAppendTook, replication)
		for i, p := range e.proposals {
			t := &p.Timing
			t.Queue, t.Fsync, t.Quorum, t.Apply = e.sentAt.Sub(p.queuedAt), fsync, replication-fsync, now.Sub(r.disk.applyStarted)
			p.finish(outcome.Results[i])
		}
	}
}

// retryOlder runs once an entry of a new term has been applied. Terms in the log never fall, and a command counts only
// in the term that it names, so the older ones that are still pending can never take effect.
func (ps *proposals) retryOlder(term uint64) {
	var again []*Proposal
	for _, e := range ps.remove(func(e *pendingEntry) bool { return e.term < term }) {
		for _, p := range e.proposals {
			if p.Term != 0 {
				p.finish(state.Result{Err: ErrNotLeader})
			} else if !p.finished {
				again = append(again, p)
			}
		}
	}
	ps.requeue(again)
}

// giveUp ends the pending entries up to term, which this member will not see applied.
func (ps *proposals) giveUp(term uint64) {
	for _, e := range ps.remove(func(e *pendingEntry) bool { return e.term <= term }) {
		for _, p := range e.proposals {
			p.finish(state.Result{Err: ErrOutcomeUnknown})
		}
	}
}

// FailWaiting ends every proposal and read. Those already sent get ErrOutcomeUnknown, and the others err.
func (r *Replica) FailWaiting(err error) {
	r.proposals.giveUp(math.MaxUint64)
	queue := r.proposals.queue
	r.proposals.queue, r.proposals.queuedBytes = nil, 0
	for _, p := range queue {
		p.finish(state.Result{Err: err})
	}
	r.reads.fail(err)
}
