package faults

import (
	"context"
	"fmt"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/quoinkv/quoin/e2e/harness"
)

func TestABusyLinkCostsNoSessionAndNoLeader(t *testing.T) {
	harness.SkipOnEtcd(t)
	c, ctx := harness.StartOnSlowLinks(t, harness.Server()), harness.Context(t)
	leader := c.Leader()
	term := func() uint64 {
		status, err := leader.Stubs().Maintenance.Status(ctx, &pb.StatusRequest{})
		harness.Check(t, err)
		return status.RaftTerm
	}
	before := term()
	sessions := map[string]*concurrency.Session{}
	openSessions := func(when string) {
		for _, m := range c.Members {
			client, key := m.Client(), "/session/"+when+"/"+m.Name
			session, err := concurrency.NewSession(client, concurrency.WithTTL(5))
			harness.Check(t, err)
			_, err = client.Put(ctx, key, "", clientv3.WithLease(session.Lease()))
			harness.Check(t, err)
			sessions[key] = session
		}
	}
	openSessions("idle")
	puts := harness.StartLargePuts(t, c.Members...)
	// The links carry two puts a second at most, so a count is also a least time.
	awaitPuts := func(more int64) {
		want := puts.Done.Load() + more
		harness.Eventually(t, "large puts", func(context.Context) error {
			if done := puts.Done.Load(); done < want {
				return fmt.Errorf("%d of %d are done, and %d have failed", done, want, puts.Failed.Load())
			}
			return nil
		})
	}
	awaitPuts(2)
	openSessions("busy")
	awaitPuts(12)
	if after := term(); after != before {
		t.Errorf("the term went from %d to %d", before, after)
	}

	// A hand-over checkpoints every lease, so each next keep-alive goes through the log.
	successor := c.Except(leader)[0].ID()
	harness.Eventually(t, "a hand-over", func(ctx context.Context) error {
		if term() != before {
			return nil
		}
		_, err := leader.Stubs().Maintenance.MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: successor})
		return err
	})
	awaitPuts(10)
	for key, session := range sessions {
		select {
		case <-session.Done():
			t.Errorf("the client has given up %s", key)
		default:
		}
		reply, err := session.Client().Get(ctx, key)
		if harness.Check(t, err); reply.Count != 1 {
			t.Errorf("%s was deleted", key)
		}
	}
}
