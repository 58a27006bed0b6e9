package core_test

import (
	"errors"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// Members with equal room never cross a threshold together. In these tests one is a little worse off, or a little late.

func inEachRole(t *testing.T, test func(r *rig, odd *node, others []*node)) {
	for role, pick := range map[string]func(*rig) *node{"leader": (*rig).leader, "follower": (*rig).follower} {
		t.Run(role, func(t *testing.T) {
			r := newRoomRig(t, 3)
			odd, second := pick(r), r.third(pick(r), nil)
			test(r, odd, []*node{second, r.third(odd, second)})
		})
	}
}

func deleteNothing() *command.Command {
	return &command.Command{Op: &command.Command_DeleteRange{DeleteRange: &pb.DeleteRangeRequest{Key: []byte("none")}}}
}

func (r *rig) compactAll() {
	r.t.Helper()
	r.check(r.write(&command.Command{Op: &command.Command_Compact{Compact: &pb.CompactionRequest{Revision: r.view().Revision()}}}))
}

// wantUndisturbed requires that each member takes a delete, with no election since the term and no snapshot.
func (r *rig) wantUndisturbed(term uint64) {
	r.t.Helper()
	for _, n := range r.nodes {
		if result := *r.propose(n, deleteNothing()); result == nil || result.Err != nil {
			r.t.Fatalf("a delete through member %d = %+v; it says %q", n.id, result, n.Status().Short)
		}
	}
	if now := r.leader().Status().Term; now != term || r.snapshots != 0 {
		r.t.Fatalf("the term went from %d to %d, and %d snapshots were sent", term, now, r.snapshots)
	}
}

func TestAMemberAboveItsReserveIsNotLetGoWhenTheAlarmClears(t *testing.T) {
	inEachRole(t, func(r *rig, odd *node, others []*node) {
		term := odd.Status().Term
		r.setFree(200, r.nodes...)
		r.setFree(350, odd)
		r.wantPut(state.ErrNoSpace)
		r.setFree(400, others...)
		r.run(5 * electionTimeout)
		r.wantUndisturbed(term)
		r.wantPut(nil)
	})
}

func TestAMemberWhoseRoomComesBackLastIsNotLetGo(t *testing.T) {
	inEachRole(t, func(r *rig, odd *node, others []*node) {
		term := odd.Status().Term
		r.setFree(200, r.nodes...)
		r.run(5 * electionTimeout)
		r.setFree(400, others...)
		r.wantUndisturbed(term)
	})
}

func TestAMemberThatIsLowFirstIsNotLetGo(t *testing.T) {
	inEachRole(t, func(r *rig, odd *node, others []*node) {
		term := odd.Status().Term
		r.setFree(200, odd)
		r.wantUndisturbed(term)
		r.setFree(300, others...)
		r.run(5 * electionTimeout)
		r.wantPut(state.ErrNoSpace)
		r.wantUndisturbed(term)
	})
}

func TestAMemberThatStaysBelowItsReserveIsLetGoUntilItHasAmpleRoom(t *testing.T) {
	inEachRole(t, func(r *rig, odd *node, _ []*node) {
		r.setFree(200, odd)
		r.run(2 * electionTimeout)
		r.wantShort(odd, "MiB more is free")
		r.setFree(350, odd)
		r.wantShort(odd, "MiB more is free")
		r.setFree(400, odd)
		r.wantShort(odd, "")
	})
}

func TestWritesThatWaitForASlowDiskDoNotStopItsMember(t *testing.T) {
	r := newRoomRig(t, 3)
	slow := r.follower()
	r.setFree(450, slow)
	slow.stuck = true
	// It counts twice, and so seems to take more than all the room. It compresses to nothing.
	r.check(r.write(&command.Command{Op: &command.Command_Put{Put: &pb.PutRequest{Key: []byte("zeros"), Value: make([]byte, *slow.free/2)}}}))
	r.run(electionTimeout)
	if room := slow.ViewCluster().Members[slow.id-1].Report.GetRoom(); !room.GetHolding() || slow.Status().Short != "" {
		t.Fatalf("it reports %v, and says %q; want it to hold and serve", room, slow.Status().Short)
	}
}

func TestALowMemberThatIsJustBehindADeleteTakesNoSnapshot(t *testing.T) {
	r := newRoomRig(t, 3)
	slow, term := r.follower(), r.leader().Status().Term
	r.setFree(200, r.nodes...)
	r.setFree(300, r.nodes...)
	slow.stuck = true
	r.check(r.write(deleteAll()))
	r.compactAll()
	r.run(electionTimeout / 2)
	if room := slow.ViewCluster().Members[slow.id-1].Report.GetRoom(); room.GetHolding() || room.GetWantsSnapshot() {
		t.Errorf("it reports %v", room)
	}
	slow.stuck = false
	r.run(heartbeat)
	r.wantUndisturbed(term)
}

func TestAMemberWhoseIndexShrinksLastIsNotLetGo(t *testing.T) {
	r := newRig(t, 3, func(n *node) { n.cfg.QuotaBytes, n.cfg.IndexLimit = 0, 40*140 })
	for err := error(nil); !errors.Is(err, state.ErrNoSpace); err = r.write(newKey(0)) {
		r.check(err)
		r.run(heartbeat)
	}
	slow, term := r.follower(), r.leader().Status().Term
	slow.stuckApply = true
	r.compactAll()
	for range 50 {
		if r.run(heartbeat); len(r.view().Cluster().Alarms()) == 0 {
			break
		}
	}
	r.wantAlarm()
	r.run(electionTimeout)
	slow.stuckApply = false
	r.wantUndisturbed(term)
}
