// Package replica is the consensus core: a raft.RawNode, the proposals that wait on it, and linearizable reads.
//
// It promises:
//
//  1. A proposal takes effect at most once. After a change of leader it is proposed again only if it cannot have.
//  2. A read is done once the applied state has every write that was acknowledged before it began.
//  3. No vote and no acknowledgement leaves before what it speaks of is durable.
//
// It does no I/O, except that Raft reads Config.Log, and it is not safe for concurrent use. Its owner feeds it messages,
// ticks and finished disk work, and after each input takes what must happen next from Flush, NextAppend and NextApply.
// At most one append and one apply are in progress, so whatever arrives meanwhile forms the next batch.
//
// Callbacks run inside the call that finishes their request. They may queue proposals and reads, and must not block.
package replica

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// The ways in which a proposal or a read fails before it has a result of its own.
var (
	// ErrOverloaded means that too much is waiting already. Nothing was proposed.
	ErrOverloaded = errors.New("too many requests are waiting")
	// ErrNotLeader means that a leader's own decision lost its term, and had no effect.
	ErrNotLeader = errors.New("this member is not the leader")
	// ErrOutcomeUnknown means that the command may or may not have taken effect.
	ErrOutcomeUnknown = errors.New("the outcome of the request is unknown")
	// ErrHalted means that this member has met an entry that it cannot read. Nothing was proposed.
	ErrHalted = errors.New("this member has stopped applying the log")
	// ErrLostLog means that the leader knows of entries which this member acknowledged, and its log has never had any.
	ErrLostLog = errors.New("this member's log lacks entries that it once acknowledged")
	// ErrLeaderLacks means that the leader was elected by members that had forgotten committed entries.
	ErrLeaderLacks = errors.New("this member holds committed writes that the leader lacks")
)

const (
	maxMessageBytes     = 1 << 20
	maxInflightMessages = 512
	maxInflightBytes    = 16 << 20
	maxApplyingBytes    = 16 << 20
	// The leader drops proposals past this. Each member sends at most maxSentBytes, so it takes several at their limit.
	maxUncommittedBytes = 512 << 20
)

// Config describes one start of one member.
type Config struct {
	ID uint64
	// Origin is random for each start, which keeps the names of proposals and reads unique across restarts.
	Origin uint64
	// ElectionTicks is ElectionTimeout in heartbeats.
	ElectionTicks   int
	ElectionTimeout time.Duration
	// QuotaBytes travels in each entry. At level 0 it cannot, and EtcdQuotaBytes is applied before proposing.
	QuotaBytes, EtcdQuotaBytes int64

	Log raft.Storage
	// Applied and AppliedTerm name the last entry in the state.
	Applied, AppliedTerm uint64

	// KnownLoss reports whether the log is known to have lost entries.
	KnownLoss func() bool
	// Now returns the time of the input in hand.
	Now func() time.Time
	// Level returns the cluster's level in the applied state.
	Level func() command.Level
	// State returns the applied state. It is asked only at level 0.
	State func() *state.View
	// CheckChange is asked on the leader when a membership change has its turn.
	CheckChange func(*command.MemberChange) error
	// Refuse carries the refusal of an entry to another member, which passes it to Refused.
	Refuse func(proposer command.Header, err error)

	Logger *slog.Logger
}

// Replica is one member's part in consensus.
type Replica struct {
	cfg  Config
	node *raft.RawNode

	role                 raft.StateType
	leader, term, commit uint64
	applied, appliedTerm uint64
	unreachable          map[uint64]bool
	ineligible           bool // to lead: see RefuseLeadership
	halted               bool
	// doubtedSince is when heartbeats began to commit what the log may not hold, or zero.
	doubtedSince time.Time
	// learnedCommit is true once LearnCommit has taken a commit index.
	learnedCommit bool
	// silentTicks counts those without a campaign since the leader was last heard.
	silentTicks int

	proposals proposals
	changes   changes
	reads     reads
	disk      disk
	acks      acks
	window    window
	backlogs  backlogs
	// replies are those that Raft did not make. They leave with the next Flush.
	replies []*raftpb.Message
	outbox  []*raftpb.Message
}

// New returns the replica for a log and the state applied from it.
func New(cfg Config) (*Replica, error) {
	hard, _, err := cfg.Log.InitialState()
	if err != nil {
		return nil, fmt.Errorf("read the Raft state: %w", err)
	}
	r := &Replica{
		cfg:         cfg,
		term:        hard.GetTerm(),
		commit:      hard.GetCommit(),
		applied:     cfg.Applied,
		appliedTerm: cfg.AppliedTerm,
		unreachable: map[uint64]bool{},
		disk:        disk{term: hard.GetTerm(), vote: hard.GetVote()},
	}
	r.node, err = raft.NewRawNode(&raft.Config{
		ID:                        cfg.ID,
		ElectionTick:              cfg.ElectionTicks,
		HeartbeatTick:             1,
		Storage:                   storage{cfg.Log, &r.applied},
		Applied:                   cfg.Applied,
		AsyncStorageWrites:        true,
		MaxSizePerMsg:             maxMessageBytes,
		MaxInflightMsgs:           maxInflightMessages,
		MaxInflightBytes:          maxInflightBytes,
		MaxCommittedSizePerReady:  maxApplyingBytes,
		MaxUncommittedEntriesSize: maxUncommittedBytes,
		CheckQuorum:               true,
		PreVote:                   true,
		StepDownOnRemoval:         true,
		Logger:                    raftLogger{cfg.Logger},
	})
	if err != nil {
		return nil, fmt.Errorf("start Raft: %w", err)
	}
	return r, nil
}

// Status describes a replica as of its last Flush.
type Status struct {
	Role                          raft.StateType
	Leader, Term, Commit, Applied uint64
	// Leading is true on a leader that has applied an entry of its own term, and so every earlier one.
	Leading bool
}

// Status returns the replica's role and indexes.
func (r *Replica) Status() Status {
	return Status{Role: r.role, Leader: r.leader, Term: r.term, Commit: r.commit, Applied: r.applied, Leading: r.leading()}
}

func (r *Replica) leading() bool { return r.role == raft.StateLeader && r.appliedTerm == r.term }

// Step takes a message from a peer. Its errors, ErrLostLog and ErrLeaderLacks, must stop the member.
func (r *Replica) Step(m *raftpb.Message) error {
	if kind := m.GetType(); (kind == raftpb.MsgHeartbeat || kind == raftpb.MsgApp || kind == raftpb.MsgSnap) && m.GetTerm() >= r.term {
		r.silentTicks = 0
	}
	if kind := m.GetType(); (kind == raftpb.MsgApp || kind == raftpb.MsgSnap || kind == raftpb.MsgReadIndexResp) && r.Contradicts(m) {
		return ErrLeaderLacks
	}
	switch m.GetType() {
	case raftpb.MsgProp:
		r.stepProposal(m)
		return nil
	case raftpb.MsgApp:
		if len(r.disk.queued) >= maxQueuedAppends {
			return nil
		}
		r.acks.expect(m, r.commit)
	case raftpb.MsgReadIndex:
		r.stepReadIndex(m)
		return nil
	case raftpb.MsgTimeoutNow:
		if r.ineligible {
			return nil
		}
	case raftpb.MsgSnap:
		// A snapshot is taken after Raft asks for it, by when its sender may have moved on to a later term.
		if meta := m.GetSnapshot().GetMetadata(); meta.GetConfState() == nil || meta.GetTerm() > m.GetTerm() {
			return nil
		}
	case raftpb.MsgHeartbeat:
		if err := r.checkHeartbeat(m); err != nil {
			return err
		}
	case raftpb.MsgAppResp:
		if m.GetReject() {
			r.checkRejection(m)
		} else if r.role == raft.StateLeader && m.GetIndex() > r.disk.last {
			return nil // its log is not this one, and must count toward no commit: see Contradicts
		}
	case raftpb.MsgHeartbeatResp:
		if n := len(m.GetContext()); n != 0 && n < 8 {
			return nil // raft would read past its end
		}
	}
	r.step(m)
	return nil
}

// Lacks reports whether the log ends before index.
func (r *Replica) Lacks(index uint64) bool {
	if index <= r.commit {
		return false
	}
	last, err := r.cfg.Log.LastIndex()
	return err == nil && index > last
}

// holds reports whether the log has an entry of that term at index.
func (r *Replica) holds(index, term uint64) bool {
	own, err := r.cfg.Log.Term(index)
	return err == nil && own == term
}

// progressOf returns what a leader knows of a member's log, if it knows the member.
func (r *Replica) progressOf(member uint64) (progress tracker.Progress, known bool) {
	r.node.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		if id == member {
			progress, known = p, true
		}
	})
	return progress, known
}

func (r *Replica) step(m *raftpb.Message) {
	// Raft refuses only messages that it has no use for, such as a reply from a removed member.
	if err := r.node.Step(m); err != nil {
		r.cfg.Logger.Debug("dropped a Raft message", "type", m.GetType(), "error", err)
	}
}

// Tick advances Raft's clock by one heartbeat. Unless mayCampaign, no campaign comes of it.
func (r *Replica) Tick(mayCampaign bool) {
	if r.ineligible || !mayCampaign && r.role != raft.StateLeader {
		// No heartbeat and no campaign, but time passes, so that it votes for the next leader.
		r.node.TickQuiesced()
		// Raft drops a silent leader only to campaign.
		if r.silentTicks++; r.silentTicks > r.cfg.ElectionTicks {
			r.ForgetLeader()
		}
	} else {
		r.node.Tick()
	}
	r.proposals.tick()
	r.reads.tick()
	r.disk.tick()
	r.window.ticks++
	r.tickBacklogs()
}

// Flush hands waiting proposals and reads to Raft, and returns the messages to send. They are valid until the next call.
func (r *Replica) Flush() []*raftpb.Message {
	clear(r.outbox)
	r.outbox = append(r.outbox[:0], r.replies...)
	r.replies = slices.Delete(r.replies, 0, len(r.replies))
	r.takeReady()
	for {
		r.followLinks()
		r.sendProposals()
		r.admitChange()
		r.sendReads()
		if !r.takeReady() {
			r.outbox, r.replies = append(r.outbox, r.replies...), r.replies[:0]
			return r.outbox
		}
	}
}

// takeReady sorts all of Raft's pending output, and reports whether there was any.
func (r *Replica) takeReady() bool {
	found := false
	for r.node.HasReady() {
		found = true
		ready := r.node.Ready()
		if ready.SoftState != nil {
			r.role, r.leader = ready.RaftState, ready.Lead
		}
		if !raft.IsEmptyHardState(ready.HardState) {
			r.term, r.commit = ready.GetTerm(), ready.GetCommit()
		}
		for _, m := range ready.Messages {
			switch m.GetTo() {
			case raft.LocalAppendThread:
				r.window.appended(m.GetEntries())
				r.queueAppend(m)
			case placeholder:
			case raft.LocalApplyThread:
				r.disk.committed = append(r.disk.committed, m.GetEntries()...)
			default:
				if m.GetType() == raftpb.MsgReadIndex {
					m.Term = new(r.term) // see stepReadIndex
				}
				if m.GetType() != raftpb.MsgApp {
					r.outbox = append(r.outbox, m)
				} else if r.worthSending(m) {
					r.outbox = appendApp(r.outbox, m)
				}
			}
		}
		for _, read := range ready.ReadStates {
			r.reads.confirm(read, r.applied)
		}
	}
	return found
}

// SetReachable says whether messages get through to a peer. Proposals wait here while the leader is out of reach,
// since one that is lost on the way cannot be sent again in its term.
func (r *Replica) SetReachable(peer uint64, reachable bool) {
	if reachable {
		delete(r.unreachable, peer)
		return
	}
	r.unreachable[peer] = true
	r.node.ReportUnreachable(peer)
}

func (r *Replica) canReachLeader() bool { return r.leader != raft.None && !r.unreachable[r.leader] }

// SnapshotSent says how a snapshot's transfer ended.
func (r *Replica) SnapshotSent(peer uint64, ok bool) {
	status := raft.SnapshotFailure
	if ok {
		status = raft.SnapshotFinish
	}
	r.node.ReportSnapshot(peer, status)
}

// ForgetLeader lets this member vote at once, without waiting out the election timeout.
func (r *Replica) ForgetLeader() {
	_ = r.node.ForgetLeader() // never fails
}

// Campaign starts a pre-vote, and an election if that is won.
func (r *Replica) Campaign() {
	if !r.ineligible {
		_ = r.node.Campaign() // never fails
	}
}

// TransferLeadership starts a transfer, which Raft gives up after an election timeout.
func (r *Replica) TransferLeadership(to uint64) { r.node.TransferLeader(to) }

// RefuseLeadership makes this member ineligible to lead, until it restarts. It still keeps the log and votes.
func (r *Replica) RefuseLeadership() { r.ineligible = true }

// Progress calls fn with how much of the log each member holds, if this member leads.
func (r *Replica) Progress(fn func(member, match uint64)) {
	if r.role == raft.StateLeader {
		r.node.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) { fn(id, p.Match) })
	}
}
