package api

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/core"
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
	err := s.member.Outlook(ctx, func(o *core.Outlook) { standing = upgradeStatus(o, s.opts.Levels) })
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
	err = s.member.Outlook(ctx, func(o *core.Outlook) { standing, raise = upgradeStatus(o, s.opts.Levels), core.ConfirmLevel(o) })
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

func upgradeStatus(o *core.Outlook, levels *core.Levels) *quoinpb.UpgradeStatus {
	level := uint32(o.View.Cluster().Level())
	standing := &quoinpb.UpgradeStatus{Level: level, HighestLevel: level, ReadyLevel: max(level, core.ConfirmLevel(o).GetLevel())}
	for _, p := range o.Members {
		standing.HighestLevel = max(standing.HighestLevel, p.Report.GetMaxLevel())
	}
	if standing.Founding = o.View.Cluster().Founding(); levels != nil && !standing.Founding {
		if left, soaking := levels.SoakLeft(o); soaking {
			standing.SoakLeftMs = new(left.Milliseconds())
		}
	}
	for _, p := range o.Members {
		listed, _ := o.View.Cluster().Member(p.ID)
		m := &quoinpb.UpgradeStatus_Member{Id: p.ID, Name: listed.Name, Learner: p.Learner}
		if o.Live(p) {
			m.Version, m.MinLevel, m.MaxLevel = p.Report.GetVersion(), p.Report.GetMinLevel(), p.Report.GetMaxLevel()
		}
		switch {
		case standing.HighestLevel == level:
		case !o.Live(p) && listed.Incarnation == 0:
			m.HoldsBack = "has not started: start it, or remove it"
		case !o.Live(p) || !p.Connected:
			m.HoldsBack = "does not answer: start it, or remove it"
		case m.MaxLevel < standing.HighestLevel:
			m.HoldsBack = fmt.Sprintf("runs levels up to %d: upgrade it, or raise its --max-level", m.MaxLevel)
		case !core.Confirms(o, p):
			m.HoldsBack = "is stopping, or has stopped applying the log"
		}
		standing.Members = append(standing.Members, m)
	}
	return standing
}
