package rpc

import (
	"context"
	"time"

	"github.com/quoinkv/quoin/internal/api/quoinpb"
)

// debugCatchUp bounds the wait for a quorum, which the Debug service must do without.
const debugCatchUp = time.Second

// debugService guards package debug's service, which knows nothing of callers.
type debugService struct {
	quoinpb.DebugServer
	store
}

// confirmRoot checks the caller again, since another member may have acknowledged the loss of its role.
func (s debugService) confirmRoot(ctx context.Context) error {
	brief, cancel := context.WithTimeout(ctx, debugCatchUp)
	defer cancel()
	c := callOf(ctx)
	c.Flow.CatchUp(brief)
	return c.Access.Check(s.auth())
}

func (s debugService) Bundle(r *quoinpb.BundleRequest, stream quoinpb.Debug_BundleServer) error {
	if err := s.confirmRoot(stream.Context()); err != nil {
		return err
	}
	return s.DebugServer.Bundle(r, stream)
}

func (s debugService) SetLogLevel(ctx context.Context, r *quoinpb.SetLogLevelRequest) (*quoinpb.LogLevels, error) {
	if err := s.confirmRoot(ctx); err != nil {
		return nil, err
	}
	return s.DebugServer.SetLogLevel(ctx, r)
}
