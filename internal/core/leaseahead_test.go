package core_test

import (
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/core/leasetime"
	"github.com/quoinkv/quoin/internal/state/command"
)

func TestACommandThatIsSlowEverywhereCostsNoLeaderAndNoKeepAlive(t *testing.T) {
	r := newRig(t, 3)
	r.grant(1, 2)
	leader, follower := r.leader(), r.follower()
	term := leader.Status().Term
	for _, n := range r.nodes {
		n.stuckApply = true
	}
	r.propose(leader, aPut())
	for i := range 10 {
		follower.stuckApply = i < 8 // one is done a little sooner
		r.run(electionTimeout)
		if ttl := r.renew(follower, 1); ttl != 2*time.Second {
			t.Fatalf("after %d s, keep-alive = %v", i+1, ttl)
		}
	}
	for _, n := range r.nodes {
		n.stuckApply = false
	}
	r.run(heartbeat)
	if _, alive := r.view().Lease(1); !alive || r.leader().Status().Term != term {
		t.Errorf("alive = %v in term %d, which was %d", alive, r.leader().Status().Term, term)
	}
}

func TestAKeepAliveNeverPassesItsRevoke(t *testing.T) {
	r := newRig(t, 3)
	r.grant(1, 10)
	r.grant(2, 10)
	leader, follower := r.leader(), r.follower()
	leader.stuckApply = true
	r.propose(follower, aPut())
	r.run(2 * heartbeat)
	if ttl := r.renew(follower, 1); ttl != 10*time.Second {
		t.Fatalf("before the revoke, keep-alive = %v", ttl)
	}
	revoke := &command.Command{Op: &command.Command_LeaseRevoke{LeaseRevoke: &pb.LeaseRevokeRequest{ID: 1}}}
	if result := *r.propose(follower, revoke); result == nil || result.Err != nil {
		t.Fatalf("revoke = %v", result)
	}
	var answers []bool
	follower.AskLease(&leasetime.Query{ID: 1, Renew: true, Done: func(_ time.Duration, found bool, _ error) { answers = append(answers, found) }})
	if ttl := r.renew(follower, 2); ttl != 10*time.Second || len(answers) > 0 {
		t.Fatalf("the other lease got %v, and the revoked one %v", ttl, answers)
	}
	leader.stuckApply = false
	if r.settle(); len(answers) != 1 || answers[0] {
		t.Errorf("found = %v, want one answer that it is gone", answers)
	}
}
