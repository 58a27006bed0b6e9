package replica

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/state/command"
)

func (c *testCluster) wantEnded(call *call, want error) {
	c.t.Helper()
	if len(call.results) != 1 || !errors.Is(call.results[0].Err, want) {
		c.t.Fatalf("results = %v, want one with error %v", call.results, want)
	}
}

func (c *testCluster) wantWaiting(call *call) {
	c.t.Helper()
	if len(call.results) != 0 {
		c.t.Fatalf("results = %v, want none yet", call.results)
	}
}

func (c *testCluster) wantKeys(want ...string) {
	c.t.Helper()
	for i, n := range c.nodes {
		if !slices.Equal(n.keys, want) {
			c.t.Fatalf("member %d applied %q, want %q", i+1, n.keys, want)
		}
	}
}

func TestWaitingProposalsShareAnEntryAndKeepTheirOwnResults(t *testing.T) {
	c := newTestCluster(t, 3)
	var calls []*call
	for i := range 100 {
		calls = append(calls, c.propose(2, 0, put(fmt.Sprint(i))))
	}
	c.settle()
	for i, call := range calls {
		c.wantEnded(call, nil)
		if key := call.results[0].Response.(*pb.PutRequest).GetKey(); string(key) != fmt.Sprint(i) {
			t.Fatalf("proposal %d got the result of %s", i, key)
		}
	}
	if got := c.node(1).entries; got != 1 {
		t.Errorf("100 proposals took %d entries, want 1", got)
	}
}

func TestAWriteRidesThroughAnElectionOnce(t *testing.T) {
	for name, lost := range map[string]func(*raftpb.Message) bool{
		"lost on the way to the leader": func(m *raftpb.Message) bool { return m.GetType() == raftpb.MsgProp },
		"only in the leader's log":      func(m *raftpb.Message) bool { return m.GetType() == raftpb.MsgApp },
		"replicated, but not committed": func(m *raftpb.Message) bool { return m.GetType() == raftpb.MsgAppResp },
	} {
		t.Run(name, func(t *testing.T) {
			c := newTestCluster(t, 3)
			c.drop = lost
			write := c.propose(3, 0, put("a"))
			c.settle()
			c.wantWaiting(write)

			c.isolate(1)
			c.elect(2)
			c.wantEnded(write, nil)
			c.heal(2)
			c.wantKeys("a")
		})
	}
}

func TestALateProposalFromAnOldTermIsNotAppliedAgain(t *testing.T) {
	c := newTestCluster(t, 3)
	var late *raftpb.Message
	c.drop = func(m *raftpb.Message) bool {
		if m.GetType() == raftpb.MsgProp {
			late = m
		}
		return true
	}
	write := c.propose(3, 0, put("a"))
	c.settle()
	c.isolate(1)
	c.elect(2)
	c.heal(2)
	c.check(c.node(2).Step(late))
	c.settle()
	c.wantEnded(write, nil)
	c.wantKeys("a")
}

func TestNeitherALeadersDecisionNorACancelledWriteIsSentAgain(t *testing.T) {
	c := newTestCluster(t, 3)
	c.isolate(1)
	decision := c.propose(1, c.node(1).Status().Term, put("expiry"))
	abandoned := c.propose(1, 0, put("abandoned"))
	kept := c.propose(1, 0, put("kept"))
	c.settle()
	abandoned.Cancel()
	c.elect(2)
	c.heal(2)
	c.wantEnded(decision, ErrNotLeader)
	c.wantWaiting(abandoned)
	c.wantEnded(kept, nil)
	c.wantKeys("kept")
}

func TestAWriteThatASnapshotMayHoldHasAnUnknownOutcome(t *testing.T) {
	c := newTestCluster(t, 3)
	c.drop = func(m *raftpb.Message) bool { return m.GetTo() == 3 }
	write := c.propose(3, 0, put("a"))
	c.settle()
	leader := c.node(1)
	_, err := leader.log.CreateSnapshot(leader.Status().Applied, &raftpb.ConfState{Voters: []uint64{1, 2, 3}}, nil)
	c.check(err)
	c.check(leader.log.Compact(leader.Status().Applied))
	c.heal(1)
	c.wantEnded(write, ErrOutcomeUnknown)
	if !slices.Equal(leader.keys, []string{"a"}) {
		t.Errorf("the leader applied %q, want the write once", leader.keys)
	}
}

func TestNothingIsAcknowledgedBeforeAQuorumHasItOnDisk(t *testing.T) {
	c := newTestCluster(t, 3)
	c.node(2).slowDisk, c.node(3).slowDisk = true, true
	write := c.propose(1, 0, put("a"))
	c.settle()
	c.heal(1)
	c.wantWaiting(write)
	c.node(3).slowDisk = false
	c.settle()
	c.wantEnded(write, nil)
}

func TestADeposedLeaderReadsOnlyAfterCatchingUp(t *testing.T) {
	c := newTestCluster(t, 3)
	c.isolate(1)
	c.elect(2)
	c.propose(2, 0, put("a"))
	c.settle()
	var seen []string
	c.node(1).Read(&Read{Done: func(err error) {
		c.check(err)
		seen = append([]string{"read"}, c.node(1).keys...)
	}})
	c.settle()
	c.heal(2)
	if !slices.Equal(seen, []string{"read", "a"}) {
		t.Errorf("the read saw %q, want the new leader's write", seen)
	}
}

func TestALostReadIsAskedAgain(t *testing.T) {
	c := newTestCluster(t, 3)
	c.isolate(2)
	read := c.read(2)
	c.settle()
	c.heal(1)
	c.wantWaiting(read)
	for range readRetryTicks {
		c.node(2).Tick(true)
	}
	c.settle()
	c.wantEnded(read, nil)
}

func TestAProposalSurvivesAHandOverThatFails(t *testing.T) {
	c := newTestCluster(t, 3)
	c.isolate(3)
	c.node(1).TransferLeadership(3)
	local, forwarded := c.propose(1, 0, put("local")), c.propose(2, 0, put("forwarded"))
	c.settle()
	c.wantWaiting(forwarded)
	for range 10 {
		c.node(1).Tick(true)
		c.settle()
	}
	c.wantEnded(local, nil)
	c.wantEnded(forwarded, nil)
}

func addLearner(id uint64) *command.Command {
	return &command.Command{Op: &command.Command_MemberChange{MemberChange: &command.MemberChange{Kind: command.MemberChange_ADD_LEARNER, Id: id}}}
}

func TestAChangeAppliedLateDoesNotUndoASnapshotsMembership(t *testing.T) {
	c := newTestCluster(t, 3)
	slow := c.node(3)
	slow.slowApply = true
	c.propose(1, 0, addLearner(4))
	c.settle()

	c.isolate(3)
	term, voters := slow.Status().Term, []uint64{1, 2, 3, 4}
	c.check(slow.Step(&raftpb.Message{
		Type: raftpb.MsgSnap.Enum(), From: new(uint64(1)), To: new(uint64(3)), Term: &term,
		Snapshot: &raftpb.Snapshot{Metadata: &raftpb.SnapshotMetadata{Index: new(uint64(50)), Term: &term, ConfState: &raftpb.ConfState{Voters: voters}}},
	}))
	slow.slowApply = false
	c.settle()
	if got := slow.node.Status().Config.Voters[0].Slice(); slow.Status().Applied != 50 || !slices.Equal(got, voters) {
		t.Errorf("at index %d Raft counts the voters %v, want the snapshot's %v", slow.Status().Applied, got, voters)
	}
}

func TestAStuckDiskQueuesABoundedAmountAndCatchesUp(t *testing.T) {
	c := newTestCluster(t, 3)
	stuck := c.node(3)
	stuck.slowDisk = true
	c.propose(1, 0, put("a"))
	for range 2 * maxQueuedAppends {
		c.read(1)
		c.settle()
	}
	if queued := len(stuck.disk.queued); queued > maxQueuedAppends {
		t.Errorf("%d writes wait, want at most %d", queued, maxQueuedAppends)
	}
	c.propose(1, 0, put("b"))
	c.settle()
	stuck.slowDisk = false
	c.settle()
	c.heal(1)
	c.wantKeys("a", "b")
}

func TestMembershipChangesAreVettedOneAtATime(t *testing.T) {
	c := newTestCluster(t, 3)
	errSecond := errors.New("one was enough")
	c.node(1).vet = func(*command.MemberChange) error {
		if c.node(1).entries > 0 {
			return errSecond
		}
		return nil
	}
	first, second := c.propose(2, 0, addLearner(4)), c.propose(3, 0, addLearner(5))
	c.settle()
	c.wantEnded(first, nil)
	c.wantEnded(second, errSecond)
}

func TestAHaltedReplicaRefusesCallsAndStillMakesAQuorum(t *testing.T) {
	c := newTestCluster(t, 2)
	c.node(2).unreadable = "new"
	c.propose(1, 0, put("old"))
	c.settle()
	c.propose(1, 0, put("new"))
	c.settle()
	later := c.propose(1, 0, put("later"))
	c.settle()
	c.wantEnded(later, nil)
	c.wantEnded(c.propose(2, 0, put("refused")), ErrHalted)
	c.wantEnded(c.read(2), ErrHalted)
	if !slices.Equal(c.node(2).keys, []string{"old"}) {
		t.Errorf("the halted member applied %q, want only what came before", c.node(2).keys)
	}
}

func TestAHeartbeatBeyondTheLogCommitsNothingAndIsRejected(t *testing.T) {
	n := newTestCluster(t, 3).node(2)
	before := n.Status()
	heartbeat := &raftpb.Message{Type: raftpb.MsgHeartbeat.Enum(), From: new(uint64(1)), Term: new(before.Term), Commit: new(uint64(99))}
	err := n.Step(heartbeat)
	if sent := n.Flush(); err != nil || n.Status() != before || !sent[0].GetReject() || sent[0].GetRejectHint() != before.Commit {
		t.Errorf("Step = %v, the status is %+v, and it sends %v", err, n.Status(), sent)
	}
}

func TestAFullQueueRefusesUntilItsCallersLeave(t *testing.T) {
	c := newTestCluster(t, 3)
	n := c.node(2)
	n.SetReachable(1, false)
	waiting := &Proposal{data: make([]byte, maxQueuedBytes)}
	n.Propose(waiting)
	c.wantEnded(c.propose(2, 0, put("refused")), ErrOverloaded)
	waiting.Cancel()
	n.Tick(true)
	write := c.propose(2, 0, put("a"))
	c.settle()
	c.wantWaiting(write)
	n.SetReachable(1, true)
	c.settle()
	c.wantEnded(write, nil)
}

// A leader encodes each entry in the same buffer, which is sound only while Raft copies what it is given.
func TestALeadersNextEntryDoesNotOverwriteItsLast(t *testing.T) {
	c := newTestCluster(t, 3)
	first, second := put("a"), put("b")
	for _, cmd := range []*command.Command{first, second} {
		cmd.GetPut().Value = make([]byte, entryBytes) // so that each is an entry of its own
		c.propose(1, 0, cmd)
	}
	c.settle()
	c.wantKeys("a", "b")
}

func TestACommandThatNoFrameCouldCarryIsRefused(t *testing.T) {
	put := &pb.PutRequest{Key: []byte("k"), Value: make([]byte, maxCommandBytes)}
	if _, err := NewProposal(&command.Command{Op: &command.Command_Put{Put: put}}); !errors.Is(err, ErrTooLarge) {
		t.Errorf("got %v", err)
	}
	if spare := maxCommandBytes - config.MaxRequestLimit; spare < 1<<20 {
		t.Errorf("the largest request leaves %d bytes for the rest of its command", spare)
	}
}

// count has the cluster count the messages that it delivers, by type.
func (c *testCluster) count() map[raftpb.MessageType]int {
	sent := map[raftpb.MessageType]int{}
	c.drop = func(m *raftpb.Message) bool { sent[m.GetType()]++; return false }
	return sent
}

func TestAFollowersReadNeedsHeartbeatsOnlyIfItAndTheLeaderAreNoQuorum(t *testing.T) {
	for size, heartbeats := range map[int]int{2: 0, 3: 0, 4: 3, 5: 4} {
		c := newTestCluster(t, size)
		sent, read := c.count(), c.read(2)
		c.settle()
		if c.wantEnded(read, nil); sent[raftpb.MsgHeartbeat] != heartbeats {
			t.Errorf("with %d voters a read took %d heartbeats, want %d", size, sent[raftpb.MsgHeartbeat], heartbeats)
		}
	}
}

func TestADeposedLeaderDoesNotAnswerAFollowerOfALaterTerm(t *testing.T) {
	c := newTestCluster(t, 3)
	c.isolate(1)
	c.elect(2)
	c.read(3)
	var question *raftpb.Message
	for _, m := range c.node(3).Flush() {
		question = m
	}
	question.To = new(uint64(1))
	c.check(c.node(1).Step(question))
	for _, m := range c.node(1).Flush() {
		if m.GetType() == raftpb.MsgReadIndexResp {
			t.Fatalf("the leader of term %d answered %v", m.GetTerm(), question)
		}
	}
}

func TestACommitIsNotAcknowledgedYetALostAcknowledgementIsMadeGood(t *testing.T) {
	c := newTestCluster(t, 3)
	sent := c.count()
	c.propose(1, 0, put("a"))
	c.settle()
	if c.wantKeys("a"); sent[raftpb.MsgAppResp] != 2 {
		t.Errorf("one write took %d acknowledgements, want 2", sent[raftpb.MsgAppResp])
	}

	c.drop = func(m *raftpb.Message) bool { return m.GetFrom() == 3 }
	c.propose(1, 0, put("b"))
	c.settle()
	c.heal(1)
	c.node(1).Progress(func(member, match uint64) {
		if commit := c.node(1).Status().Commit; match != commit {
			t.Errorf("member %d is known to hold %d entries of %d", member, match, commit)
		}
	})
}

func TestOnlyALeaderThatLacksCommittedEntriesIsContradicted(t *testing.T) {
	c := newTestCluster(t, 3)
	c.propose(1, 0, put("a"))
	c.settle()
	n := c.node(2)
	commit, term := n.Status().Commit, n.Status().Term
	for name, probe := range map[string]struct {
		term, index, logTerm uint64
		want                 bool
	}{
		"this leader":                         {term, commit, term, false},
		"the next leader":                     {term + 1, commit, term, false},
		"the next, further back":              {term + 1, 1, 1, false},
		"the next, past the commit":           {term + 1, commit + 1, term + 1, false},
		"a deposed leader":                    {term - 1, commit, term - 1, false},
		"its own entry at the commit":         {term + 1, commit, term + 1, true},
		"its own entry before the commit":     {term + 1, commit - 1, term + 1, true},
		"an entry that is older than the one": {term + 1, commit, term - 1, true},
	} {
		m := &raftpb.Message{Type: raftpb.MsgApp.Enum(), Term: &probe.term, Index: &probe.index, LogTerm: &probe.logTerm}
		if n.Contradicts(m) != probe.want {
			t.Errorf("%s: want %v", name, probe.want)
		}
	}
}
