// Package lockpb holds the messages and clients of etcd's Lock and Election services.
//
// etcd defines them in its server module, which Quoin never imports. The messages here are the same on the wire but
// are registered under Quoin's own names, so that a program may link both. Only the services carry etcd's names.
package lockpb

//go:generate go run ../../tools/protogen lock.proto

import (
	"context"

	"google.golang.org/grpc"
)

// The services' names on the wire.
const (
	LockService     = "v3lockpb.Lock"
	ElectionService = "v3electionpb.Election"
)

// LockClient calls the Lock service, whose gateway paths are /v3/lock/{lock,unlock}.
type LockClient struct{ conn grpc.ClientConnInterface }

// NewLockClient returns a client that calls over conn.
func NewLockClient(conn grpc.ClientConnInterface) LockClient { return LockClient{conn} }

// Lock waits until the caller holds the lock.
func (c LockClient) Lock(ctx context.Context, r *LockRequest, opts ...grpc.CallOption) (*LockResponse, error) {
	return invoke[LockResponse](ctx, c.conn, LockService+"/Lock", r, opts)
}

// Unlock lets the next waiter have the lock.
func (c LockClient) Unlock(ctx context.Context, r *UnlockRequest, opts ...grpc.CallOption) (*UnlockResponse, error) {
	return invoke[UnlockResponse](ctx, c.conn, LockService+"/Unlock", r, opts)
}

// ElectionClient calls the Election service, whose gateway paths are
// /v3/election/{campaign,proclaim,leader,observe,resign}.
type ElectionClient struct{ conn grpc.ClientConnInterface }

// NewElectionClient returns a client that calls over conn.
func NewElectionClient(conn grpc.ClientConnInterface) ElectionClient { return ElectionClient{conn} }

// Campaign waits until the caller leads.
func (c ElectionClient) Campaign(ctx context.Context, r *CampaignRequest, opts ...grpc.CallOption) (*CampaignResponse, error) {
	return invoke[CampaignResponse](ctx, c.conn, ElectionService+"/Campaign", r, opts)
}

// Proclaim changes the leader's value.
func (c ElectionClient) Proclaim(ctx context.Context, r *ProclaimRequest, opts ...grpc.CallOption) (*ProclaimResponse, error) {
	return invoke[ProclaimResponse](ctx, c.conn, ElectionService+"/Proclaim", r, opts)
}

// Leader returns the current leader's key and value.
func (c ElectionClient) Leader(ctx context.Context, r *LeaderRequest, opts ...grpc.CallOption) (*LeaderResponse, error) {
	return invoke[LeaderResponse](ctx, c.conn, ElectionService+"/Leader", r, opts)
}

// Resign ends a term of leadership.
func (c ElectionClient) Resign(ctx context.Context, r *ResignRequest, opts ...grpc.CallOption) (*ResignResponse, error) {
	return invoke[ResignResponse](ctx, c.conn, ElectionService+"/Resign", r, opts)
}

// Observe streams the current leader, and then each new leader or value.
func (c ElectionClient) Observe(ctx context.Context, r *LeaderRequest, opts ...grpc.CallOption) (grpc.ServerStreamingClient[LeaderResponse], error) {
	stream, err := c.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/"+ElectionService+"/Observe", opts...)
	if err != nil {
		return nil, err
	}
	if err := stream.SendMsg(r); err != nil {
		return nil, err
	}
	return &grpc.GenericClientStream[LeaderRequest, LeaderResponse]{ClientStream: stream}, stream.CloseSend()
}

func invoke[Reply any](ctx context.Context, conn grpc.ClientConnInterface, method string, request any, opts []grpc.CallOption) (*Reply, error) {
	reply := new(Reply)
	if err := conn.Invoke(ctx, "/"+method, request, reply, opts...); err != nil {
		return nil, err
	}
	return reply, nil
}
