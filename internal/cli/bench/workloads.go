package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

const (
	// TxnKeys is how many keys a txn of the load workload puts, if the values are small enough.
	TxnKeys = 100
	// txnBytes keeps such a txn within etcd's default limit on a request.
	txnBytes = 1 << 20

	fillClients      = 16
	pageKeys         = 500
	watchStreams     = 10
	watchesPerStream = 100
)

// Workload is one pattern of use.
type Workload struct {
	Name, Summary string
	// Sizes are its defaults.
	Sizes
	Compacts bool

	prepare func(context.Context, *Run) (plan, error)
}

// Workloads returns them all.
func Workloads() []Workload {
	return []Workload{
		{"put", "put a random one of the keys", Sizes{100_000, 256, 1_000_000, 256}, false, preparePut},
		{"get", "get a random one of the keys, linearizably", Sizes{100_000, 256, 10_000, 256}, false, prepareGet},
		{"kubernetes", "compare and swap, with a prev_kv watch on each member", Sizes{30_000, 128, 5_000, 2048}, false, prepareKubernetes},
		{"overwrite", "put the keys in turn, and compact after every second round", Sizes{100_000, 256, 10_000, 1024}, true, prepareOverwrite},
		{"list", "list all keys at one revision, 500 a page, with counts", Sizes{3, 1, 100_000, 1024}, false, prepareList},
		{"watch", "put, and deliver each put to 1,000 watches on 10 streams", Sizes{1_000, 8, 1_000, 256}, false, prepareWatch},
		{"load", "put the keys in turn, 100 in a txn", Sizes{10_000, fillClients, 1_000_000, 1024}, false, prepareLoad},
	}
}

// Find returns the workload of that name.
func Find(name string) (Workload, bool) {
	all := Workloads()
	i := slices.IndexFunc(all, func(w Workload) bool { return w.Name == name })
	if i < 0 {
		return Workload{}, false
	}
	return all[i], true
}

func (r *Run) putOf(c *client, key int) *pb.PutRequest {
	return &pb.PutRequest{Key: r.key(key), Value: c.value(r.opts.ValueBytes)}
}

func (r *Run) putRandom(ctx context.Context, c *client, _ int) error {
	_, err := c.Put(ctx, r.putOf(c, c.below(r.opts.Keys)))
	return err
}

func (r *Run) keysPerTxn() int {
	return max(min(TxnKeys, r.opts.Keys, txnBytes/(r.opts.ValueBytes+len(r.prefix)+32)), 1)
}

// putMany puts count keys from first on, and returns their revision.
func (r *Run) putMany(ctx context.Context, c *client, first, count int) (int64, error) {
	txn := &pb.TxnRequest{Success: make([]*pb.RequestOp, count)}
	for i := range txn.Success {
		txn.Success[i] = &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: r.putOf(c, (first+i)%r.opts.Keys)}}
	}
	resp, err := c.Txn(ctx, txn)
	return resp.GetHeader().GetRevision(), err
}

// fill puts every key, and returns the revision of each txn of keysPerTxn keys.
func (r *Run) fill(ctx context.Context) ([]int64, error) {
	size := r.keysPerTxn()
	revisions := make([]int64, (r.opts.Keys+size-1)/size)
	err := r.spread(ctx, fillClients, len(revisions), func(ctx context.Context, c *client, n int) (err error) {
		revisions[n], err = r.putMany(ctx, c, n*size, min(size, r.opts.Keys-n*size))
		return err
	})
	return revisions, err
}

func preparePut(_ context.Context, r *Run) (plan, error) { return plan{op: r.putRandom}, nil }

func prepareLoad(_ context.Context, r *Run) (plan, error) {
	size := r.keysPerTxn()
	return plan{op: func(ctx context.Context, c *client, n int) error {
		_, err := r.putMany(ctx, c, n*size, size)
		return err
	}}, nil
}

func prepareGet(ctx context.Context, r *Run) (plan, error) {
	_, err := r.fill(ctx)
	return plan{op: func(ctx context.Context, c *client, _ int) error {
		key := r.key(c.below(r.opts.Keys))
		resp, err := c.Range(ctx, &pb.RangeRequest{Key: key})
		if err == nil && (len(resp.Kvs) != 1 || len(resp.Kvs[0].Value) != r.opts.ValueBytes) {
			return fmt.Errorf("the server did not return the value of %q", key)
		}
		return err
	}}, err
}

func prepareOverwrite(_ context.Context, r *Run) (plan, error) {
	return plan{op: func(ctx context.Context, c *client, n int) error {
		resp, err := c.Put(ctx, r.putOf(c, n%r.opts.Keys))
		if err != nil || (n+1)%(2*r.opts.Keys) != 0 {
			return err
		}
		_, err = c.Compact(ctx, &pb.CompactionRequest{Revision: resp.GetHeader().GetRevision()})
		if errors.Is(rpctypes.Error(err), rpctypes.ErrCompacted) { // a later one came first
			return nil
		}
		return err
	}}, nil
}

func prepareList(ctx context.Context, r *Run) (plan, error) {
	_, err := r.fill(ctx)
	return plan{op: func(ctx context.Context, c *client, _ int) error { return r.List(ctx, c, r.opts.Keys) }}, err
}

// List pages through the run's keys as Kubernetes does, and checks that there are so many.
func (r *Run) List(ctx context.Context, kv pb.KVClient, keys int) error {
	req := &pb.RangeRequest{Key: []byte(r.prefix), RangeEnd: r.end(), Limit: pageKeys}
	for left := int64(keys); left > 0; r.activity.Add(1) {
		page, err := kv.Range(ctx, req, anySize)
		if err != nil {
			return err
		}
		if page.Count != left || int64(len(page.Kvs)) != min(left, pageKeys) {
			return fmt.Errorf("with %d keys left, a page has %d and counts %d", left, len(page.Kvs), page.Count)
		}
		if req.Revision == 0 {
			req.Revision = page.GetHeader().GetRevision()
		}
		req.Key, left = append(page.Kvs[len(page.Kvs)-1].Key, 0), left-int64(len(page.Kvs))
	}
	return nil
}

func prepareKubernetes(ctx context.Context, r *Run) (plan, error) {
	if r.opts.Keys < r.opts.Clients {
		return plan{}, fmt.Errorf("each client needs a key of its own, and there are %d for %d", r.opts.Keys, r.opts.Clients)
	}
	filled, err := r.fill(ctx)
	if err != nil {
		return plan{}, err
	}
	revisions := make([]int64, r.opts.Keys)
	for key := range revisions {
		revisions[key] = filled[key/r.keysPerTxn()]
	}
	drain, err := r.watch(ctx, r.opts.Members, 1, &pb.WatchCreateRequest{PrevKv: true, StartRevision: slices.Max(filled) + 1})
	return plan{drain: drain, op: func(ctx context.Context, c *client, _ int) error {
		share := r.opts.Keys / r.opts.Clients
		key := c.id*share + c.below(share)
		put := r.putOf(c, key)
		resp, err := c.Txn(ctx, &pb.TxnRequest{
			Compare: []*pb.Compare{{Key: put.Key, Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: revisions[key]}}},
			Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: put}}},
			Failure: []*pb.RequestOp{{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: put.Key}}}},
		})
		if err == nil && !resp.Succeeded {
			return fmt.Errorf("%q was not at the revision of its last write", put.Key)
		}
		revisions[key] = resp.GetHeader().GetRevision()
		return err
	}}, err
}

func prepareWatch(ctx context.Context, r *Run) (plan, error) {
	drain, err := r.watch(ctx, watchStreams, watchesPerStream, &pb.WatchCreateRequest{})
	return plan{op: r.putRandom, drain: drain}, err
}
