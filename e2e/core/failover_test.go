// Package core holds the replicated store to its promises, as real processes:
// through kills, pauses, partitions and restarts.
package core

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/e2e/harness"
)

func TestEtcdctlThroughTheKillOfAnyMember(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Size: 3})
	leader := c.Leader()
	var want string
	for i, victim := range append(c.Except(leader), leader) {
		victim.Kill()
		if harness.Server() == harness.Etcd {
			c.Leader() // etcd loses a write that it sent to a dead leader
		}
		c.Etcdctl("put", fmt.Sprint("k", i), victim.Name).OK(t)
		want += fmt.Sprintf("k%d\n%s\n", i, victim.Name)
		if got := c.Etcdctl("get", "--prefix", "k").OK(t); got != want {
			t.Fatalf("without %s the store holds %q, want %q", victim.Name, got, want)
		}
		victim.Start()
	}

	c.Kill()
	c.Start()
	for _, m := range c.Members {
		if got := m.Etcdctl("get", "--prefix", "k").OK(t); got != want {
			t.Errorf("after a kill of all, %s holds %q, want %q", m.Name, got, want)
		}
	}
}

func TestWritesRideThroughTheLeadersDeathExactlyOnce(t *testing.T) {
	t.Parallel()
	harness.SkipOnEtcd(t)
	c := harness.Start(t, harness.Options{Size: 3})
	leader, ctx := c.Leader(), harness.Context(t)

	// Each writer counts in its key's version, and never retries.
	const writers = 16
	var acknowledged atomic.Int64
	var stop atomic.Bool
	var running sync.WaitGroup
	defer running.Wait()
	defer stop.Store(true)
	for i := range writers {
		kv := c.Except(leader)[i%2].Stubs().KV
		running.Go(func() {
			for version := int64(0); !stop.Load(); version++ {
				reply, err := kv.Put(ctx, &pb.PutRequest{Key: fmt.Append(nil, "k", i), PrevKv: true})
				if err != nil || reply.GetPrevKv().GetVersion() != version {
					t.Errorf("put %d of writer %d: %v, %v", version+1, i, reply, err)
					return
				}
				acknowledged.Add(1)
			}
		})
	}
	moreWrites := func() {
		target := acknowledged.Load() + 20*writers
		harness.Eventually(t, "more writes", func(context.Context) error {
			if n := acknowledged.Load(); n < target && !t.Failed() {
				return fmt.Errorf("%d of %d", n, target)
			}
			return nil
		})
	}
	moreWrites()
	leader.Kill()
	moreWrites()
	stop.Store(true)
	running.Wait()

	leader.Start()
	if got, want := c.WaitAgreed(), 1+acknowledged.Load(); got != want {
		t.Errorf("the revision is %d, want %d", got, want)
	}
}

func TestPausedLeaderServesNoStaleReadAndRevokesNoLease(t *testing.T) {
	t.Parallel()
	harness.SkipOnEtcd(t)
	const ttl = 8 * time.Second
	c := harness.Start(t, harness.Options{Size: 3})
	old, ctx := c.Leader(), harness.Context(t)
	others := c.Except(old)
	client := others[0].Client()

	lease, err := client.Grant(ctx, int64(ttl.Seconds()))
	harness.Check(t, err)
	_, err = client.Put(ctx, "k", "old", clientv3.WithLease(lease.ID))
	harness.Check(t, err)
	renewals, err := client.KeepAlive(ctx, lease.ID)
	harness.Check(t, err)
	renewFor := func(d time.Duration) {
		t.Helper()
		for start := time.Now(); time.Since(start) < d; {
			if _, alive := <-renewals; !alive {
				t.Fatal("the lease ended while it was being renewed")
			}
		}
	}

	old.Pause()
	c.Leader(others...)
	_, err = client.Put(ctx, "k", "new", clientv3.WithIgnoreLease())
	harness.Check(t, err)

	// These reads wait in the old leader's socket, and are the first thing that it sees.
	kv := old.Stubs().KV
	var reads sync.WaitGroup
	defer reads.Wait()
	read := func() {
		reply, err := kv.Range(ctx, &pb.RangeRequest{Key: []byte("k")})
		if status.Code(err) == codes.Unavailable {
			return
		}
		if err != nil || len(reply.Kvs) != 1 || string(reply.Kvs[0].Value) != "new" {
			t.Errorf("the old leader answered %v, %v", reply, err)
		}
	}
	renewFor(ttl) // by the old leader's clock the lease is now overdue
	for range 20 {
		reads.Go(read)
	}
	renewFor(ttl / 5)
	old.Resume()
	reads.Wait()

	renewFor(ttl / 2)
	reply, err := old.Client().Get(ctx, "k")
	if err != nil || len(reply.Kvs) != 1 {
		t.Fatalf("the lease's key: %v, %v", reply, err)
	}
}

func TestAbandonedLeaseEndsThoughLeadershipMoves(t *testing.T) {
	t.Parallel()
	harness.SkipOnEtcd(t)
	const ttl, goneWithin, moveEvery = 10 * time.Second, 15 * time.Second, 3 * time.Second
	c := harness.Start(t, harness.Options{Size: 3})
	ctx, client := harness.Context(t), c.Client()

	asked := time.Now()
	lease, err := client.Grant(ctx, int64(ttl.Seconds()))
	harness.Check(t, err)
	granted := time.Now()
	put, err := client.Put(ctx, "k", "", clientv3.WithLease(lease.ID))
	harness.Check(t, err)
	deleted := client.Watch(ctx, "k", clientv3.WithRev(put.Header.Revision+1))

	move := time.NewTicker(moveEvery)
	defer move.Stop()
	for {
		select {
		case reply := <-deleted:
			if len(reply.Events) != 1 || time.Since(asked) < ttl {
				t.Fatalf("after %v the watch gave %v", time.Since(asked), reply)
			}
			return
		case <-move.C:
			before := time.Since(granted)
			reply, err := client.Get(ctx, "k")
			harness.Check(t, err)
			if reply.Count > 0 && before >= goneWithin {
				t.Fatalf("the lease is still there after %v", before)
			}
			leader := c.Leader()
			_, err = leader.Client().MoveLeader(ctx, c.Except(leader)[0].ID())
			harness.Check(t, err)
		}
	}
}

func TestSIGTERMWithStreamsOpen(t *testing.T) {
	t.Parallel()
	harness.SkipOnEtcd(t)
	c := harness.Start(t, harness.Options{Size: 3})
	ctx := harness.Context(t)

	// A busy machine may slow one exit, but a wait for the streams would slow them all.
	fastest := harness.Patience
	for round := 0; round < 5 && fastest > time.Second; round++ {
		leader := c.Leader()
		stubs := leader.Stubs()
		watch, err := stubs.Watch.Watch(ctx)
		harness.Check(t, err)
		harness.Check(t, watch.Send(watchFrom(0)))
		_, err = watch.Recv()
		harness.Check(t, err)
		renewals, err := stubs.Lease.LeaseKeepAlive(ctx)
		harness.Check(t, err)
		harness.Check(t, renewals.Send(&pb.LeaseKeepAliveRequest{ID: 1}))
		_, err = renewals.Recv()
		harness.Check(t, err)

		start := time.Now()
		if code := leader.Stop(); code != 0 {
			t.Errorf("exit code %d", code)
		}
		fastest = min(fastest, time.Since(start))

		// Only Unavailable makes clientv3 resume on another member.
		if _, err := watch.Recv(); status.Code(err) != codes.Unavailable {
			t.Errorf("the watch ended with %v", err)
		}
		if _, err := renewals.Recv(); status.Code(err) != codes.Unavailable {
			t.Errorf("the keep-alive stream ended with %v", err)
		}
		c.Etcdctl("put", "other", "v").OK(t)
		leader.Start()
	}
	if fastest > time.Second {
		t.Errorf("the fastest exit took %v", fastest)
	}
}
