package rpc

import (
	"context"
	"time"

	"github.com/quoinkv/quoin/internal/api/debug"
	"github.com/quoinkv/quoin/internal/api/quoinpb"
)

// debugCatchUp bounds the wait for a quorum, which the Debug service must do without.
const debugCatchUp = time.Second

// debugService guards package debug's service, which knows nothing of callers.
type debugService struct {
	quoinpb.DebugServer
	store
}

// confirmRoot checks the caller again, since another member may have acknowledged the loss of its role. The context
// that it returns lets the other members judge that check.
func (s debugService) confirmRoot(ctx context.Context) (context.Context, error) {
	brief, cancel := context.WithTimeout(ctx, debugCatchUp)
	defer cancel()
	c := callOf(ctx)
	confirmed := c.Flow.CatchUp(brief) && s.member.Status().Serves()
	view, err := s.permittedView(ctx)
	if err != nil {
		return nil, err
	}
	defer view.Release()
	if len(view.Cluster().Members()) == 0 {
		return nil, errNoState // it knows no users, and would take anybody for root
	}
	return debug.Admitted(ctx, view.Auth(), confirmed), nil
}

func (s debugService) Bundle(r *quoinpb.BundleRequest, stream quoinpb.Debug_BundleServer) error {
	ctx, err := s.confirmRoot(stream.Context())
	if err != nil {
		return err
	}
	return s.DebugServer.Bundle(r, admittedStream{stream, ctx})
}

type admittedStream struct {
	quoinpb.Debug_BundleServer
	ctx context.Context
}

func (s admittedStream) Context() context.Context { return s.ctx }

func (s debugService) GetLogLevel(ctx context.Context, r *quoinpb.GetLogLevelRequest) (*quoinpb.LogLevels, error) {
	ctx, err := s.confirmRoot(ctx)
	if err != nil {
		return nil, err
	}
	return s.DebugServer.GetLogLevel(ctx, r)
}

func (s debugService) SetLogLevel(ctx context.Context, r *quoinpb.SetLogLevelRequest) (*quoinpb.LogLevels, error) {
	ctx, err := s.confirmRoot(ctx)
	if err != nil {
		return nil, err
	}
	return s.DebugServer.SetLogLevel(ctx, r)
}
