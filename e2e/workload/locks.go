package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/quoinkv/quoin/e2e/harness"
)

const (
	lockName   = "lock"
	contenders = 3
)

// locks is clients that each keep one lease alive, and take turns at one lock with it.
type locks struct {
	cancel   context.CancelFunc
	running  sync.WaitGroup
	holders  atomic.Int32
	turns    atomic.Int64
	sessions []*concurrency.Session
}

// AddLocks adds clients that contend for a lock. None may lose its lease, so no fault may last for most of ttl.
func (w *Workload) AddLocks(ttl time.Duration) {
	w.t.Helper()
	ctx, cancel := context.WithCancel(w.t.Context())
	w.locks = &locks{cancel: cancel}
	w.t.Cleanup(w.locks.running.Wait)
	for range contenders {
		session, err := concurrency.NewSession(w.cluster.Client(w.options...), concurrency.WithTTL(int(ttl.Seconds())))
		harness.Check(w.t, err)
		w.locks.sessions = append(w.locks.sessions, session)
		w.locks.running.Go(func() { w.locks.contend(ctx, w.t, session) })
	}
}

func (l *locks) contend(ctx context.Context, t *testing.T, session *concurrency.Session) {
	attempt := func(call func(context.Context) error) bool {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		return call(ctx) == nil
	}
	for ctx.Err() == nil {
		if attempt(func(ctx context.Context) error { return acquire(ctx, session) }) {
			l.hold(t)
		}
		// An unlock that was given up could land in a later turn, unless it names this turn's key.
		for ctx.Err() == nil && !attempt(func(ctx context.Context) error { return release(ctx, session) }) {
			time.Sleep(thinkTime)
		}
	}
}

// acquire is the usual recipe, but for its unlock upon a failure, which names no turn and has no deadline.
func acquire(ctx context.Context, session *concurrency.Session) error {
	client, key := session.Client(), keyOf(session)
	absent := clientv3.Compare(clientv3.CreateRevision(key), "=", 0)
	if _, err := client.Txn(ctx).If(absent).Then(clientv3.OpPut(key, "", clientv3.WithLease(session.Lease()))).Commit(); err != nil {
		return err
	}
	for {
		first, err := client.Get(ctx, lockName+"/", clientv3.WithFirstCreate()...)
		if err != nil || len(first.Kvs) == 0 {
			return cmp.Or(err, errors.New("the key has gone"))
		}
		if string(first.Kvs[0].Key) == key {
			return nil
		}
		watching, cancel := context.WithCancel(ctx)
		<-client.Watch(watching, string(first.Kvs[0].Key), clientv3.WithRev(first.Header.Revision+1))
		cancel()
	}
}

func keyOf(session *concurrency.Session) string {
	return fmt.Sprintf("%s/%x", lockName, session.Lease())
}

func (l *locks) hold(t *testing.T) {
	if l.holders.Add(1) != 1 {
		t.Error("two clients hold the lock")
	}
	time.Sleep(5 * thinkTime)
	l.holders.Add(-1)
	l.turns.Add(1)
}

func release(ctx context.Context, session *concurrency.Session) error {
	client, key := session.Client(), keyOf(session)
	own, err := client.Get(ctx, key)
	if err == nil && len(own.Kvs) > 0 {
		_, err = client.Txn(ctx).If(clientv3.Compare(clientv3.CreateRevision(key), "=", own.Kvs[0].CreateRevision)).Then(clientv3.OpDelete(key)).Commit()
	}
	return err
}

func (l *locks) finish(t *testing.T) {
	t.Helper()
	target := l.turns.Load() + 2*contenders
	harness.Eventually(t, "turns at the lock", func(context.Context) error {
		if n := l.turns.Load(); n < target {
			return fmt.Errorf("%d are missing", target-n)
		}
		return nil
	})
	l.cancel()
	l.running.Wait()
	for _, session := range l.sessions {
		select {
		case <-session.Done():
			t.Errorf("the lease %x was not kept alive", session.Lease())
		default:
		}
		harness.Eventually(t, "a lease's time to live", func(ctx context.Context) error {
			reply, err := session.Client().TimeToLive(ctx, session.Lease())
			if err == nil && reply.TTL <= 0 {
				t.Errorf("the lease %x has ended, though it was kept alive", session.Lease())
			}
			return err
		})
	}
}
