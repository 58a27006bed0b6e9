package core

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

var (
	// ErrFenced means that this member's state is not to be trusted. Nothing was proposed.
	ErrFenced = errors.New("this member is fenced")
	// ErrLevelTooLow means that a command belongs to a level that the cluster has not reached.
	ErrLevelTooLow = errors.New("the cluster's level is too low")
)

// Streams that require a leader end after this many election timeouts without one, as in etcd.
const leaderlessTimeouts = 3

// Store is the part of a member's storage that the core reads.
type Store interface {
	Raft() raft.Storage
	View() *state.View
	// Unconfirmed names a state that was copied from another member and has not been confirmed, or is zero.
	Unverified() (generation uint64)
}

// Config describes one start of one member.
type Config struct {
	Self *command.MemberPublish
	// Origin is random for each start.
	Origin             uint64
	Version            string
	MinLevel, MaxLevel command.Level

	Heartbeat, ElectionTimeout time.Duration
	QuotaBytes                 int64
	StrictReconfig             bool
	// IndexLimit is the View.IndexBytes at which this member raises NOSPACE. Zero means none.
	IndexLimit int64
	// ScrubInterval is how often the whole state is hashed and compared. Zero means never.
	ScrubInterval time.Duration
	// Fenced is the verdict that an earlier start saved, if any.
	Fenced *Verdict
	// History is how the data directory came about, which stands in until the state has a history. It may be nil.
	History *command.History
	// Committed is an index that the cluster is known to have committed, from its backups.
	Committed uint64
	// Duties run beside the ones that every member has.
	Duties []Duty

	Store  Store
	Logger *slog.Logger
}

// Output is what must happen next. It is valid until the next Drain, and the work that it names until that is done.
type Output struct {
	// Messages go to peers. For a MsgSnap the driver streams a snapshot, and calls SnapshotSent.
	Messages []*raftpb.Message
	Notes    []Letter
	// Append goes to the log, and is followed by Appended.
	Append []*raftpb.Message
	// Apply goes to the state, and is followed by Applied.
	Apply []*raftpb.Entry
	// Scrub is to be hashed and released, and is followed by Scrubbed.
	Scrub *state.View
	// Fence is to be saved, and passed as Config.Fenced to later starts.
	Fence *Verdict
	// Confirm, unless zero, is a generation that the Store is to call unconfirmed no more.
	Confirm uint64
}

// Status is where a member stands.
type Status struct {
	replica.Status
	Learner bool
	// Ready is true once the member has reached a quorum, caught up, and told the cluster its name.
	Ready bool
	// Leaderless is true after three election timeouts with no leader.
	Leaderless bool
	// Fenced and Halted say why the member serves no more, and are empty while it does.
	Fenced, Halted string
}

// Core is a replica and the duties around it.
type Core struct {
	cfg     Config
	id      uint64
	replica *replica.Replica
	// view is the state as of the last Applied or installed snapshot.
	view *state.View

	now, nextTick time.Time
	// seen is the replica's status when the duties last looked, and leaderSeenAt when it last had a leader.
	seen         replica.Status
	leaderSeenAt time.Time
	// again is set when a duty has given the replica more to do.
	again          bool
	fenced, halted string
	leaving        bool

	roster    roster
	failover  failover
	guard     rollbackGuard
	handover  *handover
	outrun    outrun
	leases    leaseKeeper
	asker     leaseAsker
	agreement agreement
	scrub     scrubSchedule
	reserve   reserve
	startup   startup
	duties    []*runningDuty

	// catchingUp holds, for each peer that was sent a snapshot, the index from which it needs the log.
	catchingUp map[uint64]uint64

	// out is being filled, and drained was last returned. They trade buffers.
	out, drained Output
}

// New returns the core of a member that starts now.
func New(cfg Config, now time.Time) (*Core, error) {
	c := &Core{
		cfg:          cfg,
		id:           cfg.Self.GetId(),
		view:         cfg.Store.View(),
		now:          now,
		nextTick:     now,
		leaderSeenAt: now,
		roster:       roster{},
		guard:        rollbackGuard{committed: cfg.Committed, history: cfg.History.GetId(), heard: map[uint64]bool{}, listenUntil: now.Add(listenHeartbeats * cfg.Heartbeat)},
		reserve:      reserve{indexLimit: cfg.IndexLimit, log: cfg.Logger},
		catchingUp:   map[uint64]uint64{},
		scrub:        newScrubSchedule(cfg.ScrubInterval, now),
	}
	var err error
	c.replica, err = replica.New(replica.Config{
		ID:            c.id,
		Origin:        cfg.Origin,
		ElectionTicks: int(cfg.ElectionTimeout / cfg.Heartbeat),
		QuotaBytes:    cfg.QuotaBytes,
		Log:           cfg.Store.Raft(),
		Applied:       c.view.Index(),
		AppliedTerm:   c.view.Term(),
		Now:           func() time.Time { return c.now },
		Level:         func() command.Level { return c.view.Cluster().Level() },
		Vet:           c.vetChange,
		Refuse:        c.sendRefusal,
		Logger:        cfg.Logger,
	})
	if err != nil {
		c.view.Release()
		return nil, err
	}
	always := []Duty{publisher{cfg.Self}, historian{cfg.Origin}, &c.agreement, &c.reserve, &quotaRelief{quota: cfg.QuotaBytes}}
	for _, d := range append(always, cfg.Duties...) {
		c.duties = append(c.duties, &runningDuty{duty: d})
	}
	c.roster.setLink(c.id, true, now)
	c.adoptState()
	if cfg.Fenced != nil {
		c.standDown(*cfg.Fenced)
	}
	c.hurryElection(raft.None)
	return c, nil
}

// Close ends every wait with err, or with ErrOutcomeUnknown if its command was sent, and lets go of the state.
func (c *Core) Close(err error) {
	c.failWaiting(err)
	c.endHandover(err)
	c.view.Release()
}

func (c *Core) failWaiting(err error) {
	c.replica.FailWaiting(err)
	c.asker.fail(err)
}

// Status returns where the member stood at the last Drain.
func (c *Core) Status() Status {
	self, _ := c.view.Cluster().Member(c.id)
	return Status{
		Status:     c.seen,
		Learner:    self.Learner,
		Ready:      c.startup.ready,
		Leaderless: c.seen.Leader == raft.None && c.now.Sub(c.leaderSeenAt) >= leaderlessTimeouts*c.cfg.ElectionTimeout,
		Fenced:     c.fenced,
		Halted:     c.halted,
	}
}

// Pending returns the number of proposals that wait for their result.
func (c *Core) Pending() int { return c.replica.Pending() }

func (c *Core) fit() bool { return c.fenced == "" && c.halted == "" }

func (c *Core) leading() bool { return c.seen.Leading && c.fit() }

// NextWake returns the time at which Advance is due, should no input come first.
func (c *Core) NextWake() time.Time {
	if f := &c.failover; f.active && f.next.Before(c.nextTick) {
		return f.next
	}
	return c.nextTick
}

// Advance moves the clock, and does what has come due. Ticks missed in a pause are not made up.
func (c *Core) Advance(now time.Time) {
	if now.After(c.now) {
		// Nobody could renew a lease here during a pause, so a pause counts for one election timeout at most.
		c.leases.clock += min(now.Sub(c.now), c.cfg.ElectionTimeout)
		c.now = now
	}
	if !c.now.Before(c.nextTick) {
		if c.nextTick = c.nextTick.Add(c.cfg.Heartbeat); !c.nextTick.After(c.now) {
			c.nextTick = c.now.Add(c.cfg.Heartbeat)
		}
		c.tick()
	}
}

func (c *Core) tick() {
	c.renewView()
	c.replica.Tick(c.mayStand())
	c.warnOfRollback()
	c.asker.tick()
	c.leases.due = true
	o := c.Outlook()
	c.judge(o)
	c.confirmCopy(o)
	c.runDuties(o)
	c.yieldIfUnfit(o)
	c.followCatchUp(o)
	c.scrubIfIdle()
	c.sendReports(o)
}

// Drain returns what must happen next.
func (c *Core) Drain() *Output {
	for c.again = true; c.again; {
		c.again = false
		c.send(c.replica.Flush())
		c.observe()
		c.campaignIfDue()
		c.keepLeases()
		c.askAboutLeases()
		c.continueHandover()
		c.checkReady()
	}
	c.out.Append = c.replica.NextAppend()
	c.out.Apply = c.replica.NextApply(c.upToScrubPoint)
	clear(c.drained.Messages)
	clear(c.drained.Notes)
	c.drained, c.out = c.out, Output{Messages: c.drained.Messages[:0], Notes: c.drained.Notes[:0]}
	return &c.drained
}

func (c *Core) send(messages []*raftpb.Message) {
	for _, m := range messages {
		if m.GetType() != raftpb.MsgSnap || c.beginSnapshot(m) {
			c.out.Messages = append(c.out.Messages, m)
		}
	}
}

func (c *Core) observe() {
	before := c.seen
	c.seen = c.replica.Status()
	if c.seen.Leader != raft.None {
		c.leaderSeenAt = c.now
	}
	if c.seen.Leader != before.Leader || c.seen.Term != before.Term {
		c.asker.askAllAgain()
	}
	if c.seen.Leader != before.Leader || c.seen.Leading != before.Leading {
		c.runDuties(c.Outlook()) // so that a start or a new leader does not wait for a tick
	}
}

// Propose is the one gate to the log.
func (c *Core) Propose(p *replica.Proposal) {
	switch level := c.view.Cluster().Level(); {
	case c.fenced != "":
		p.Done(state.Result{Err: ErrFenced})
	case p.Level() > max(level, command.MinLevel):
		p.Done(state.Result{Err: fmt.Errorf("%w: this needs level %d, and the cluster is at %d; see `quoin upgrade status`",
			ErrLevelTooLow, p.Level(), level)})
	default:
		c.replica.Propose(p)
		c.again = true
	}
}

// decide proposes a command of the member's own. A leader's takes effect in its term or never.
func (c *Core) decide(cmd *command.Command, done func(error)) *replica.Proposal {
	cmd.Caller = command.Internal()
	p, err := replica.NewProposal(cmd)
	if err != nil {
		done(err)
		return &replica.Proposal{}
	}
	if c.seen.Role == raft.StateLeader {
		p.Term = c.seen.Term
	}
	p.Done = func(result state.Result) { done(result.Err) }
	c.Propose(p)
	return p
}

// Read waits until the state holds every write that was acknowledged before this call.
func (c *Core) Read(rd *replica.Read) {
	if c.fenced != "" {
		rd.Done(ErrFenced)
		return
	}
	c.replica.Read(rd)
	c.again = true
}

// Current reports whether the state may be read with no call of Read. It is no input, and needs no Drain.
func (c *Core) Current() bool { return c.fenced == "" && c.replica.Current() }

// Step takes any Raft message from a peer but a MsgSnap. An error must stop the member.
func (c *Core) Step(m *raftpb.Message) error { return c.replica.Step(m) }

// Appended says that the last Output.Append is durable.
func (c *Core) Appended() {
	if c.replica.Installing() {
		c.refreshView()
		c.adoptState()
	}
	c.send(c.replica.Appended())
}

// Applied takes what the storage returned for the last Output.Apply. An error must stop the member.
func (c *Core) Applied(applied state.Applied, err error) error {
	if unreadable := (*command.UnreadableError)(nil); err != nil && !errors.As(err, &unreadable) {
		return err
	}
	c.refreshView()
	for i := range applied.Entries {
		c.agreement.digests.record(applied.Entries[i].Index, applied.Entries[i].Digest)
	}
	c.leases.follow(applied.Leases)
	c.replica.Applied(applied.Entries)
	if err != nil {
		c.halted = fmt.Sprintf("apply has stopped at index %d: %v", c.view.Index()+1, err)
		c.asker.fail(replica.ErrHalted)
	}
	return nil
}

// renewView trades the view for a newer one of the same state. An idle member applies nothing, and its old view would
// keep compacted history, and the files that hold it, for ever.
func (c *Core) renewView() {
	view := c.cfg.Store.View()
	if view.Index() == c.view.Index() { // else an apply or a snapshot is yet to be reported
		view, c.view = c.view, view
	}
	view.Release()
}

func (c *Core) refreshView() {
	c.view.Release()
	c.view = c.cfg.Store.View()
}
