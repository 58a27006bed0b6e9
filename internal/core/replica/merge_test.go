package replica

import (
	"testing"

	"go.etcd.io/raft/v3/raftpb"
)

func TestEntriesThatAreSyncedTogetherAreAcknowledgedOnce(t *testing.T) {
	c := newTestCluster(t, 3)
	c.node(3).slowDisk = true
	for _, key := range []string{"a", "b", "c"} {
		c.propose(1, 0, put(key))
		c.settle()
	}
	sent := c.count()
	c.node(3).slowDisk = false
	c.settle()
	if c.wantKeys("a", "b", "c"); sent[raftpb.MsgAppResp] != 1 {
		t.Errorf("one sync took %d acknowledgements, want 1", sent[raftpb.MsgAppResp])
	}
}

func TestACommitThatComesDuringASyncWaitsForTheNextWrite(t *testing.T) {
	c := newTestCluster(t, 3)
	slow := c.node(3)
	slow.slowDisk = true
	c.drop = func(m *raftpb.Message) bool { return m.GetFrom() == 2 }
	c.propose(1, 0, put("a"))
	c.settle()
	batch := slow.NextAppend()
	c.heal(1) // the other two commit the entry
	c.write(slow, batch)
	commit := c.node(1).Status().Commit
	if acks := slow.Appended(); len(acks) != 1 || acks[0].GetIndex() != commit {
		t.Errorf("the sync let out %v, want one acknowledgement of %d", acks, commit)
	}
	slow.Flush()
	if next := slow.NextAppend(); next != nil {
		t.Fatalf("the commit index took a write of its own: %v", next)
	}
	slow.Tick(true)
	if next := slow.NextAppend(); len(next) != 1 || next[0].GetCommit() != commit {
		t.Errorf("a tick wrote %v, want the commit index %d", next, commit)
	}
}

func TestAppendsJoinOnlyWhereOneTellsOfACommit(t *testing.T) {
	app := func(to, term, after, commit uint64, sizes ...int) *raftpb.Message {
		m := &raftpb.Message{Type: raftpb.MsgApp.Enum(), To: &to, Term: &term, Index: &after, Commit: &commit}
		for _, size := range sizes {
			m.Entries = append(m.Entries, &raftpb.Entry{Data: make([]byte, size)})
		}
		return m
	}
	for name, c := range map[string]struct {
		first, second *raftpb.Message
		joined        bool
	}{
		"a commit and entries":     {app(2, 1, 5, 4), app(2, 1, 5, 5, 10), true},
		"entries and a commit":     {app(2, 1, 5, 4, 10), app(2, 1, 6, 5), true},
		"a commit and large ones":  {app(2, 1, 5, 4), app(2, 1, 5, 5, smallBytes+1), false},
		"entries and more entries": {app(2, 1, 5, 4, 10), app(2, 1, 6, 5, 10), false},
		"a probe further back":     {app(2, 1, 5, 4, 10), app(2, 1, 5, 5), false},
		"another term":             {app(2, 1, 5, 4, 10), app(2, 2, 6, 5), false},
		"another member":           {app(2, 1, 5, 4, 10), app(3, 1, 6, 5), false},
	} {
		out := appendApp([]*raftpb.Message{c.first, app(4, 1, 5, 4)}, c.second)
		if joined := len(out) == 2; joined != c.joined {
			t.Errorf("%s: joined is %t", name, joined)
		} else if m := out[0]; joined && (m.GetIndex() != 5 || m.GetCommit() != 5 || len(m.GetEntries()) != 1) {
			t.Errorf("%s: they became %v", name, m)
		}
	}
}
