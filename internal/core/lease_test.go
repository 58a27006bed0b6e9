package core_test

import (
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/core/leasetime"
	"github.com/quoinkv/quoin/internal/state/command"
)

func (r *rig) grant(id, ttl int64) {
	r.t.Helper()
	r.check(r.write(&command.Command{Op: &command.Command_LeaseGrant{LeaseGrant: &pb.LeaseGrantRequest{ID: id, TTL: ttl}}}))
}

// renew returns the TTL that a keep-alive through n is answered with.
func (r *rig) renew(n *node, id int64) (ttl time.Duration) {
	r.t.Helper()
	ttl = -1
	n.AskLease(&leasetime.Query{ID: id, Renew: true, Done: func(remaining time.Duration, _ bool, err error) {
		r.check(err)
		ttl = remaining
	}})
	r.settle()
	return ttl
}

// lifeLeft runs until the lease is gone, with a disturbance every so often, and returns how long that took.
func (r *rig) lifeLeft(id int64, every time.Duration, disturb func()) time.Duration {
	began := r.now
	for next := began.Add(every); r.now.Sub(began) < time.Minute; r.run(heartbeat) {
		if _, alive := r.view().Lease(id); !alive {
			break
		}
		if !r.now.Before(next) {
			next = next.Add(every)
			disturb()
		}
	}
	return r.now.Sub(began)
}

func wantBetween(t *testing.T, what string, got, least, most time.Duration) {
	t.Helper()
	if got < least || got > most {
		t.Errorf("%s = %v, want %v to %v", what, got, least, most)
	}
}

func TestRegularKeepAlivesWriteNothing(t *testing.T) {
	r := newRig(t, 3)
	r.grant(1, 2)
	index := r.view().Index()
	for range 10 {
		r.run(1200 * time.Millisecond) // a third of the TTL, and a client's slowest polling
		if ttl := r.renew(r.follower(), 1); ttl != 2*time.Second {
			t.Fatalf("keep-alive = %v, want the TTL", ttl)
		}
	}
	if got := r.view().Index(); got != index {
		t.Errorf("the log grew from %d to %d", index, got)
	}
	wantBetween(t, "life after the last keep-alive", r.lifeLeft(1, time.Hour, nil), 2*time.Second, 2*time.Second+2*heartbeat)
	if ttl := r.renew(r.follower(), 1); ttl != 0 {
		t.Errorf("keep-alive of the expired lease = %v, want 0", ttl)
	}
}

func TestChangesOfLeaderDoNotKeepAnAbandonedLeaseAlive(t *testing.T) {
	t.Run("hand-overs", func(t *testing.T) {
		r := newRig(t, 3)
		r.grant(1, 10)
		life := r.lifeLeft(1, time.Second, func() { r.leader().HandOver(r.follower().id, r.check) })
		wantBetween(t, "life", life, 10*time.Second, 11*time.Second)
	})
	t.Run("crashes", func(t *testing.T) {
		r := newRig(t, 3)
		r.grant(1, 10)
		life := r.lifeLeft(1, 7*time.Second, func() {
			leader := r.leader()
			r.kill(leader)
			r.start(leader)
		})
		wantBetween(t, "life", life, 10*time.Second, 12*time.Second)
	})
}

func TestARenewalAfterACheckpointOutlivesTheLeader(t *testing.T) {
	r := newRig(t, 3)
	r.grant(1, 10)
	r.run(9 * time.Second)
	if l, _ := r.view().Lease(1); l.RemainingMs == 0 {
		t.Fatal("a lease near its end has no checkpoint")
	}
	if ttl := r.renew(r.follower(), 1); ttl != 10*time.Second {
		t.Fatalf("keep-alive = %v, want the TTL", ttl)
	}
	r.kill(r.leader())
	r.run(heartbeat)
	wantBetween(t, "life", heartbeat+r.lifeLeft(1, time.Hour, nil), 10*time.Second, 11*time.Second)
}

func TestALeaderThatWakesFromAPauseEndsNoLease(t *testing.T) {
	for _, size := range []int{1, 3} {
		r := newRig(t, size)
		r.grant(1, 5)
		sleeper := r.leader()
		sleeper.paused = true
		for range 10 {
			if r.run(time.Second); r.leader() != nil {
				r.renew(r.leader(), 1)
			}
		}
		sleeper.paused = false
		r.run(3 * heartbeat)
		if ttl := r.renew(sleeper, 1); ttl != 5*time.Second {
			t.Errorf("with %d members, keep-alive after the pause = %v, want the TTL", size, ttl)
		}
	}
}

func TestManyLeasesEndTogetherInBoundedEntries(t *testing.T) {
	const leases = 2000
	r := newRig(t, 1)
	for id := range int64(leases) {
		r.grant(id+1, 2)
	}
	index := r.view().Index()
	r.run(2*time.Second + heartbeat)
	if left, entries := r.view().LeaseCount(), r.view().Index()-index; left != 0 || entries != 4 {
		t.Errorf("%d leases are left after %d entries, want none after 4", left, entries)
	}
}

func TestALeaseThatRanOutUnderTheCorruptAlarmEndsOnceItClears(t *testing.T) {
	r := newRig(t, 1)
	alarm := func(active bool) {
		r.check(r.write(&command.Command{Op: &command.Command_Alarm{Alarm: &command.AlarmChange{Member: 1, Type: pb.AlarmType_CORRUPT, Active: active}}}))
	}
	r.grant(1, 2)
	alarm(true)
	r.run(5 * time.Second)
	alarm(false)
	wantBetween(t, "life after the alarm", r.lifeLeft(1, time.Hour, nil), 0, heartbeat)
}
