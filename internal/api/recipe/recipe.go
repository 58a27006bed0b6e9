// Package recipe is etcd's Lock and Election, written as a client of KV and Watch.
//
// Both are a list of waiters: the keys under a name, of which the oldest holds the lock or leads. The keys are those of
// clientv3's concurrency package, so that its users and the callers of these services exclude each other.
package recipe

import (
	"context"
	"errors"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quoinkv/quoin/internal/api/lockpb"
)

// defaultSessionTTL is that of the lease which is granted to a caller who brings none.
const defaultSessionTTL = 60

// Why a recipe fails, beside the errors of its Client.
var (
	ErrSessionExpired = errors.New("the waiter's key is gone")
	ErrNoLeader       = errors.New("nobody leads the election")
	ErrNotLeader      = errors.New("the key does not lead the election")
	ErrNoLeaderKey    = errors.New("the request names no leader")
)

// Client is KV, Lease and Watch. Each method acts as the caller that its context belongs to.
type Client interface {
	Grant(ctx context.Context, ttl int64) (lease int64, err error)
	Delete(context.Context, *pb.DeleteRangeRequest) (*pb.DeleteRangeResponse, error)
	// Txn is limited and charged as if the caller had sent it.
	Txn(context.Context, *pb.TxnRequest) (*pb.TxnResponse, error)
	// Undo takes back an earlier Txn of about its size, and so is not refused for a few bytes more.
	Undo(context.Context, *pb.TxnRequest) error
	// Peek reads ranges from one view of what this member has applied. Linearize brings that up to date.
	Peek(context.Context, ...*pb.RangeRequest) (replies []*pb.RangeResponse, revision int64, err error)
	Linearize(context.Context) error
	// Watch gives each event to visit until that returns false or an error. After missed events it fails with kv.ErrCompacted.
	Watch(ctx context.Context, visit func(*mvccpb.Event) (bool, error), watches ...*pb.WatchCreateRequest) error
	Header(revision int64) *pb.ResponseHeader
}

// Service is the Lock and Election services of one member.
type Service struct {
	Client Client
	// Life ends when the server no longer waits for calls.
	Life context.Context
	// Timeout bounds the wait for an earlier call with the same lease.
	Timeout time.Duration

	slots slots
}

// detach returns a context for work that must go on if its caller leaves. It still ends with the server.
func (s *Service) detach(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	forget := context.AfterFunc(s.Life, cancel)
	return ctx, func() {
		forget()
		cancel()
	}
}

// Lock waits until the caller holds the lock.
func (s *Service) Lock(ctx context.Context, r *lockpb.LockRequest) (*lockpb.LockResponse, error) {
	t, revision, err := s.waitlist(r.Name).acquire(ctx, r.Lease, keepValue)
	if err != nil {
		return nil, err
	}
	return &lockpb.LockResponse{Header: s.Client.Header(revision), Key: t.key}, nil
}

// keepValue creates a key, or writes it again with the value that it has.
func keepValue(key []byte, lease int64) *pb.RequestOp {
	create, touch := putOp(key, nil, lease), putOp(key, nil, lease)
	touch.GetRequestPut().IgnoreValue = true
	return txnOp(&pb.TxnRequest{Compare: createdAt(key, 0), Success: []*pb.RequestOp{create}, Failure: []*pb.RequestOp{touch}})
}

// Unlock lets the next waiter have the lock.
func (s *Service) Unlock(ctx context.Context, r *lockpb.UnlockRequest) (*lockpb.UnlockResponse, error) {
	reply, err := s.Client.Delete(ctx, &pb.DeleteRangeRequest{Key: r.Key})
	return &lockpb.UnlockResponse{Header: reply.GetHeader()}, err
}

func createdAt(key []byte, revision int64) []*pb.Compare {
	return []*pb.Compare{{Key: key, Target: pb.Compare_CREATE, TargetUnion: &pb.Compare_CreateRevision{CreateRevision: revision}}}
}

func putOp(key, value []byte, lease int64) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: key, Value: value, Lease: lease}}}
}

func rangeOp(r *pb.RangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: r}}
}

func deleteOp(key []byte) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: key}}}
}

func txnOp(txn *pb.TxnRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: txn}}
}
