package api

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/quoinkv/quoin/internal/api/lockpb"
)

type lockService struct{ *Server }

func (s lockService) describe() *grpc.ServiceDesc {
	return &grpc.ServiceDesc{
		ServiceName: lockpb.LockService,
		Methods:     []grpc.MethodDesc{unary("Lock", s.lock), unary("Unlock", s.unlock)},
	}
}

func (s lockService) lock(c *call, r *lockpb.LockRequest) (*lockpb.LockResponse, error) {
	t, revision, err := s.waitlist(c, r.Name).acquire(r.Lease, nil, false)
	if err != nil {
		return nil, err
	}
	return &lockpb.LockResponse{Header: s.header(revision), Key: t.key}, nil
}

func (s lockService) unlock(c *call, r *lockpb.UnlockRequest) (*lockpb.UnlockResponse, error) {
	reply, err := kvService(s).deleteRange(c, &pb.DeleteRangeRequest{Key: r.Key})
	if err != nil {
		return nil, err
	}
	return &lockpb.UnlockResponse{Header: reply.Header}, nil
}
