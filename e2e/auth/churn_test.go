package auth

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/e2e/harness"
	"github.com/quoinkv/quoin/internal/api/lockpb"
	"github.com/quoinkv/quoin/internal/api/lockpb/locktest"
)

// churn is a user who works all the time, while root takes its permission away and gives it back.
type churn struct {
	stubs     []*harness.Stubs
	ann, root string // tokens, each from one login

	written, denied, failedChanges atomic.Int64
	// fates has the keys whose writes were acknowledged (true) or refused (false). Only work touches it.
	fates map[string]bool
}

func (ch *churn) pick(ctx context.Context, token string) (*harness.Stubs, context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(harness.WithToken(ctx, token), time.Second)
	return ch.stubs[rand.IntN(len(ch.stubs))], ctx, cancel
}

func (ch *churn) work(ctx context.Context, t *testing.T) {
	for n := 0; ctx.Err() == nil; n++ {
		stubs, ctx, cancel := ch.pick(ctx, ch.ann)
		key := fmt.Sprint("/ann/data/", n)
		_, err := stubs.KV.Put(ctx, &pb.PutRequest{Key: []byte(key)})
		cancel()
		switch code := status.Code(err); {
		case err == nil:
			ch.fates[key] = true
			ch.written.Add(1)
		case errors.Is(err, rpctypes.ErrGRPCPermissionDenied):
			ch.fates[key] = false
			ch.denied.Add(1)
		case code != codes.Unavailable && code != codes.DeadlineExceeded && code != codes.Canceled:
			t.Errorf("put: %v", err)
		}
		time.Sleep(2 * time.Millisecond)
	}
}

// lock takes and releases locks. Its calls may fail at any step, which leaves leases that expire.
func (ch *churn) lock(ctx context.Context, held *atomic.Int64) {
	for n := 0; ctx.Err() == nil; n++ {
		stubs, ctx, cancel := ch.pick(ctx, ch.ann)
		if lease, err := stubs.Lease.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: 2}); err == nil {
			request := &lockpb.LockRequest{Name: fmt.Append(nil, "/ann/lock/", n), Lease: lease.ID}
			if _, err := locktest.NewLockClient(stubs.Conn).Lock(ctx, request); err == nil {
				held.Add(1)
			}
			_, _ = stubs.Lease.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: lease.ID})
		}
		cancel()
		time.Sleep(10 * time.Millisecond)
	}
}

func (ch *churn) administer(ctx context.Context) {
	for ctx.Err() == nil {
		stubs, ctx, cancel := ch.pick(ctx, ch.root)
		var err error
		if rand.IntN(2) == 0 {
			_, err = stubs.Auth.RoleRevokePermission(ctx, revoke("ann"))
		} else {
			_, err = stubs.Auth.RoleGrantPermission(ctx, grant("ann"))
		}
		cancel()
		if errors.Is(err, rpctypes.ErrGRPCPermissionNotGranted) {
			ch.failedChanges.Add(1)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func TestMembersAgreeThroughAuthChangesAndCrashes(t *testing.T) {
	c := start(t, harness.Options{Size: 3, TLS: true, Flags: []string{"--snapshot-count=100", "--snapshot-catchup-entries=50"}})
	c.addUser("ann")
	ch := &churn{ann: c.login(c.Members[0], "ann"), root: c.login(c.Members[0], "root"), fates: map[string]bool{}}
	for _, m := range c.Members {
		ch.stubs = append(ch.stubs, m.Dial(c.ClientTLS()))
	}
	var locks atomic.Int64
	var running sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer running.Wait()
	defer stop()
	running.Go(func() { ch.work(ctx, t) })
	running.Go(func() { ch.lock(ctx, &locks) })
	running.Go(func() { ch.administer(ctx) })

	progress := func() {
		for _, counter := range []*atomic.Int64{&ch.written, &ch.denied, &ch.failedChanges, &locks} {
			want := counter.Load() + 5
			harness.Eventually(t, "every kind of call is made", func(context.Context) error {
				if got := counter.Load(); got < want {
					return fmt.Errorf("%d of %d", got, want)
				}
				return nil
			})
		}
	}
	for _, m := range c.Members {
		progress()
		m.Restart()
	}
	progress()
	c.Kill()
	c.Start()
	progress()
	stop()
	running.Wait()

	root := c.with(ch.root)
	harness.Eventually(t, "the members agree", func(context.Context) error {
		standings := map[string]bool{}
		for _, stubs := range ch.stubs {
			auth, err := stubs.Auth.AuthStatus(root, &pb.AuthStatusRequest{})
			if err != nil {
				return err
			}
			hash, err := stubs.Maintenance.HashKV(root, &pb.HashKVRequest{})
			if err != nil {
				return err
			}
			standings[fmt.Sprintf("auth revision %d, revision %d, hash %d", auth.AuthRevision, hash.HashRevision, hash.Hash)] = true
		}
		if len(standings) != 1 {
			return fmt.Errorf("%v", standings)
		}
		return nil
	})
	key, end := prefixOf("ann/data")
	for i, stubs := range ch.stubs {
		reply, err := stubs.KV.Range(root, &pb.RangeRequest{Key: key, RangeEnd: end})
		harness.Check(t, err)
		present := map[string]bool{}
		for _, kv := range reply.Kvs {
			present[string(kv.Key)] = kv.Version == 1
		}
		for key, acknowledged := range ch.fates {
			if present[key] != acknowledged {
				t.Errorf("%s: acknowledged is %v, but not so on %s", key, acknowledged, c.Members[i].Name)
			}
		}
	}
}
