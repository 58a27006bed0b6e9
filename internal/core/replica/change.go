package replica

import (
	"errors"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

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
	// data is an Entry. At level 0 a change of members has etcd, in etcd's format, in its place.
	data []byte
	etcd *raftpb.Entry
	// raises marks the entry that leaves level 0, and unchecked a change that an etcd member has judged by itself.
	raises, unchecked bool
}

// drains reports whether the next change waits for all of the log to be applied.
func (cs *changes) drains() bool { return len(cs.queue) > 0 && cs.queue[0].raises }

// confChange wraps an entry for Raft. What Raft must do comes from apply, which may refuse the change.
func confChange(entry []byte) *raftpb.ConfChange {
	return &raftpb.ConfChange{Type: raftpb.ConfChangeUpdateNode.Enum(), Context: entry}
}

func (r *Replica) stepChange(m *raftpb.Message) {
	var change raftpb.ConfChange
	if proto.Unmarshal(m.GetEntries()[0].GetData(), &change) != nil {
		return
	}
	if !command.IsEntry(change.GetContext()) {
		r.queueEtcdChange(m, change.GetId())
	} else if header, err := command.ReadHeader(change.GetContext()); err == nil {
		r.queueChange(queuedChange{header: header, data: change.GetContext(), raises: header.Level == command.MixedLevel})
	}
}

func (r *Replica) queueChange(c queuedChange) {
	if len(r.changes.queue) >= maxQueuedChanges {
		r.refuse(c.header, ErrOverloaded)
		return
	}
	r.changes.queue = append(r.changes.queue, c)
}

func (r *Replica) admitChange() {
	cs := &r.changes
	if r.role != raft.StateLeader {
		cs.queue = nil // their proposers send them again in the next term
	}
	for len(cs.queue) > 0 && r.leading() && cs.pendingTerm != r.term && !r.transferring() {
		if cs.drains() && (r.applied < r.disk.last || r.node.HasReady()) {
			return
		}
		next := cs.queue[0]
		cs.queue = cs.queue[1:]
		if next.header.Term != r.term {
			continue
		}
		if entry, err := r.entryOf(next); err != nil {
			r.refuse(next.header, err)
		} else if r.node.Step(&raftpb.Message{Type: raftpb.MsgProp.Enum(), From: new(r.cfg.ID), Entries: []*raftpb.Entry{entry}}) != nil {
			r.refuse(next.header, ErrOverloaded)
		} else {
			cs.pendingTerm = r.term
		}
	}
}

// entryOf returns what goes into the log for a change whose turn has come, or why nothing does.
func (r *Replica) entryOf(c queuedChange) (_ *raftpb.Entry, err error) {
	switch {
	case c.etcd != nil:
		return c.etcd, r.checkEtcdChange(c)
	case c.raises:
		c.data, err = r.completeRaise(c)
	default:
		err = r.checkChange(c.data)
	}
	if err != nil {
		return nil, err
	}
	return confEntry(c.data)
}

func confEntry(entry []byte) (*raftpb.Entry, error) {
	data, err := proto.Marshal(confChange(entry))
	return &raftpb.Entry{Type: raftpb.EntryConfChange.Enum(), Data: data}, err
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
	if proposer.Member == r.cfg.ID {
		r.Refused(proposer.Origin, proposer.Serial, err)
	} else {
		r.cfg.Refuse(proposer, err)
	}
}

// Refused ends the commands of an entry that the leader did not put in the log.
func (r *Replica) Refused(origin, serial uint64, err error) {
	for _, e := range r.proposals.remove(func(e *pendingEntry) bool { return e.is(origin, serial) }) {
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
