package core

import (
	"cmp"
	"context"
	"strings"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core/agreement"
	"github.com/quoinkv/quoin/internal/core/control"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/leadership"
	"github.com/quoinkv/quoin/internal/core/leasetime"
	"github.com/quoinkv/quoin/internal/core/policy"
	"github.com/quoinkv/quoin/internal/core/refill"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/core/room"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/core/task"
	"github.com/quoinkv/quoin/internal/core/upkeep"
)

// Output is what must happen next. It is valid until the next Drain.
type Output struct {
	// Messages and Control go to peers.
	Messages []*raftpb.Message
	Control  control.Outbox
	Tasks    task.Queue
	// Stop, unless it is nil, is why the member must stop at once. The driver then calls Close.
	Stop error
}

// Status is where a member stands.
type Status struct {
	replica.Status
	roster.Health
	Learner bool
	// Ready is true once the member has reached a quorum, caught up, and told the cluster its name.
	Ready bool
	// Leaderless is true after three election timeouts with no leader.
	Leaderless bool
	// Pending is the number of proposals that wait for their result.
	Pending int
	// LateHeartbeats counts the times that it has woken a whole heartbeat late while it led.
	LateHeartbeats uint64
}

// Core routes each input to the part that owns the matter, and gathers what they decide.
type Core struct {
	cfg            Config
	self           roster.Self
	nextTick       time.Time
	lateHeartbeats uint64
	// ticked and gathered speak of the last Advance, and of the input after it.
	ticked, gathered bool

	gate      gate
	roster    *roster.Roster
	readiness readiness
	snapshots snapshots
	leases    *leasetime.Leases
	upkeep    *upkeep.Schedule
	refill    *refill.Refill
	room      *room.Keeper

	failover leadership.Failover
	guard    *leadership.RollbackGuard
	handover leadership.Handover
	stall    leadership.StallWatch

	agreement agreement.Checker
	scrubs    *agreement.Schedule

	policies *policy.Runner
	levels   *policy.Levels

	// out is being filled, and drained was last returned. They trade buffers.
	out, drained Output
}

// Close ends every wait with err, or with ErrOutcomeUnknown if its command was sent, and lets go of the state.
func (c *Core) Close(err error) {
	c.gate.FailWaiting(err)
	c.leases.Fail(err)
	c.handover.End(err)
	c.self.State.Release()
}

// NextWake returns the time at which Advance is due, should no input come first.
func (c *Core) NextWake() time.Time {
	next := c.nextTick
	if turn, active := c.failover.NextTurn(); active && turn.Before(next) {
		next = turn
	}
	if at, waits := c.upkeep.NextMaintain(); waits && c.gate.Applying() == 0 && at.Before(next) {
		next = at
	}
	return next
}

// Advance moves the clock, and does what has come due. Ticks missed in a pause are not made up.
func (c *Core) Advance(now time.Time) {
	if now.After(c.self.Now) {
		c.leases.Pass(now.Sub(c.self.Now))
		c.self.Now = now
	}
	if c.ticked, c.gathered = !c.self.Now.Before(c.nextTick), false; c.ticked {
		if c.nextTick = c.nextTick.Add(c.cfg.Heartbeat); !c.nextTick.After(c.self.Now) {
			if c.nextTick = c.self.Now.Add(c.cfg.Heartbeat); c.self.IsLeader() {
				c.lateHeartbeats++
			}
		}
		c.tick()
	}
}

func (c *Core) tick() {
	c.renewState()
	c.gate.Tick(c.mayStand())
	if !c.refill.Active() {
		c.guard.Warn()
	}
	c.refill.Tick()
	c.leases.Tick()
	v := c.stepRoom()
	if c.self.Fenced == "" && !c.self.Mixed() { // at level 0 the driver compares the members
		if verdict := c.agreement.Judge(v); verdict != nil {
			c.fence(*verdict)
			v.Health = c.self.Health
		} else if generation := c.agreement.Verify(v, c.scrubs); generation != 0 {
			c.markVerified(generation)
		}
	}
	c.policies.Step(v)
	c.handOverIfUnfit(v)
	c.snapshots.tick(v)
	c.scrubIf(c.scrubs.Tick())
	c.sendReports(v)
}

// handOverIfUnfit passes leadership on, if this member has it and should not.
func (c *Core) handOverIfUnfit(v *roster.View) {
	appending, _ := c.gate.Waited()
	c.gate.TransferLeadership(c.stall.Step(v, appending, c.gate.Applying(), c.room.Holding()))
}

func (c *Core) mayStand() bool { return c.guard.MayStand() && !c.mustNotLead() }

// mustNotLead reports whether the member lacks entries that it has acknowledged, or the room for more.
func (c *Core) mustNotLead() bool { return c.refill.Active() || c.room.Holding() }

// Drain returns what must happen next.
func (c *Core) Drain() *Output {
	if c.out.Stop == nil {
		c.settle()
		c.queueDiskWork()
	} else { // after a failed write in particular, not one more message may leave
		c.out.Messages, c.out.Control = nil, nil
	}
	last := &c.drained
	clear(last.Messages)
	clear(last.Control)
	clear(last.Tasks)
	c.drained, c.out = c.out, Output{Messages: last.Messages[:0], Control: last.Control[:0], Tasks: last.Tasks[:0], Stop: c.out.Stop}
	return &c.drained
}

// settle steps Raft and the parts that act between ticks, until none has more to do.
func (c *Core) settle() {
	for c.gate.busy = true; c.gate.busy; {
		c.gate.busy = false
		c.send(c.gate.Flush())
		c.observeRaft()
		// While a vote is on its way to disk, standing again would only throw it away.
		if c.failover.Due(&c.self) && !c.gate.Appending() && c.mayStand() {
			c.gate.Campaign()
		}
		if c.refill.Step() {
			c.gate.busy = true
		}
		if c.leases.Step() {
			c.gate.busy = true
		}
		if c.handover.Active() {
			c.gate.TransferLeadership(c.handover.Step(c.ViewCluster(), c.leases.CheckpointAll))
		}
		c.readiness.step(&c.self, &c.gate)
	}
}

func (c *Core) queueDiskWork() {
	if batch := c.gate.NextAppend(); batch != nil {
		if c.out.Tasks.Add(&task.Append{Batch: batch}); c.room.Appending(batch) {
			c.roomChanged()
			c.settle()
		}
	}
	c.room.Measure()
	c.upkeep.Step(c.gate.Applying() != 0, c.snapshots.keepFrom)
	entries := c.gate.NextApply(func(committed []*raftpb.Entry) int {
		n, starts := c.scrubs.BeforeApply(committed)
		c.scrubIf(starts)
		return n
	})
	if entries != nil {
		c.out.Tasks.Add(&task.Apply{Entries: entries})
	}
}

func (c *Core) scrubIf(starts bool) {
	if starts {
		c.out.Tasks.Add(&task.Scrub{View: c.cfg.Dir.View()})
	}
}

func (c *Core) observeRaft() {
	before, now := c.self.Raft, c.gate.Status()
	if c.self.Raft = now; now.Leader != raft.None {
		c.self.LeaderSeenAt = c.self.Now
	}
	if now.Leader != before.Leader || now.Term != before.Term {
		c.leases.AskAgain()
	}
	if now.Leader != before.Leader || now.Leading != before.Leading {
		c.policies.Step(c.stepRoom()) // so that a start or a new leader does not wait for a tick
	}
}

func (c *Core) send(messages []*raftpb.Message) {
	for _, m := range messages {
		if m.GetType() == raftpb.MsgSnap {
			c.snapshots.send(m)
		} else if m.GetType() != raftpb.MsgApp || !c.roster.Room(m.GetTo()).GetHolding() {
			c.out.Messages = append(c.out.Messages, m)
		}
	}
}

// renewState trades the view for a newer one of the same state. An idle member applies nothing, and its old view would
// keep compacted history, and the files that hold it, for ever.
func (c *Core) renewState() {
	view := c.cfg.Dir.View()
	if view.Index() == c.self.State.Index() { // else an apply or a snapshot is yet to be reported
		view, c.self.State = c.self.State, view
	}
	view.Release()
}

func (c *Core) markVerified(generation uint64) {
	c.out.Tasks.Add(&task.Func{Kind: task.MarkVerified, Do: func(_ context.Context, dir *datadir.Dir) error {
		if err := dir.MarkVerified(generation); err != nil {
			c.cfg.Logger.Warn("the state will need verifying again after a restart", "error", err)
		}
		return nil
	}})
}

func (c *Core) stop(cause error) { c.out.Stop = cmp.Or(c.out.Stop, cause) }

func (c *Core) fence(verdict agreement.Verdict) {
	if c.self.Fenced == "" {
		verdict.Reason = strings.ToValidUTF8(verdict.Reason, "?") // it travels in reports
		c.out.Tasks.Add(&task.Func{Kind: task.SaveFence, Do: func(_ context.Context, dir *datadir.Dir) error {
			return dir.Fence(datadir.FenceRecord(verdict))
		}})
		c.standDown(verdict)
	}
}

func (c *Core) standDown(verdict agreement.Verdict) {
	c.self.Fenced = verdict.Describe(c.self.Mixed())
	c.gate.RefuseLeadership()
	c.gate.FailWaiting(ErrFenced)
	c.leases.Fail(ErrFenced)
}
