package repair

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/net/peer"
)

const (
	offerTimeout  = 5 * time.Second
	maxReplyBytes = 4 << 10
)

var errStalled = errors.New("the other member has stopped sending")

// Options name the member to repair, and where its new state may come from.
type Options struct {
	Storage datadir.Options
	Client  *http.Client
	// Prover must be served on the member's own peer URLs during Run.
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
	// patience is how long the source may send nothing.
	patience time.Duration
}

// Prepare finds a member that will send its state. It changes nothing.
func Prepare(ctx context.Context, opts Options) (*Plan, error) {
	identity, err := datadir.ReadIdentity(opts.Storage)
	if err != nil {
		return nil, err
	}
	if len(opts.Candidates) == 0 {
		return nil, errors.New("no other member is known to take a state from; give one's peer URL with --from, or restore a backup")
	}
	plans, failures := make([]*Plan, len(opts.Candidates)), make([]error, len(opts.Candidates))
	var asking sync.WaitGroup
	for i, url := range opts.Candidates {
		plans[i] = &Plan{From: url, opts: opts, identity: identity, patience: stallTimeout}
		asking.Go(func() { failures[i] = plans[i].ask(ctx) })
	}
	asking.Wait()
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
		return nil, fmt.Errorf("no member can send its state (%s)", strings.Join(reasons, "; "))
	case best.Disputed && !opts.Chosen:
		return nil, fmt.Errorf("the members disagree and no majority says which is right; if you trust %q, add --from=%s", best.Name, best.From)
	}
	return best, nil
}

func (p *Plan) ask(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, offerTimeout)
	defer cancel()
	body, err := p.get(ctx, offerPath)
	if err != nil {
		return err
	}
	defer body.Close()
	return json.NewDecoder(io.LimitReader(body, maxReplyBytes)).Decode(&p.Offer)
}

// Run replaces the state, and returns where the old one was put. If it fails, the member is as it was.
func (p *Plan) Run(ctx context.Context) (keptAt string, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := time.AfterFunc(p.patience, func() { cancel(errStalled) })
	body, err := p.get(ctx, statePath)
	stalled.Stop()
	if err != nil {
		return "", fmt.Errorf("%s: %w", p.From, err)
	}
	defer body.Close()
	return datadir.Repair(p.opts.Storage, timedReader{body, stalled, p.patience})
}

// timedReader runs a timer during each read, and not while the local disk is at work.
type timedReader struct {
	body  io.Reader
	timer *time.Timer
	limit time.Duration
}

func (r timedReader) Read(p []byte) (int, error) {
	r.timer.Reset(r.limit)
	defer r.timer.Stop()
	return r.body.Read(p)
}

func (p *Plan) get(ctx context.Context, path string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.From+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set(identityHeader, formatIdentity(p.identity))
	defer p.opts.Prover.Claim(request.Header, p.identity.MemberID, p.ID)()
	response, err := p.opts.Client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		reason, _ := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
		return nil, errors.New(strings.TrimSpace(string(reason)))
	}
	return response.Body, nil
}
