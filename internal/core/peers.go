package core

import (
	"errors"
	"fmt"
	"io"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/core/control"
	"github.com/quoinkv/quoin/internal/core/leadership"
	"github.com/quoinkv/quoin/internal/core/policy"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/core/task"
	"github.com/quoinkv/quoin/internal/state/command"
)

// Step takes any Raft message but a MsgSnap.
func (c *Core) Step(m *raftpb.Message) {
	switch kind := m.GetType(); {
	case c.out.Stop != nil, c.refill.Blocks(m), kind == raftpb.MsgApp && !c.room.Takes(m, c.roster.Room(m.GetFrom())):
		return
	case kind == raftpb.MsgTimeoutNow && c.mustNotLead():
		return
	}
	c.stopOnLog(c.gate.Step(m))
}

// stopOnLog takes the replica's word that its log and the leader's cannot both be right, or nil.
func (c *Core) stopOnLog(err error) {
	switch {
	case errors.Is(err, replica.ErrLeaderLacks):
		// It lasts through restarts, or a later snapshot would replace these writes unseen.
		c.stop(admission.Supersede(fmt.Errorf("%w, so old copies of some members' data have elected a leader, and the cluster has split in two. Do not repair or delete this copy yet. "+
			"To keep its writes, stop the others, and start it once with --force-new-cluster; that loses the writes which only they hold. "+
			"To keep theirs, remove this member, and add it again with an empty data directory", err)))
	case err != nil:
		c.stop(fmt.Errorf("%w: %w", err, admission.LostDiskError(c.self.ID, c.cfg.Name, c.cfg.PeerURLs)))
	}
}

// Receive takes a MsgSnap, and returns the task that reads its body. The driver runs that where the body is.
func (c *Core) Receive(m *raftpb.Message, body io.Reader) (*task.Receive, error) {
	if c.gate.Contradicts(m) {
		c.stopOnLog(replica.ErrLeaderLacks)
		return nil, replica.ErrLeaderLacks
	}
	if c.snapshots.busy() {
		return nil, ErrSnapshotBusy
	}
	if err := c.room.AdmitSnapshot(m.GetTerm(), c.roster.Room(m.GetFrom())); err != nil {
		c.roomChanged()
		return nil, err
	}
	return c.snapshots.receive(m, body), nil
}

// Hear takes a control message.
func (c *Core) Hear(from uint64, m *control.Message) {
	if report := m.GetReport(); report != nil {
		before, now := c.roster.Room(from), report.GetRoom()
		c.roster.Hear(from, report)
		if now.GetDiskLow() != before.GetDiskLow() || now.GetIndexLow() != before.GetIndexLow() || now.GetScarce() != before.GetScarce() {
			c.roomChanged()
		}
		c.agreement.Hear(from, report)
		c.guard.Hear(from, report)
		c.scrubs.PlanExtra(report.GetExtraScrubMs())
		if term := report.GetRemovedTerm(); term != 0 {
			c.gate.LearnCommit(from, report.GetApplied(), term)
		}
	}
	c.leases.Hear(from, m)
	c.refill.Hear(from, m)
	for _, refusal := range m.GetChangeRefusals() {
		c.gate.Refused(refusal.GetOrigin(), refusal.GetSerial(), policy.DecodeRefusal(refusal))
	}
}

// Link says how the connection to a peer has changed.
func (c *Core) Link(peer uint64, link roster.LinkState) {
	up, leader := link == roster.LinkUp, c.self.Raft.Leader
	c.roster.SetLink(peer, link)
	c.gate.SetReachable(peer, up)
	switch {
	case up && leader == raft.None:
		c.failover.Prolong(&c.self, c.gate.Status().Term)
	case up && peer == leader:
		c.leases.AskAgain()
	case link == roster.LinkDead && peer == leader:
		c.gate.ForgetLeader()
		c.failover.Start(&c.self, c.gate.Status().Term, peer)
	}
	if up {
		c.snapshots.connected(peer)
		c.out.Control.To(peer).Report = c.report() // it may be waiting to hear how far this member is
	} else {
		c.agreement.Forget(peer)
	}
}

func (c *Core) report() *control.Report {
	appending, applying := c.gate.Waited()
	r := &control.Report{
		Version: c.cfg.Version, MinLevel: uint32(command.MinLevel), MaxLevel: uint32(c.cfg.MaxLevel),
		Applied: c.self.State.Index(), Fenced: c.self.Fenced, Halted: c.self.Halted, Short: c.self.Short, Leaving: c.self.Leaving,
		Stalled:      leadership.Stalled(&c.self, appending, applying) || c.mustNotLead(),
		ExtraScrubMs: c.scrubs.Extra(), Room: c.room.Report(),
	}
	if c.self.State.Cluster().Removed(c.self.ID) {
		r.RemovedTerm = c.self.State.Term()
	}
	r.Digest, r.Scrub = c.agreement.Claims()
	return r
}

func (c *Core) sendReports(v *roster.View) {
	report := c.report()
	if _, listed := v.Member(v.Leader.ID); !listed && v.Leader.ID != raft.None && v.Leader.ID != c.self.ID {
		c.out.Control.To(v.Leader.ID).Report = report
	}
	for _, m := range v.Members {
		if m.ID != c.self.ID {
			c.out.Control.To(m.ID).Report = report
		}
	}
}
