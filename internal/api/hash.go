package api

import (
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/kv"
)

const maxRecentHashes = 10

func (s maintenanceService) Hash(ctx context.Context, _ *pb.HashRequest) (*pb.HashResponse, error) {
	return hashed(ctx, s.Server, func(view *state.View) (*pb.HashResponse, error) {
		hash, err := view.Hash(ctx)
		return &pb.HashResponse{Header: s.header(view.Revision()), Hash: uint32(hash ^ hash>>32)}, err
	})
}

func (s maintenanceService) HashKV(ctx context.Context, r *pb.HashKVRequest) (*pb.HashKVResponse, error) {
	return hashed(ctx, s.Server, func(view *state.View) (*pb.HashKVResponse, error) {
		result, err := s.hashes.at(ctx, view, r.Revision)
		return &pb.HashKVResponse{
			Header: s.header(view.Revision()), Hash: result.Hash, HashRevision: result.Revision, CompactRevision: result.Compacted,
		}, err
	})
}

// hashed runs one read of the whole state at a time.
func hashed[R any](ctx context.Context, s *Server, hash func(*state.View) (*R, error)) (*R, error) {
	turn, err := callOf(ctx).acquire(ctx, s.budget.hashes, 1)
	if err != nil {
		return nil, err
	}
	defer turn.Release()
	view, err := s.permittedView(ctx)
	if err != nil {
		return nil, err
	}
	defer view.Release()
	return hash(view)
}

// recentHashes are the last results of HashKV for a named revision, oldest first. A turn at the hashes guards them.
type recentHashes []kv.HashResult

// at computes a hash, with one exception. Tools hash a revision, compact at it, and expect the same hash again, though
// what it covered is gone. As in etcd, they get the earlier result, which names the compaction that it was taken under.
func (h *recentHashes) at(ctx context.Context, view *state.View, revision int64) (kv.HashResult, error) {
	same := func(earlier kv.HashResult) bool { return earlier.Revision == revision }
	if i := slices.IndexFunc(*h, same); i >= 0 && revision == view.Compacted() {
		return (*h)[i], nil
	}
	result, err := view.HashKV(ctx, revision)
	if err == nil && revision > max(view.Compacted(), 0) {
		*h = append(slices.DeleteFunc(*h, same), result)
		*h = (*h)[max(0, len(*h)-maxRecentHashes):]
	}
	return result, err
}
