// Package locktest has clients of the Lock and Election services, for tests.
package locktest

import (
	"context"

	"google.golang.org/grpc"

	"github.com/quoinkv/quoin/internal/api/lockpb"
)

// LockClient calls the Lock service, whose gateway paths are /v3/lock/{lock,unlock}.
type LockClient struct{ conn grpc.ClientConnInterface }

// NewLockClient returns a client that calls over conn.
func NewLockClient(conn grpc.ClientConnInterface) LockClient { return LockClient{conn} }

// Lock waits until the caller holds the lock.
func (c LockClient) Lock(ctx context.Context, r *lockpb.LockRequest, opts ...grpc.CallOption) (*lockpb.LockResponse, error) {
	return invoke[lockpb.LockResponse](ctx, c.conn, lockpb.LockService+"/Lock", r, opts)
}

// Unlock lets the next waiter have the lock.
func (c LockClient) Unlock(ctx context.Context, r *lockpb.UnlockRequest, opts ...grpc.CallOption) (*lockpb.UnlockResponse, error) {
	return invoke[lockpb.UnlockResponse](ctx, c.conn, lockpb.LockService+"/Unlock", r, opts)
}

// ElectionClient calls the Election service, whose gateway paths are
// /v3/election/{campaign,proclaim,leader,observe,resign}.
type ElectionClient struct{ conn grpc.ClientConnInterface }

// NewElectionClient returns a client that calls over conn.
func NewElectionClient(conn grpc.ClientConnInterface) ElectionClient { return ElectionClient{conn} }

// Campaign waits until the caller leads.
func (c ElectionClient) Campaign(ctx context.Context, r *lockpb.CampaignRequest, opts ...grpc.CallOption) (*lockpb.CampaignResponse, error) {
	return invoke[lockpb.CampaignResponse](ctx, c.conn, lockpb.ElectionService+"/Campaign", r, opts)
}

// Proclaim changes the leader's value.
func (c ElectionClient) Proclaim(ctx context.Context, r *lockpb.ProclaimRequest, opts ...grpc.CallOption) (*lockpb.ProclaimResponse, error) {
	return invoke[lockpb.ProclaimResponse](ctx, c.conn, lockpb.ElectionService+"/Proclaim", r, opts)
}

// Leader returns the current leader's key and value.
func (c ElectionClient) Leader(ctx context.Context, r *lockpb.LeaderRequest, opts ...grpc.CallOption) (*lockpb.LeaderResponse, error) {
	return invoke[lockpb.LeaderResponse](ctx, c.conn, lockpb.ElectionService+"/Leader", r, opts)
}

// Resign ends a term of leadership.
func (c ElectionClient) Resign(ctx context.Context, r *lockpb.ResignRequest, opts ...grpc.CallOption) (*lockpb.ResignResponse, error) {
	return invoke[lockpb.ResignResponse](ctx, c.conn, lockpb.ElectionService+"/Resign", r, opts)
}

// Observe streams the current leader, and then each new leader or value.
func (c ElectionClient) Observe(ctx context.Context, r *lockpb.LeaderRequest, opts ...grpc.CallOption) (grpc.ServerStreamingClient[lockpb.LeaderResponse], error) {
	stream, err := c.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/"+lockpb.ElectionService+"/Observe", opts...)
	if err != nil {
		return nil, err
	}
	if err := stream.SendMsg(r); err != nil {
		return nil, err
	}
	return &grpc.GenericClientStream[lockpb.LeaderRequest, lockpb.LeaderResponse]{ClientStream: stream}, stream.CloseSend()
}

func invoke[Reply any](ctx context.Context, conn grpc.ClientConnInterface, method string, request any, opts []grpc.CallOption) (*Reply, error) {
	reply := new(Reply)
	if err := conn.Invoke(ctx, "/"+method, request, reply, opts...); err != nil {
		return nil, err
	}
	return reply, nil
}
