package api

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/core/policy"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

// upgradeService shows and raises the cluster's level.
type upgradeService struct {
	quoinpb.UnimplementedUpgradeServer
	*Server
}

func (s upgradeService) Status(ctx context.Context, _ *quoinpb.UpgradeStatusRequest) (*quoinpb.UpgradeStatus, error) {
	var standing *quoinpb.UpgradeStatus
	err := s.member.ViewCluster(ctx, func(v *roster.View) { standing = upgradeStatus(v) })
	if left, soaking := s.member.SoakLeft(); err == nil && soaking && !standing.Founding {
		standing.SoakLeftMs = new(left.Milliseconds())
	}
	return standing, err
}

func (s upgradeService) Finalize(ctx context.Context, _ *quoinpb.FinalizeRequest) (*quoinpb.FinalizeResponse, error) {
	view, err := s.latestView(ctx)
	if err != nil {
		return nil, err
	}
	view.Release()
	var (
		standing *quoinpb.UpgradeStatus
		raise    *command.SetLevel
	)
	err = s.member.ViewCluster(ctx, func(v *roster.View) { standing, raise = upgradeStatus(v), policy.ConfirmLevel(v) })
	if err != nil {
		return nil, err
	}
	done := &quoinpb.FinalizeResponse{PreviousLevel: standing.Level, Level: standing.ReadyLevel}
	if standing.ReadyLevel == standing.Level {
		return done, heldBack(standing)
	}
	_, err = s.propose(ctx, &command.Command{Op: &command.Command_SetLevel{SetLevel: raise}})
	if errors.Is(err, cluster.ErrLevelUnconfirmed) || errors.Is(err, cluster.ErrLevelLowered) {
		return nil, status.Error(codes.Aborted, "quoin: the cluster changed meanwhile, and nothing was done: "+err.Error())
	}
	return done, err
}

// heldBack names the members that keep the level from rising. It returns nil if none does.
func heldBack(standing *quoinpb.UpgradeStatus) error {
	var reasons []string
	for _, m := range standing.Members {
		if m.HoldsBack != "" {
			reasons = append(reasons, fmt.Sprintf("member %q (%x) %s", m.Name, m.Id, m.HoldsBack))
		}
	}
	if reasons == nil {
		return nil
	}
	return status.Errorf(codes.FailedPrecondition, "quoin: the cluster stays at level %d: %s", standing.Level, strings.Join(reasons, "; "))
}

func upgradeStatus(v *roster.View) *quoinpb.UpgradeStatus {
	level := uint32(v.State.Cluster().Level())
	standing := &quoinpb.UpgradeStatus{Level: level, HighestLevel: level, ReadyLevel: max(level, policy.ConfirmLevel(v).GetLevel())}
	for _, p := range v.Members {
		standing.HighestLevel = max(standing.HighestLevel, p.Report.GetMaxLevel())
	}
	standing.Founding = v.State.Cluster().Founding()
	for _, p := range v.Members {
		listed, _ := v.State.Cluster().Member(p.ID)
		m := &quoinpb.UpgradeStatus_Member{Id: p.ID, Name: listed.Name, Learner: p.Learner}
		if v.Live(p) {
			m.Version, m.MinLevel, m.MaxLevel = p.Report.GetVersion(), p.Report.GetMinLevel(), p.Report.GetMaxLevel()
		}
		switch {
		case standing.HighestLevel == level:
		case !v.Live(p) && listed.Incarnation == 0:
			m.HoldsBack = "has not started: start it, or remove it"
		case !v.Live(p) || !p.Connected:
			m.HoldsBack = "does not answer: start it, or remove it"
		case m.MaxLevel < standing.HighestLevel:
			m.HoldsBack = fmt.Sprintf("runs levels up to %d: upgrade it, or raise its --max-level", m.MaxLevel)
		case !policy.Confirms(v, p):
			m.HoldsBack = "is stopping, or has stopped applying the log"
		}
		standing.Members = append(standing.Members, m)
	}
	return standing
}
