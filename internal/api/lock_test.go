package api_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/v3/concurrency"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin"
	"github.com/quoinkv/quoin/internal/api/lockpb"
	"github.com/quoinkv/quoin/quointest"
)

func (s *stubs) awaitWaiters(prefix string, n int64) {
	s.t.Helper()
	s.await(fmt.Sprintf("%s has %d keys", prefix, n), func() bool { return s.count(prefix) == n })
}

func TestLockGoesToWaitersInOrder(t *testing.T) {
	s := startOne(t)
	lock := func(ctx context.Context, lease int64) func() (*lockpb.LockResponse, error) {
		return async(func() (*lockpb.LockResponse, error) {
			return s.Lock(ctx, &lockpb.LockRequest{Name: []byte("l"), Lease: lease})
		})
	}
	holder, expiring := s.grant(), s.grant()
	first := got(lock(s.ctx, holder)())(t)
	if again := got(lock(s.ctx, holder)())(t); string(again.Key) != fmt.Sprintf("l/%x", holder) {
		t.Fatalf("the same lease got %v", again)
	}

	impatient, leave := context.WithCancel(s.ctx)
	leaver := lock(impatient, s.grant())
	s.awaitWaiters("l/", 2)
	expired := lock(s.ctx, expiring)
	s.awaitWaiters("l/", 3)
	heir := lock(s.ctx, 0)
	s.awaitWaiters("l/", 4)

	got(s.LeaseRevoke(s.ctx, &pb.LeaseRevokeRequest{ID: expiring}))(t)
	wantStatus(t, failure(expired()), status.Error(codes.Unknown, "mutex: session is expired"))
	leave()
	if _, err := leaver(); status.Code(err) != codes.Canceled {
		t.Fatalf("the waiter that left got %v", err)
	}
	s.awaitWaiters("l/", 2)

	released := got(s.Unlock(s.ctx, &lockpb.UnlockRequest{Key: first.Key}))(t)
	if next := got(heir())(t); next.Header.Revision != released.Header.Revision {
		t.Fatalf("the lock was released at %d and given at %d", released.Header.Revision, next.Header.Revision)
	}
	wantStatus(t, failure(lock(s.ctx, expiring)()), status.Error(codes.Unknown, "etcdserver: requested lease not found"))
	s.awaitEmptyBudgets()
}

func TestLockAndClientv3MutexExcludeEachOther(t *testing.T) {
	s := startOne(t)
	client := s.member.Client()
	var holders atomic.Int32
	hold := func() error {
		defer holders.Add(-1)
		if holders.Add(1) > 1 {
			return errors.New("the lock has two holders")
		}
		return failure(s.Put(s.ctx, &pb.PutRequest{Key: []byte("guarded")}))
	}
	var all errgroup.Group
	for range 3 {
		lease, session := s.grant(), got(concurrency.NewSession(client))(t)
		defer session.Close()
		mutex := concurrency.NewMutex(session, "l")
		var held *lockpb.LockResponse
		for _, steps := range [][]func() error{
			{func() error { return mutex.Lock(s.ctx) }, hold, func() error { return mutex.Unlock(s.ctx) }},
			{func() (err error) {
				held, err = s.Lock(s.ctx, &lockpb.LockRequest{Name: []byte("l"), Lease: lease})
				return err
			}, hold, func() error { return failure(s.Unlock(s.ctx, &lockpb.UnlockRequest{Key: held.Key})) }},
		} {
			all.Go(func() (err error) {
				for i := 0; i < 10*len(steps) && err == nil; i++ {
					err = steps[i%len(steps)]()
				}
				return err
			})
		}
	}
	if err := all.Wait(); err != nil {
		t.Fatal(err)
	}
}

func TestElection(t *testing.T) {
	s := startOne(t)
	election := &lockpb.LeaderRequest{Name: []byte("e")}
	campaign := func(lease int64, value string) (*lockpb.CampaignResponse, error) {
		return s.Campaign(s.ctx, &lockpb.CampaignRequest{Name: election.Name, Lease: lease, Value: []byte(value)})
	}
	observer := got(s.Observe(s.ctx, election))(t)
	wantLeader := func(value string) {
		t.Helper()
		observed, asked := got(observer.Recv())(t), got(s.Leader(s.ctx, election))(t)
		if string(observed.Kv.Value) != value || string(asked.Kv.Value) != value {
			t.Fatalf("observed %v and was told %v, want %q", observed, asked, value)
		}
	}
	wantStatus(t, failure(s.Leader(s.ctx, election)), status.Error(codes.Unknown, "election: no leader"))

	first := got(campaign(s.grant(), "a"))(t).Leader
	wantLeader("a")
	second := async(func() (*lockpb.CampaignResponse, error) { return campaign(0, "b") })
	s.awaitWaiters("e/", 2)
	got(campaign(first.Lease, "a"))(t)
	wantLeader("a")
	got(campaign(first.Lease, "a2"))(t)
	wantLeader("a2")
	got(s.Proclaim(s.ctx, &lockpb.ProclaimRequest{Leader: first, Value: []byte("a3")}))(t)
	wantLeader("a3")

	for range 2 { // a stale resignation succeeds
		got(s.Resign(s.ctx, &lockpb.ResignRequest{Leader: first}))(t)
	}
	got(second())(t)
	wantLeader("b")
	wantStatus(t, failure(s.Proclaim(s.ctx, &lockpb.ProclaimRequest{Leader: first})), status.Error(codes.Unknown, "election: not leader"))
	wantStatus(t, failure(s.Resign(s.ctx, &lockpb.ResignRequest{})), status.Error(codes.Unknown, `"leader" field must be provided`))
}

func TestALockIsAsLargeAsTheTxnThatItMakes(t *testing.T) {
	s := startOne(t, func(cfg *quoin.Config) { cfg.MaxRequestBytes = 100_000 })
	large, lease := []byte(strings.Repeat("n", 70_000)), s.grant()
	tooLarge := status.Error(codes.Unknown, "etcdserver: request is too large")
	wantStatus(t, failure(s.Lock(s.ctx, &lockpb.LockRequest{Name: large, Lease: lease})), tooLarge)
	wantStatus(t, failure(s.Campaign(s.ctx, &lockpb.CampaignRequest{Name: large, Lease: lease})), tooLarge)
	leader := &lockpb.LeaderKey{Key: large, Lease: lease}
	wantStatus(t, failure(s.Proclaim(s.ctx, &lockpb.ProclaimRequest{Leader: leader})), tooLarge)
	wantStatus(t, failure(s.Resign(s.ctx, &lockpb.ResignRequest{Leader: leader})), tooLarge)
	got(s.Campaign(s.ctx, &lockpb.CampaignRequest{Name: []byte("e"), Value: large, Lease: lease}))(t)
}

// The first call is made on a member that is cut off while its client tries again through another.
func TestACanceledLockDoesNotReleaseItsRetry(t *testing.T) {
	t.Parallel()
	cluster := quointest.NewCluster(t, 3)
	near, far := followerAndLeader(t, cluster)
	held := got(far.Lock(far.ctx, &lockpb.LockRequest{Name: []byte("l")}))(t)
	request := &lockpb.LockRequest{Name: []byte("l"), Lease: far.grant()}
	impatient, leave := context.WithCancel(near.ctx)
	defer leave()
	async(func() (*lockpb.LockResponse, error) { return near.Lock(impatient, request) })
	near.awaitWaiters("l/", 2)

	cluster.Partition(near.member)
	got(far.Unlock(far.ctx, &lockpb.UnlockRequest{Key: held.Key}))(t)
	got(far.Lock(far.ctx, request))(t)
	leave()
	near.await("the key is being given up", func() bool { return near.metric("etcd_server_proposals_pending") == 1 })
	// A new term has the cut-off member propose again whatever was lost.
	for _, m := range cluster.Members() {
		if m != near.member && m != far.member {
			got(far.MoveLeader(far.ctx, &pb.MoveLeaderRequest{TargetID: m.ID()}))(t)
		}
	}
	cluster.Heal()
	near.awaitEmptyBudgets()
	if far.count("l/") != 1 {
		t.Fatal("the holder's key is gone")
	}
}

func TestAKeyEndsWithTheLastCallThatWaitedWithIt(t *testing.T) {
	s := startOne(t)
	got(s.Lock(s.ctx, &lockpb.LockRequest{Name: []byte("l")}))(t)
	request := &lockpb.LockRequest{Name: []byte("l"), Lease: s.grant()}
	key := &pb.RangeRequest{Key: fmt.Appendf(nil, "l/%x", request.Lease)}
	var leave [2]context.CancelFunc
	for i := range leave {
		ctx, cancel := context.WithCancel(s.ctx)
		leave[i] = cancel
		async(func() (*lockpb.LockResponse, error) { return s.Lock(ctx, request) })
		s.await("it has joined", func() bool {
			kvs := got(s.Range(s.ctx, key))(t).Kvs
			return len(kvs) == 1 && kvs[0].Version == int64(i+1)
		})
	}
	leave[0]()
	s.await("the first has left", func() bool { return s.metric(`quoin_budget_held{budget="streams"}`) == 1 })
	s.awaitWaiters("l/", 2)
	leave[1]()
	s.awaitWaiters("l/", 1)
}

// Both calls are made on a member that is cut off, so neither has joined when the first is canceled.
func TestARetryJoinsOnlyOnceTheCanceledLockHasLeft(t *testing.T) {
	t.Parallel()
	for name, retryFails := range map[string]bool{"the retry fails too": true, "the retry waits": false} {
		t.Run(name, func(t *testing.T) {
			cluster := quointest.NewCluster(t, 3)
			near, far := followerAndLeader(t, cluster)
			request := &lockpb.LockRequest{Name: []byte("l"), Lease: near.grant()}
			lock := func(calls float64) (cancel func(), result func() (*lockpb.LockResponse, error)) {
				ctx, stop := context.WithCancel(near.ctx)
				t.Cleanup(stop)
				result = async(func() (*lockpb.LockResponse, error) { return near.Lock(ctx, request) })
				near.await("the call has arrived", func() bool {
					return near.metric(`quoin_budget_held{budget="streams"}`) == calls && near.metric("etcd_server_proposals_pending") > 0
				})
				return func() {
					stop()
					wantStatus(t, failure(result()), status.FromContextError(context.Canceled).Err())
					// This follows the cancellation on the connection.
					got(near.Range(near.ctx, &pb.RangeRequest{Key: request.Name, Serializable: true}))(t)
				}, result
			}
			cluster.Partition(near.member)
			cancel, _ := lock(1)
			cancel()
			cancel, retry := lock(2)
			if retryFails {
				cancel()
			}
			// A new term has the cut-off member propose again whatever was lost.
			for _, m := range cluster.Members() {
				if m != near.member && m != far.member {
					got(far.MoveLeader(far.ctx, &pb.MoveLeaderRequest{TargetID: m.ID()}))(t)
				}
			}
			cluster.Heal()
			near.awaitEmptyBudgets()

			kvs := got(far.Range(far.ctx, under("l/")))(t).Kvs
			if retryFails && len(kvs) > 0 {
				t.Errorf("both calls failed, and left %v", kvs)
			}
			if !retryFails && (failure(retry()) != nil || len(kvs) != 1 || kvs[0].Version != 1) {
				t.Errorf("the retry got %v and %v, want a key of its own", failure(retry()), kvs)
			}
		})
	}
}
