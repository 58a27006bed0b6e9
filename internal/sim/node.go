package sim

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/sim/simdisk"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

const clusterID = 0xc1

// node is one member's machine. It outlives the processes that run on it.
type node struct {
	*world
	id      uint64
	founder bool
	disk    *simdisk.Disk
	// proc is nil while the member is down.
	proc *process

	clockOffset  time.Duration
	clockPercent time.Duration
	maxLevel     command.Level
	// mayLag is true if the cluster could pass maxLevel through no fault of its own: the member joined unchecked, or
	// has been rolled back.
	mayLag bool

	slowUntil time.Duration
	// tainted is true from an injected divergence until a repair. What such a member tells clients is not judged.
	tainted bool
	// damaged is true from a flipped bit until a repair. Such a member may fail, but must never give a wrong answer.
	damaged bool
	// logDamaged is true from damage to a segment, and proofDamaged from damage to the proof until the next start.
	logDamaged, proofDamaged bool
	// synced is the least that its log is known to have made durable.
	synced raftlog.Position
	// refusesToStart is true of a lone member that has lost entries.
	refusesToStart bool
	fenceSaved     bool
	// retired is true once the member has stopped for being removed.
	retired bool
	// applied is the highest index that any of its processes has applied.
	applied uint64
}

func (n *node) String() string { return fmt.Sprint("m", n.id) }

func peerURLs(id uint64) []string { return []string{fmt.Sprintf("http://m%d.test", id)} }

func (w *world) found() {
	w.ledger = newLedger(w)
	for id := range uint64(w.cfg.Founders) {
		w.addNode(id + 1).founder = true
	}
	for _, n := range w.nodes {
		n.start()
	}
}

func (w *world) addNode(id uint64) *node {
	n := &node{
		world: w, id: id, disk: simdisk.New(), maxLevel: w.cfg.FoundingLevel,
		clockOffset:  w.between(0, time.Duration(w.cfg.SkewPercent)*heartbeat),
		clockPercent: time.Duration(100 - w.cfg.SkewPercent + w.rng.IntN(2*w.cfg.SkewPercent+1)),
	}
	w.nodes = append(w.nodes, n)
	return n
}

func (w *world) node(id uint64) *node {
	for _, n := range w.nodes {
		if n.id == id {
			return n
		}
	}
	return nil
}

// clock returns the time as this machine has it.
func (n *node) clock() time.Time {
	const epoch = 1_800_000_000
	return time.Unix(epoch, 0).Add(n.clockOffset + n.now*n.clockPercent/100)
}

// until returns the true time that will have passed when this machine's clock shows t.
func (n *node) until(t time.Time) time.Duration {
	return max(t.Sub(n.clock()), 0)*100/n.clockPercent + 2
}

func (n *node) diskDelay() time.Duration {
	if n.now < n.slowUntil && !n.calm {
		return n.between(0, n.slowUntil-n.now)
	}
	return n.around(n.cfg.DiskLatency)
}

func (n *node) storageOptions() datadir.Options {
	return datadir.Options{
		FS: n.disk, Dir: "data",
		// Pebble logs from its own goroutines.
		Store: pebblestore.Options{Deterministic: true, Logger: slog.New(slog.DiscardHandler), OnDamage: n.onDamage},
		State: state.Options{
			MaxLevel: n.maxLevel, KeyFile: n.keyFile(), Etcd: state.EtcdOptions{MaxLearners: maxNodes},
			MemoryBudget: n.cfg.MemoryBudget, CollectStep: n.cfg.CollectStep, Linger: n.cfg.Linger,
		},
		SnapshotCount: n.cfg.SnapshotCount, CatchupEntries: n.cfg.CatchupEntries,
		SegmentBytes: n.cfg.SegmentBytes, LogCacheBytes: n.cfg.LogCacheBytes, MinSavedRecords: n.cfg.MinSavedRecords,
		Logger: n.logger(),
	}
}

func (n *node) onDamage(err error) {
	if p := n.proc; p != nil {
		p.later(0, func() { p.do(func(c *core.Core) { c.Damaged(err) }) })
	}
}

func (n *node) statesOnDisk() int {
	names, err := n.disk.List(datadir.Root(n.storageOptions()))
	n.must(err)
	return len(slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, "state-") }))
}

func (n *node) identity() datadir.Identity {
	return datadir.Identity{ClusterID: clusterID, MemberID: n.id, Incarnation: 1000 + n.id}
}

func (n *node) openStorage() (*datadir.Dir, error) {
	opts := n.storageOptions()
	exists, err := datadir.Exists(opts)
	if err == nil && !exists && n.beganMixed() && (n.founder || n.mixed()) {
		err = n.createMixed(opts)
	} else if err == nil && !exists {
		var fill func(*state.Builder) error
		opts.History = n.origin()
		if n.founder {
			fill = n.firstState
		}
		err = datadir.Create(opts, n.identity(), fill)
	}
	if err != nil {
		return nil, err
	}
	return datadir.Open(opts)
}

func (w *world) firstState(b *state.Builder) error {
	members := make([]cluster.Member, w.cfg.Founders)
	for i := range members {
		id := uint64(i + 1)
		members[i] = cluster.Member{ID: id, Name: fmt.Sprint("m", id), PeerURLs: peerURLs(id)}
	}
	b.Members = members
	return setUsers(b, w.cfg.Auth)
}

// start boots the member, unless it runs already. It tries again for as long as faults get in the way.
func (n *node) start() {
	if n.proc != nil || n.retired || n.refusesToStart {
		return
	}
	if n.calm {
		n.disk = n.disk.After(simdisk.Stop{}) // which disarms it
	}
	s, err := n.openStorage()
	switch stopped := n.disk.Stopped(); {
	case stopped != nil:
		n.notef("%v crashes as it starts", n)
		n.reach(CrashDuringRecovery)
		if err == nil {
			_ = s.Abandon() // on a disk that is no longer the member's
		}
		n.disk = stopped
	case err == nil:
		n.boot(s)
		return
	case errors.Is(err, datadir.ErrLevel) && n.mayLag:
		n.notef("%v is refused at level %d", n, n.maxLevel)
		n.maxLevel = command.MaxLevel
	case n.refusedForDamage(err):
		n.remarkf("%v cannot start: %v", n, err)
		n.disk = n.disk.After(simdisk.Stop{})
	default:
		if n.excuse("start", err); n.disk.Failures().Syncs == 0 && (!durable.Full(err) || strings.Contains(err.Error(), "quoin repair")) {
			n.failf("%v's full disk is taken for something else: %w", n, err)
		}
		n.disk = n.disk.After(simdisk.Stop{})
	}
	n.restartSoon()
}

func (n *node) restartSoon() { n.after(n.between(0, n.cfg.ElectionTimeout), n.start) }

// excuse accepts an error only from a disk that has been made to fail.
func (n *node) excuse(doing string, err error) {
	failures := n.disk.Failures()
	if failures == (simdisk.Failures{}) && !n.metDamage(err) {
		n.failf("%v cannot %s: %w", n, doing, err)
	}
	n.reachIf(failures.Syncs > 0, SyncFailed)
	n.reachIf(failures.Writes > 0, DiskFull)
	n.remarkf("%v cannot %s: %v", n, doing, err)
}

func (w *world) drawStop() simdisk.Stop {
	return simdisk.Stop{PowerCut: w.chance(60), KeepPercent: pick[uint64](w, 0, 0, 50, 90), Seed: w.rng.Uint64()}
}

// crash ends the member's process at once.
func (n *node) crash(stop simdisk.Stop) {
	n.notef("%v stops: %+v", n, stop)
	disk := n.disk.After(stop)
	if n.proc != nil {
		n.proc.end(!stop.PowerCut)
	}
	n.disk = disk
}

// retire stops a member that has been removed, for good.
func (n *node) retire() {
	if !n.ledger.removed[n.id] && !n.anyTainted() {
		n.failf("%v stops as removed, and is not", n)
	}
	n.retired = true
	n.crash(simdisk.Stop{})
}

func (w *world) running() (procs []*process) {
	for _, n := range w.nodes {
		if n.proc != nil {
			procs = append(procs, n.proc)
		}
	}
	return procs
}

// members returns the nodes that the committed log has not removed.
func (w *world) members() (nodes []*node) {
	for _, n := range w.nodes {
		if !w.ledger.removed[n.id] {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// leader returns the process that leads in the highest term, or nil.
func (w *world) leader() (leader *process) {
	for _, p := range w.running() {
		if p.status.Leader == p.id && (leader == nil || p.status.Term > leader.status.Term) {
			leader = p
		}
	}
	return leader
}

func (w *world) describeNodes() (lines []string) {
	for _, n := range w.nodes {
		line := fmt.Sprintf("%v: removed %v, tainted %v, ", n, w.ledger.removed[n.id], n.tainted)
		if n.proc == nil {
			lines = append(lines, line+"down")
		} else {
			loss, _ := n.proc.storage.Loss()
			lines = append(lines, line+fmt.Sprintf("%+v %+v", n.proc.status, loss))
		}
	}
	return lines
}
