package replica

import (
	"iter"
	"slices"
	"sort"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/state"
)

// With this many writes waiting for a stuck disk, the leader's appends are dropped. It sends them again.
const maxQueuedAppends = 4096

// disk is the work that waits for the log and for the state.
type disk struct {
	// term and vote are the last ones queued for the log.
	term, vote uint64
	// last is the index of the entry that was last queued.
	last      uint64
	queued    []*raftpb.Message
	appending []*raftpb.Message
	// mustSync is false if queued holds nothing but commit indexes, and responses that wait for appending.
	mustSync bool
	// commitOnly is a newer commit index. Nothing waits for it, so it is written with the next append or tick.
	commitOnly *raftpb.Message

	committed []*raftpb.Entry
	applying  []*raftpb.Entry

	appendStarted, applyStarted time.Time
	lastAppendTook              time.Duration
}

func (d *disk) tick() {
	if d.commitOnly != nil {
		d.queued, d.commitOnly = append(d.queued, d.commitOnly), nil
	}
}

func hasSnapshot(m *raftpb.Message) bool { return !raft.IsEmptySnap(m.GetSnapshot()) }

func (r *Replica) queueAppend(m *raftpb.Message) {
	d := &r.disk
	if n := len(m.GetEntries()); n > 0 {
		d.last = m.GetEntries()[n-1].GetIndex()
	}
	hasHardState := m.Term != nil
	mustSync := len(m.GetEntries()) > 0 || hasSnapshot(m) || hasHardState && (m.GetTerm() != d.term || m.GetVote() != d.vote)
	if hasHardState {
		d.term, d.vote, d.commitOnly = m.GetTerm(), m.GetVote(), nil
	}
	if mustSync || len(d.queued) > 0 || d.appending != nil {
		d.tick()
		d.queued, d.mustSync = append(d.queued, m), d.mustSync || mustSync
		return
	}
	r.outbox = r.respondAtOnce(m, r.outbox)
}

// respondAtOnce takes a message that needs no sync, when all that its responses speak of is durable already.
func (r *Replica) respondAtOnce(m *raftpb.Message, outbox []*raftpb.Message) []*raftpb.Message {
	responses := m.GetResponses()
	if m.Term != nil {
		m.Responses, r.disk.commitOnly = nil, m
	}
	return r.respond(responses, outbox)
}

func (r *Replica) respond(responses, outbox []*raftpb.Message) []*raftpb.Message {
	for _, m := range responses {
		if m.GetTo() == r.cfg.ID {
			r.step(m)
		} else if !r.acks.skips(m) {
			outbox = appendResponse(outbox, m)
		}
	}
	return outbox
}

// NextAppend returns the messages to make durable next, or nil. A snapshot comes alone, and only once apply is idle.
func (r *Replica) NextAppend() []*raftpb.Message {
	d := &r.disk
	if d.appending != nil || len(d.queued) == 0 {
		return nil
	}
	n := slices.IndexFunc(d.queued, hasSnapshot)
	switch {
	case n < 0:
		n = len(d.queued)
	case n == 0 && (d.applying != nil || len(d.committed) > 0 && !r.halted):
		return nil
	case n == 0:
		n = 1
	}
	d.appending, d.queued = d.queued[:n:n], slices.Clone(d.queued[n:])
	d.appendStarted, d.mustSync = r.cfg.Now(), len(d.queued) > 0
	return d.appending
}

// idle reports whether no append is in progress or waiting.
func (d *disk) idle() bool { return d.appending == nil && len(d.queued) == 0 }

// Appending reports whether an append is in progress.
func (r *Replica) Appending() bool { return r.disk.appending != nil }

// Installing reports whether the append in progress replaces the state with a snapshot.
func (r *Replica) Installing() bool {
	return r.disk.appending != nil && hasSnapshot(r.disk.appending[0])
}

// AwaitsSnapshot reports whether Raft has accepted a snapshot that is not installed yet.
func (r *Replica) AwaitsSnapshot() bool {
	return r.Installing() || slices.ContainsFunc(r.disk.queued, hasSnapshot)
}

// Appended says that the last NextAppend is durable, and returns the messages that waited for that.
func (r *Replica) Appended() (send []*raftpb.Message) {
	d := &r.disk
	if r.Installing() {
		meta := d.appending[0].GetSnapshot().GetMetadata()
		r.applied, r.appliedTerm = meta.GetIndex(), meta.GetTerm()
		// The snapshot may hold their effects, and does not say.
		r.proposals.giveUp(r.appliedTerm)
		r.reads.release(r.applied)
	}
	done := d.appending
	d.appending, d.lastAppendTook = nil, r.cfg.Now().Sub(d.appendStarted)
	for _, m := range done {
		send = r.respond(m.GetResponses(), send)
	}
	if !d.mustSync {
		for _, m := range d.queued {
			send = r.respondAtOnce(m, send)
		}
		d.queued = nil
	}
	return send
}

// Waited returns how long the append and the apply in progress have taken so far.
func (r *Replica) Waited() (appending, applying time.Duration) {
	if r.disk.appending != nil {
		appending = r.cfg.Now().Sub(r.disk.appendStarted)
	}
	if r.disk.applying != nil {
		applying = r.cfg.Now().Sub(r.disk.applyStarted)
	}
	return appending, applying
}

// Applying returns the last index of the apply in progress, or zero.
func (r *Replica) Applying() uint64 {
	if n := len(r.disk.applying); n > 0 {
		return r.disk.applying[n-1].GetIndex()
	}
	return 0
}

// Unapplied yields, in order, the entries past an index that Raft has handed over and apply has not finished.
func (r *Replica) Unapplied(past uint64) iter.Seq[*raftpb.Entry] {
	return func(yield func(*raftpb.Entry) bool) {
		for _, entries := range [][]*raftpb.Entry{r.disk.applying, r.disk.committed} {
			first := sort.Search(len(entries), func(i int) bool { return entries[i].GetIndex() > past })
			for _, e := range entries[first:] {
				if !yield(e) {
					return
				}
			}
		}
	}
}

// NextApply returns the entries to apply next, or nil. Of those that are committed, it takes as many as take says,
// which is at least one.
func (r *Replica) NextApply(take func([]*raftpb.Entry) int) []*raftpb.Entry {
	d := &r.disk
	if r.halted || d.applying != nil || len(d.committed) == 0 {
		return nil
	}
	n := take(d.committed)
	d.applying, d.committed = d.committed[:n:n], slices.Clone(d.committed[n:])
	d.applyStarted = r.cfg.Now()
	return d.applying
}

// Applied takes the outcomes of the last NextApply. If they are fewer than its entries, the next entry could not
// be read, and the replica halts: it keeps the log and votes, and applies nothing more.
func (r *Replica) Applied(outcomes []state.Outcome) {
	entries, term := r.disk.applying, r.appliedTerm
	r.disk.applying = nil
	if n := len(outcomes); n > 0 {
		// Callers run in the order in which they are woken, and a batch may have hundreds of writers.
		r.reads.release(outcomes[n-1].Index)
	}
	for i := range outcomes {
		outcome := &outcomes[i]
		r.applied, r.appliedTerm = outcome.Index, outcome.Term
		if entries[i].GetType() != raftpb.EntryNormal {
			r.changeApplied(outcome)
		}
		r.deliverResults(outcome)
	}
	if len(outcomes) > 0 {
		r.step(&raftpb.Message{
			Type:    raftpb.MsgStorageApplyResp.Enum(),
			To:      new(r.cfg.ID),
			From:    new(raft.LocalApplyThread),
			Entries: entries[:len(outcomes)],
		})
	}
	if r.appliedTerm > term {
		r.proposals.retryOlder(r.appliedTerm)
	}
	if len(outcomes) < len(entries) {
		r.halted = true
		r.RefuseLeadership()
		r.FailWaiting(ErrHalted)
	}
}
