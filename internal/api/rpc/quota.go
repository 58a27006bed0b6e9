package rpc

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/state/quota"
)

// quotaService manages the quotas by prefix.
type quotaService struct {
	quoinpb.UnimplementedQuotaServer
	store
}

func (s quotaService) List(ctx context.Context, _ *quoinpb.ListQuotasRequest) (*quoinpb.ListQuotasResponse, error) {
	view, err := s.latestView(ctx)
	if err != nil {
		return nil, err
	}
	defer view.Release()
	return &quoinpb.ListQuotasResponse{Quotas: visibleQuotas(ctx, view.Auth(), inspectpb.DescribeQuotas(view.Quotas()))}, nil
}

// visibleQuotas keeps those that tell the caller nothing that a refusal or a read would not.
func visibleQuotas(ctx context.Context, rights *auth.State, all []*inspectpb.PrefixQuota) []*inspectpb.PrefixQuota {
	caller := callOf(ctx).Access.Caller
	return slices.DeleteFunc(all, func(q *inspectpb.PrefixQuota) bool {
		end := kv.PrefixEnd(q.Prefix)
		return rights.MayWriteAny(caller, q.Prefix, end) != nil && rights.MayRead(caller, q.Prefix, end) != nil
	})
}

func (s quotaService) Set(ctx context.Context, r *quoinpb.SetQuotaRequest) (*quoinpb.ChangeQuotaResponse, error) {
	return s.change(ctx, &command.QuotaChange{Prefix: r.Prefix, Bytes: r.LimitBytes, Keys: r.LimitKeys}, r.DryRun)
}

func (s quotaService) Remove(ctx context.Context, r *quoinpb.RemoveQuotaRequest) (*quoinpb.ChangeQuotaResponse, error) {
	return s.change(ctx, &command.QuotaChange{Prefix: r.Prefix, Bytes: new(int64), Keys: new(int64)}, r.DryRun)
}

func (s quotaService) change(ctx context.Context, change *command.QuotaChange, dryRun bool) (*quoinpb.ChangeQuotaResponse, error) {
	s.awaitFirstLevel(ctx)
	reply, needed, err := s.plan(ctx, change, dryRun)
	if err != nil || !needed {
		return reply, err
	}
	if err := s.propose(ctx, &command.Command{Op: &command.Command_Quota{Quota: change}}); err != nil {
		return nil, err
	}
	reply.After = quotaOn(flow.Peek(s.member, (*state.View).Quotas), change.Prefix)
	return reply, nil
}

// A new cluster serves for a moment before its founders have agreed on a level, and a script sets its quotas just then.
const (
	firstLevelWait = 3 * time.Second
	firstLevelPoll = 20 * time.Millisecond
)

func (s quotaService) awaitFirstLevel(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, firstLevelWait)
	defer cancel()
	_ = poll.Until(ctx, firstLevelPoll, func() bool { // if a founder stays away, plan refuses
		c := s.cluster()
		return !c.Founding() || c.Level() >= command.QuotaLevel
	})
}

// plan returns the whole reply, unless the change needs to go through the log. It then counts a new quota's prefix.
func (s quotaService) plan(ctx context.Context, change *command.QuotaChange, dryRun bool) (_ *quoinpb.ChangeQuotaResponse, needed bool, _ error) {
	view, err := s.latestView(ctx)
	if err != nil {
		return nil, false, err
	}
	defer view.Release()
	before, after, err := view.Quotas().Limits().Plan(change)
	switch level := view.Cluster().Level(); {
	case err != nil:
		return nil, false, err
	case after == before:
	case level == command.MixedLevel:
		return nil, false, fmt.Errorf("%w: etcd has no quotas by prefix; `quoin migrate status` shows what the move still needs, and `quoin upgrade finalize` ends it", state.ErrLevelTooLow)
	case level < command.QuotaLevel:
		return nil, false, fmt.Errorf("%w: quotas by prefix need level %d, and the cluster is at %d; `quoin upgrade status` shows what holds it back, and `quoin upgrade finalize` raises it",
			state.ErrLevelTooLow, command.QuotaLevel, level)
	}
	reply := &quoinpb.ChangeQuotaResponse{Before: quotaOn(view.Quotas(), change.Prefix)}
	if needed = !dryRun && after != before; !needed {
		reply.After = quotaOn(view.Quotas().With(after, view.Usage), change.Prefix)
	} else if !before.Exists() {
		change.Count = view.Count(change.Prefix)
	}
	return reply, needed, nil
}

// quotaOn returns the quota on exactly that prefix, or nil.
func quotaOn(t *quota.Table, prefix []byte) *inspectpb.PrefixQuota {
	for i := range t.Over(prefix) {
		if q := t.At(i); q.Prefix == string(prefix) {
			return inspectpb.DescribeQuota(q)
		}
	}
	return nil
}
