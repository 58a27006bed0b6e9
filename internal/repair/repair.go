package repair

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/quoinkv/quoin/internal/storage"
)

const (
	offerTimeout  = 5 * time.Second
	maxReplyBytes = 4 << 10
)

// Options name the member to repair, and where its new state may come from.
type Options struct {
	Storage storage.Options
	Client  *http.Client
	// Candidates are peer URLs, tried in order.
	Candidates []string
	// Chosen says that an operator named the candidates, and so vouches for a disputed state.
	Chosen bool
}

// Plan is a repair that is ready to run.
type Plan struct {
	Offer
	// From is the peer URL of the member that made the offer.
	From string

	opts     Options
	identity storage.Identity
}

// Prepare finds a member that will send its state. It changes nothing.
func Prepare(ctx context.Context, opts Options) (*Plan, error) {
	identity, err := storage.ReadIdentity(opts.Storage)
	if err != nil {
		return nil, err
	}
	if len(opts.Candidates) == 0 {
		return nil, errors.New("no other member is known to take a state from; give one's peer URL with --from, or restore a backup")
	}
	var reasons []string
	for _, url := range opts.Candidates {
		plan := &Plan{From: url, opts: opts, identity: identity}
		switch err := plan.ask(ctx); {
		case err != nil:
			reasons = append(reasons, fmt.Sprintf("%s: %v", url, err))
		case plan.Disputed && !opts.Chosen:
			return nil, fmt.Errorf("the members disagree and no majority says which is right; if you trust %q, add --from=%s", plan.Name, url)
		default:
			return plan, nil
		}
	}
	return nil, fmt.Errorf("no member can send its state (%s)", strings.Join(reasons, "; "))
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
	body, err := p.get(ctx, statePath)
	if err != nil {
		return "", fmt.Errorf("%s: %w", p.From, err)
	}
	defer body.Close()
	return storage.Repair(p.opts.Storage, body)
}

func (p *Plan) get(ctx context.Context, path string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.From+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set(identityHeader, formatIdentity(p.identity))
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
