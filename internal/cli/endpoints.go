package cli

import (
	"context"
	"strings"
	"sync"

	"github.com/quoinkv/quoin/internal/inspect/advice"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

// examine is survey, with a finding for each endpoint that should take this client and does not.
func (c *connection) examine(ctx context.Context) (*inspectpb.Cluster, error) {
	cluster, err := c.survey(ctx)
	if err != nil || len(c.resolved.Endpoints) == 1 {
		return cluster, err
	}
	failures := make([]error, len(c.resolved.Endpoints))
	var dials sync.WaitGroup
	for i, endpoint := range c.resolved.Endpoints {
		if advice.ShouldServe(cluster, endpoint) {
			dials.Go(func() { failures[i] = c.try(ctx, endpoint) })
		}
	}
	dials.Wait()
	for i, failure := range failures {
		if failure != nil {
			endpoint := c.resolved.Endpoints[i]
			// The hint that follows the cause blames this command's flags, which another endpoint has taken.
			cause, _, _ := strings.Cut(strings.TrimPrefix(failure.Error(), "cannot reach "+endpoint+": "), ". ")
			advice.JudgeEndpoint(cluster, endpoint, cause)
		}
	}
	return cluster, ctx.Err()
}

func (c *connection) try(ctx context.Context, endpoint string) error {
	cfg := *c.resolved
	cfg.Context, cfg.Endpoints, cfg.Username, cfg.Password = ctx, []string{endpoint}, "", ""
	client, err := dialAnonymously(ctx, cfg)
	if err == nil {
		client.Close()
	}
	return err
}
