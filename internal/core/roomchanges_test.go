package core_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/state/command"
)

func changeOf(kind command.MemberChange_Kind, id uint64) *command.Command {
	ch := &command.MemberChange{Kind: kind, Id: id}
	if kind == command.MemberChange_ADD_LEARNER || kind == command.MemberChange_ADD_VOTER {
		ch.PeerUrls = []string{fmt.Sprintf("http://m%d:1", id)}
	}
	return &command.Command{Op: &command.Command_MemberChange{MemberChange: ch}}
}

func (r *rig) join(kind command.MemberChange_Kind, free uint64) *node {
	id := uint64(len(r.nodes) + 1)
	n := &node{id: id, free: &free, cfg: r.nodes[0].cfg, opts: r.nodes[0].opts}
	n.cfg.Name, n.opts.FS = fmt.Sprint(id), vfs.NewCrashableMem()
	r.check(datadir.Create(n.opts, datadir.Identity{ClusterID: 1, MemberID: id, Incarnation: id}, nil))
	r.nodes = append(r.nodes, n)
	r.check(r.write(changeOf(kind, id)))
	r.start(n)
	r.run(3 * electionTimeout)
	return n
}

func (r *rig) grow(megabytes int) {
	for i := range megabytes {
		value := make([]byte, 1<<20)
		_, _ = rand.NewChaCha8([32]byte{byte(i + 1)}).Read(value)
		r.check(r.write(&command.Command{Op: &command.Command_Put{Put: &pb.PutRequest{Key: []byte("large"), Value: value}}}))
	}
	r.run(3 * electionTimeout)
}

func (r *rig) third(a, b *node) *node {
	return r.nodes[slices.IndexFunc(r.nodes, func(n *node) bool { return n != a && n != b })]
}

func TestAHoldingMemberResumesUnderALeaderThatJoinedMeanwhile(t *testing.T) {
	r := newRoomRig(t, 3)
	full := r.follower()
	r.setFree(100, full)
	r.wantShort(full, "MiB more is free")
	added := r.join(command.MemberChange_ADD_VOTER, 1<<30)
	r.leader().HandOver(added.id, func(err error) { r.check(err) })
	r.run(electionTimeout)
	if r.leader() != added {
		t.Fatal("no hand-over")
	}
	*full.free = 1 << 30
	r.run(60 * electionTimeout)
	r.wantShort(full, "")
}

func TestRemovalDoesNotCountOnAHoldingMember(t *testing.T) {
	r := newRig(t, 3, func(n *node) {
		*n.free, n.cfg.QuotaBytes, n.opts.SnapshotCount, n.opts.CatchupEntries, n.cfg.StrictReconfig = 100<<20, 0, 1, 1, true
	})
	r.run(3 * electionTimeout)
	behind := r.follower()
	r.kill(behind)
	r.grow(4)
	*behind.free = 2 << 20
	r.start(behind)
	r.run(10 * electionTimeout)
	r.wantShort(behind, "needs a snapshot")
	other := r.third(behind, r.leader())
	if err := r.write(changeOf(command.MemberChange_REMOVE, other.id)); err != nil {
		return
	}
	r.kill(other)
	result := r.propose(r.leader(), deleteAll())
	r.run(30 * electionTimeout)
	if *result == nil {
		t.Fatal("the strict check let the healthy follower be removed, and not even a delete commits")
	}
}

func TestALowMemberLeadsIfNobodyElseCan(t *testing.T) {
	for _, low := range []bool{false, true} {
		t.Run(fmt.Sprint("low=", low), func(t *testing.T) {
			r := newRoomRig(t, 3)
			a, lagging := r.leader(), r.follower()
			fenced := r.third(a, lagging)
			r.kill(lagging)
			r.wantPut(nil)
			fenced.Damaged(errors.New("a bad block"))
			if low {
				r.setFree(200, a)
			}
			r.kill(a)
			r.start(a)
			r.start(lagging)
			r.run(60 * electionTimeout)
			if r.leader() == nil {
				t.Fatalf("all three run, and there is no leader after 60 s; the only one that could lead says %q", a.Status().Short)
			}
		})
	}
}

type twoDisks struct {
	vfs.FS
	data, log uint64
}

func (fs twoDisks) GetDiskUsage(path string) (vfs.DiskUsage, error) {
	if strings.HasPrefix(path, "wal") {
		return vfs.DiskUsage{AvailBytes: fs.log}, nil
	}
	return vfs.DiskUsage{AvailBytes: fs.data}, nil
}

func TestASnapshotIsNotHeldAgainstTheLogsDisk(t *testing.T) {
	r := newRig(t, 3, func(n *node) {
		n.cfg.QuotaBytes, n.opts.SnapshotCount, n.opts.CatchupEntries, n.opts.LogDir = 0, 1, 1, "wal"
	})
	r.run(3 * electionTimeout)
	n := r.follower()
	r.kill(n)
	r.grow(8)
	r.startOn(n, twoDisks{n.opts.FS, 1 << 40, 6 << 20})
	r.run(20 * electionTimeout)
	r.wantShort(n, "")
}

func TestADeleteWithoutCompactionBringsNoStreamOfSnapshots(t *testing.T) {
	r := newRig(t, 3, func(n *node) { n.cfg.QuotaBytes, n.cfg.IndexLimit = 0, 1<<20 })
	small := r.follower()
	r.kill(small)
	small.cfg.IndexLimit = 30 * 140
	r.start(small)
	for i := range 40 {
		r.run(heartbeat)
		r.check(r.write(newKey(i)))
	}
	r.wantShort(small, "--memory-budget")
	r.check(r.write(deleteAll()))
	for range 60 {
		r.run(electionTimeout)
		r.check(r.write(&command.Command{Op: &command.Command_DeleteRange{DeleteRange: &pb.DeleteRangeRequest{Key: []byte("none")}}}))
	}
	if r.snapshots > 1 {
		t.Fatalf("%d snapshots in 60 s; index %d of a limit of %d; it says %q",
			r.snapshots, small.ViewCluster().State.IndexBytes(), small.cfg.IndexLimit, small.Status().Short)
	}
}

func TestANewMemberSaysThatItsSnapshotDoesNotFit(t *testing.T) {
	r := newRoomRig(t, 3)
	for _, n := range r.nodes {
		*n.free = 1 << 30
	}
	r.grow(3)
	n := r.join(command.MemberChange_ADD_LEARNER, 2<<20)
	r.run(60 * electionTimeout)
	t.Logf("%d offers", r.snapshots)
	r.wantShort(n, "needs a snapshot")
}

func TestTheLeaderKeepsNoLogForAHoldingMember(t *testing.T) {
	r := newRoomRig(t, 3)
	for _, n := range r.nodes {
		*n.free = 1 << 30
	}
	n := r.follower()
	r.kill(n)
	r.grow(2)
	r.start(n)
	for r.snapshots == 0 {
		r.now = r.now.Add(heartbeat)
		for range 20 {
			for _, m := range r.awake() {
				if r.snapshots == 0 {
					m.Advance(r.now)
					r.drain(m)
				}
			}
		}
	}
	r.settle()
	*n.free = 100
	n.Advance(r.now.Add(heartbeat))
	r.settle()
	r.wantPut(nil)
	r.run(heartbeat)
	r.grow(8)
	r.wantShort(n, "MiB more is free")
	first, _ := r.leader().storage.Raft().FirstIndex()
	others, _ := r.third(n, r.leader()).storage.Raft().FirstIndex()
	if first < others {
		t.Fatalf("the leader's log starts at %d, and a follower's at %d", first, others)
	}
}
