// Package bench puts load on any server of etcd's API, and measures it.
//
// A run has three steps, so that its caller can watch the server during the middle one: Prepare, Measure and Close.
// It touches only keys under a new prefix of its own, checks each reply, and compacts only if it is allowed to. Each
// client sends its next request when the last is answered, so latencies are those at the rate that was reached.
package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	mathrand "math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
)

// DefaultPrefix is where runs make their own prefixes.
const DefaultPrefix = "/quoin-bench/"

// The bounds on Sizes.
const (
	maxOps        = 50_000_000
	maxKeys       = 100_000_000
	maxClients    = 10_000
	maxValueBytes = 1 << 20
)

const (
	// stallTimeout ends a run in which nothing has been answered for so long.
	stallTimeout = time.Minute
	// cleanupKeys is how many keys one deletion takes, so that cleaning up holds up no other client for long.
	cleanupKeys = 10_000
)

// ErrNeedsCompaction refuses a workload that compacts, which discards the history of all keys and not just its own.
var ErrNeedsCompaction = errors.New("this workload compacts the history of every key in the cluster")

// Sizes shape a workload. Those that are zero take the workload's defaults.
type Sizes struct {
	Ops        int `json:"ops"`
	Clients    int `json:"clients"`
	Keys       int `json:"keys"`
	ValueBytes int `json:"value_bytes"`
}

// Options say where and how to run.
type Options struct {
	Sizes
	// Conns are the connections that the clients are spread over. The first Members of them reach one member each.
	Conns   []*grpc.ClientConn
	Members int
	// Prefix is DefaultPrefix if empty.
	Prefix     string
	MayCompact bool
}

// Result is what Measure found.
type Result struct {
	Workload string `json:"workload"`
	Sizes
	Seconds   float64 `json:"seconds"`
	PerSecond float64 `json:"per_second"`
	Latency   Latency `json:"latency_ms"`
}

// Latency is the time that operations took, in milliseconds.
type Latency struct {
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p999"`
	Max  float64 `json:"max"`
}

// Run is one workload on one cluster.
type Run struct {
	opts     Options
	workload Workload
	prefix   string
	plan     plan

	done     atomic.Int64 // operations measured
	activity atomic.Int64 // anything that shows the server to be answering
	// stop ends the streams that the workload opened, and they add their errors to background.
	stop       context.CancelFunc
	background *errgroup.Group
	streams    context.Context
}

// plan is what a workload does while it is measured.
type plan struct {
	op func(ctx context.Context, c *client, n int) error
	// drain, if set, waits for what the operations caused. Its time counts.
	drain func(ctx context.Context) error
}

// Check returns the sizes that w would run with, or why it cannot run with these options.
func (w Workload) Check(opts Options) (Sizes, error) {
	s := Sizes{
		Ops: cmp.Or(opts.Ops, w.Ops), Clients: cmp.Or(opts.Clients, w.Clients),
		Keys: cmp.Or(opts.Keys, w.Keys), ValueBytes: cmp.Or(opts.ValueBytes, w.ValueBytes),
	}
	for _, size := range []struct {
		name        string
		value, most int
	}{
		{"operations", s.Ops, maxOps}, {"clients", s.Clients, maxClients},
		{"keys", s.Keys, maxKeys}, {"bytes in a value", s.ValueBytes, maxValueBytes},
	} {
		if size.value < 1 || size.value > size.most {
			return s, fmt.Errorf("the number of %s must be from 1 to %d, not %d", size.name, size.most, size.value)
		}
	}
	if w.Compacts && !opts.MayCompact {
		return s, ErrNeedsCompaction
	}
	return s, nil
}

// New returns a run that has sent nothing yet. It must be closed or abandoned.
func New(w Workload, opts Options) (_ *Run, err error) {
	if opts.Sizes, err = w.Check(opts); err != nil {
		return nil, err
	}
	if len(opts.Conns) == 0 {
		return nil, errors.New("there is no connection to run on")
	}
	opts.Members = min(max(opts.Members, 1), len(opts.Conns))
	r := &Run{opts: opts, workload: w, prefix: cmp.Or(opts.Prefix, DefaultPrefix) + rand.Text()[:12] + "/"}
	ctx, stop := context.WithCancel(context.Background())
	r.background, r.streams = errgroup.WithContext(ctx)
	r.stop = stop
	return r, nil
}

// Prefix returns the prefix of every key that the run writes.
func (r *Run) Prefix() string { return r.prefix }

// Progress returns how many operations have been measured, and how many will be. Any goroutine may call it.
func (r *Run) Progress() (done, total int64) { return r.done.Load(), int64(r.opts.Ops) }

// Prepare writes the keys and opens the watches that the workload starts from.
func (r *Run) Prepare(ctx context.Context) error {
	return r.guard(ctx, func(ctx context.Context) (err error) {
		for _, conn := range r.opts.Conns { // so that no handshake is measured
			if _, err := pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: r.key(0)}); err != nil {
				return err
			}
		}
		r.plan, err = r.workload.prepare(ctx, r)
		return err
	})
}

// Measure runs the operations, and stops at the first that fails.
func (r *Run) Measure(ctx context.Context) (Result, error) {
	took := make([]time.Duration, r.opts.Ops)
	start := time.Now()
	err := r.guard(ctx, func(ctx context.Context) error {
		err := r.spread(ctx, r.opts.Clients, r.opts.Ops, func(ctx context.Context, c *client, n int) error {
			sent := time.Now()
			err := r.plan.op(ctx, c, n)
			took[n] = time.Since(sent)
			r.done.Add(1)
			return err
		})
		if err == nil && r.plan.drain != nil {
			err = r.plan.drain(ctx)
		}
		return err
	})
	if err != nil {
		return Result{}, err
	}
	seconds := time.Since(start).Seconds()
	return Result{
		Workload: r.workload.Name, Sizes: r.opts.Sizes,
		Seconds: seconds, PerSecond: float64(r.opts.Ops) / seconds, Latency: percentiles(took),
	}, nil
}

// Abandon ends the run and leaves its keys.
func (r *Run) Abandon() {
	r.stop()
	_ = r.background.Wait() // guard has reported what mattered
	r.streams = context.Background()
}

// Close ends the run and deletes its keys. Their history stays until the next compaction.
func (r *Run) Close(ctx context.Context) error {
	r.Abandon()
	kv := pb.NewKVClient(r.opts.Conns[0])
	return r.guard(ctx, func(ctx context.Context) error {
		for more := true; more; r.activity.Add(1) {
			page, err := kv.Range(ctx, &pb.RangeRequest{Key: []byte(r.prefix), RangeEnd: r.end(), Limit: cleanupKeys, KeysOnly: true}, anySize)
			if err != nil {
				return err
			}
			end := r.end()
			if more = page.More && len(page.Kvs) > 0; more {
				end = append(page.Kvs[len(page.Kvs)-1].Key, 0)
			}
			if _, err := kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte(r.prefix), RangeEnd: end}); err != nil {
				return err
			}
		}
		return nil
	})
}

// guard runs fn, and ends it if a stream fails or the server falls silent. Calls carry no deadline of their own,
// because a timer for each would weigh on both ends.
func (r *Run) guard(ctx context.Context, fn func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	result := make(chan error, 1)
	go func() { result <- fn(ctx) }()
	tick := time.NewTicker(stallTimeout)
	defer tick.Stop()
	for seen := r.activity.Load(); ctx.Err() == nil; {
		select {
		case err := <-result:
			return cmp.Or(context.Cause(ctx), err)
		case <-r.streams.Done():
			cancel(context.Cause(r.streams))
		case <-tick.C:
			if now := r.activity.Load(); now != seen {
				seen = now
			} else {
				cancel(fmt.Errorf("the server has answered nothing for %v", stallTimeout))
			}
		}
	}
	<-result
	return context.Cause(ctx)
}

// client is one goroutine's connection and randomness.
type client struct {
	pb.KVClient
	id     int
	random *mathrand.ChaCha8
}

var anySize = grpc.MaxCallRecvMsgSize(math.MaxInt32)

// value returns bytes that do not compress.
func (c *client) value(size int) []byte {
	value := make([]byte, size)
	_, _ = c.random.Read(value) // never fails
	return value
}

func (c *client) below(n int) int { return int(c.random.Uint64() % uint64(n)) }

// spread calls op once for each number below total, from that many clients.
func (r *Run) spread(ctx context.Context, clients, total int, op func(context.Context, *client, int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	for id := range clients {
		var seed [32]byte
		rand.Read(seed[:])
		c := &client{KVClient: pb.NewKVClient(r.opts.Conns[id%len(r.opts.Conns)]), id: id, random: mathrand.NewChaCha8(seed)}
		group.Go(func() error {
			ctx, cancel := context.WithCancel(ctx) // or all calls would contend for one context's lock
			defer cancel()
			for n := int(next.Add(1)) - 1; n < total; n = int(next.Add(1)) - 1 {
				if err := op(ctx, c, n); err != nil {
					return err
				}
				r.activity.Add(1)
			}
			return nil
		})
	}
	return group.Wait()
}

// key returns the nth key. Keys are scattered, so that their order is not the order in which they are written.
func (r *Run) key(n int) []byte {
	const odd = 0x9e3779b1 // which makes the product a permutation
	return fmt.Appendf(make([]byte, 0, len(r.prefix)+8), "%s%08x", r.prefix, uint32(n)*odd)
}

// end returns the range end of the prefix, whose last byte is a slash.
func (r *Run) end() []byte { return append([]byte(r.prefix[:len(r.prefix)-1]), '/'+1) }

func percentiles(took []time.Duration) Latency {
	slices.Sort(took)
	at := func(share float64) float64 {
		return float64(took[int(math.Ceil(share*float64(len(took))))-1]) / float64(time.Millisecond)
	}
	return Latency{P50: at(0.5), P90: at(0.9), P99: at(0.99), P999: at(0.999), Max: at(1)}
}
