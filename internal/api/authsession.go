package api

import (
	"context"

	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/state/command"
)

// sessionService logs callers out.
type sessionService struct {
	quoinpb.UnimplementedSessionServer
	*Server
}

func (s sessionService) Logout(ctx context.Context, _ *quoinpb.LogoutRequest) (*quoinpb.LogoutResponse, error) {
	c := callOf(ctx)
	if s.level() < command.LogoutLevel && s.member.Status().Leader != 0 {
		_ = s.linearize(ctx) // the level may have risen; if it has not, no quorum is needed
	}
	if err := s.authState().MayLogOut(c.caller); err != nil {
		return nil, err
	}
	if s.level() < command.LogoutLevel {
		return &quoinpb.LogoutResponse{}, s.access.tokens.End(ctx, c.session.proof)
	}
	logout := &command.AuthChange_Logout_{Logout: &command.AuthChange_Logout{}}
	_, err := s.propose(ctx, &command.Command{Op: &command.Command_Auth{Auth: &command.AuthChange{Change: logout}}})
	return &quoinpb.LogoutResponse{Replicated: true}, err
}

// level returns the cluster's level, as far as this member has applied.
func (s *Server) level() command.Level {
	view := s.member.View()
	defer view.Release()
	return view.Cluster().Level()
}
