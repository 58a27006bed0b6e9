package rpc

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
	store
}

func (s upgradeService) Status(ctx context.Context, _ *quoinpb.UpgradeStatusRequest) (*quoinpb.UpgradeStatus, error) {
	var upgrade *quoinpb.UpgradeStatus
	err := s.member.ViewCluster(ctx, func(v *roster.View) { upgrade = upgradeStatus(v) })
	if left, soaking := s.member.SoakLeft(); err == nil && soaking && !upgrade.Founding {
		upgrade.SoakLeftMs = new(left.Milliseconds())
	}
	return upgrade, err
}

func (s upgradeService) Finalize(ctx context.Context, _ *quoinpb.FinalizeRequest) (*quoinpb.FinalizeResponse, error) {
	view, err := s.latestView(ctx)
	if err != nil {
		return nil, err
	}
	view.Release()
	var (
		upgrade *quoinpb.UpgradeStatus
		raise   *command.SetLevel
	)
	err = s.member.ViewCluster(ctx, func(v *roster.View) { upgrade, raise = upgradeStatus(v), policy.ConfirmLevel(v) })
	if err != nil {
		return nil, err
	}
	done := &quoinpb.FinalizeResponse{PreviousLevel: upgrade.Level, Level: upgrade.ReadyLevel}
	if upgrade.ReadyLevel == upgrade.Level {
		return done, heldBack(upgrade)
	}
	if upgrade.Level == uint32(command.MixedLevel) {
		if err := s.prepareToLeave(ctx, upgrade, raise); err != nil {
			return nil, err
		}
	}
	err = s.propose(ctx, &command.Command{Op: &command.Command_SetLevel{SetLevel: raise}})
	if errors.Is(err, cluster.ErrLevelChanged) { // by another call of this
		return done, nil
	}
	if errors.Is(err, cluster.ErrLevelUnconfirmed) || errors.Is(err, cluster.ErrLevelLowered) {
		return nil, status.Error(codes.Aborted, "quoin: the cluster changed meanwhile, and nothing was done: "+err.Error())
	}
	return done, err
}

// heldBack names the members that keep the level from rising. It returns nil if none does.
func heldBack(upgrade *quoinpb.UpgradeStatus) error {
	var reasons []string
	for _, m := range upgrade.Members {
		if m.HoldsBack != "" {
			reasons = append(reasons, fmt.Sprintf("member %q (%x) %s", m.Name, m.Id, m.HoldsBack))
		}
	}
	if reasons == nil {
		return nil
	}
	return status.Errorf(codes.FailedPrecondition, "quoin: the cluster stays at level %d: %s", upgrade.Level, strings.Join(reasons, "; "))
}

func upgradeStatus(v *roster.View) *quoinpb.UpgradeStatus {
	level := uint32(v.State.Cluster().Level())
	upgrade := &quoinpb.UpgradeStatus{Level: level, HighestLevel: level, ReadyLevel: max(level, policy.ConfirmLevel(v).GetLevel())}
	for _, p := range v.Members {
		upgrade.HighestLevel = max(upgrade.HighestLevel, p.Report.GetMaxLevel())
	}
	upgrade.Founding = v.State.Cluster().Founding()
	for _, p := range v.Members {
		listed, _ := v.State.Cluster().Member(p.ID)
		m := &quoinpb.UpgradeStatus_Member{Id: p.ID, Name: listed.Name, Learner: p.Learner}
		if v.Live(p) {
			m.Version, m.MinLevel, m.MaxLevel = p.Report.GetVersion(), p.Report.GetMinLevel(), p.Report.GetMaxLevel()
		}
		switch {
		case upgrade.HighestLevel == level:
		case v.Live(p) && m.MaxLevel == uint32(command.MixedLevel):
			m.HoldsBack = "runs etcd: stop it, and start Quoin there with --migrate=rolling"
		case !v.Live(p) && listed.Incarnation == 0 && len(listed.ClientURLs) == 0:
			m.HoldsBack = "has not started: start it, or remove it"
		case !v.Live(p) || !p.Connected:
			m.HoldsBack = "does not answer: start it, or remove it"
		case m.MaxLevel < upgrade.HighestLevel:
			m.HoldsBack = fmt.Sprintf("runs levels up to %d: upgrade it, or raise its --max-level", m.MaxLevel)
		case !policy.Confirms(v, p):
			m.HoldsBack = "is stopping, or has stopped applying the log"
		case v.Mixed() && p.Report.GetFenced() != "":
			m.HoldsBack = "is fenced: remove it, and add it again"
		}
		upgrade.Members = append(upgrade.Members, m)
	}
	return upgrade
}
