package rpc

import (
	"context"
	"fmt"
	"io"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/inspect"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

const maxRecentHashes = 10

var (
	errDowngrade = status.Error(codes.FailedPrecondition,
		"quoin: there is no etcd version to step down to; `quoin upgrade status` shows whether members can be rolled back")
	errAlarmAction = status.Error(codes.InvalidArgument, "quoin: unknown alarm action")
)

type maintenanceService struct {
	pb.UnimplementedMaintenanceServer
	exporter
	quotaBytes, etcdQuotaBytes int64
	hashTurns                  *flow.Gate
	hashes                     recentHashes
}

func (s *maintenanceService) Status(ctx context.Context, _ *pb.StatusRequest) (*pb.StatusResponse, error) {
	view := s.member.View()
	defer view.Release()
	now := s.member.Status()
	// Tools divide by the size, and etcd's is never zero.
	size := max(view.Size(), 1)
	reply := &pb.StatusResponse{
		Header:           s.header(view.Revision()),
		Version:          Version,
		StorageVersion:   StorageVersion,
		DbSize:           size,
		DbSizeInUse:      size,
		DbSizeQuota:      s.quotaBytes,
		Leader:           now.Leader,
		RaftTerm:         now.Term,
		RaftIndex:        max(now.Commit, view.Index()),
		RaftAppliedIndex: view.Index(),
		IsLearner:        now.Learner,
		DowngradeInfo:    &pb.DowngradeInfo{},
	}
	// Clients choose what to use by the version, and their next call may go to etcd.
	if c := view.Cluster(); c.Mixed() {
		reply.Version, reply.StorageVersion, reply.DbSizeQuota = s.bridge.Version(), c.EtcdSeries().Version(), s.etcdQuotaBytes
	}
	if now.Leader == 0 {
		reply.Errors = append(reply.Errors, rpctypes.ErrNoLeader.Error())
	}
	for _, alarm := range view.Cluster().Alarms() {
		reply.Errors = append(reply.Errors, fmt.Sprintf("memberID:%d alarm:%s", alarm.Member, alarm.Type))
	}
	if now.Fenced != "" && !callOf(ctx).Access.IsRoot(view.Auth()) {
		now.Fenced = inspect.RedactFence(now.Fenced)
	}
	for _, reason := range [...]string{now.Fenced, now.Halted, now.Short} {
		if reason != "" {
			reply.Errors = append(reply.Errors, reason)
		}
	}
	return reply, nil
}

func (s *maintenanceService) Alarm(ctx context.Context, r *pb.AlarmRequest) (*pb.AlarmResponse, error) {
	switch r.Action {
	case pb.AlarmRequest_GET:
		return s.listAlarms(ctx, r.Alarm)
	case pb.AlarmRequest_ACTIVATE, pb.AlarmRequest_DEACTIVATE:
		change := &command.AlarmChange{Member: r.MemberID, Type: r.Alarm, Active: r.Action == pb.AlarmRequest_ACTIVATE}
		return apply[*pb.AlarmResponse](ctx, s.store, flow.Footprint{}, &command.Command{Op: &command.Command_Alarm{Alarm: change}})
	}
	return nil, errAlarmAction
}

func (s *maintenanceService) listAlarms(ctx context.Context, kind pb.AlarmType) (*pb.AlarmResponse, error) {
	view, err := s.latestView(ctx)
	if err != nil {
		return nil, err
	}
	defer view.Release()
	reply := &pb.AlarmResponse{Header: s.header(view.Revision())}
	for _, alarm := range view.Cluster().Alarms() {
		if kind == pb.AlarmType_NONE || kind == alarm.Type {
			reply.Alarms = append(reply.Alarms, &pb.AlarmMember{MemberID: alarm.Member, Alarm: alarm.Type})
		}
	}
	return reply, nil
}

// Defragment has nothing to do: the space of compacted history comes back by itself.
func (s *maintenanceService) Defragment(context.Context, *pb.DefragmentRequest) (*pb.DefragmentResponse, error) {
	return &pb.DefragmentResponse{}, nil
}

func (s *maintenanceService) MoveLeader(ctx context.Context, r *pb.MoveLeaderRequest) (*pb.MoveLeaderResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	return &pb.MoveLeaderResponse{}, s.member.MoveLeader(ctx, r.TargetID)
}

func (s *maintenanceService) Downgrade(context.Context, *pb.DowngradeRequest) (*pb.DowngradeResponse, error) {
	return nil, errDowngrade
}

func (s *maintenanceService) Hash(ctx context.Context, _ *pb.HashRequest) (*pb.HashResponse, error) {
	return hashed(ctx, s, func(view *state.View) (*pb.HashResponse, error) {
		hash, err := view.Hash(ctx)
		return &pb.HashResponse{Header: s.header(view.Revision()), Hash: uint32(hash ^ hash>>32)}, err
	})
}

func (s *maintenanceService) HashKV(ctx context.Context, r *pb.HashKVRequest) (*pb.HashKVResponse, error) {
	return hashed(ctx, s, func(view *state.View) (*pb.HashKVResponse, error) {
		result, err := s.hashes.at(ctx, view, r.Revision)
		return &pb.HashKVResponse{
			Header: s.header(view.Revision()), Hash: result.Hash, HashRevision: result.Revision, CompactRevision: result.Compacted,
		}, err
	})
}

// hashed runs one read of the whole state at a time.
func hashed[R any](ctx context.Context, s *maintenanceService, hash func(*state.View) (*R, error)) (*R, error) {
	turn, err := callOf(ctx).Flow.Acquire(ctx, s.hashTurns, 1)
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

// Snapshot sends the state as a snapshot that etcd restores. It is made as it is sent, and touches no disk.
func (s *maintenanceService) Snapshot(_ *pb.SnapshotRequest, stream pb.Maintenance_SnapshotServer) error {
	ctx := stream.Context()
	return s.export(ctx, func(view *state.View, _ bool) error {
		snapshot, err := etcdfile.NewSnapshot(ctx, image.OfView(view))
		if err != nil {
			return err
		}
		remaining := uint64(snapshot.Size())
		var trailer []byte
		err = inChunks(exportChunkBytes, func(blob []byte) error {
			remaining -= uint64(len(blob))
			return sendChunk(ctx, &pb.SnapshotResponse{RemainingBytes: remaining, Blob: blob, Version: etcdfile.StorageVersion})
		}, func(out io.Writer) (err error) {
			trailer, err = snapshot.Write(ctx, out)
			return err
		})
		if err != nil {
			return err
		}
		return sendChunk(ctx, &pb.SnapshotResponse{Blob: trailer, Version: etcdfile.StorageVersion})
	})
}
