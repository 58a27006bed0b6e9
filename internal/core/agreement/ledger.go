package agreement

import (
	"cmp"
	"maps"
	"slices"

	"github.com/quoinkv/quoin/internal/core/control"
	"github.com/quoinkv/quoin/internal/core/roster"
)

// ledger compares this member's hashes with its peers', always at equal indexes.
type ledger struct {
	// history holds between keep and twice keep of the latest marks, in order of index.
	history []mark
	keep    int
	peers   map[uint64]*standing
	// unverified is true while the hashes are of a copy that the voters have not verified.
	unverified bool
}

type mark struct{ index, hash uint64 }

// standing is how one peer compares.
type standing struct {
	latest *control.Claim
	// ahead is an earlier claim that this member has yet to reach. Under load the latest always runs ahead.
	ahead *control.Claim
	// agreedAt is the last index with equal hashes, and differsAt the first after it with unequal ones, or zero.
	agreedAt, differsAt uint64
}

func newLedger(keep int) ledger { return ledger{keep: keep, peers: map[uint64]*standing{}} }

func (l *ledger) record(index, hash uint64) {
	if n := len(l.history); n > 0 && l.history[n-1].index == index {
		l.history = l.history[:n-1]
	}
	if len(l.history) == 2*l.keep {
		l.history = slices.Delete(l.history, 0, l.keep)
	}
	l.history = append(l.history, mark{index, hash})
}

func (l *ledger) hear(peer uint64, claim *control.Claim) {
	switch s := l.peers[peer]; {
	case claim.GetIndex() == 0:
	case s == nil:
		l.peers[peer] = &standing{latest: claim}
	case claim.Index >= s.latest.Index: // an older one may be from before the peer became a copy
		s.latest = claim
	}
}

// compare brings every standing up to date.
func (l *ledger) compare() {
	if len(l.history) == 0 {
		return
	}
	reached := l.history[len(l.history)-1].index
	for _, s := range l.peers {
		if s.ahead != nil && s.ahead.Index <= reached {
			l.weigh(s, s.ahead)
			s.ahead = nil
		}
		if s.latest.Index <= reached {
			l.weigh(s, s.latest)
		} else if s.ahead == nil {
			s.ahead = s.latest
		}
	}
}

func (l *ledger) hashAt(index uint64) (hash uint64, found bool) {
	i, found := slices.BinarySearchFunc(l.history, index, func(m mark, index uint64) int { return cmp.Compare(m.index, index) })
	if !found {
		return 0, false
	}
	return l.history[i].hash, true
}

func (l *ledger) weigh(s *standing, claim *control.Claim) {
	switch hash, found := l.hashAt(claim.Index); {
	case !found || claim.Index < max(s.agreedAt, s.differsAt):
	case hash == claim.Hash:
		s.agreedAt, s.differsAt = claim.Index, 0
	case s.differsAt == 0:
		s.agreedAt, s.differsAt = min(s.agreedAt, claim.Index-1), claim.Index
	}
}

// claim returns what this member tells its peers, or nil if it has no hash yet.
func (l *ledger) claim() *control.Claim {
	if len(l.history) == 0 {
		return nil
	}
	l.compare()
	last := l.history[len(l.history)-1]
	claim := &control.Claim{Index: last.index, Hash: last.hash, Unverified: l.unverified}
	for _, id := range slices.Sorted(maps.Keys(l.peers)) {
		if s := l.peers[id]; s.differsAt != 0 {
			claim.Dissenters = append(claim.Dissenters, id)
		} else if s.agreedAt != 0 {
			claim.Witnesses = append(claim.Witnesses, &control.Claim_Witness{Member: id, Index: s.agreedAt})
		}
	}
	return claim
}

type finding int

const (
	// undecided covers agreement, a peer that is outvoted, and a vote that is still being counted.
	undecided finding = iota
	outvoted
	noMajority
)

// vote counts the healthy, verified voters. It returns the first index at which one of them was seen to differ.
func (l *ledger) vote(v *roster.View) (finding, uint64) {
	l.compare()
	var voters, opponents []uint64
	var at uint64
	for _, p := range v.Members {
		if p.ID == v.ID || p.Learner || !v.Healthy(p) {
			continue
		}
		voters = append(voters, p.ID)
		if s := l.peers[p.ID]; s != nil && s.differsAt != 0 {
			if opponents = append(opponents, p.ID); at == 0 || s.differsAt < at {
				at = s.differsAt
			}
		}
	}
	if len(opponents) == 0 {
		return undecided, 0
	}

	// Every voter not yet seen to differ may side with this member, or with an opponent.
	allies, uncounted := 0, 0
	if !l.unverified {
		allies++
	}
	for _, id := range voters {
		switch s := l.peers[id]; {
		case s != nil && (s.differsAt != 0 || s.latest.Unverified):
		case s == nil || s.agreedAt < at:
			allies++
			uncounted++
		default:
			allies++
		}
	}
	majorityPossible := allies >= v.Quorum()
	for _, id := range opponents {
		proven, possible := l.party(id, opponents)
		if proven >= v.Quorum() {
			return outvoted, at
		}
		majorityPossible = majorityPossible || possible+uncounted >= v.Quorum()
	}
	if self, _ := v.Member(v.ID); majorityPossible || self.Learner {
		return undecided, at
	}
	return noMajority, at
}

// party counts the opponents that are known to share the state of one of them, and those that may. It counts no copy.
func (l *ledger) party(id uint64, opponents []uint64) (proven, possible int) {
	s := l.peers[id]
	for _, other := range opponents {
		if l.peers[other].latest.Unverified {
			continue
		}
		shares := other == id || slices.ContainsFunc(s.latest.Witnesses, func(w *control.Claim_Witness) bool {
			return w.Member == other && w.Index >= s.differsAt
		})
		if shares {
			proven++
		}
		if !slices.Contains(s.latest.Dissenters, other) {
			possible++
		}
	}
	return proven, possible
}
