package keyset

import (
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/transfer/timeline/timelinepb"
)

const (
	// A page grows from firstPage keys to lastPage, as long as it stays below pageBytes.
	firstPage = 32
	lastPage  = 16384
	pageBytes = 4 << 20

	retryPause = 100 * time.Millisecond
	// maxKnownLeases bounds the answers that are remembered.
	maxKnownLeases = 1 << 16
)

// AnySize lets a call take a reply of any size.
var AnySize = grpc.MaxCallRecvMsgSize(math.MaxInt32)

// Cluster is a Quoin or etcd cluster, as its clients see it.
type Cluster struct {
	Conn grpc.ClientConnInterface
	// Patience is for how long a call is sent again, while the cluster has no leader or a member fails.
	Patience time.Duration
}

// retry repeats a call that is safe to repeat, for as long as it fails in a way that may pass.
func (c Cluster) retry(ctx context.Context, call func() error) error {
	var giveUp time.Time
	for {
		err := call()
		if giveUp.IsZero() {
			giveUp = time.Now().Add(c.Patience)
		}
		if !mayPass(err) || ctx.Err() != nil || time.Now().After(giveUp) {
			return err
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func mayPass(err error) bool {
	code := status.Code(err)
	return code == codes.Unavailable || code == codes.DeadlineExceeded || errors.Is(rpctypes.Error(err), rpctypes.ErrTooManyRequests)
}

// Txn is a Txn.
func (c Cluster) Txn(ctx context.Context, r *pb.TxnRequest) (reply *pb.TxnResponse, err error) {
	err = c.retry(ctx, func() error {
		reply, err = pb.NewKVClient(c.Conn).Txn(ctx, r, AnySize)
		return err
	})
	return reply, err
}

func (c Cluster) get(ctx context.Context, r *pb.RangeRequest) (reply *pb.RangeResponse, err error) {
	err = c.retry(ctx, func() error {
		reply, err = pb.NewKVClient(c.Conn).Range(ctx, r, AnySize)
		return err
	})
	return reply, err
}

// Revision returns the current revision, if the caller may read a span.
func (c Cluster) Revision(ctx context.Context, span Span) (int64, error) {
	reply, err := c.get(ctx, &pb.RangeRequest{Key: span.Key, RangeEnd: span.End, CountOnly: true})
	return reply.GetHeader().GetRevision(), err
}

// Keys yields a span as it was at a revision. Once that is compacted, Quoin goes on from its backups.
func (c Cluster) Keys(ctx context.Context, span Span, revision int64) Keys {
	return func(yield func(*mvccpb.KeyValue, error) bool) {
		for left, limit := span, int64(firstPage); ; {
			page, err := c.get(ctx, &pb.RangeRequest{Key: left.Key, RangeEnd: left.End, Revision: revision, Limit: limit})
			if errors.Is(rpctypes.Error(err), rpctypes.ErrCompacted) {
				if past := c.readPast(ctx, left, revision, yield); status.Code(past) != codes.Unimplemented {
					err = past
				}
				if err == nil {
					return
				}
			}
			if err != nil {
				yield(nil, err)
				return
			}
			if !yieldAll(page.Kvs, yield) || !page.More {
				return
			}
			left = left.After(page.Kvs[len(page.Kvs)-1].Key)
			limit = min(2*limit, lastPage, max(1, limit*pageBytes/int64(proto.Size(page))))
		}
	}
}

func yieldAll(kvs []*mvccpb.KeyValue, yield func(*mvccpb.KeyValue, error) bool) bool {
	for _, kv := range kvs {
		if !yield(kv, nil) {
			return false
		}
	}
	return true
}

func (c Cluster) readPast(ctx context.Context, span Span, revision int64, yield func(*mvccpb.KeyValue, error) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := timelinepb.NewTimelineClient(c.Conn).Read(ctx, &timelinepb.ReadRequest{Key: span.Key, RangeEnd: span.End, Revision: revision}, AnySize)
	for err == nil {
		var part *timelinepb.ReadResponse
		if part, err = stream.Recv(); errors.Is(err, io.EOF) || !yieldAll(part.GetKvs(), yield) {
			return nil
		}
	}
	return err
}

// Matching yields what the cluster has now under some keys, and reads no others.
func (c Cluster) Matching(ctx context.Context, keys Keys) Keys {
	return func(yield func(*mvccpb.KeyValue, error) bool) {
		var batch [][]byte
		bytes := 0
		flush := func() bool {
			found, err := Txn(c.Txn).lookup(ctx, batch)
			if batch, bytes = batch[:0], 0; err != nil {
				yield(nil, err)
				return false
			}
			return yieldAll(slices.DeleteFunc(found, func(kv *mvccpb.KeyValue) bool { return kv == nil }), yield)
		}
		for kv, err := range keys {
			if err != nil {
				yield(nil, err)
				return
			}
			batch, bytes = append(batch, kv.Key), bytes+len(kv.Key)+len(kv.Value)
			if (len(batch) == batchKeys || bytes > batchBytes) && !flush() {
				return
			}
		}
		flush()
	}
}

// lookup returns what each key has, or nil.
func (txn Txn) lookup(ctx context.Context, keys [][]byte) ([]*mvccpb.KeyValue, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	request := &pb.TxnRequest{}
	for _, key := range keys {
		request.Success = append(request.Success, &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: key}}})
	}
	reply, err := txn(ctx, request)
	if len(keys) > 1 && (errors.Is(rpctypes.Error(err), rpctypes.ErrTooManyOps) || tooLarge(err)) {
		first, err := txn.lookup(ctx, keys[:len(keys)/2])
		if err != nil {
			return nil, err
		}
		rest, err := txn.lookup(ctx, keys[len(keys)/2:])
		return append(first, rest...), err
	}
	found := make([]*mvccpb.KeyValue, len(keys))
	for i, op := range reply.GetResponses() {
		if kvs := op.GetResponseRange().GetKvs(); len(kvs) > 0 {
			found[i] = kvs[0]
		}
	}
	return found, err
}

// LeaseExists returns a function for Leases.Exists.
func (c Cluster) LeaseExists(ctx context.Context) func(id int64) (bool, error) {
	known := map[int64]bool{}
	return func(id int64) (bool, error) {
		if exists, ok := known[id]; ok {
			return exists, nil
		}
		if len(known) == maxKnownLeases {
			clear(known)
		}
		err := c.retry(ctx, func() error {
			reply, err := pb.NewLeaseClient(c.Conn).LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: id})
			if err == nil {
				known[id] = reply.GrantedTTL > 0
			}
			return err
		})
		return known[id], err
	}
}
