package replica

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/disk/raftlog"
)

// Raft assumes that a member keeps what it has acknowledged. This file is for when a disk has not.

const (
	// placeholder is a voter for the moment in which resetProgress needs one. Raft reserves the IDs above it.
	placeholder = raft.LocalApplyThread - 1
	// firstEntry is the index of a founder's first state.
	firstEntry = 1
	// A leader that has not probed a shorter log after this many election timeouts is made to start a new term.
	probePatience = 2
)

// checkHeartbeat takes the commit index out of a heartbeat, unless the log is known to be the leader's up to there. The
// leader counts on that, so it is told that it cannot.
func (r *Replica) checkHeartbeat(m *raftpb.Message) error {
	commit := m.GetCommit()
	if m.GetTerm() < r.term {
		return nil
	}
	if commit <= r.commit || r.holds(commit, m.GetTerm()) {
		r.doubtedSince = time.Time{}
		return nil
	}
	switch {
	case !r.Lacks(commit) || r.cfg.KnownLoss():
	case r.Lacks(firstEntry + 1):
		return ErrLostLog // these are new files under an old ID
	case r.doubtedSince.IsZero():
		r.cfg.Logger.Warn("this member's log lacks entries that it once acknowledged, so its disk has lost writes or is an old copy; "+
			"the leader will send them again", "acknowledged", commit)
	}
	m.Commit = nil
	r.replies = append(r.replies, &raftpb.Message{
		Type: raftpb.MsgAppResp.Enum(), From: new(r.cfg.ID), To: m.From, Term: m.Term,
		Reject: new(true), Index: &commit, RejectHint: new(r.commit),
	})
	now := r.cfg.Now()
	if r.doubtedSince.IsZero() {
		r.doubtedSince = now
	}
	// The first release never lowers what it knows of a log, but a new term makes it forget.
	if now.Sub(r.doubtedSince) > probePatience*r.cfg.ElectionTimeout {
		r.doubtedSince = time.Time{}
		r.step(&raftpb.Message{Type: raftpb.MsgAppResp.Enum(), From: new(r.cfg.ID), To: new(r.cfg.ID), Term: new(m.GetTerm() + 1)})
	}
	return nil
}

// Contradicts reports whether a leader's message shows that its log lacks an entry which this member knows to be
// committed. Raft rules that out, and would answer as if the logs matched. It takes a quorum that has forgotten writes.
func (r *Replica) Contradicts(m *raftpb.Message) bool {
	if m.GetTerm() < r.term || m.GetType() == raftpb.MsgApp && (m.GetIndex() > r.commit || m.GetLogTerm() == r.term && r.appliedTerm == r.term) {
		return false
	}
	// Terms need not show it, since members that have gone back may use one again.
	if m.GetType() == raftpb.MsgReadIndexResp {
		return len(m.GetEntries()) == 1 && slices.ContainsFunc(r.reads.unconfirmed, func(rd *round) bool {
			return m.GetIndex() < rd.commit && bytes.HasPrefix(m.GetEntries()[0].GetData(), rd.id)
		})
	}
	if r.learnedCommit {
		return false // that may be from a later term than the sender's
	}
	index, term := r.applied, r.appliedTerm
	if r.disk.idle() && !r.node.HasReady() {
		if own, err := r.cfg.Log.Term(r.commit); err == nil {
			index, term = r.commit, own
		}
	}
	differs := func(i, t uint64) bool { return i <= index && t > term || i >= index && t < term }
	if meta := m.GetSnapshot().GetMetadata(); m.GetType() == raftpb.MsgSnap {
		return meta != nil && differs(meta.GetIndex(), meta.GetTerm())
	}
	return differs(m.GetIndex(), m.GetLogTerm()) ||
		slices.ContainsFunc(m.GetEntries(), func(e *raftpb.Entry) bool { return differs(e.GetIndex(), e.GetTerm()) })
}

// checkRejection has a leader probe a member anew, if that no longer holds what it has acknowledged.
func (r *Replica) checkRejection(m *raftpb.Message) {
	if status := r.node.BasicStatus(); status.RaftState != raft.StateLeader || m.GetTerm() != status.GetTerm() {
		return
	}
	if p, known := r.progressOf(m.GetFrom()); known && m.GetRejectHint() < p.Match {
		r.resetProgress(m.GetFrom(), p.IsLearner)
	}
}

// resetProgress makes Raft forget a member's log, which it does only for one that leaves. The change is this leader's
// alone, and is undone at once. A voter with an empty log stands in meanwhile, so that the quorum is never smaller.
func (r *Replica) resetProgress(member uint64, learner bool) {
	change := func(kind raftpb.ConfChangeType, id uint64) {
		r.node.ApplyConfChange(&raftpb.ConfChange{Type: kind.Enum(), NodeId: &id})
	}
	if learner {
		change(raftpb.ConfChangeRemoveNode, member)
		change(raftpb.ConfChangeAddLearnerNode, member)
		return
	}
	change(raftpb.ConfChangeAddNode, placeholder)
	change(raftpb.ConfChangeRemoveNode, member)
	change(raftpb.ConfChangeAddNode, member)
	change(raftpb.ConfChangeRemoveNode, placeholder)
}

// MayRestore reports whether Restore may be called: no leader is known, and all of Raft's writes are durable.
func (r *Replica) MayRestore() bool {
	return r.node.BasicStatus().Lead == raft.None && r.disk.idle() && !r.node.HasReady()
}

// Restore puts back entries that this log once held after the given one, with the commit index that it had then.
func (r *Replica) Restore(index, term uint64, entries []*raftpb.Entry, commit uint64) {
	// Raft takes entries only from a leader. The acknowledgement comes back here, where it means nothing.
	r.step(&raftpb.Message{
		Type: raftpb.MsgApp.Enum(), From: new(r.cfg.ID), To: new(r.cfg.ID), Term: new(r.node.BasicStatus().GetTerm()),
		Index: &index, LogTerm: &term, Entries: entries, Commit: &commit,
	})
	r.ForgetLeader()
}

// storage is Config.Log, with the applied entries that cannot be read taken for compacted. Only a follower can need
// those, and it then gets a snapshot.
type storage struct {
	raft.Storage
	applied *uint64
}

func (s storage) Entries(lo, hi, maxBytes uint64) ([]*raftpb.Entry, error) {
	entries, err := s.Storage.Entries(lo, hi, maxBytes)
	if _, damaged := errors.AsType[*raftlog.DamageError](err); damaged && lo <= *s.applied {
		return nil, raft.ErrCompacted
	}
	return entries, err
}
