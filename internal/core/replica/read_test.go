package replica

import (
	"slices"
	"testing"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

func TestReadsAreWokenBeforeTheWritersThatTheyWaitedFor(t *testing.T) {
	c := newTestCluster(t, 3)
	var woken []string
	c.node(1).slowApply = true
	c.propose(1, 0, put("a")).Done = func(state.Result) { woken = append(woken, "write") }
	c.settle()
	c.node(1).Read(&Read{Done: func(error) { woken = append(woken, "read") }})
	if c.settle(); len(woken) > 0 {
		t.Fatalf("%v went before the apply", woken)
	}
	c.node(1).slowApply = false
	if c.settle(); !slices.Equal(woken, []string{"read", "write"}) {
		t.Errorf("woken: %v", woken)
	}
}

func TestOnlyALoneMembersReadPassesAnApply(t *testing.T) {
	for name, test := range map[string]struct {
		voters   int
		learner  bool
		applying time.Duration
		passes   bool
	}{
		"alone":                     {voters: 1, passes: true},
		"with a learner":            {voters: 1, learner: true},
		"with another voter":        {voters: 2},
		"alone, with apply held up": {voters: 1, applying: maxPassedApply},
	} {
		t.Run(name, func(t *testing.T) {
			c := newTestCluster(t, test.voters)
			n := c.node(1)
			if test.learner {
				c.propose(1, 0, &command.Command{Op: &command.Command_MemberChange{MemberChange: &command.MemberChange{Id: 9}}})
			}
			if c.settle(); n.Current() != (test.voters == 1) {
				t.Fatalf("with all applied, Current() = %v", n.Current())
			}
			n.slowApply = true
			write := c.propose(1, 0, put("a"))
			c.settle()
			if n.NextApply(func(all []*raftpb.Entry) int { return len(all) }) == nil || len(write.results) > 0 {
				t.Fatal("the write should be committed, and not yet answered")
			}
			later := n.cfg.Now().Add(test.applying)
			n.cfg.Now = func() time.Time { return later }
			if n.Current() != test.passes {
				t.Errorf("Current() = %v", n.Current())
			}
		})
	}
}

func TestAReadDoesNotWaitOutASlowRound(t *testing.T) {
	for answered, want := range [][]int{{1, 0}, {1, 1}} {
		c := newTestCluster(t, 3)
		n := c.node(2)
		var answers []*raftpb.Message
		c.drop = func(m *raftpb.Message) bool {
			answers = append(answers, m)
			return m.GetType() == raftpb.MsgReadIndexResp
		}
		first := c.read(2)
		c.settle()
		later := n.cfg.Now().Add(maxRoundGap)
		n.cfg.Now = func() time.Time { return later }
		second := c.read(2)
		c.settle()
		answers = slices.DeleteFunc(answers, func(m *raftpb.Message) bool { return m.GetType() != raftpb.MsgReadIndexResp })
		if len(answers) != 2 {
			t.Fatalf("%d rounds are under way", len(answers))
		}
		c.check(n.Step(answers[answered]))
		c.settle()
		if got := []int{len(first.results), len(second.results)}; !slices.Equal(got, want) {
			t.Errorf("the answer to round %d gave the reads %v results, want %v", answered+1, got, want)
		}
	}
}

func TestOnlyAPeerThatMakesAQuorumVouches(t *testing.T) {
	three, five := newTestCluster(t, 3), newTestCluster(t, 5)
	term := three.node(1).Status().Term
	for name, test := range map[string]struct{ got, want bool }{
		"a voter of three":   {three.node(1).Vouches(2, term), true},
		"in an earlier term": {three.node(1).Vouches(2, term-1), false},
		"the leader itself":  {three.node(1).Vouches(1, term), false},
		"no voter":           {three.node(1).Vouches(9, term), false},
		"to a follower":      {three.node(3).Vouches(2, term), false},
		"a voter of five":    {five.node(1).Vouches(2, five.node(1).Status().Term), false},
	} {
		if test.got != test.want {
			t.Errorf("%s: got %v", name, test.got)
		}
	}
}
