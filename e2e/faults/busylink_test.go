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
	t.Parallel()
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
	awaitPuts(16)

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
	if after := term(); after != before {
		t.Errorf("the term went from %d to %d", before, after)
	}
	// A hand-over must get through the log, and its successor catch up, within Raft's own bounds.
	successor := c.Except(leader)[0]
	_, err := leader.Client().MoveLeader(ctx, successor.ID())
	harness.Check(t, err)
	awaitPuts(2)
}
