package inspect

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/inspect/traffic"
	"github.com/quoinkv/quoin/internal/logging"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state/cluster"
)

// A request's figures are brought within these.
const (
	maxTopWindow    = time.Minute
	maxTopDepth     = 64
	defaultTopLimit = 20
)

func window(request *inspectpb.TopRequest) time.Duration {
	return min(maxTopWindow, cmp.Or(time.Duration(request.IntervalMs)*time.Millisecond, time.Second))
}

func grouping(request *inspectpb.TopRequest) traffic.Grouping {
	return traffic.Grouping{Prefix: request.Prefix, Depth: int(min(request.Depth, maxTopDepth))}
}

// observe is this member's part of Top.
func (s *Service) observe(ctx context.Context, request *inspectpb.TopRequest) (*inspectpb.TopResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, window(request))
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	return s.opts.Traffic.Observe(ctx, grouping(request))
}

// Top adds up the members' traffic over a window, and this member's keys and their history at its end.
// Its prefixes are the busiest and the largest, up to the limit of each.
func (s *Service) Top(ctx context.Context, request *inspectpb.TopRequest) (*inspectpb.TopResponse, error) {
	limit := int(min(cmp.Or(request.Limit, defaultTopLimit), traffic.KeptRows))
	top := s.observeAll(ctx, request, limit)

	select {
	case s.scans <- struct{}{}:
		defer func() { <-s.scans }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	view := s.member.View()
	defer view.Release()
	total, largest, err := traffic.Measure(ctx, grouping(request), view.Sizes(request.Prefix), top.Prefixes)
	if err != nil {
		return nil, err
	}
	traffic.Add(top.Total, total)
	top.Quotas = slices.DeleteFunc(inspectpb.DescribeQuotas(view.Quotas()), func(q *inspectpb.PrefixQuota) bool {
		return !bytes.HasPrefix(q.Prefix, request.Prefix) && !bytes.HasPrefix(request.Prefix, q.Prefix)
	})

	rows := slices.Concat(top.Prefixes, largest)
	slices.SortFunc(rows, traffic.Compare)
	busiest, rest := rows[:min(limit, len(rows))], rows[min(limit, len(rows)):]
	bySize := slices.SortedStableFunc(slices.Values(rows), traffic.BySize)
	bySize = bySize[:min(limit, len(bySize))]
	top.Prefixes = slices.Concat(busiest, slices.DeleteFunc(rest, func(row *traffic.Row) bool { return !slices.Contains(bySize, row) }))
	return top, nil
}

func (s *Service) observeAll(ctx context.Context, request *inspectpb.TopRequest, limit int) *inspectpb.TopResponse {
	view := s.member.View()
	members := view.Cluster().Members()
	view.Release()

	parts := poll.All(ctx, window(request)+answerTimeout, members, func(ctx context.Context, m cluster.Member) *inspectpb.TopResponse {
		part, _ := ask(ctx, s, m.ID, methodTraffic, s.observe, request) // nil is listed as missing
		return part
	})

	top := &inspectpb.TopResponse{Seconds: window(request).Seconds(), Total: new(traffic.Row)}
	var prefixes, clients traffic.Tally
	for i, part := range parts {
		if part == nil {
			top.Missing = append(top.Missing, cmp.Or(members[i].Name, logging.ID(members[i].ID)))
			continue
		}
		traffic.Add(top.Total, part.Total)
		for _, row := range part.Prefixes {
			traffic.Add(prefixes.Row(row.Name), row)
		}
		for _, row := range part.Clients {
			traffic.Add(clients.Row(row.Name), row)
		}
	}
	top.Prefixes, top.Clients = prefixes.Busiest(traffic.KeptRows), clients.Busiest(limit)
	return top
}
