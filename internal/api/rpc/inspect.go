package rpc

import (
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/inspect"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/state/auth"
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
	if !callOf(ctx).Access.IsRoot(users) || !current && anyKnowsMore(cluster, users) {
		cluster.Quotas = visibleQuotas(ctx, users, cluster.Quotas)
		inspect.Redact(cluster)
	}
	return cluster, nil
}

func anyKnowsMore(cluster *inspectpb.Cluster, users *auth.State) bool {
	return slices.ContainsFunc(cluster.Members, func(m *inspectpb.Member) bool {
		return m.Facts.GetAuthRevision() > users.Revision() || m.Facts.GetAuthEnabled() && !users.Enabled()
	})
}

var errOldUsers = status.Error(codes.FailedPrecondition, "quoin: this member lacks the latest changes to users or roles: ask another")

// Top checks its caller at the end too: it reports on up to a minute, and from members that may be ahead of this one.
func (s inspectService) Top(ctx context.Context, r *inspectpb.TopRequest) (*inspectpb.TopResponse, error) {
	top, err := s.InspectServer.Top(ctx, r)
	if err != nil {
		return nil, err
	}
	// It must answer without a quorum too.
	if !callOf(ctx).Flow.CatchUp(ctx) {
		cluster, err := s.InspectServer.Status(ctx, &inspectpb.StatusRequest{})
		if err != nil {
			return nil, err
		}
		if anyKnowsMore(cluster, s.auth()) {
			return nil, errOldUsers
		}
	}
	view, err := s.permittedView(ctx)
	if err != nil {
		return nil, err
	}
	view.Release()
	return top, nil
}
