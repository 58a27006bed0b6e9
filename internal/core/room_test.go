package core_test

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// setFree sets the share of some disks that is free, in thousandths, and lets the cluster notice.
func (r *rig) setFree(thousandths int64, nodes ...*node) {
	for range 10 { // the log shrinks with the room
		for _, n := range nodes {
			space, err := n.storage.Measure()
			r.check(err)
			*n.free = uint64(space.State.Used * thousandths / (1000 - thousandths))
		}
		r.run(heartbeat)
	}
}

// newRoomRig has members whose files are so large that a few puts change nothing.
func newRoomRig(t *testing.T, size int) *rig {
	r := newRig(t, size, func(n *node) {
		*n.free, n.cfg.QuotaBytes, n.opts.SnapshotCount, n.opts.CatchupEntries = 10<<20, 0, 1, 1
	})
	value := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value)
	r.check(r.write(&command.Command{Op: &command.Command_Put{Put: &pb.PutRequest{Key: []byte("large"), Value: value}}}))
	r.wantPut(nil)
	r.run(3 * electionTimeout)
	return r
}

func (r *rig) wantPut(want error) {
	r.t.Helper()
	if err := r.write(aPut()); !errors.Is(err, want) {
		r.t.Fatalf("a put = %v, want %v", err, want)
	}
}

func (r *rig) wantShort(n *node, why string) {
	r.t.Helper()
	r.run(electionTimeout)
	if got := n.Status().Short; !strings.Contains(got, why) || why == "" && (got != "" || n.Status().Applied != r.view().Index()) {
		r.t.Fatalf("member %d is at index %d of %d, and says %q; want %q", n.id, n.Status().Applied, r.view().Index(), got, why)
	}
}

func deleteAll() *command.Command {
	return &command.Command{Op: &command.Command_DeleteRange{DeleteRange: &pb.DeleteRangeRequest{Key: []byte("a"), RangeEnd: []byte("z")}}}
}

func TestALoneMembersDiskRefusesWritesUntilThereIsAmpleRoom(t *testing.T) {
	r := newRoomRig(t, 1)
	n := r.leader()
	for _, step := range []struct {
		free int64
		want error
	}{{500, nil}, {200, state.ErrNoSpace}, {300, state.ErrNoSpace}, {500, nil}, {0, state.ErrNoSpace}} {
		r.setFree(step.free, n)
		r.wantPut(step.want)
		r.wantShort(n, "")
	}
	r.check(r.write(deleteAll()))
}

func TestTheAlarmOutlastsACrash(t *testing.T) {
	r := newRoomRig(t, 1)
	n := r.leader()
	n.opts.SnapshotCount = 1000 // so that the alarm is only in the log
	r.restart(n)
	r.setFree(200, n)
	r.setFree(300, n)
	n.Close(replica.ErrOutcomeUnknown)
	r.check(n.storage.Abandon())
	n.Core, n.tasks = nil, nil
	r.start(n)
	r.setFree(300, n)
	r.wantPut(state.ErrNoSpace)
}

func TestOneFullDiskIsThatMembersTrouble(t *testing.T) {
	for _, onLeader := range []bool{false, true} {
		r := newRoomRig(t, 3)
		full := r.follower()
		if onLeader {
			full = r.leader()
		}
		r.setFree(100, full)
		last := full.storage.LastIndex()
		r.wantPut(nil)
		r.wantShort(full, "MiB more is free")
		if result := *r.propose(full, aPut()); result == nil || !errors.Is(result.Err, replica.ErrHalted) || full.storage.LastIndex() != last {
			t.Errorf("the full member answers %+v, and its log went from %d to %d", result, last, full.storage.LastIndex())
		}
		r.setFree(500, full)
		r.wantShort(full, "")
	}
}

func TestWritesAreRefusedOnlyWhileNoQuorumHasRoom(t *testing.T) {
	r := newRoomRig(t, 3)
	first := r.follower()
	r.setFree(200, first)
	r.wantPut(nil)

	second := r.third(first, r.leader())
	r.setFree(200, second)
	r.wantPut(state.ErrNoSpace)
	r.check(r.write(&command.Command{Op: &command.Command_DeleteRange{DeleteRange: &pb.DeleteRangeRequest{Key: []byte("key")}}}))
	r.wantShort(first, "")
	r.wantShort(second, "")

	r.setFree(500, second)
	r.wantPut(nil)

	// The low member is needed again, and can still delete.
	r.kill(second)
	r.run(2 * electionTimeout)
	r.wantPut(state.ErrNoSpace)
	r.check(r.write(deleteAll()))
}

func TestNoMemberIsLetGoIfTheRestAreNearlyFullToo(t *testing.T) {
	r := newRoomRig(t, 3)
	r.setFree(300, r.nodes...)
	r.wantPut(nil)
	r.setFree(200, r.follower())
	r.wantPut(state.ErrNoSpace)
	for _, n := range r.nodes {
		r.wantShort(n, "")
	}
}

func TestASnapshotThatWouldNotFitIsNotSentAgain(t *testing.T) {
	r := newRoomRig(t, 3)
	behind := r.follower()
	r.kill(behind)
	r.grow(3)
	*behind.free = 3 << 20
	r.start(behind)
	r.run(30 * electionTimeout)
	r.wantPut(nil)
	r.wantShort(behind, "needs a snapshot of about 5 MiB")
	if r.snapshots > 1 {
		t.Errorf("%d snapshots were sent", r.snapshots)
	}
	*behind.free = 6 << 20
	r.run(electionTimeout)
	r.wantShort(behind, "")
}

func TestTheLogIsKeptForAFollowerThatHasNoRoomForASnapshot(t *testing.T) {
	for free, snapshots := range map[uint64]int{3 << 20: 0, 10 << 20: 1} {
		r := newRoomRig(t, 3)
		slow := r.follower()
		r.grow(3)
		*slow.free = free
		r.run(3 * electionTimeout)
		slow.paused = true
		for range 5 {
			r.wantPut(nil)
			r.run(electionTimeout)
		}
		slow.paused = false
		r.run(3 * electionTimeout)
		if r.wantShort(slow, ""); r.snapshots != snapshots {
			t.Errorf("with %d bytes free, %d snapshots were sent, want %d", free, r.snapshots, snapshots)
		}
	}
}

func TestAMemberWithASmallBudgetComesBackOnceTheStateHasShrunk(t *testing.T) {
	r := newRig(t, 3, func(n *node) { n.cfg.QuotaBytes = 0 })
	small := r.follower()
	r.kill(small)
	small.cfg.IndexLimit = 10 * 140
	r.start(small)
	for i := range 40 {
		r.run(heartbeat)
		r.check(r.write(newKey(i)))
	}
	r.wantShort(small, "--memory-budget")

	r.check(r.write(deleteAll()))
	r.wantPut(nil)
	r.check(r.write(&command.Command{Op: &command.Command_Compact{Compact: &pb.CompactionRequest{Revision: r.view().Revision()}}}))
	r.run(5 * electionTimeout)
	if r.wantShort(small, ""); r.snapshots != 1 {
		t.Errorf("it took %d snapshots, where one skips the keys that are gone", r.snapshots)
	}
}

func TestDisksThatFillTogetherHoldUpNoWrite(t *testing.T) {
	r := newRoomRig(t, 3)
	for _, n := range r.nodes {
		*n.free = 100
	}
	r.run(heartbeat)
	r.wantPut(state.ErrNoSpace)
}
