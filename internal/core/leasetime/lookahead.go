package leasetime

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
	revoked  map[int64]bool
	scanned  uint64
	maxLevel command.Level
}

// inquiryRound is the inquiries that share a read.
type inquiryRound struct {
	inquiries []inquiry
	index     uint64
}

func (k *keeper) renewAheadOfApply() {
	a := &k.ahead
	a.rounds = slices.DeleteFunc(a.rounds, func(r *inquiryRound) bool { return len(r.inquiries) == 0 })
	if _, applying := k.log.Waited(); k.term == 0 || applying < k.self.Heartbeat {
		a.revoked, a.scanned = nil, 0
		return
	}
	for len(a.rounds) > 0 && k.scanForRevokes(a.rounds[0].index) {
		round := a.rounds[0]
		a.rounds = a.rounds[1:]
		round.inquiries = slices.DeleteFunc(round.inquiries, func(in inquiry) bool {
			t := k.timers.byID[in.question.GetLease()]
			plain := in.term == k.term && in.question.GetRenew() &&
				t != nil && t.deadline > k.clock && t.cleared == t.marks && !a.revoked[t.id]
			if plain {
				k.timers.renew(t, k.clock)
				k.confirming--
				k.answer(in, true, t.ttl)
			}
			return plain
		})
	}
}

// scanForRevokes reports whether it could read every unapplied entry up to index.
func (k *keeper) scanForRevokes(index uint64) bool {
	a := &k.ahead
	if a.revoked == nil {
		a.revoked = map[int64]bool{}
	}
	for e := range k.log.Unapplied(a.scanned) {
		if e.GetType() == raftpb.EntryNormal && len(e.GetData()) > 0 {
			entry, err := command.DecodeEntry(e.GetData(), a.maxLevel)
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
