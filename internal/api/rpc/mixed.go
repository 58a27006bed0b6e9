package rpc

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/api/access"
	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/etcdlog"
)

// This file is what the services do otherwise while the cluster is at level 0.

var errLevelRaised = state.ErrLevelRaised

var errPromoteAtLeader = status.Error(codes.FailedPrecondition,
	"quoin: the leader runs etcd, and did not take the promotion from this member: send it to the leader's own endpoint")

func etcdOnly(kind command.EtcdOnly_Kind, user, secret string) *command.Command {
	return &command.Command{Op: &command.Command_EtcdOnly{EtcdOnly: &command.EtcdOnly{Kind: kind, User: user, Secret: secret}}}
}

// logInAsEtcd returns a token that etcd's members take too, for a user whose password was good at an auth revision.
func (s authService) logInAsEtcd(ctx context.Context, name string, checked *auth.User, revision uint64) (string, error) {
	if jwt, issued, err := s.tokens.IssueAsEtcd(name, revision); issued || err != nil {
		return jwt, err
	}
	login := etcdOnly(command.EtcdOnly_LOGIN, name, rand.Text())
	login.Caller = command.Internal()
	result, err := s.member.Propose(ctx, login)
	if err != nil && !errors.Is(err, auth.ErrUserNotFound) {
		return "", err
	}
	// The token would outlast a change of password that came before it in the log.
	if user, exists := s.auth().User(name); err != nil || !exists || !bytes.Equal(user.PasswordHash, checked.PasswordHash) {
		if !s.cluster().Mixed() { // and so the hash may be the leader's now
			return "", errLevelRaised
		}
		return "", access.ErrLoginFailed
	}
	reply, _ := result.(*pb.AuthenticateResponse)
	return reply.GetToken(), nil
}

// sendPassword puts a password itself through the log, if the cluster runs the version of etcd that must have it so.
func sendPassword[R reply](ctx context.Context, s authService, kind command.EtcdOnly_Kind, user, password string) (reply R, sent bool, err error) {
	if c := s.cluster(); !c.Mixed() || !etcdlog.HashesInApply(c.EtcdSeries()) {
		return reply, false, nil
	}
	// A password that Quoin cannot hash is refused as at any level.
	if _, err := s.passwords.Hash(ctx, &callOf(ctx).Flow, password); err != nil {
		return reply, true, err
	}
	reply, err = apply[R](ctx, s.store, flow.Footprint{}, etcdOnly(kind, user, password))
	return reply, !errors.Is(err, errLevelRaised), err
}

func (s clusterService) promoteAtEtcd(ctx context.Context, leader, learner uint64) error {
	view, err := s.latestView(ctx)
	if err != nil {
		return err
	}
	view.Release()
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	err = s.bridge.Promote(ctx, leader, learner, access.TokenOf(ctx))
	if _, refused := errors.AsType[*peerhttp.StatusError](err); refused {
		s.log.Info("etcd refused a promotion", "reason", err)
		return errPromoteAtLeader
	}
	if err != nil {
		return s.membershipError(err, learner)
	}
	return Linearize(ctx)
}

// prepareToLeave does what must come before the entry that leaves level 0.
func (s upgradeService) prepareToLeave(ctx context.Context, upgrade *quoinpb.UpgradeStatus, raise *command.SetLevel) error {
	stays := func(reason string) error {
		return status.Error(codes.FailedPrecondition, "quoin: the cluster stays at level 0: "+reason)
	}
	if err := heldBack(upgrade); err != nil {
		return err
	}
	if raise.GetLevel() < uint32(command.HistoryLevel) {
		return stays(fmt.Sprintf("it can only go on to level %d or above, so raise every member's --max-level", command.HistoryLevel))
	}
	if s.cluster().HasAlarm(pb.AlarmType_CORRUPT) {
		return stays("the CORRUPT alarm is up: see `quoin doctor`")
	}
	// Well within the caller's patience, so that it hears the reason.
	comparing, cancel := context.WithTimeout(ctx, s.timeout/2)
	defer cancel()
	if err := s.bridge.AwaitAgreement(comparing); err != nil {
		return stays(err.Error())
	}
	if err := s.bridge.Pledge(ctx, raise.GetConfirmedBy()); err != nil {
		return stays(fmt.Sprintf("%v. The members that were reached can no longer go back to etcd: run this again", err))
	}
	return nil
}
