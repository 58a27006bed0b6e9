package dropin

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.etcd.io/etcd/client/v3/mirror"
	"go.etcd.io/etcd/client/v3/namespace"
	"golang.org/x/sync/errgroup"

	"github.com/quoinkv/quoin/e2e/harness"
)

func TestRecipes(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Size: 3})
	t.Run("mutex", func(t *testing.T) { testMutex(t, c) })
	t.Run("election", func(t *testing.T) { testElection(t, c) })
	t.Run("STM", func(t *testing.T) { testSTM(t, c) })
	t.Run("namespace", func(t *testing.T) { testNamespace(t, c) })
	t.Run("mirror", func(t *testing.T) { testMirror(t, c) })
}

func newSession(t *testing.T, m *harness.Member) *concurrency.Session {
	session, err := concurrency.NewSession(m.Client())
	harness.Check(t, err)
	t.Cleanup(session.Orphan)
	return session
}

func readNumber(ctx context.Context, kv clientv3.KV, key string) (int, error) {
	reply, err := kv.Get(ctx, key)
	if err != nil || len(reply.Kvs) == 0 {
		return 0, err
	}
	return strconv.Atoi(string(reply.Kvs[0].Value))
}

func wantNumber(t *testing.T, kv clientv3.KV, key string, want int) {
	t.Helper()
	if got, err := readNumber(harness.Context(t), kv, key); got != want || err != nil {
		t.Errorf("%s holds %d, %v; want %d", key, got, err, want)
	}
}

func testMutex(t *testing.T, c *harness.Cluster) {
	const rounds = 10
	ctx := harness.Context(t)
	var group errgroup.Group
	for _, m := range c.Members {
		session := newSession(t, m)
		mutex := concurrency.NewMutex(session, "mutex")
		// The increment is unguarded, so two holders at once would lose a count.
		increment := func() error {
			if err := mutex.Lock(ctx); err != nil {
				return err
			}
			n, readErr := readNumber(ctx, session.Client(), "count")
			_, writeErr := session.Client().Put(ctx, "count", strconv.Itoa(n+1))
			return errors.Join(readErr, writeErr, mutex.Unlock(ctx))
		}
		group.Go(func() (err error) {
			for i := 0; i < rounds && err == nil; i++ {
				err = increment()
			}
			return err
		})
	}
	harness.Check(t, group.Wait())
	wantNumber(t, c.Client(), "count", rounds*len(c.Members))

	holder := newSession(t, c.Members[0])
	harness.Check(t, concurrency.NewMutex(holder, "mutex").Lock(ctx))
	waiter := concurrency.NewMutex(newSession(t, c.Members[1]), "mutex")
	if err := waiter.TryLock(ctx); !errors.Is(err, concurrency.ErrLocked) {
		t.Errorf("TryLock of a held mutex: %v", err)
	}
	group.Go(func() error { return waiter.Lock(ctx) })
	harness.Check(t, holder.Close())
	harness.Check(t, group.Wait())
}

func testElection(t *testing.T, c *harness.Cluster) {
	ctx := harness.Context(t)
	first := concurrency.NewElection(newSession(t, c.Members[0]), "election")
	second := concurrency.NewElection(newSession(t, c.Members[1]), "election")
	if _, err := first.Leader(ctx); !errors.Is(err, concurrency.ErrElectionNoLeader) {
		t.Errorf("the leader before any campaign: %v", err)
	}
	observed := concurrency.NewElection(newSession(t, c.Members[2]), "election").Observe(ctx)
	observe := func(want string) {
		t.Helper()
		if reply := <-observed; len(reply.Kvs) != 1 || string(reply.Kvs[0].Value) != want {
			t.Fatalf("observed %v, want %q", reply.Kvs, want)
		}
	}

	harness.Check(t, first.Campaign(ctx, "first"))
	observe("first")
	var group errgroup.Group
	group.Go(func() error { return second.Campaign(ctx, "second") })
	harness.Check(t, first.Proclaim(ctx, "still first"))
	observe("still first")
	harness.Check(t, first.Resign(ctx))
	observe("second")
	harness.Check(t, group.Wait())
}

func testSTM(t *testing.T, c *harness.Cluster) {
	const transfers = 20
	var group errgroup.Group
	for i, level := range []concurrency.Isolation{concurrency.SerializableSnapshot, concurrency.Serializable, concurrency.RepeatableReads} {
		client, ctx := c.Members[i].Client(), harness.Context(t)
		transfer := func(stm concurrency.STM) error {
			from, _ := strconv.Atoi(stm.Get("from")) // absent is 0
			to, _ := strconv.Atoi(stm.Get("to"))
			stm.Put("from", strconv.Itoa(from-1))
			stm.Put("to", strconv.Itoa(to+1))
			return nil
		}
		group.Go(func() (err error) {
			for i := 0; i < transfers && err == nil; i++ {
				_, err = concurrency.NewSTM(client, transfer, concurrency.WithIsolation(level), concurrency.WithAbortContext(ctx))
			}
			return err
		})
	}
	harness.Check(t, group.Wait())
	wantNumber(t, c.Client(), "from", -3*transfers)
	wantNumber(t, c.Client(), "to", 3*transfers)
}

func testNamespace(t *testing.T, c *harness.Cluster) {
	ctx, client := harness.Context(t), c.Client()
	kv := namespace.NewKV(client.KV, "tenant/")
	_, err := client.Put(ctx, "tenant0", "1")
	harness.Check(t, err)
	put, err := kv.Put(ctx, "k", "2")
	harness.Check(t, err)
	wantNumber(t, client, "tenant/k", 2)

	if reply, err := kv.Delete(ctx, "", clientv3.WithFromKey()); err != nil || reply.Deleted != 1 {
		t.Errorf("deleting the whole namespace: %v, %v", reply, err)
	}
	wantNumber(t, client, "tenant0", 1)
	reply := <-namespace.NewWatcher(client.Watcher, "tenant/").Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(put.Header.Revision))
	if len(reply.Events) == 0 || string(reply.Events[0].Kv.Key) != "k" {
		t.Errorf("the namespace's watch gave %v", reply)
	}
}

func testMirror(t *testing.T, c *harness.Cluster) {
	const batches, batchSize = 12, 100 // more than one of the mirror's pages
	ctx, client := harness.Context(t), c.Client()
	for batch := range batches {
		var puts []clientv3.Op
		for i := range batchSize {
			puts = append(puts, clientv3.OpPut(fmt.Sprint("mirror/", batch*batchSize+i), "base"))
		}
		_, err := client.Txn(ctx).Then(puts...).Commit()
		harness.Check(t, err)
	}

	syncer := mirror.NewSyncer(client, "mirror/", 0)
	pages, errs := syncer.SyncBase(ctx)
	_, err := client.Put(ctx, "mirror/999", "update")
	harness.Check(t, err)
	base := map[string]bool{}
	for page := range pages {
		for _, kv := range page.Kvs {
			base[string(kv.Key)] = true
			if string(kv.Value) != "base" {
				t.Errorf("the base holds %v", kv)
			}
		}
	}
	harness.Check(t, <-errs)
	if len(base) != batches*batchSize {
		t.Errorf("the base has %d keys", len(base))
	}
	if reply := <-syncer.SyncUpdates(ctx); len(reply.Events) != 1 || string(reply.Events[0].Kv.Value) != "update" {
		t.Errorf("the first update is %v", reply)
	}
}
