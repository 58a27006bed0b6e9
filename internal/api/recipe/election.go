package recipe

import (
	"context"
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/lockpb"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// Campaign waits until the caller leads.
func (s *Service) Campaign(ctx context.Context, r *lockpb.CampaignRequest) (*lockpb.CampaignResponse, error) {
	t, _, err := s.waitlist(r.Name).acquire(ctx, r.Lease, func(key []byte, lease int64) *pb.RequestOp { return putOp(key, r.Value, lease) })
	if err != nil {
		return nil, err
	}
	leader := &lockpb.LeaderKey{Name: r.Name, Key: t.key, Rev: t.created, Lease: t.lease}
	return &lockpb.CampaignResponse{Header: s.Client.Header(t.joined), Leader: leader}, nil
}

// Proclaim changes the leader's value.
func (s *Service) Proclaim(ctx context.Context, r *lockpb.ProclaimRequest) (_ *lockpb.ProclaimResponse, err error) {
	leader := r.Leader
	if leader == nil {
		return nil, ErrNoLeaderKey
	}
	lease := leader.Lease
	if lease == 0 {
		if lease, err = s.Client.Grant(ctx, defaultSessionTTL); err != nil {
			return nil, err
		}
	}
	reply, err := s.ifLeading(ctx, leader, putOp(leader.Key, r.Value, lease))
	if err == nil && !reply.Succeeded {
		err = ErrNotLeader
	}
	return &lockpb.ProclaimResponse{Header: reply.GetHeader()}, err
}

// Resign deletes the leader's key, unless that has been created anew.
func (s *Service) Resign(ctx context.Context, r *lockpb.ResignRequest) (*lockpb.ResignResponse, error) {
	if r.Leader == nil {
		return nil, ErrNoLeaderKey
	}
	reply, err := s.ifLeading(ctx, r.Leader, deleteOp(r.Leader.Key))
	return &lockpb.ResignResponse{Header: reply.GetHeader()}, err
}

func (s *Service) ifLeading(ctx context.Context, leader *lockpb.LeaderKey, op *pb.RequestOp) (*pb.TxnResponse, error) {
	return s.Client.Txn(ctx, &pb.TxnRequest{Compare: createdAt(leader.Key, leader.Rev), Success: []*pb.RequestOp{op}})
}

// Leader returns the leader's key and value.
func (s *Service) Leader(ctx context.Context, r *lockpb.LeaderRequest) (*lockpb.LeaderResponse, error) {
	current, err := s.waitlist(r.Name).leader(ctx)
	if err == nil && current.Kv == nil {
		err = ErrNoLeader
	}
	return current, err
}

// leader returns a reply with no key if nobody leads.
func (l waitlist) leader(ctx context.Context) (*lockpb.LeaderResponse, error) {
	reply, err := l.Client.Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{rangeOp(l.oldest(false))}})
	if err != nil {
		return nil, err
	}
	current := &lockpb.LeaderResponse{Header: reply.Header}
	if kvs := reply.Responses[0].GetResponseRange().Kvs; len(kvs) > 0 {
		current.Kv = kvs[0]
	}
	return current, nil
}

// Observe sends the present leader, and then each new leader or value.
func (s *Service) Observe(ctx context.Context, r *lockpb.LeaderRequest, send func(proto.Message) error) error {
	l := s.waitlist(r.Name)
	for {
		// After missed events, the present leader is the best that can be told.
		if err := l.observeTerm(ctx, send); err != nil && !errors.Is(err, kv.ErrCompacted) {
			return err
		}
	}
}

// observeTerm sends the present or else the next leader, and each of its values until it leads no more.
func (l waitlist) observeTerm(ctx context.Context, send func(proto.Message) error) error {
	current, err := l.leader(ctx)
	if err != nil {
		return err
	}
	if current.Kv == nil {
		anyKey := &pb.WatchCreateRequest{Key: l.prefix, RangeEnd: l.end, StartRevision: current.Header.Revision + 1}
		err := l.Client.Watch(ctx, func(first *mvccpb.Event) (bool, error) {
			current = &lockpb.LeaderResponse{Header: l.Client.Header(first.Kv.ModRevision), Kv: first.Kv}
			return false, nil
		}, anyKey)
		if err != nil {
			return err
		}
	}
	if err := send(current); err != nil {
		return err
	}
	return l.Client.Watch(ctx, func(e *mvccpb.Event) (bool, error) {
		if e.Type == mvccpb.Event_DELETE {
			return false, nil
		}
		return true, send(&lockpb.LeaderResponse{Header: l.Client.Header(e.Kv.ModRevision), Kv: e.Kv})
	}, &pb.WatchCreateRequest{Key: current.Kv.Key, StartRevision: current.Header.Revision + 1})
}
