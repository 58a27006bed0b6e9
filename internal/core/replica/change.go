package replica

import (
	"errors"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

const maxQueuedChanges = 64

var errNotAChange = errors.New("the entry does not hold one membership change")

// changes is the leader's queue of membership changes. Raft turns one that arrives while another is pending into
// an empty entry, in silence, so they wait here, and each is checked against the state that the last one left.
type changes struct {
	queue []queuedChange
	// pendingTerm is the term of the change that is in the log and not yet applied, or zero.
	pendingTerm uint64
}

type queuedChange struct {
	header command.Header
	data   []byte
}

// confChange wraps an entry for Raft. What Raft must do comes from apply, which may refuse the change.
func confChange(entry []byte) *raftpb.ConfChange {
	return &raftpb.ConfChange{Type: raftpb.ConfChangeUpdateNode.Enum(), Context: entry}
}

func (r *Replica) queueChange(data []byte) {
	header, err := command.ReadHeader(data)
	if err != nil {
		return
	}
	if len(r.changes.queue) >= maxQueuedChanges {
		r.refuse(header, ErrOverloaded)
		return
	}
	r.changes.queue = append(r.changes.queue, queuedChange{header, data})
}

func (r *Replica) admitChange() {
	cs := &r.changes
	if r.role != raft.StateLeader {
		cs.queue = nil // their proposers send them again in the next term
	}
	for len(cs.queue) > 0 && r.leading() && cs.pendingTerm != r.term && !r.transferring() {
		next := cs.queue[0]
		cs.queue = cs.queue[1:]
		if next.header.Term != r.term {
			continue
		}
		if err := r.checkChange(next.data); err != nil {
			r.refuse(next.header, err)
		} else if r.node.ProposeConfChange(confChange(next.data)) != nil {
			r.refuse(next.header, ErrOverloaded)
		} else {
			cs.pendingTerm = r.term
		}
	}
}

func (r *Replica) checkChange(data []byte) error {
	entry, err := command.DecodeEntry(data, r.cfg.Level())
	if err != nil {
		return err
	}
	if len(entry.GetCommands()) != 1 || entry.GetCommands()[0].GetMemberChange() == nil {
		return errNotAChange
	}
	return r.cfg.CheckChange(entry.GetCommands()[0].GetMemberChange())
}

func (r *Replica) refuse(proposer command.Header, err error) {
	if proposer.Origin == r.cfg.Origin {
		r.Refused(proposer.Origin, proposer.Serial, err)
	} else {
		r.cfg.Refuse(proposer, err)
	}
}

// Refused ends the commands of an entry that the leader did not put in the log.
func (r *Replica) Refused(origin, serial uint64, err error) {
	if origin != r.cfg.Origin {
		return
	}
	for _, e := range r.proposals.remove(func(e *pendingEntry) bool { return e.serial == serial }) {
		for _, p := range e.proposals {
			p.finish(state.Result{Err: err})
		}
	}
}

// changeApplied tells Raft what apply made of a configuration entry.
func (r *Replica) changeApplied(outcome *state.Outcome) {
	// Raft takes a snapshot's membership as soon as it accepts the snapshot, and an older change would undo that.
	if outcome.ConfChange != nil && !r.AwaitsSnapshot() {
		r.node.ApplyConfChange(outcome.ConfChange)
	}
	if outcome.Term >= r.changes.pendingTerm {
		r.changes.pendingTerm = 0
	}
}

// LearnCommit commits an entry that a removed member has applied, if this log holds it. That member cannot lead, and
// with a longer log it will not vote, so a voter that missed the commit would wait for ever.
func (r *Replica) LearnCommit(from, index, term uint64) {
	status := r.node.BasicStatus()
	if index <= r.commit || status.Lead != raft.None || !r.disk.idle() {
		return
	}
	if r.holds(index, term) {
		r.learnedCommit = true
		// Raft takes a commit index only from a leader.
		r.step(&raftpb.Message{Type: raftpb.MsgHeartbeat.Enum(), From: &from, To: &r.cfg.ID, Term: new(status.GetTerm()), Commit: &index})
		r.ForgetLeader()
	}
}
