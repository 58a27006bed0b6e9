package limits

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"

	"github.com/quoinkv/quoin/e2e/harness"
)

// A flood is many calls of one client at once.
type flood struct {
	callers int
	call    func(context.Context, *harness.Stubs) error
}

var floods = map[string]flood{
	"writes": {200, func(ctx context.Context, s *harness.Stubs) error {
		_, err := s.KV.Put(ctx, &pb.PutRequest{Key: []byte("flood"), Value: make([]byte, 64<<10)})
		return err
	}},
	"small writes": {2000, func(ctx context.Context, s *harness.Stubs) error { return put(ctx, s.KV, "flood") }},
	"lists": {100, func(ctx context.Context, s *harness.Stubs) error {
		_, err := s.KV.Range(ctx, list("k"))
		return err
	}},
	"logins": {20, func(ctx context.Context, s *harness.Stubs) error {
		_, err := s.Auth.Authenticate(ctx, &pb.AuthenticateRequest{Name: "root", Password: "secret"})
		return err
	}},
	"scans": {300, func(ctx context.Context, s *harness.Stubs) error {
		r := list("k")
		r.Limit, r.SortTarget = 1, pb.RangeRequest_MOD
		_, err := s.KV.Range(ctx, r)
		return err
	}},
}

// enableAuth turns auth on with two users who may do anything, and returns a context for each.
func enableAuth(t testing.TB, m *harness.Member) (root, other context.Context) {
	ctx, client, users := harness.Context(t), m.Client(), []string{"root", "other"}
	for _, user := range users {
		_, err := client.UserAdd(ctx, user, "secret")
		harness.Check(t, err)
		_, err = client.UserGrantRole(ctx, user, "root")
		harness.Check(t, err)
	}
	_, err := client.AuthEnable(ctx)
	harness.Check(t, err)
	login := func(user string) context.Context {
		reply, err := m.Stubs().Auth.Authenticate(ctx, &pb.AuthenticateRequest{Name: user, Password: "secret"})
		harness.Check(t, err)
		return harness.WithToken(ctx, reply.Token)
	}
	return login(users[0]), login(users[1])
}

// start floods a member until stop, which returns how many calls were answered and fails the test if any was refused.
func (f flood) start(ctx context.Context, t testing.TB, m *harness.Member) (stop func() int64) {
	stubs := m.Dial(nil)
	harness.Check(t, fill(ctx, stubs.KV, "k", 10_000, 100))
	var stopped atomic.Bool
	var answered atomic.Int64
	var callers errgroup.Group
	for range f.callers {
		callers.Go(func() (err error) {
			for err == nil && !stopped.Load() {
				err = f.call(ctx, stubs)
				answered.Add(1)
			}
			return err
		})
	}
	return func() int64 {
		stopped.Store(true)
		harness.Check(t, callers.Wait())
		return answered.Load()
	}
}

// quietCalls are a put and a get.
func quietCalls(ctx context.Context, kv pb.KVClient) error {
	if err := put(ctx, kv, "quiet"); err != nil {
		return err
	}
	_, err := kv.Range(ctx, &pb.RangeRequest{Key: []byte("quiet")})
	return err
}

// The order in which a gate serves its clients is tested in package fair.
func TestAFlooderWaitsAndNobodyIsRefused(t *testing.T) {
	for _, name := range slices.Sorted(maps.Keys(floods)) {
		t.Run(name, func(t *testing.T) {
			m := startOne(t, "--memory-budget=256MiB", "--bcrypt-cost=8")
			flooder, ctx := enableAuth(t, m)
			quiet, stop := m.Stubs().KV, floods[name].start(flooder, t, m)
			for range 10 {
				harness.Check(t, quietCalls(ctx, quiet))
			}
			stop()
			await(t, "all is given back", func() bool { return m.Metric("quoin_budget_held") == 0 })
		})
	}
}

// BenchmarkQuietClient times a put and a get of one client, alone and beside another's flood.
func BenchmarkQuietClient(b *testing.B) {
	for _, name := range append([]string{"idle"}, slices.Sorted(maps.Keys(floods))...) {
		b.Run(name, func(b *testing.B) {
			m := startOne(b, "--auto-compaction-retention=1s")
			flooder, ctx := enableAuth(b, m)
			quiet, stop := m.Stubs().KV, floods[name].start(flooder, b, m)
			began := time.Now()
			var took []time.Duration
			for b.Loop() {
				start := time.Now()
				harness.Check(b, quietCalls(ctx, quiet))
				took = append(took, time.Since(start))
			}
			rate := float64(stop()) / time.Since(began).Seconds()
			slices.Sort(took)
			b.ReportMetric(took[len(took)/2].Seconds()*1000, "p50-ms")
			b.ReportMetric(took[len(took)*99/100].Seconds()*1000, "p99-ms")
			if rate > 0 {
				b.ReportMetric(float64(floods[name].callers)/rate*1000, "flooder-ms")
			}
		})
	}
}
