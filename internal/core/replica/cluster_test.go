package replica

import (
	"log/slog"
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// testCluster runs replicas over a network that the test controls. Its state machine is a list of the keys put.
type testCluster struct {
	t     *testing.T
	nodes []*testNode
	// drop decides which messages are lost.
	drop func(*raftpb.Message) bool
}

type testNode struct {
	*Replica
	log     *raft.MemoryStorage
	keys    []string
	entries int
	// slowDisk and slowApply hold work back, and unreadable is a key at which apply stops.
	slowDisk, slowApply bool
	unreadable          string
	vet                 func(*command.MemberChange) error
}

// newTestCluster returns voters 1 to size, led by the first.
func newTestCluster(t *testing.T, size int) *testCluster {
	c := &testCluster{t: t, drop: func(*raftpb.Message) bool { return false }}
	members := &raftpb.ConfState{}
	for id := range uint64(size) {
		members.Voters = append(members.Voters, id+1)
	}
	for _, id := range members.Voters {
		n := &testNode{log: raft.NewMemoryStorage(), vet: func(*command.MemberChange) error { return nil }}
		c.check(n.log.ApplySnapshot(&raftpb.Snapshot{Metadata: &raftpb.SnapshotMetadata{Index: new(uint64(1)), Term: new(uint64(1)), ConfState: members}}))
		c.check(n.log.SetHardState(&raftpb.HardState{Term: new(uint64(1)), Commit: new(uint64(1))}))
		var err error
		n.Replica, err = New(Config{
			ID: id, Origin: 100 + id, ElectionTicks: 10, ElectionTimeout: time.Second, Log: n.log, Applied: 1, AppliedTerm: 1,
			Now:         func() time.Time { return time.Unix(0, 0) },
			KnownLoss:   func() bool { return false },
			Level:       func() command.Level { return command.MinLevel },
			CheckChange: func(change *command.MemberChange) error { return n.vet(change) },
			Refuse:      func(h command.Header, err error) { c.node(h.Member).Refused(h.Origin, h.Serial, err) },
			Logger:      slog.New(slog.DiscardHandler),
		})
		c.check(err)
		c.nodes = append(c.nodes, n)
	}
	c.elect(1)
	return c
}

func (c *testCluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *testCluster) node(id uint64) *testNode { return c.nodes[id-1] }

func (c *testCluster) isolate(id uint64) {
	c.drop = func(m *raftpb.Message) bool { return m.GetFrom() == id || m.GetTo() == id }
}

func (c *testCluster) heal(leader uint64) {
	c.drop = func(*raftpb.Message) bool { return false }
	c.node(leader).Tick(true)
	c.settle()
}

func (c *testCluster) elect(id uint64) {
	c.t.Helper()
	for _, n := range c.nodes {
		n.ForgetLeader()
	}
	c.node(id).Campaign()
	c.settle()
	if !c.node(id).Status().Leading {
		c.t.Fatalf("member %d did not become leader", id)
	}
}

// settle runs until no replica has anything to do.
func (c *testCluster) settle() {
	for busy := true; busy; {
		busy = false
		for _, n := range c.nodes {
			out := slices.Clone(n.Flush())
			if !n.slowDisk {
				if batch := n.NextAppend(); batch != nil {
					c.write(n, batch)
					out, busy = append(out, n.Appended()...), true
				}
			}
			if !n.slowApply {
				if entries := n.NextApply(func(all []*raftpb.Entry) int { return len(all) }); entries != nil {
					n.Applied(c.apply(n, entries))
					busy = true
				}
			}
			for _, m := range out {
				if m.GetTo() <= uint64(len(c.nodes)) && !c.drop(m) {
					c.check(c.node(m.GetTo()).Step(proto.CloneOf(m)))
					busy = true
				}
			}
		}
	}
}

func (c *testCluster) write(n *testNode, batch []*raftpb.Message) {
	for _, m := range batch {
		if hasSnapshot(m) {
			c.check(n.log.ApplySnapshot(m.GetSnapshot()))
		}
		c.check(n.log.Append(m.GetEntries()))
	}
}

func (c *testCluster) apply(n *testNode, entries []*raftpb.Entry) (outcomes []state.Outcome) {
	for _, e := range entries {
		data := e.GetData()
		if e.GetType() == raftpb.EntryConfChange {
			var change raftpb.ConfChange
			c.check(proto.Unmarshal(data, &change))
			data = change.GetContext()
		}
		header, err := command.ReadHeader(data)
		c.check(err)
		outcome := state.Outcome{Index: e.GetIndex(), Term: e.GetTerm(), Header: header, Ignored: header.Term != e.GetTerm()}
		if !outcome.Ignored {
			entry, err := command.DecodeEntry(data, command.MaxLevel)
			c.check(err)
			for _, cmd := range entry.GetCommands() {
				key := string(cmd.GetPut().GetKey())
				if key != "" && key == n.unreadable {
					return outcomes
				}
				if change := cmd.GetMemberChange(); change != nil {
					outcome.ConfChange = &raftpb.ConfChange{Type: raftpb.ConfChangeAddLearnerNode.Enum(), NodeId: new(change.GetId())}
				}
				n.keys = append(n.keys, key)
				outcome.Results = append(outcome.Results, state.Result{Response: cmd.GetPut()})
			}
			n.entries++
		}
		outcomes = append(outcomes, outcome)
	}
	return outcomes
}

// call is a proposal or a read, and what came of it.
type call struct {
	*Proposal
	results []state.Result
}

func (c *testCluster) propose(id, term uint64, cmd *command.Command) *call {
	p, err := NewProposal(cmd)
	c.check(err)
	out := &call{Proposal: p}
	p.Term, p.Done = term, func(r state.Result) { out.results = append(out.results, r) }
	c.node(id).Propose(p)
	return out
}

func put(key string) *command.Command {
	return &command.Command{Op: &command.Command_Put{Put: &pb.PutRequest{Key: []byte(key)}}}
}

func (c *testCluster) read(id uint64) *call {
	out := &call{}
	c.node(id).Read(&Read{Done: func(err error) { out.results = append(out.results, state.Result{Err: err}) }})
	return out
}
