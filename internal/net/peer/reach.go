package peer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/quoinkv/quoin/internal/net/poll"
)

const (
	// probeMethod is never handled. Only a dialler that has passed every check is told so, also by the first release.
	probeMethod = "probe"
	// callerMemory outlasts the pause between a peer's dials.
	callerMemory = 3 * time.Second
	// ProbeTimeout is how long a new dial to a connected peer may take. It outlasts a lost SYN, and a busy machine's handshakes.
	ProbeTimeout = 2 * time.Second
)

// Some of the reasons for which a dial fails. The others are the errors of net and crypto/tls, and admission.Refusal.
var (
	// ErrAbsent says that something answers at the address, but not the member that was wanted.
	ErrAbsent = errors.New("the member is not running there")
	// ErrStarting comes with ErrAbsent from a server that is starting or stopping.
	ErrStarting = errors.New("it answers 503")
	// ErrNoCallback says that the member was reached, and could not reach this one.
	ErrNoCallback = errors.New("it answers 401")

	errNoMethod    = errors.New("it answers 501")
	errProbeSilent = fmt.Errorf("the open connection stands, but a new one got no answer within %v", ProbeTimeout)
)

// Reach is how this member stands with one peer.
type Reach struct {
	// Connected says that the stream to the peer is up.
	Connected bool
	// Err is why the last dial failed. It may be set while Connected, since an open stream outlives its certificates
	// and its URLs. It is nil if no dial has ended yet.
	Err error
	// Dialling says that the stream is up, and that it is too early to tell whether a new dial works.
	Dialling bool
	// Unlisted says that the stream is up, and that only a URL which the peer gave itself leads to it.
	Unlisted bool
	// Heard says that the peer's own stream is up, or that a server has just dialled in its name and could not be called
	// back. Claimed are the URLs that such a server gave, which nothing proves.
	Heard   bool
	Claimed []string
}

// unproved is a dialler that could not be called back.
type unproved struct {
	urls  []string
	until time.Time
}

// Reach returns how this member stands with a peer. If the stream is up, it finds out whether a new dial would work
// too, and waits a while for that. A slower dial goes on, for a later call to see. With no wait, none is made.
func (t *Transport) Reach(ctx context.Context, id uint64, wait time.Duration) Reach {
	l, err := t.linkTo(id)
	if err != nil {
		return Reach{}
	}
	r := Reach{Connected: l.up.Load(), Heard: t.hearsFrom(l)}
	if caller := l.unproved.Load(); caller != nil && time.Now().Before(caller.until) {
		r.Heard, r.Claimed = true, caller.urls
	}
	if failure := l.failure.Load(); failure != nil && !r.Connected {
		r.Err = *failure
	}
	if !r.Connected {
		return r
	}
	listed := t.ListedURLs(id)
	if last := l.lastGood.Load(); last != nil && listed != nil {
		r.Unlisted = !slices.Contains(listed, *last)
	}
	if wait > 0 {
		r.Dialling, r.Err = t.awaitProbe(ctx, l, wait)
	}
	return r
}

// A probe is a dial that only shows whether dials work. Its other fields may be read once done is closed.
type probe struct {
	done  chan struct{}
	err   error
	ended time.Time
	took  time.Duration
}

// probes are a link's latest probe, and the one before it if that was slow and has only just ended.
type probes struct {
	mu           sync.Mutex
	latest, slow *probe
}

func (p *probe) over() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// awaitProbe returns the outcome of the probe that is under way, or of a new one. If that takes longer than wait, the
// outcome of the last one that did so stands in.
func (t *Transport) awaitProbe(ctx context.Context, l *link, wait time.Duration) (dialling bool, err error) {
	l.probes.mu.Lock()
	if last := l.probes.latest; last == nil || last.over() {
		l.probes.latest, l.probes.slow = t.startProbe(l), nil
		if last != nil && last.took >= wait && time.Since(last.ended) < ProbeTimeout {
			l.probes.slow = last
		}
	}
	latest, slow := l.probes.latest, l.probes.slow
	l.probes.mu.Unlock()

	select {
	case <-latest.done:
		return false, latest.err
	case <-time.After(wait):
	case <-ctx.Done():
	}
	if slow != nil {
		return false, slow.err
	}
	return true, nil
}

func (t *Transport) startProbe(l *link) *probe {
	p, began := &probe{done: make(chan struct{})}, time.Now()
	if !t.enter() {
		close(p.done)
		return p
	}
	go func() {
		defer t.requests.Done()
		defer close(p.done)
		p.err = t.dialAnew(l)
		p.ended, p.took = time.Now(), time.Since(began)
	}()
	return p
}

// dialAnew returns nil if any of a peer's URLs works.
func (t *Transport) dialAnew(l *link) error {
	ctx, cancel := context.WithCancel(t.ctx)
	defer cancel()
	failures := poll.All(ctx, ProbeTimeout, t.urlsOf(l), func(ctx context.Context, peerURL string) error {
		w, err := t.openURL(ctx, dial{to: l.id, peerURL: peerURL, path: pathCall + probeMethod, tunnel: l.tunnels.Load()})
		if err == nil {
			w.close()
		}
		switch {
		case err == nil, errors.Is(err, errNoMethod):
			cancel()
			return nil
		// A dial sees its deadline a moment before its context does.
		case ctx.Err() != nil, errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
			err = errProbeSilent
		}
		return fmt.Errorf("%s: %w", peerURL, err)
	})
	if slices.Contains(failures, nil) {
		return nil
	}
	return errors.Join(failures...)
}

// noteUnproved remembers a dialler until its next try can have failed, which takes as long as this one did.
func (t *Transport) noteUnproved(id uint64, urls []string, took time.Duration) {
	if l, err := t.linkTo(id); err == nil {
		l.unproved.Store(&unproved{urls, time.Now().Add(took + callerMemory)})
	}
}
