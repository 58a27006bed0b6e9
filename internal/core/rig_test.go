package core_test

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

const (
	heartbeat       = 100 * time.Millisecond
	electionTimeout = time.Second
	quota           = 10_000
)

// rig runs cores on real storage, with a clock that the test moves and a network and disks that take no time.
// The simulator looks for failures at random; these tests pin down timing.
type rig struct {
	t      *testing.T
	now    time.Time
	nodes  []*node
	starts uint64
	duties func() []core.Duty
}

type node struct {
	*core.Core
	id      uint64
	opts    datadir.Options
	storage *datadir.Dir
	// These count from its next start.
	indexLimit int64
	maxLevel   command.Level
	committed  uint64
	// An absent node is not started with the others.
	absent bool
	// A stuck disk holds on to the append or apply that it was given. A paused node sees no time and no message.
	stuck, stuckApply, paused bool
	append                    []*raftpb.Message
	apply                     []*raftpb.Entry
}

func newRig(t *testing.T, size int, duties func() []core.Duty, options ...func(*node)) *rig {
	r := &rig{t: t, now: time.Unix(1_800_000_000, 0), duties: duties}
	var members []cluster.Member
	for id := range uint64(size) {
		members = append(members, cluster.Member{ID: id + 1, PeerURLs: []string{fmt.Sprintf("http://m%d:1", id+1)}})
	}
	for _, m := range members {
		n := &node{
			id: m.ID, maxLevel: command.MaxLevel,
			opts: datadir.Options{FS: vfs.NewCrashableMem(), Dir: "data", Store: pebblestore.Options{Deterministic: true}, SegmentBytes: 64 << 10},
		}
		for _, option := range options {
			option(n)
		}
		r.check(datadir.Create(n.opts, datadir.Identity{ClusterID: 1, MemberID: m.ID, Incarnation: m.ID}, func(b *state.Builder) error {
			b.SetMembers(members)
			return nil
		}))
		r.nodes = append(r.nodes, n)
	}
	for _, n := range r.nodes {
		if !n.absent {
			r.start(n)
		}
	}
	t.Cleanup(func() {
		for _, n := range r.running() {
			r.kill(n)
		}
	})
	r.run(heartbeat)
	return r
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) running() []*node {
	return slices.DeleteFunc(slices.Clone(r.nodes), func(n *node) bool { return n.Core == nil })
}

func (r *rig) awake() []*node {
	return slices.DeleteFunc(r.running(), func(n *node) bool { return n.paused })
}

func (r *rig) start(n *node) {
	var err error
	n.storage, err = datadir.Open(n.opts)
	r.check(err)
	r.starts++
	cfg := core.Config{
		Self:   &command.MemberPublish{Id: n.id, Name: fmt.Sprint(n.id), Incarnation: n.id},
		Origin: r.starts, MinLevel: command.MinLevel, MaxLevel: n.maxLevel, History: n.storage.History(), Committed: n.committed,
		Heartbeat: heartbeat, ElectionTimeout: electionTimeout, QuotaBytes: quota, IndexLimit: n.indexLimit,
		Store: n.storage, Logger: slog.New(slog.DiscardHandler),
	}
	if r.duties != nil {
		cfg.Duties = r.duties()
	}
	n.Core, err = core.New(cfg, r.now)
	r.check(err)
	for _, other := range r.running() {
		if other != n {
			other.Link(n.id, core.LinkUp)
			n.Link(other.id, core.LinkUp)
		}
	}
}

// copyDisk returns what a snapshot of the machine would hold.
func (n *node) copyDisk() vfs.FS { return n.opts.FS.(*vfs.MemFS).CrashClone(vfs.CrashCloneCfg{}) }

func (r *rig) kill(n *node) {
	n.Close(replica.ErrOutcomeUnknown)
	r.check(n.storage.Close())
	n.Core, n.append, n.apply = nil, nil, nil
	for _, other := range r.running() {
		other.Link(n.id, core.LinkDead)
	}
}

// run lets time pass, waking each node when it asks to be woken.
func (r *rig) run(d time.Duration) {
	for end := r.now.Add(d); ; {
		r.settle()
		if !r.now.Before(end) {
			return
		}
		next := end
		for _, n := range r.awake() {
			if n.NextWake().Before(next) {
				next = n.NextWake()
			}
		}
		r.now = next
	}
}

func (r *rig) settle() {
	for busy := true; busy; {
		busy = false
		for _, n := range r.awake() {
			n.Advance(r.now)
			busy = r.drain(n) || busy
		}
	}
}

func (r *rig) drain(n *node) (busy bool) {
	out := n.Drain()
	for _, m := range out.Messages {
		if to := r.nodes[m.GetTo()-1]; to.Core != nil && !to.paused {
			r.check(to.Step(proto.CloneOf(m)))
		}
	}
	for _, letter := range out.Notes {
		if to := r.nodes[letter.To-1]; to.Core != nil && !to.paused {
			to.Note(n.id, letter.Note)
		}
	}
	if out.Apply != nil {
		n.apply = out.Apply
	}
	if n.apply != nil && !n.stuckApply {
		r.check(n.Applied(n.storage.Apply(n.apply)))
		n.apply, busy = nil, true
	}
	if out.Append != nil {
		n.append = out.Append
	}
	if n.append != nil && !n.stuck {
		_, err := n.storage.Append(n.append)
		r.check(err)
		n.append, busy = nil, true
		n.Appended()
	}
	return busy || len(out.Messages) > 0 || len(out.Notes) > 0
}

func (r *rig) leader() *node {
	for _, n := range r.awake() {
		if n.Status().Leading {
			return n
		}
	}
	return nil
}

func (r *rig) follower() *node {
	awake := r.awake()
	return awake[slices.IndexFunc(awake, func(n *node) bool { return n != r.leader() })]
}

// propose returns where the command's result will be.
func (r *rig) propose(n *node, cmd *command.Command) **state.Result {
	p, err := replica.NewProposal(cmd)
	r.check(err)
	var result *state.Result
	p.Done = func(got state.Result) { result = &got }
	n.Propose(p)
	r.settle()
	return &result
}

func (r *rig) write(cmd *command.Command) error {
	r.t.Helper()
	result := *r.propose(r.leader(), cmd)
	if result == nil {
		r.t.Fatalf("%v got no result", cmd)
	}
	return result.Err
}

// view returns the leader's state, until the next input.
func (r *rig) view() *state.View { return r.leader().Outlook().View }
