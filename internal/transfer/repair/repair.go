package repair

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/net/peer"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/internal/net/poll"
)

const (
	offerTimeout  = 5 * time.Second
	maxReplyBytes = 4 << 10
)

// Options name the member to repair, and where its new state may come from.
type Options struct {
	Storage datadir.Options
	// Prover makes the requests. It must be served on the member's own peer URLs during Run.
	Prover *peer.Prover
	// Candidates are peer URLs. The one with the latest state is used.
	Candidates []string
	// Chosen says that an operator named the candidates, and so vouches for a disputed state.
	// Then the first in the list that answers is used.
	Chosen bool
}

// Plan is a repair that is ready to run.
type Plan struct {
	Offer
	// From is the peer URL of the member that made the offer.
	From string

	opts     Options
	identity datadir.Identity
	// stallTimeout is how long the source may send nothing.
	stallTimeout time.Duration
}

// Prepare finds a member that will send its state. It changes nothing.
func Prepare(ctx context.Context, opts Options) (*Plan, error) {
	identity, err := datadir.ReadIdentity(opts.Storage)
	if err != nil {
		return nil, err
	}
	var plans []*Plan
	for _, url := range opts.Candidates {
		plans = append(plans, &Plan{From: url, opts: opts, identity: identity, stallTimeout: peerhttp.StallTimeout})
	}
	failures := poll.All(ctx, offerTimeout, plans, func(ctx context.Context, p *Plan) error { return p.ask(ctx) })
	// A member that is behind may not know of the alarm, and its state may end before this member's log begins.
	var best *Plan
	var reasons []string
	for i, plan := range plans {
		if failures[i] != nil {
			reasons = append(reasons, fmt.Sprintf("%s: %v", plan.From, failures[i]))
		} else if best == nil || !opts.Chosen && plan.Index > best.Index {
			best = plan
		}
	}
	switch {
	case best == nil:
		return nil, fmt.Errorf("no member can send its state (%s); if none has a good one, add --salvage", strings.Join(reasons, "; "))
	case best.Disputed && !opts.Chosen:
		return nil, fmt.Errorf("the members disagree and no majority says which is right; if you trust %q, add --from=%s", best.Name, best.From)
	}
	return best, nil
}

func (p *Plan) ask(ctx context.Context) error {
	resp, err := p.get(ctx, offerPath)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	return json.NewDecoder(io.LimitReader(resp.Body, maxReplyBytes)).Decode(&p.Offer)
}

// Run replaces the state, and returns where the old one was put. If it fails, the member is as it was.
func (p *Plan) Run(ctx context.Context) (keptAt string, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(p.stallTimeout, func() { cancel(peerhttp.ErrStalled) })
	resp, err := p.get(ctx, statePath)
	silence.Stop()
	if err != nil {
		return "", fmt.Errorf("%s: %w", p.From, err)
	}
	defer resp.Body.Close()
	return datadir.Repair(p.opts.Storage, peerhttp.CancelOnStall(resp.Body, p.stallTimeout, cancel))
}

func (p *Plan) get(ctx context.Context, path string) (*http.Response, error) {
	header := http.Header{identityHeader: {formatIdentity(p.identity)}}
	return p.opts.Prover.Do(ctx, p.identity.MemberID, p.ID, peerhttp.Request{PeerURL: p.From, Path: path, Header: header})
}
