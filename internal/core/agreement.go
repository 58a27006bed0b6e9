package core

import (
	"fmt"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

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

func (v Verdict) String() string {
	return fmt.Sprintf("this member is fenced at index %d: %s; stop it, run `quoin repair` with its flags, and start it again",
		v.Index, v.Reason)
}

// agreement compares the running digest and the scrub's hash with the other members'.
type agreement struct {
	// since is the index from which the ledgers speak of this state, and not of the one that it replaced.
	since           uint64
	digests, scrubs ledger
	copy            unconfirmed
	// deadlockedSince is when the members were first seen to differ with no majority, or zero.
	deadlockedSince time.Time
}

func (a *agreement) hear(peer uint64, report *Report) {
	a.digests.hear(peer, report.GetDigest())
	a.scrubs.hear(peer, report.GetScrub())
}

func (a *agreement) forget(peer uint64) {
	delete(a.digests.peers, peer)
	delete(a.scrubs.peers, peer)
}

// Step raises the CORRUPT alarm once a deadlock has outlasted the time that a third member needs to speak up.
func (a *agreement) Step(o *Outlook) []*command.Command {
	applied := o.View.Cluster()
	if a.deadlockedSince.IsZero() || o.Now.Sub(a.deadlockedSince) < o.ElectionTimeout || applied.Disputed() {
		return nil
	}
	// An alarm that an operator has raised for this member keeps its cause, so this one needs another ID.
	member := o.Self
	for spare := uint64(0); applied.Raised(member, pb.AlarmType_CORRUPT); spare++ {
		member = spare
	}
	alarm := &command.AlarmChange{Member: member, Type: pb.AlarmType_CORRUPT, Active: true, Cause: command.AlarmChange_DISAGREEMENT}
	return []*command.Command{{Op: &command.Command_Alarm{Alarm: alarm}}}
}

func (c *Core) judge(o *Outlook) {
	if c.fenced != "" {
		return
	}
	a := &c.agreement
	byDigest, digestAt := a.digests.vote(o)
	byScrub, scrubAt := a.scrubs.vote(o)
	switch {
	case byDigest == outvoted:
		c.fence(Verdict{digestAt, "its running digest differs from that of a quorum"})
	case byScrub == outvoted:
		c.fence(Verdict{scrubAt, "the hash of its stored state differs from that of a quorum"})
	case byDigest != noMajority && byScrub != noMajority:
		a.deadlockedSince = time.Time{}
	case a.deadlockedSince.IsZero():
		a.deadlockedSince = c.now
		c.cfg.Logger.Error("the members disagree, and no majority says which is right; stop the wrong one and run `quoin repair` on it",
			"index", max(digestAt, scrubAt), "differs_from", a.dissenters())
	}
}

func (a *agreement) dissenters() string {
	ids := slices.Concat(a.digests.claim().GetDissenters(), a.scrubs.claim().GetDissenters())
	slices.Sort(ids)
	return fmt.Sprintf("%x", slices.Compact(ids))
}

// DigestAt returns the running digest after a recent entry.
func (c *Core) DigestAt(index uint64) (digest uint64, found bool) {
	return c.agreement.digests.hashAt(index)
}

// Witnessed reports whether a quorum of voters has been found to share this member's digest at an index or later, and
// whether any voter has been found to differ.
func (c *Core) Witnessed(index uint64) (witnessed, disputed bool) {
	l := &c.agreement.digests
	l.compare()
	voters, witnesses := c.view.Cluster().ConfState().GetVoters(), 0
	for _, id := range voters {
		switch s := l.peers[id]; {
		case id == c.id, s != nil && s.differsAt == 0 && s.agreedAt >= index:
			witnesses++
		case s != nil && s.differsAt != 0:
			disputed = true
		}
	}
	return c.fenced == "" && witnesses > len(voters)/2, disputed || c.fenced != ""
}

// Damaged says that the stored state failed a checksum.
func (c *Core) Damaged(err error) {
	c.fence(Verdict{c.view.Index(), fmt.Sprintf("its state on disk is damaged (%v)", err)})
}

func (c *Core) fence(verdict Verdict) {
	if c.fenced == "" {
		verdict.Reason = strings.ToValidUTF8(verdict.Reason, "?") // it travels in reports
		c.out.Fence = &verdict
		c.standDown(verdict)
	}
}

func (c *Core) standDown(verdict Verdict) {
	c.fenced = verdict.String()
	c.replica.StandAside()
	c.failWaiting(ErrFenced)
}
