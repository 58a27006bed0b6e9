package rpc

import (
	"context"
	"fmt"

	"github.com/quoinkv/quoin/internal/api/access/token"
	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// sessionService logs callers out.
type sessionService struct {
	quoinpb.UnimplementedSessionServer
	store
	tokens *token.Authority
}

func (s sessionService) Logout(ctx context.Context, _ *quoinpb.LogoutRequest) (*quoinpb.LogoutResponse, error) {
	c := callOf(ctx)
	if s.cluster().Mixed() {
		return nil, fmt.Errorf("%w: etcd has no logout, so the token lasts until it has gone unused for its TTL; see `quoin migrate status`", state.ErrLevelTooLow)
	}
	if s.cluster().Level() < command.LogoutLevel {
		c.Flow.CatchUp(ctx) // the level may have risen; if it has not, no quorum is needed
	}
	if err := s.auth().MayLogOut(c.Access.Caller); err != nil {
		return nil, err
	}
	if s.cluster().Level() < command.LogoutLevel {
		return &quoinpb.LogoutResponse{}, s.tokens.End(ctx, c.Access.Proof)
	}
	logout := &command.AuthChange_Logout_{Logout: &command.AuthChange_Logout{}}
	err := s.propose(ctx, &command.Command{Op: &command.Command_Auth{Auth: &command.AuthChange{Change: logout}}})
	return &quoinpb.LogoutResponse{Replicated: true}, err
}
