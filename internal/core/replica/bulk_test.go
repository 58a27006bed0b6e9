package replica

import (
	"errors"
	"slices"
	"testing"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state/command"
)

func largePut(key string) *command.Command {
	cmd := put(key)
	cmd.GetPut().Value = make([]byte, minWindowBytes*3/4)
	return cmd
}

// slowLinks keeps the first member's bulk messages, until the test lets them through.
type slowLinks struct {
	*testCluster
	queued map[uint64][]*raftpb.Message
}

func (c *testCluster) slowLinks() *slowLinks {
	s := &slowLinks{c, map[uint64][]*raftpb.Message{}}
	c.drop = func(m *raftpb.Message) bool {
		waits := m.GetFrom() == 1 && Bulk(m)
		if waits {
			s.queued[m.GetTo()] = append(s.queued[m.GetTo()], proto.CloneOf(m))
		}
		return waits
	}
	return s
}

func (s *slowLinks) tick(n int) {
	for range n {
		s.node(1).Tick(true)
		s.settle()
	}
}

// deliver lets through what is queued for a member now.
func (s *slowLinks) deliver(to uint64) {
	queued := s.queued[to]
	s.queued[to] = nil
	for _, m := range queued {
		s.check(s.node(to).Step(m))
	}
	s.settle()
}

func (s *slowLinks) drain() {
	for len(s.queued[2])+len(s.queued[3]) > 0 {
		s.deliver(2)
		s.deliver(3)
	}
}

func (s *slowLinks) largeQueued(to uint64) int {
	return len(slices.DeleteFunc(slices.Clone(s.queued[to]), func(m *raftpb.Message) bool { return !large(m) }))
}

func TestSmallWritesAndDecisionsPassLargeOnesThatWaitForTheLink(t *testing.T) {
	s := newTestCluster(t, 3).slowLinks()
	s.propose(1, 0, largePut("first"))
	s.propose(1, 0, largePut("the leader's"))
	abandoned := s.propose(1, 0, largePut("abandoned"))
	s.propose(1, s.node(1).Status().Term, largePut("decision"))
	s.propose(2, 0, largePut("a follower's"))
	s.propose(2, 0, put("small"))
	s.tick(1)
	abandoned.Cancel()
	s.drain()
	if got, want := s.node(3).keys, []string{"first", "decision", "small", "the leader's", "a follower's"}; !slices.Equal(got, want) {
		t.Errorf("applied %q, want %q", got, want)
	}
}

func TestTheWindowFollowsTheRateOfCommits(t *testing.T) {
	s := newTestCluster(t, 3).slowLinks()
	for range 30 {
		s.propose(1, 0, largePut("a"))
	}
	s.settle()
	var sent []int
	for _, ticks := range []int{0, 0, 0, 30, 0} {
		sent = append(sent, s.largeQueued(2))
		s.tick(ticks)
		s.deliver(2)
	}
	if want := []int{1, 2, 4, 8, 1}; !slices.Equal(sent, want) {
		t.Errorf("the rounds had %v entries, want %v", sent, want)
	}
}

func TestWhatALeaderHeldBackIsProposedAgainOnce(t *testing.T) {
	s := newTestCluster(t, 3).slowLinks()
	s.propose(1, 0, largePut("a"))
	s.propose(1, 0, largePut("b"))
	s.propose(3, 0, largePut("c"))
	s.settle()
	s.isolate(1)
	s.elect(2)
	s.heal(2)
	if got := slices.Sorted(slices.Values(s.node(1).keys)); !slices.Equal(got, []string{"a", "b", "c"}) {
		t.Errorf("applied %q", got)
	}
}

func TestAReadDoesNotWaitForTheAppendThatTellsOfACommit(t *testing.T) {
	s := newTestCluster(t, 3).slowLinks()
	s.propose(1, 0, largePut("a"))
	s.settle()
	s.tick(2)
	s.deliver(2)
	read := s.read(2)
	if s.settle(); len(read.results) != 1 || len(s.node(2).keys) != 1 {
		t.Errorf("the read got %v, with %q applied", read.results, s.node(2).keys)
	}
}

func TestRepliesToHeartbeatsDoNotFillASlowLink(t *testing.T) {
	s := newTestCluster(t, 3).slowLinks()
	s.propose(1, 0, largePut("a"))
	s.settle()
	s.tick(2)
	s.node(1).SetReachable(3, false) // Raft now probes it
	s.node(1).SetReachable(3, true)
	before := len(s.queued[2])
	for range 50 {
		s.read(1)
		s.settle()
	}
	if added, copies := len(s.queued[2])-before, s.largeQueued(3); added > 0 || copies != 1 {
		t.Errorf("the reads queued %d appends for one member, and the other has %d copies of the entry coming", added, copies)
	}
	s.queued[3] = nil
	s.tick(1)
	if s.drain(); len(s.node(3).keys) != 1 {
		t.Error("the member that lost the entry has not caught up")
	}
}

func TestEntriesThatWouldTimeOutMakeWayForLaterOnes(t *testing.T) {
	s := newTestCluster(t, 3).slowLinks()
	sharing := func(key string) *command.Command {
		cmd := put(key)
		cmd.GetPut().Value = make([]byte, entryBytes/3)
		return cmd
	}
	s.propose(1, 0, largePut("first"))
	late := []*call{s.propose(1, 0, largePut("late")), s.propose(2, 0, sharing("late")), s.propose(2, 0, sharing("late"))}
	s.settle()
	later := s.node(1).cfg.Now().Add(maxWindowWait + 1)
	s.node(1).cfg.Now = func() time.Time { return later }
	s.propose(3, 0, largePut("last"))
	s.settle()
	s.drain()
	for i, c := range late {
		if len(c.results) != 1 || !errors.Is(c.results[0].Err, ErrOverloaded) {
			t.Errorf("call %d got %v", i, c.results)
		}
	}
	if got := s.node(2).keys; !slices.Equal(got, []string{"first", "last"}) {
		t.Errorf("applied %q", got)
	}
}
