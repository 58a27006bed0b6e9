package core

import (
	"context"
	"errors"
	"sync"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/e2e/harness"
)

func watchFrom(revision int64) *pb.WatchRequest {
	create := &pb.WatchCreateRequest{Key: []byte("k"), StartRevision: revision}
	return &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}
}

// putMany writes n times to one key, several at once.
func putMany(t *testing.T, m *harness.Member, n int, value []byte) {
	t.Helper()
	const writers = 4
	ctx, kv := harness.Context(t), m.Stubs().KV
	errs := make([]error, writers)
	var running sync.WaitGroup
	for w := range writers {
		running.Go(func() {
			for i := w; i < n && errs[w] == nil; i += writers {
				_, errs[w] = kv.Put(ctx, &pb.PutRequest{Key: []byte("k"), Value: value})
			}
		})
	}
	running.Wait()
	harness.Check(t, errors.Join(errs...))
}

func TestFutureWatchAcrossASnapshot(t *testing.T) {
	t.Parallel()
	const start, behind, last = 1000, 900, 1100
	c := harness.Start(t, harness.Options{Size: 3, Proxy: true, Flags: []string{"--snapshot-count=20", "--snapshot-catchup-entries=5"}})
	ctx := harness.Context(t)
	first := c.Leader()
	follower, second := c.Except(first)[0], c.Except(first)[1]

	client := follower.Client()
	resuming := client.Watch(ctx, "k", clientv3.WithRev(start), clientv3.WithCreatedNotify())
	<-resuming
	putMany(t, first, 10, nil)
	// A progress reply from below the start would make clientv3 resume too early.
	harness.Check(t, client.RequestProgress(ctx))
	follower.Restart()
	raw, err := follower.Stubs().Watch.Watch(ctx)
	harness.Check(t, err)
	harness.Check(t, raw.Send(watchFrom(start)))
	_, err = raw.Recv()
	harness.Check(t, err)

	c.Isolate(follower)
	putMany(t, first, behind-11, nil)
	_, err = c.Leader(first, second).Client().MoveLeader(ctx, second.ID())
	harness.Check(t, err)
	c.Heal()
	harness.Eventually(t, "the follower to take a snapshot", func(context.Context) error {
		if follower.Metric("etcd_network_snapshot_receive_success") == 0 {
			return errors.New("it has had none")
		}
		return nil
	})
	c.WaitAgreed()
	harness.Check(t, client.RequestProgress(ctx))
	putMany(t, follower, last-behind, nil)

	for next := int64(start); next <= last; {
		reply, err := raw.Recv()
		harness.Check(t, err)
		for _, event := range reply.Events {
			if event.Kv.ModRevision != next {
				t.Fatalf("the raw watch got revision %d, want %d", event.Kv.ModRevision, next)
			}
			next++
		}
	}
	for next := int64(start); next <= last; {
		reply, open := <-resuming
		if !open {
			t.Fatalf("clientv3's watch ended before revision %d", next)
		}
		for _, event := range reply.Events {
			if event.Kv.ModRevision != next {
				t.Fatalf("clientv3's watch got revision %d, want %d", event.Kv.ModRevision, next)
			}
			next++
		}
	}
}
