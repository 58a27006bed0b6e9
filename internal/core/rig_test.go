package core_test

import (
	"bytes"
	"fmt"
	"io"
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
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/core/task"
	"github.com/quoinkv/quoin/internal/core/upkeep"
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
	// snapshots counts those that were sent.
	snapshots int
}

type node struct {
	*core.Core
	id      uint64
	opts    datadir.Options
	storage *datadir.Dir
	// These count from its next start.
	cfg core.Config
	// An absent node is not started with the others.
	absent bool
	// A stuck disk holds on to the append or apply that it was given. A paused node sees no time and no message.
	stuck, stuckApply, paused bool
	tasks                     []task.Task
	// free is the room on its disk.
	free *uint64
}

func newRig(t *testing.T, size int, options ...func(*node)) *rig {
	r := &rig{t: t, now: time.Unix(1_800_000_000, 0)}
	var members []cluster.Member
	for id := range uint64(size) {
		members = append(members, cluster.Member{ID: id + 1, PeerURLs: []string{fmt.Sprintf("http://m%d:1", id+1)}})
	}
	for _, m := range members {
		n := &node{
			id: m.ID, free: new(uint64(1 << 40)), cfg: core.Config{
				Name: fmt.Sprint(m.ID), MaxLevel: command.MaxLevel, Heartbeat: heartbeat, ElectionTimeout: electionTimeout, QuotaBytes: quota,
				UpgradeSoak: time.Second, Upkeep: upkeep.Options{Maintain: time.Second, Prune: time.Second}, Logger: slog.New(slog.DiscardHandler),
			},
			opts: datadir.Options{FS: vfs.NewCrashableMem(), Dir: "data", Store: pebblestore.Options{Deterministic: true}, SegmentBytes: 64 << 10},
		}
		for _, option := range options {
			option(n)
		}
		r.check(datadir.Create(n.opts, datadir.Identity{ClusterID: 1, MemberID: m.ID, Incarnation: m.ID}, func(b *state.Builder) error {
			b.Members = members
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

func (r *rig) start(n *node) { r.startOn(n, measuredFS{n.opts.FS, n.free}) }

func (r *rig) startOn(n *node, fs vfs.FS) {
	var err error
	opts := n.opts
	opts.FS = fs
	n.storage, err = datadir.Open(opts)
	r.check(err)
	r.starts++
	n.cfg.Origin, n.cfg.Dir = r.starts, n.storage
	n.Core, err = core.New(n.cfg, r.now)
	r.check(err)
	for _, other := range r.running() {
		if other != n {
			other.Link(n.id, roster.LinkUp)
			n.Link(other.id, roster.LinkUp)
		}
	}
}

type measuredFS struct {
	vfs.FS
	free *uint64
}

func (fs measuredFS) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: *fs.free}, nil
}

// copyDisk returns what a snapshot of the machine would hold.
func (n *node) copyDisk() vfs.FS { return n.opts.FS.(*vfs.MemFS).CrashClone(vfs.CrashCloneCfg{}) }

func (r *rig) kill(n *node) {
	n.Close(replica.ErrOutcomeUnknown)
	r.check(n.storage.Close())
	n.Core, n.tasks = nil, nil
	for _, other := range r.running() {
		other.Link(n.id, roster.LinkDead)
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
	r.check(out.Stop)
	for _, m := range out.Messages {
		if to := r.nodes[m.GetTo()-1]; to.Core != nil && !to.paused {
			to.Step(proto.CloneOf(m))
		}
	}
	for _, e := range out.Control {
		if to := r.nodes[e.To-1]; to.Core != nil && !to.paused {
			to.Hear(n.id, e.Message)
		}
	}
	n.tasks = slices.DeleteFunc(append(n.tasks, out.Tasks...), func(t task.Task) bool {
		if lane := task.LaneOf(t); lane == task.Log && n.stuck || lane == task.State && n.stuckApply {
			return false
		}
		if send, ok := t.(*task.Send); ok {
			send.Stream = r.streamSnapshot
		}
		n.Finish(t, t.Run(r.t.Context(), n.storage))
		busy = true
		return true
	})
	return busy || len(out.Messages) > 0 || len(out.Control) > 0
}

func (r *rig) streamSnapshot(m *raftpb.Message, body io.WriterTo) error {
	var stream bytes.Buffer
	_, err := body.WriteTo(&stream)
	r.check(err)
	r.snapshots++
	to := r.nodes[m.GetTo()-1]
	if to.Core == nil {
		return io.ErrClosedPipe
	}
	receive, err := to.Receive(m, &stream)
	if err == nil {
		err = receive.Run(r.t.Context(), to.storage)
		to.Finish(receive, err)
	}
	return err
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
func (r *rig) view() *state.View { return r.leader().ViewCluster().State }
