package rpc

import (
	"context"
	"slices"

	"github.com/quoinkv/quoin/internal/inspect"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

// inspectService guards package inspect's service, which knows nothing of callers.
type inspectService struct {
	inspectpb.InspectServer
	store
}

// Status is whole only for root. A member that is out of touch cannot tell who that is, if another knows of later changes to
// the users and roles.
func (s inspectService) Status(ctx context.Context, r *inspectpb.StatusRequest) (*inspectpb.Cluster, error) {
	cluster, err := s.InspectServer.Status(ctx, r)
	if err != nil {
		return nil, err
	}
	own, users := s.member.Status(), s.auth()
	current := own.Ready && own.Leader != 0 && own.Serves()
	knowsMore := func(m *inspectpb.Member) bool {
		return m.Facts.GetAuthRevision() > users.Revision() || m.Facts.GetAuthEnabled() && !users.Enabled()
	}
	if !callOf(ctx).Access.IsRoot(users) || !current && slices.ContainsFunc(cluster.Members, knowsMore) {
		cluster.Quotas = visibleQuotas(ctx, users, cluster.Quotas)
		inspect.Redact(cluster)
	}
	return cluster, nil
}

// Top checks its caller at the end too: it reports on up to a minute, and from members that may be ahead of this one.
func (s inspectService) Top(ctx context.Context, r *inspectpb.TopRequest) (*inspectpb.TopResponse, error) {
	top, err := s.InspectServer.Top(ctx, r)
	if err != nil {
		return nil, err
	}
	callOf(ctx).Flow.CatchUp(ctx) // it must answer without a quorum too
	view, err := s.permittedView(ctx)
	if err != nil {
		return nil, err
	}
	view.Release()
	return top, nil
}
