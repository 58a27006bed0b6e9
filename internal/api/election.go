package api

import (
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"

	"github.com/quoinkv/quoin/internal/api/lockpb"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// The texts are etcd's.
var (
	errNoElectionLeader  = errors.New("election: no leader")
	errNotElectionLeader = errors.New("election: not leader")
	errNoLeaderKey       = errors.New(`"leader" field must be provided`)
)

type electionService struct{ *Server }

func (s electionService) describe() *grpc.ServiceDesc {
	return &grpc.ServiceDesc{
		ServiceName: lockpb.ElectionService,
		Methods: []grpc.MethodDesc{
			unary("Campaign", s.campaign),
			unary("Proclaim", s.proclaim),
			unary("Leader", s.leader),
			unary("Resign", s.resign),
		},
		Streams: []grpc.StreamDesc{streaming("Observe", s.observe)},
	}
}

func (s electionService) campaign(c *call, r *lockpb.CampaignRequest) (*lockpb.CampaignResponse, error) {
	t, _, err := s.waitlist(c, r.Name).acquire(r.Lease, r.Value, true)
	if err != nil {
		return nil, err
	}
	leader := &lockpb.LeaderKey{Name: r.Name, Key: t.key, Rev: t.created, Lease: t.lease}
	return &lockpb.CampaignResponse{Header: s.header(t.joined), Leader: leader}, nil
}

func (s electionService) proclaim(c *call, r *lockpb.ProclaimRequest) (*lockpb.ProclaimResponse, error) {
	leader := r.Leader
	if leader == nil {
		return nil, errNoLeaderKey
	}
	lease := leader.Lease
	if lease == 0 {
		granted, err := s.grant(c, 0, defaultSessionTTL)
		if err != nil {
			return nil, err
		}
		lease = granted.ID
	}
	put := putOp(leader.Key, r.Value, lease)
	reply, err := s.transact(c, &pb.TxnRequest{Compare: createdAt(leader.Key, leader.Rev), Success: []*pb.RequestOp{put}})
	if err != nil {
		return nil, err
	}
	if !reply.Succeeded {
		return nil, errNotElectionLeader
	}
	return &lockpb.ProclaimResponse{Header: reply.Header}, nil
}

func (s electionService) resign(c *call, r *lockpb.ResignRequest) (*lockpb.ResignResponse, error) {
	if r.Leader == nil {
		return nil, errNoLeaderKey
	}
	reply, err := s.vacate(c, r.Leader.Key, r.Leader.Rev)
	if err != nil {
		return nil, err
	}
	return &lockpb.ResignResponse{Header: reply.Header}, nil
}

func (s electionService) leader(c *call, r *lockpb.LeaderRequest) (*lockpb.LeaderResponse, error) {
	current, err := s.currentLeader(s.waitlist(c, r.Name))
	if err == nil && current.Kv == nil {
		err = errNoElectionLeader
	}
	return current, err
}

// currentLeader returns a reply with no key if nobody leads.
func (s electionService) currentLeader(l waitlist) (*lockpb.LeaderResponse, error) {
	reply, err := kvService(s).readTxn(l.call, &pb.TxnRequest{Success: []*pb.RequestOp{rangeOp(l.oldest(false))}})
	if err != nil {
		return nil, err
	}
	current := &lockpb.LeaderResponse{Header: reply.Header}
	if kvs := reply.Responses[0].GetResponseRange().Kvs; len(kvs) > 0 {
		current.Kv = kvs[0]
	}
	return current, nil
}

func (s electionService) observe(c *call, r *lockpb.LeaderRequest) error {
	l := s.waitlist(c, r.Name)
	for {
		// After missed events, the present leader is the best that can be told.
		if err := s.observeTerm(l); err != nil && !errors.Is(err, kv.ErrCompacted) {
			return err
		}
	}
}

// observeTerm sends the present or else the next leader, and each of its values until it leads no more.
func (s electionService) observeTerm(l waitlist) error {
	current, err := s.currentLeader(l)
	if err != nil {
		return err
	}
	if current.Kv == nil {
		anyKey := &pb.WatchCreateRequest{Key: l.prefix, RangeEnd: l.end, StartRevision: current.Header.Revision + 1}
		err := s.follow(l.call, func(first *mvccpb.Event) (bool, error) {
			current = &lockpb.LeaderResponse{Header: s.header(first.Kv.ModRevision), Kv: first.Kv}
			return false, nil
		}, anyKey)
		if err != nil {
			return err
		}
	}
	if err := l.call.send(current); err != nil {
		return err
	}
	return s.follow(l.call, func(e *mvccpb.Event) (bool, error) {
		if e.Type == mvccpb.Event_DELETE {
			return false, nil
		}
		return true, l.call.send(&lockpb.LeaderResponse{Header: s.header(e.Kv.ModRevision), Kv: e.Kv})
	}, &pb.WatchCreateRequest{Key: current.Kv.Key, StartRevision: current.Header.Revision + 1})
}
