package etcdfile

import (
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state/etcdlog"
)

// Request returns what an entry asks of the v3 store, or nil if it asks nothing of it: a new leader's empty entry,
// a change of members, or a request to the v2 store, by which etcd before 3.6 also publishes names and versions.
func Request(e *raftpb.Entry) (*pb.InternalRaftRequest, error) {
	if e.GetType() != raftpb.EntryNormal || len(e.Data) == 0 {
		return nil, nil
	}
	if isV2, _ := etcdlog.IsV2(e.Data); isV2 {
		return nil, nil
	}
	r := &pb.InternalRaftRequest{}
	if err := proto.Unmarshal(e.Data, r); err != nil {
		return nil, fmt.Errorf("it cannot be read: %w", err)
	}
	return r, nil
}
