// Package agreement has members prove that their states are equal. It compares the running digest and the scrub's hash
// with those of the other members, and says when this member must be fenced.
package agreement

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/core/control"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

const (
	// A peer that is further behind than this compares for itself, as it catches up.
	digestsKept = 1 << 15
	scrubsKept  = 4
)

// Verdict is why a member is fenced.
type Verdict struct {
	Index  uint64
	Reason string
}

// Describe says what has happened, and what to do. At level 0 there may be no Quoin member to repair from.
func (v Verdict) Describe(mixed bool) string {
	remedy := "stop it, run `quoin repair` with its flags, and start it again"
	if mixed {
		remedy = "remove it from the cluster, and add it again with an empty data directory, as etcd or as Quoin"
	}
	return fmt.Sprintf("this member is fenced at index %d: %s; %s", v.Index, v.Reason, remedy)
}

// Checker compares one state with the peers'. A snapshot replaces the Checker along with the state.
type Checker struct {
	log *slog.Logger
	// since is the index at which the state was loaded.
	since           uint64
	digests, scrubs ledger
	unverified      unverified
	// deadlockedSince is when the members were first seen to differ with no majority, or zero.
	deadlockedSince time.Time
}

// NewChecker starts on a state. generation is not zero if that is an unverified copy.
func NewChecker(view *state.View, generation uint64, log *slog.Logger) Checker {
	c := Checker{log: log, since: view.Index(), digests: newLedger(digestsKept), scrubs: newLedger(scrubsKept)}
	c.digests.record(view.Index(), view.Digest())
	c.setUnverified(generation)
	return c
}

// Applied takes the digest after each entry.
func (c *Checker) Applied(outcomes []state.Outcome) {
	for i := range outcomes {
		c.digests.record(outcomes[i].Index, outcomes[i].Digest)
	}
}

// Scrubbed takes the hash of the whole state at an index.
func (c *Checker) Scrubbed(index, hash uint64) { c.scrubs.record(index, hash) }

// Covers reports whether an index is of this state, and not of one that it replaced.
func (c *Checker) Covers(index uint64) bool { return index >= c.since }

// Claims returns what this member tells its peers.
func (c *Checker) Claims() (digest, scrub *control.Claim) { return c.digests.claim(), c.scrubs.claim() }

// Hear takes a peer's claims.
func (c *Checker) Hear(peer uint64, report *control.Report) {
	c.digests.hear(peer, report.GetDigest())
	c.scrubs.hear(peer, report.GetScrub())
}

// Forget drops a peer's claims.
func (c *Checker) Forget(peer uint64) {
	delete(c.digests.peers, peer)
	delete(c.scrubs.peers, peer)
}

// Judge counts the votes, and returns a verdict if this member is outvoted.
func (c *Checker) Judge(v *roster.View) *Verdict {
	byDigest, digestAt := c.digests.vote(v)
	byScrub, scrubAt := c.scrubs.vote(v)
	switch {
	case byDigest == outvoted:
		return &Verdict{digestAt, "its running digest differs from that of a quorum"}
	case byScrub == outvoted:
		return &Verdict{scrubAt, "the hash of its stored state differs from that of a quorum"}
	case byDigest != noMajority && byScrub != noMajority:
		c.deadlockedSince = time.Time{}
	case c.deadlockedSince.IsZero():
		c.deadlockedSince = v.Now
		ids := slices.Concat(c.digests.claim().GetDissenters(), c.scrubs.claim().GetDissenters())
		slices.Sort(ids)
		c.log.Error("the members disagree, and no majority says which is right; stop the wrong one and run `quoin repair` on it",
			"index", max(digestAt, scrubAt), "differs_from", fmt.Sprintf("%x", slices.Compact(ids)))
	}
	return nil
}

// Step is the policy that raises the CORRUPT alarm, once a deadlock has outlasted the time that a third member needs
// to speak up.
func (c *Checker) Step(v *roster.View) []*command.Command {
	applied := v.State.Cluster()
	if c.deadlockedSince.IsZero() || v.Now.Sub(c.deadlockedSince) < v.ElectionTimeout || applied.Disputed() {
		return nil
	}
	// An alarm that an operator has raised for this member keeps its cause, so this one needs another ID.
	member := v.ID
	for spare := uint64(0); applied.Raised(member, pb.AlarmType_CORRUPT); spare++ {
		member = spare
	}
	alarm := &command.AlarmChange{Member: member, Type: pb.AlarmType_CORRUPT, Active: true, Cause: command.AlarmChange_DISAGREEMENT}
	return []*command.Command{{Op: &command.Command_Alarm{Alarm: alarm}}}
}

// DigestAt returns the running digest after a recent entry.
func (c *Checker) DigestAt(index uint64) (digest uint64, found bool) { return c.digests.hashAt(index) }

// Witnessed reports whether a quorum of voters has been found to share this member's digest at an index or later, and
// whether any voter has been found to differ.
func (c *Checker) Witnessed(self *roster.Self, index uint64) (witnessed, disputed bool) {
	if self.Fenced != "" {
		return false, true
	}
	c.digests.compare()
	voters, witnesses := self.State.Cluster().ConfState().GetVoters(), 0
	for _, id := range voters {
		switch s := c.digests.peers[id]; {
		case id == self.ID, s != nil && s.differsAt == 0 && s.agreedAt >= index:
			witnesses++
		case s != nil && s.differsAt != 0:
			disputed = true
		}
	}
	return witnesses > len(voters)/2, disputed
}
