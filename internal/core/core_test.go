package core_test

import (
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/leadership"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/core/task"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/command"
)

func aPut() *command.Command {
	return &command.Command{Op: &command.Command_Put{Put: &pb.PutRequest{Key: []byte("key")}}}
}

func TestADeadLeaderIsReplacedWithinAHeartbeat(t *testing.T) {
	for _, size := range []int{3, 5} {
		r := newRig(t, size)
		survivor, term := r.follower(), r.leader().Status().Term
		r.kill(r.leader())
		result := r.propose(survivor, aPut())
		r.run(heartbeat)
		if *result == nil || (*result).Err != nil || survivor.Status().Term != term+1 {
			t.Errorf("with %d members: result %v in term %d, want success in term %d", size, *result, survivor.Status().Term, term+1)
		}
	}
}

func TestAFalseReportOfDeathUnseatsNobody(t *testing.T) {
	r := newRig(t, 3)
	leader, term := r.leader(), r.leader().Status().Term
	r.follower().Link(leader.id, roster.LinkDead)
	r.run(2 * electionTimeout)
	if r.leader() != leader || leader.Status().Term != term {
		t.Errorf("the term went from %d to %d", term, leader.Status().Term)
	}
}

func TestALeaderWhoseDiskStallsHandsOver(t *testing.T) {
	r := newRig(t, 3)
	stalled, other := r.leader(), r.follower()
	stalled.stuck = true
	result := r.propose(other, aPut())
	if *result == nil || (*result).Err != nil {
		t.Fatalf("result = %v, want the followers' disks to suffice", *result)
	}
	r.run(2 * electionTimeout)
	if leader := r.leader(); leader == nil || leader == stalled {
		t.Error("no other member leads after two election timeouts")
	}
}

func TestALeaderWhoseApplyHangsHandsOver(t *testing.T) {
	r := newRig(t, 3)
	r.grant(1, 10)
	stalled, other := r.leader(), r.follower()
	stalled.stuckApply = true
	r.propose(other, aPut())
	r.run(4 * electionTimeout)
	if ttl := r.renew(other, 1); ttl != 10*time.Second {
		t.Errorf("keep-alive = %v, want another leader to answer it", ttl)
	}
}

func TestHandOverRefusals(t *testing.T) {
	r := newRig(t, 3)
	leader, follower := r.leader(), r.follower()
	var got []error
	note := func(err error) { got = append(got, err) }
	follower.HandOver(leader.id, note)
	leader.HandOver(99, note)
	follower.paused = true
	leader.HandOver(follower.id, note)
	r.run(4 * electionTimeout)
	for i, want := range []error{replica.ErrNotLeader, leadership.ErrBadTransferee, leadership.ErrHandoverFailed} {
		if len(got) <= i || !errors.Is(got[i], want) {
			t.Fatalf("errors = %v, want %v at %d", got, want, i)
		}
	}
	r.check(r.write(aPut()))
}

func TestLeaderlessOnlyAfterThreeElectionTimeouts(t *testing.T) {
	r := newRig(t, 2)
	survivor := r.follower()
	r.kill(r.leader())
	if r.run(3*electionTimeout - heartbeat); survivor.Status().Leaderless {
		t.Error("leaderless too soon")
	}
	if r.run(2 * heartbeat); !survivor.Status().Leaderless {
		t.Error("not leaderless after three election timeouts")
	}
}

func TestARestartThatChangesNothingWritesOnlyTheLeadersEntry(t *testing.T) {
	r := newRig(t, 1)
	n, index := r.leader(), r.view().Index()
	r.kill(n)
	r.start(n)
	r.settle()
	if !n.Status().Ready || r.view().Index() != index+1 {
		t.Errorf("ready = %v at index %d, want ready at %d with no time passed", n.Status().Ready, r.view().Index(), index+1)
	}
}

func TestAutoCompaction(t *testing.T) {
	t.Run("by time", func(t *testing.T) {
		r := newRig(t, 1, func(n *node) { n.cfg.KeepHistory = 10 * time.Second })
		for range 60 { // one revision a second
			r.check(r.write(aPut()))
			r.run(time.Second)
			view := r.view()
			if kept := view.Revision() - max(view.Compacted(), 1); kept < min(view.Revision()-1, 9) || kept > 22 {
				t.Fatalf("at revision %d, %d are kept; want one to two retentions' worth", view.Revision(), kept)
			}
		}
	})
	t.Run("by revision", func(t *testing.T) {
		r := newRig(t, 1, func(n *node) { n.cfg.KeepRevisions = 3 })
		for range 10 {
			r.check(r.write(aPut()))
		}
		if r.run(4 * time.Minute); r.view().Compacted() > 0 {
			t.Error("compacted before five minutes")
		}
		if r.run(61 * time.Second); r.view().Compacted() != 8 {
			t.Errorf("compacted at %d, want 8", r.view().Compacted())
		}
	})
}

func TestTheQuotaAlarmClearsWithNoWriteOnceTheStoreShrinks(t *testing.T) {
	r := newRig(t, 3)
	for r.write(aPut()) == nil {
		if r.view().Size() > quota {
			t.Fatal("the store grew past its quota")
		}
	}
	alarmed := func() bool { return r.view().Cluster().HasAlarm(pb.AlarmType_NOSPACE) }
	if r.run(time.Minute); !alarmed() {
		t.Fatal("the alarm cleared though nothing was freed")
	}
	r.check(r.write(&command.Command{Op: &command.Command_Compact{Compact: &pb.CompactionRequest{Revision: 10}}}))
	if r.run(11 * time.Second); alarmed() {
		t.Error("the alarm stays though there is room")
	}
}

func TestAScrubOfAnEarlierStateFencesNobody(t *testing.T) {
	r := newRig(t, 3)
	r.check(r.write(aPut()))
	n := r.follower()
	r.kill(n)
	r.start(n)
	if n.Finish(&task.Scrub{Index: 1}, fmt.Errorf("%w: a block", pebblestore.ErrDamaged)); n.Status().Fenced != "" {
		t.Errorf("fenced for a state that it no longer has: %s", n.Status().Fenced)
	}
}

func TestOnlyDamageToTheStateFencesAMember(t *testing.T) {
	r := newRig(t, 3)
	n := r.leader()
	if n.Finish(&task.Scrub{Index: 1}, syscall.EMFILE); n.Status().Fenced != "" {
		t.Fatalf("fenced by a passing error: %s", n.Status().Fenced)
	}
	n.Finish(&task.Scrub{Index: 1}, fmt.Errorf("%w: a block", pebblestore.ErrDamaged))
	if result := *r.propose(n, aPut()); result == nil || !errors.Is(result.Err, core.ErrFenced) {
		t.Errorf("a put on the damaged member = %v, want it fenced", result)
	}
	if r.run(2 * heartbeat); r.leader() == nil || r.leader() == n {
		t.Error("the fenced leader did not hand over")
	}
}
