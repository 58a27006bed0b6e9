package replica

import (
	"bytes"
	"encoding/binary"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
)

const (
	maxWaitingReads = 1 << 20
	// A round with no answer is sent again after this many ticks.
	readRetryTicks = 3
	// Reads gather while a round is under way, but no longer than this. On a link with a long queue, each would
	// otherwise take two round trips.
	maxRoundGap    = 5 * time.Millisecond
	maxUnconfirmed = 128
	// No read passes an apply that has taken this long. Health checks are reads, and must notice one that is stuck.
	maxPassedApply = 100 * time.Millisecond
)

// Read waits until the applied state holds every write that was acknowledged before the read began.
type Read struct {
	// Done is called once, unless the read is cancelled first.
	Done func(error)
	// Confirmed, if set, is told the index that the read waits for, once a quorum has confirmed it.
	Confirmed func(index uint64)
	// Vouched says that Replica.Vouches has held since the read began, so that it needs no round.
	Vouched  bool
	finished bool
}

// Cancel says that the caller has left.
func (rd *Read) Cancel() { rd.finished = true }

func finishReads(reads []*Read, err error) {
	for _, rd := range reads {
		if !rd.finished {
			rd.finished = true
			rd.Done(err)
		}
	}
}

func dropCancelled(reads []*Read) []*Read {
	return slices.DeleteFunc(reads, func(rd *Read) bool { return rd.finished })
}

// round is one ReadIndex request, for all the reads that were waiting when it was first sent.
type round struct {
	// id begins the context of each of its attempts.
	id       []byte
	attempts uint64
	reads    []*Read
	began    time.Time
	// commit is the commit index as it began, which no leader's answer can be below.
	commit uint64
	// Where it was last sent, and how many ticks ago.
	leader, term uint64
	age          int
	// The leader's answer.
	index uint64
}

// reads is this member's linearizable reads: waiting for a round, in one, and then waiting for apply.
type reads struct {
	waiting                []*Read
	unconfirmed, confirmed []*round // oldest first
	serial                 uint64
}

// Read queues a read. It never joins a round that has begun, whose answer may be older than the read.
func (r *Replica) Read(rd *Read) {
	switch {
	case r.halted:
		finishReads([]*Read{rd}, ErrHalted)
	case rd.Vouched:
		r.reads.await(&round{reads: []*Read{rd}}, r.node.BasicStatus().GetCommit())
		r.reads.release(r.applied)
	case len(r.reads.waiting) >= maxWaitingReads:
		finishReads([]*Read{rd}, ErrOverloaded)
	default:
		r.reads.waiting = append(r.reads.waiting, rd)
	}
}

// Current reports whether a read need ask nobody and wait for nothing. It holds between a Flush and the next input.
//
// This member must be the only voter, and have applied all that anyone may have seen. With a learner, that is all that
// is committed. With no other member, nobody sees a write before it is applied here.
func (r *Replica) Current() bool {
	if !r.leading() || r.halted {
		return false
	}
	voters, learners, votes := r.members(r.cfg.ID)
	if voters != 1 || !votes {
		return false
	}
	_, applying := r.Waited()
	return r.commit <= r.applied || learners == 0 && applying < maxPassedApply
}

// members counts the voters and the learners, and reports whether member is a voter.
func (r *Replica) members(member uint64) (voters, learners int, votes bool) {
	r.node.WithProgress(func(id uint64, kind raft.ProgressType, _ tracker.Progress) {
		if kind == raft.ProgressTypePeer {
			voters, votes = voters+1, votes || id == member
		} else {
			learners++
		}
	})
	return voters, learners, votes
}

func (rs *reads) tick() {
	rs.waiting = dropCancelled(rs.waiting)
	for _, rd := range rs.unconfirmed {
		rd.age++
	}
	abandoned := func(rd *round) bool {
		rd.reads = dropCancelled(rd.reads)
		return len(rd.reads) == 0
	}
	rs.unconfirmed, rs.confirmed = slices.DeleteFunc(rs.unconfirmed, abandoned), slices.DeleteFunc(rs.confirmed, abandoned)
}

func (rs *reads) fail(err error) {
	all := rs.waiting
	for _, rd := range slices.Concat(rs.unconfirmed, rs.confirmed) {
		all = append(all, rd.reads...)
	}
	rs.waiting, rs.unconfirmed, rs.confirmed = nil, nil, nil
	finishReads(all, err)
}

// due reports whether the waiting reads are to begin a round.
func (rs *reads) due(now time.Time) bool {
	n := len(rs.unconfirmed)
	return len(rs.waiting) > 0 && (n == 0 || n < maxUnconfirmed && now.Sub(rs.unconfirmed[n-1].began) >= maxRoundGap)
}

// GathersReads reports whether the queued reads wait for an earlier round, so that a Flush would begin none.
func (r *Replica) GathersReads() bool { return len(r.reads.waiting) > 0 && !r.reads.due(r.cfg.Now()) }

func (r *Replica) sendReads() {
	rs := &r.reads
	if !r.canReachLeader() || r.role == raft.StateLeader && !r.leading() {
		return
	}
	if now := r.cfg.Now(); rs.due(now) {
		rs.serial++
		id := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(make([]byte, 0, 16), r.cfg.Origin), rs.serial)
		rs.unconfirmed, rs.waiting = append(rs.unconfirmed, &round{id: id, reads: rs.waiting, began: now, commit: r.commit}), nil
	}
	if len(rs.unconfirmed) == 0 {
		return
	}
	if rd := rs.unconfirmed[len(rs.unconfirmed)-1]; rd.leader != r.leader || rd.term != r.term || rd.age >= readRetryTicks {
		rd.leader, rd.term, rd.age = r.leader, r.term, 0
		// Up to 3.6, an etcd leader would count the answers to an earlier request's heartbeats for one with the same ID.
		rd.attempts++
		r.node.ReadIndex(binary.AppendUvarint(slices.Clip(rd.id), rd.attempts))
	}
}

// Vouches reports whether a peer's word that it was in a term makes this member's commit index current.
//
// A leader must hear that a quorum was still in its term after a read began. Where it and the peer are a quorum, that
// word is proof enough, and saves a round of heartbeats.
func (r *Replica) Vouches(peer, term uint64) bool {
	status := r.node.BasicStatus()
	if status.RaftState != raft.StateLeader || r.ineligible || term != status.GetTerm() || term != r.appliedTerm || peer == r.cfg.ID {
		return false
	}
	voters, _, votes := r.members(peer)
	return votes && voters <= 3
}

// stepReadIndex takes a peer's MsgReadIndex, which names the term that its sender was in.
func (r *Replica) stepReadIndex(m *raftpb.Message) {
	status := r.node.BasicStatus()
	if status.RaftState != raft.StateLeader || r.ineligible {
		return
	}
	term := status.GetTerm()
	if r.Vouches(m.GetFrom(), m.GetTerm()) {
		r.replies = append(r.replies, &raftpb.Message{
			Type: raftpb.MsgReadIndexResp.Enum(), From: new(r.cfg.ID), To: m.From, Term: new(term),
			Index: new(status.GetCommit()), Entries: m.Entries,
		})
		return
	}
	// Raft holds requests until its commit index is current, except on a lone voter, which would answer with the stale
	// one that it restarted with.
	if voters, _, _ := r.members(m.GetFrom()); r.appliedTerm == term || voters > 1 {
		m.Term = nil
		r.step(m)
	}
}

// confirm takes the answer to a round. It holds for the earlier ones too, whose reads began before that was sent.
func (rs *reads) confirm(answer raft.ReadState, applied uint64) {
	n := 1 + slices.IndexFunc(rs.unconfirmed, func(rd *round) bool { return bytes.HasPrefix(answer.RequestCtx, rd.id) })
	for _, round := range rs.unconfirmed[:n] {
		rs.await(round, answer.Index)
	}
	rs.unconfirmed = slices.Delete(rs.unconfirmed, 0, n)
	rs.release(applied)
}

// await has a round's reads wait until an index is applied.
func (rs *reads) await(confirmed *round, index uint64) {
	confirmed.index = index
	for _, rd := range confirmed.reads {
		if rd.Confirmed != nil {
			rd.Confirmed(index)
		}
	}
	rs.confirmed = append(rs.confirmed, confirmed)
}

func (rs *reads) release(applied uint64) {
	for len(rs.confirmed) > 0 && rs.confirmed[0].index <= applied {
		done := rs.confirmed[0]
		rs.confirmed = slices.Delete(rs.confirmed, 0, 1)
		finishReads(done.reads, nil)
	}
}
