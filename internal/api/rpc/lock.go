package rpc

import (
	"context"
	"math"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/lockpb"
	"github.com/quoinkv/quoin/internal/api/recipe"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/state/watch"
)

// Lock and Election are described by hand, because their messages are registered under other names than etcd's.
func describeLock(s *recipe.Service) *grpc.ServiceDesc {
	return &grpc.ServiceDesc{ServiceName: lockpb.LockService, Methods: []grpc.MethodDesc{unary("Lock", s.Lock), unary("Unlock", s.Unlock)}}
}

func describeElection(s *recipe.Service) *grpc.ServiceDesc {
	observe := func(c *Call, r *lockpb.LeaderRequest) error { return s.Observe(c, r, c.Wire.Send) }
	return &grpc.ServiceDesc{
		ServiceName: lockpb.ElectionService,
		Methods: []grpc.MethodDesc{
			unary("Campaign", s.Campaign), unary("Proclaim", s.Proclaim), unary("Leader", s.Leader), unary("Resign", s.Resign),
		},
		Streams: []grpc.StreamDesc{streaming("Observe", observe)},
	}
}

// recipeClient implements recipe.Client.
type recipeClient struct {
	kv     kvService
	leases leaseService
	hub    *WatchHub
}

func (r recipeClient) Header(revision int64) *pb.ResponseHeader { return r.kv.header(revision) }
func (recipeClient) Linearize(ctx context.Context) error        { return Linearize(ctx) }

func (r recipeClient) Grant(ctx context.Context, ttl int64) (int64, error) {
	granted, err := r.leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: ttl})
	return granted.GetID(), err
}

func (r recipeClient) Delete(ctx context.Context, request *pb.DeleteRangeRequest) (*pb.DeleteRangeResponse, error) {
	if err := kv.ValidateDelete(request); err != nil {
		return nil, err
	}
	cmd := &command.Command{Op: &command.Command_DeleteRange{DeleteRange: request}}
	return apply[*pb.DeleteRangeResponse](ctx, r.kv.store, flow.FootprintOf(request), cmd)
}

func (r recipeClient) Txn(ctx context.Context, txn *pb.TxnRequest) (*pb.TxnResponse, error) {
	c := callOf(ctx)
	if kv.IsReadOnly(txn) {
		result, err := r.kv.readTxn(c, txn, math.MaxInt) // a recipe reads a key or two
		reply, _ := result.(*pb.TxnResponse)
		return reply, err
	}
	c.Flow.RequestBytes = max(c.Flow.RequestBytes, proto.Size(txn)) // it repeats the request's name
	return apply[*pb.TxnResponse](ctx, r.kv.store, flow.FootprintOf(txn).WithoutReply(), &command.Command{Op: &command.Command_Txn{Txn: txn}})
}

func (r recipeClient) Undo(ctx context.Context, txn *pb.TxnRequest) error {
	return r.kv.propose(ctx, &command.Command{Op: &command.Command_Txn{Txn: txn}})
}

func (r recipeClient) Peek(ctx context.Context, ranges ...*pb.RangeRequest) (replies []*pb.RangeResponse, revision int64, err error) {
	view := r.kv.member.View()
	defer view.Release()
	replies, err = make([]*pb.RangeResponse, len(ranges)), flow.Undisputed(view)
	for i := 0; i < len(ranges) && err == nil; i++ {
		replies[i], err = view.Range(callOf(ctx).Access.Caller, ranges[i])
	}
	return replies, view.Revision(), err
}

func (r recipeClient) Watch(ctx context.Context, visit func(*mvccpb.Event) (bool, error), watches ...*pb.WatchCreateRequest) error {
	woken := make(wakeup, 1)
	stream := r.hub.hub.Open(watch.Limits{Whole: flow.FreeBatchBytes, Message: math.MaxInt}, woken.send)
	defer stream.Close()
	if err := r.createAll(callOf(ctx).Access.Caller, stream, watches); err != nil {
		return err
	}
	for {
		batch, held, err := r.hub.next(stream, flow.FreeBatchBytes)
		more := err == nil
		for i := 0; i < len(batch.Responses) && more; i++ {
			more, err = visitResponse(&batch.Responses[i], held, visit)
		}
		if held.release(); !more {
			return err
		}
		if batch.More {
			woken.send()
		}
		select {
		case <-woken:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (r recipeClient) createAll(caller *command.Caller, stream *watch.Stream, watches []*pb.WatchCreateRequest) error {
	view := r.kv.member.View()
	defer view.Release()
	defer r.hub.created.send()
	for _, request := range watches {
		if reply := stream.Create(view, caller, request); reply.Err != nil {
			return reply.Err
		}
	}
	return nil
}

func visitResponse(r *watch.Response, held *heldView, visit func(*mvccpb.Event) (bool, error)) (more bool, err error) {
	switch {
	case r.Err != nil:
		return false, r.Err
	case r.Canceled:
		return false, kv.ErrCompacted
	case r.Large == nil:
		return visitEvents(r.AppendTo(nil), visit)
	}
	for more = true; more && !r.Large.Done(); {
		var piece []byte
		if err := held.read(func(view *state.View) (err error) {
			piece, err = r.Large.AppendEvents(view, nil, flow.FreeBatchBytes)
			return err
		}); err != nil {
			return false, err
		}
		more, err = visitEvents(piece, visit)
	}
	return more, err
}

func visitEvents(encoded []byte, visit func(*mvccpb.Event) (bool, error)) (more bool, err error) {
	var decoded pb.WatchResponse
	if err := proto.Unmarshal(encoded, &decoded); err != nil {
		return false, err
	}
	for _, event := range decoded.Events {
		if more, err := visit(event); err != nil || !more {
			return false, err
		}
	}
	return true, nil
}
