package api

import (
	"context"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/inspect"
	"github.com/quoinkv/quoin/internal/state/command"
)

// StorageVersion is what etcd of the served Version reports for its storage and its cluster.
const StorageVersion = "3.7.0"

var (
	errDowngrade = status.Error(codes.FailedPrecondition,
		"quoin: there is no etcd version to step down to; `quoin upgrade status` shows whether members can be rolled back")
	errAlarmAction = status.Error(codes.InvalidArgument, "quoin: unknown alarm action")
)

type maintenanceService struct {
	pb.UnimplementedMaintenanceServer
	*Server
}

func (s maintenanceService) Status(ctx context.Context, _ *pb.StatusRequest) (*pb.StatusResponse, error) {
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
		DbSizeQuota:      s.opts.QuotaBytes,
		Leader:           now.Leader,
		RaftTerm:         now.Term,
		RaftIndex:        max(now.Commit, view.Index()),
		RaftAppliedIndex: view.Index(),
		IsLearner:        now.Learner,
		DowngradeInfo:    &pb.DowngradeInfo{},
	}
	if now.Leader == 0 {
		reply.Errors = append(reply.Errors, rpctypes.ErrNoLeader.Error())
	}
	for _, alarm := range view.Cluster().Alarms() {
		reply.Errors = append(reply.Errors, fmt.Sprintf("memberID:%d alarm:%s", alarm.Member, alarm.Type))
	}
	if now.Fenced != "" && !s.isRoot(ctx) {
		now.Fenced = inspect.RedactFence(now.Fenced)
	}
	for _, reason := range [...]string{now.Fenced, now.Halted} {
		if reason != "" {
			reply.Errors = append(reply.Errors, reason)
		}
	}
	return reply, nil
}

func (s maintenanceService) Alarm(ctx context.Context, r *pb.AlarmRequest) (*pb.AlarmResponse, error) {
	switch r.Action {
	case pb.AlarmRequest_GET:
		return s.listAlarms(ctx, r.Alarm)
	case pb.AlarmRequest_ACTIVATE, pb.AlarmRequest_DEACTIVATE:
		change := &command.AlarmChange{Member: r.MemberID, Type: r.Alarm, Active: r.Action == pb.AlarmRequest_ACTIVATE}
		return apply[*pb.AlarmResponse](ctx, s.Server, &command.Command{Op: &command.Command_Alarm{Alarm: change}})
	}
	return nil, errAlarmAction
}

func (s maintenanceService) listAlarms(ctx context.Context, kind pb.AlarmType) (*pb.AlarmResponse, error) {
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
func (s maintenanceService) Defragment(context.Context, *pb.DefragmentRequest) (*pb.DefragmentResponse, error) {
	return &pb.DefragmentResponse{}, nil
}

func (s maintenanceService) MoveLeader(ctx context.Context, r *pb.MoveLeaderRequest) (*pb.MoveLeaderResponse, error) {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	return &pb.MoveLeaderResponse{}, s.member.MoveLeader(ctx, r.TargetID)
}

func (s maintenanceService) Downgrade(context.Context, *pb.DowngradeRequest) (*pb.DowngradeResponse, error) {
	return nil, errDowngrade
}
