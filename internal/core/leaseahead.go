package core

import (
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/state/command"
)

// lookahead lets keep-alives pass a long apply, such as the delete of a million keys. All that a renewal needs of the
// entries before its read index is that none revokes its lease: this leader's timers know of every expiry.
type lookahead struct {
	// rounds have been confirmed, and wait for apply.
	rounds []*inquiryRound
	// revoked has the leases that the unapplied entries up to scanned revoke.
	revoked map[int64]bool
	scanned uint64
}

// inquiryRound is the inquiries that share a read.
type inquiryRound struct {
	inquiries []leaseInquiry
	index     uint64
}

func (c *Core) renewAheadOfApply() {
	k, a := &c.leases, &c.leases.ahead
	a.rounds = slices.DeleteFunc(a.rounds, func(r *inquiryRound) bool { return len(r.inquiries) == 0 })
	if _, applying := c.replica.Waited(); k.term == 0 || applying < c.cfg.Heartbeat {
		a.revoked, a.scanned = nil, 0
		return
	}
	for len(a.rounds) > 0 && c.scanForRevokes(a.rounds[0].index) {
		round := a.rounds[0]
		a.rounds = a.rounds[1:]
		round.inquiries = slices.DeleteFunc(round.inquiries, func(inquiry leaseInquiry) bool {
			t := k.timers.byID[inquiry.question.GetLease()]
			plain := inquiry.term == k.term && inquiry.question.GetRenew() &&
				t != nil && t.deadline > k.clock && t.cleared == t.marks && !a.revoked[t.id]
			if plain {
				k.timers.renew(t, k.clock)
				k.confirming--
				c.answerLease(inquiry, true, t.ttl)
			}
			return plain
		})
	}
}

// scanForRevokes reports whether it could read every unapplied entry up to index.
func (c *Core) scanForRevokes(index uint64) bool {
	a := &c.leases.ahead
	if a.revoked == nil {
		a.revoked = map[int64]bool{}
	}
	for e := range c.replica.Unapplied(a.scanned) {
		if e.GetType() == raftpb.EntryNormal && len(e.GetData()) > 0 {
			entry, err := command.DecodeEntry(e.GetData(), c.cfg.MaxLevel)
			if err != nil {
				return false
			}
			for _, cmd := range entry.GetCommands() {
				if revoke := cmd.GetLeaseRevoke(); revoke != nil {
					a.revoked[revoke.GetID()] = true
				}
			}
		}
		a.scanned = e.GetIndex()
	}
	return a.scanned >= index
}
