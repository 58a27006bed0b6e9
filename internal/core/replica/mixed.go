package replica

import (
	"cmp"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/etcdlog"
)

// At level 0 the log is in etcd's format, and the leader or any follower may be etcd. An entry there has no term in it,
// so the message that proposes it does: Raft then takes it in that term or never, and promise 1 holds all the same.

const (
	// etcdOrigin stands where an entry in that format has no origin.
	etcdOrigin = 0
	// maxPendingRequests is half of what an etcd leader queues for one peer, before it drops proposals.
	maxPendingRequests = 2048
)

func (r *Replica) mixed() bool { return r.cfg.Level() == command.MixedLevel }

func (r *Replica) sendToEtcdLog(p *Proposal) {
	h := r.nextHeader()
	entry, err := r.etcdEntry(&h, p)
	switch {
	case err != nil && !p.caughtUp && p.Term == 0:
		p.caughtUp = true
		r.Read(&Read{Done: func(err error) {
			if err != nil {
				p.finish(state.Result{Err: err})
			} else {
				r.proposals.requeue([]*Proposal{p})
			}
		}})
		return
	case entry == nil || err != nil:
		p.finish(state.Result{Err: err})
		return
	}
	r.proposals.track(&pendingEntry{origin: h.Origin, serial: h.Serial, term: r.term, proposals: []*Proposal{p}, sentAt: r.cfg.Now(), fresh: true})
	m := &raftpb.Message{Type: raftpb.MsgProp.Enum(), From: new(r.cfg.ID), To: new(r.leader), Term: new(r.term), Entries: []*raftpb.Entry{entry}}
	if r.leader == r.cfg.ID {
		r.stepProposal(m)
	} else {
		r.outbox = append(r.outbox, m)
	}
}

// etcdEntry returns a proposal's entry, or nil if it needs none. It sets in h the names that the outcome will have.
func (r *Replica) etcdEntry(h *command.Header, p *Proposal) (*raftpb.Entry, error) {
	c, err := command.Decode(p.data, command.MaxLevel)
	if err != nil {
		return nil, err
	}
	if c.GetSetLevel() != nil {
		return confEntry(command.EncodeEntry(*h, [][]byte{p.data}))
	}
	// An etcd leader leaves this to the proposer.
	if change := c.GetMemberChange(); change != nil && r.leader != r.cfg.ID {
		if err := r.cfg.CheckChange(change); err != nil {
			return nil, err
		}
	}
	h.Origin, h.Serial = etcdOrigin, etcdlog.RequestID(h.Member, h.Origin+h.Serial)
	return r.cfg.State().EtcdEntry(h.Serial, c, r.cfg.EtcdQuotaBytes)
}

// forwardForEtcd passes on a proposal that has reached a member which does not lead, if it has no term and so is an etcd
// member's. That never sends one again.
func (r *Replica) forwardForEtcd(m *raftpb.Message, leader uint64) {
	switch {
	case !r.mixed() || m.GetTerm() != 0 || !etcdlog.Holds(m.GetEntries()[0]):
	case leader == raft.None || leader == r.cfg.ID:
		r.proposals.hold(m)
	default:
		r.replies = append(r.replies, &raftpb.Message{Type: raftpb.MsgProp.Enum(), From: new(r.cfg.ID), To: new(leader), Entries: m.Entries})
	}
}

func (r *Replica) queueEtcdChange(m *raftpb.Message, id uint64) {
	if r.cfg.State().Cluster().EtcdSeries() == 0 {
		return
	}
	header := command.Header{Term: cmp.Or(m.GetTerm(), r.node.BasicStatus().GetTerm()), Member: m.GetFrom(), Origin: etcdOrigin, Serial: id}
	r.queueChange(queuedChange{header: header, etcd: m.GetEntries()[0], unchecked: m.GetTerm() == 0})
}

func (r *Replica) checkEtcdChange(c queuedChange) error {
	request, err := etcdlog.Decode(c.etcd, r.cfg.State().Cluster().EtcdSeries())
	if err != nil || c.unchecked || !r.mixed() || request.Command.GetMemberChange() == nil {
		return err
	}
	return r.cfg.CheckChange(request.Command.GetMemberChange())
}

// completeRaise returns the Entry that leaves level 0. All that is in the log has been applied.
func (r *Replica) completeRaise(c queuedChange) ([]byte, error) {
	entry, err := command.DecodeEntry(c.data, command.MaxLevel)
	if err != nil || len(entry.GetCommands()) != 1 {
		return nil, cmp.Or(err, errNotAChange)
	}
	whole, err := r.cfg.State().CompleteRaise(entry.GetCommands()[0])
	if err != nil {
		return nil, err
	}
	p, err := NewProposal(whole)
	return command.EncodeEntry(c.header, [][]byte{p.data}), err
}
