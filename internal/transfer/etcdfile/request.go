package etcdfile

import (
	"bytes"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// writesV2Key reports whether an entry sets a user's key in the v2 store, which keeps those under /1.
func writesV2Key(e *raftpb.Entry) bool {
	m, err := parseMessage(e.Data)
	method := string(m.bytes[2])
	return err == nil && (method == "PUT" || method == "POST") && bytes.HasPrefix(m.bytes[3], []byte("/1/"))
}

// Request returns what an entry asks of the v3 store, or nil if it asks nothing of it: a new leader's empty entry,
// a change of members, or a request to the v2 store, by which etcd before 3.6 also publishes names and versions.
func Request(e *raftpb.Entry) (*pb.InternalRaftRequest, error) {
	if e.GetType() != raftpb.EntryNormal || len(e.Data) == 0 {
		return nil, nil
	}
	// Field 2 is a v2 request's method, or a whole v2 request in a v3 envelope.
	if m, err := parseMessage(e.Data); err == nil && m.bytes[2] != nil {
		return nil, nil
	}
	r := &pb.InternalRaftRequest{}
	if err := proto.Unmarshal(e.Data, r); err != nil {
		return nil, fmt.Errorf("it cannot be read: %w", err)
	}
	return r, nil
}
