// Package refill makes good the entries that damage has taken from a member's log, as in "Protocol-Aware Recovery for
// Consensus-Based Storage" (Alagappan et al., FAST 2018).
//
// The log knows the last entry that it had synced. Until it is as far again, the member stands for no election and
// votes as if it still had that entry, so no leader is elected without a write that its acknowledgement committed.
//
// A leader sends the entries as to any member that lags. With no leader, the member asks everybody, itself included.
// By Raft's log matching, whoever has an entry has the same ones before it. So a member whose own log has a gap
// can still supply the part after the gap, and name the entry that comes before. The election waits only if some entry
// is left in no log at all.
package refill

import (
	"log/slog"
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core/control"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/disk/raftlog"
)

// maxAnswerBytes bounds the entries of one answer, unless it has only one.
const maxAnswerBytes = 1 << 20

// Refill is one member's loss, if it has one, and its part in making good the others'.
type Refill struct {
	self    *roster.Self
	dir     *datadir.Dir
	replica *replica.Replica
	out     *control.Outbox
	log     *slog.Logger

	loss raftlog.Loss
	// path has entries that are known to lead up to the loss's last, latest first. It is empty if nothing is lost.
	path []raftlog.Position
	// after is how much of the log is known to be on that path.
	after uint64
	// asked is true from a question until its answer or the next tick, and answered from an answer until the next tick.
	asked, answered, warned bool
}

// New returns the Refill of a member that has just started.
func New(self *roster.Self, dir *datadir.Dir, r *replica.Replica, out *control.Outbox, log *slog.Logger) *Refill {
	f := &Refill{self: self, dir: dir, replica: r, out: out, log: log}
	loss, lost := dir.Loss()
	if lost {
		f.loss, f.path = loss, []raftlog.Position{loss.Last}
		log.Warn("the Raft log has lost "+loss.Entries()+"; this member will fetch them from the others; check its disk", "damage", dir.LogDamage())
	} else if damage := dir.LogDamage(); damage != nil {
		WarnOfUnneeded(log, damage)
	}
	return f
}

// WarnOfUnneeded logs damage that takes no refill.
func WarnOfUnneeded(log *slog.Logger, damage error) {
	log.Warn("the Raft log is damaged in a part that this member does not need, and that file will be deleted; check the disk", "damage", damage)
}

// Active reports whether the log is behind what it had synced. The member must then not stand for election.
func (f *Refill) Active() bool { return len(f.path) > 0 }

// Blocks reports whether a message asks for a vote that the member would refuse if it had its whole log.
func (f *Refill) Blocks(m *raftpb.Message) bool {
	return f.Active() && (m.GetType() == raftpb.MsgVote || m.GetType() == raftpb.MsgPreVote) &&
		raftlog.Position{Index: m.GetIndex(), Term: m.GetLogTerm()}.Before(f.loss.Last)
}

// Appended is called after each write to the log, and reports whether that made good the loss.
func (f *Refill) Appended() (whole bool) {
	if !f.Active() {
		return false
	}
	if _, lost := f.dir.Loss(); !lost {
		f.path = nil
		f.log.Info("the Raft log is whole again", "index", f.dir.LastIndex())
	}
	return !f.Active()
}

// Tick lets a question be asked again, and says once if nobody has an answer.
func (f *Refill) Tick() {
	if !f.Active() {
		return
	}
	stuck := f.self.Leaderless() && !f.answered && !f.replica.Appending()
	if stuck && !f.warned {
		loss, _ := f.dir.Loss()
		f.log.Error("no member that can be reached has the entries that this one has lost, so it helps to elect none of them; "+
			"start the other members. If those are gone for good, restore a backup, "+
			"or lose the writes by starting the member that is furthest along with --force-new-cluster", "lost", loss.Entries())
	}
	// A leader may have changed the log since.
	if f.self.Raft.Leader != raft.None {
		f.path, f.after = f.path[:1], 0
	}
	f.asked, f.answered, f.warned = false, false, stuck || f.warned && f.self.Leaderless()
}

// Step asks for the next entries if that is due, and reports whether the replica has been given any.
func (f *Refill) Step() (given bool) {
	if !f.Active() || f.asked || !f.replica.MayRestore() {
		return false
	}
	f.after = max(f.after, f.self.Raft.Commit)
	for len(f.path) > 1 && f.next().Index <= f.after {
		f.path = f.path[:len(f.path)-1]
	}
	q := &control.LogQuestion{Index: f.next().Index, Term: f.next().Term, After: f.after}
	if f.asked = true; f.take(f.answer(q)) {
		return true
	}
	for _, m := range f.self.State.Cluster().Members() {
		if m.ID != f.self.ID {
			f.out.To(m.ID).LogQuestion = q
		}
	}
	return false
}

func (f *Refill) next() raftlog.Position { return f.path[len(f.path)-1] }

// Hear takes a peer's question or answer.
func (f *Refill) Hear(from uint64, m *control.Message) {
	if q := m.GetLogQuestion(); q != nil {
		if a := f.answer(q); a != nil {
			f.out.To(from).LogAnswer = a
		}
	}
	f.take(m.GetLogAnswer())
}

func (f *Refill) answer(q *control.LogQuestion) *control.LogAnswer {
	previous, entries, found := f.dir.Ancestors(raftlog.Position{Index: q.GetIndex(), Term: q.GetTerm()}, q.GetAfter(), maxAnswerBytes)
	if !found {
		return nil
	}
	a := &control.LogAnswer{Question: q, PreviousIndex: previous.Index, PreviousTerm: previous.Term}
	for _, e := range entries {
		a.Entries = append(a.Entries, &control.LogAnswer_Entry{Term: e.GetTerm(), Type: int32(e.GetType()), Data: e.GetData()})
	}
	return a
}

// take reports whether an answer was of use.
func (f *Refill) take(a *control.LogAnswer) bool {
	q, previous := a.GetQuestion(), raftlog.Position{Index: a.GetPreviousIndex(), Term: a.GetPreviousTerm()}
	switch {
	case !slices.Contains(f.path, raftlog.Position{Index: q.GetIndex(), Term: q.GetTerm()}):
		return false
	case len(a.GetEntries()) == 0 && f.after < previous.Index && previous.Index < f.next().Index:
		f.path = append(f.path, previous)
	case len(a.GetEntries()) > 0 && previous.Index == f.after && f.replica.MayRestore():
		entries := make([]*raftpb.Entry, len(a.GetEntries()))
		for i, e := range a.GetEntries() {
			entries[i] = &raftpb.Entry{Index: new(f.after + 1 + uint64(i)), Term: &e.Term, Type: raftpb.EntryType(e.GetType()).Enum(), Data: e.GetData()}
		}
		f.replica.Restore(previous.Index, previous.Term, entries, f.loss.Commit)
		f.after += uint64(len(entries))
	default:
		return false
	}
	f.asked, f.answered = false, true
	return true
}
