package peer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/quoinkv/quoin/internal/net/poll"
)

const (
	// probeMethod is never handled. Only a dialler that has passed every check is told so, also by the first release.
	probeMethod = "probe"
	// callerMemory outlasts the pause between a peer's dials.
	callerMemory = 3 * time.Second
)

// Some of the reasons for which a dial fails. The others are the errors of net and crypto/tls, and admission.Refusal.
var (
	// ErrAbsent says that something answers at the address, but not the member that was wanted.
	ErrAbsent = errors.New("the member is not running there")
	// ErrStarting comes with ErrAbsent from a server that is starting or stopping.
	ErrStarting = errors.New("it answers 503")
	// ErrNoCallback says that the member was reached, and could not reach this one.
	ErrNoCallback = errors.New("it answers 401")

	errNoMethod = errors.New("it answers 501")
)

// Reach is how this member stands with one peer.
type Reach struct {
	// Connected says that the stream to the peer is up.
	Connected bool
	// Err is why the last dial failed. It may be set while Connected, since an open stream outlives its certificates
	// and its URLs. It is nil if no dial has ended yet.
	Err error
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
// too. A dial that outlasts probeTimeout shows nothing, and with a zero probeTimeout none is made.
func (t *Transport) Reach(ctx context.Context, id uint64, probeTimeout time.Duration) Reach {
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
	if probeTimeout > 0 && t.enter() {
		defer t.requests.Done()
		r.Err = t.probe(ctx, l, probeTimeout)
	}
	return r
}

func (t *Transport) probe(ctx context.Context, l *link, timeout time.Duration) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	failures := poll.All(ctx, timeout, t.urlsOf(l), func(ctx context.Context, peerURL string) error {
		w, err := t.openURL(ctx, dial{to: l.id, peerURL: peerURL, path: pathCall + probeMethod, tunnel: l.tunnels.Load()})
		if err == nil {
			w.close()
		}
		// A dial sees its deadline a moment before its context does.
		if err == nil || errors.Is(err, errNoMethod) || ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded) {
			cancel()
			return nil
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
