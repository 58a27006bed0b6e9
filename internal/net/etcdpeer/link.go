package etcdpeer

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"golang.org/x/time/rate"

	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/internal/net/poll"
)

// link is all that passes between this member and one other.
type link struct {
	t  *Transport
	id uint64
	// heard wakes the dialler when the member has called.
	heard chan struct{}

	// reporting keeps the calls of Handler.Link in order. It is taken before mu.
	reporting sync.Mutex
	reported  roster.LinkState

	mu sync.Mutex
	// urls is nil while the member is not listed. unlist ends the work that goes to them.
	urls   []string
	unlist context.CancelFunc
	// messages and appends are the streams that the member has dialled, and posts is for when it has not.
	messages, appends, posts *outbox
	// dialled is how this member's own stream from it stands, and calledAt when it last made a request.
	dialled  roster.LinkState
	calledAt time.Time
	version  string
	// openedAt is when that stream began, and zero while there is none.
	openedAt time.Time
}

// list starts, moves or ends the dialling. The transport's mutex must be held.
func (l *link) list(urls []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.Equal(urls, l.urls) {
		return
	}
	if l.unlist != nil {
		l.unlist()
	}
	if l.urls, l.unlist, l.posts = slices.Clone(urls), nil, nil; len(urls) == 0 {
		// So that it dials again, and hears of its removal.
		l.messages.close()
		l.appends.close()
		l.dialled = roster.LinkDown
		return
	}
	ctx, cancel := context.WithCancel(l.t.ctx)
	posts, urls := newOutbox(), l.urls
	l.unlist, l.posts = cancel, posts
	l.t.running.Go(func() { l.dial(ctx, urls) })
	l.t.running.Go(func() { l.post(ctx, urls, posts) })
}

func (l *link) send(m *raftpb.Message) {
	l.mu.Lock()
	out, head := cmp.Or(l.messages, l.posts), []byte(nil)
	if m.GetType() == raftpb.MsgApp && l.appends != nil {
		out, head = l.appends, []byte{frameMessage}
	}
	l.mu.Unlock()
	if out == nil {
		return
	}
	if frame, err := appendMessage(head, m); err == nil {
		out.put(frame)
	}
}

// update makes a change, and tells the handler if that changes the link's state.
func (l *link) update(change func()) {
	l.reporting.Lock()
	defer l.reporting.Unlock()
	l.mu.Lock()
	change()
	state := l.dialled
	// A member that cannot be dialled may still have a stream from this one, and post its own messages.
	if l.messages != nil && (l.urls == nil || time.Since(l.calledAt) < silence) {
		state = roster.LinkUp
	}
	l.mu.Unlock()
	if state != l.reported && (state != roster.LinkDead || l.reported == roster.LinkUp) {
		l.reported = state
		l.t.opts.Handler.Link(l.id, state)
	}
}

// called notes a request from the member.
func (l *link) called(h http.Header) {
	l.update(func() { l.calledAt, l.version = time.Now(), versionIn(h) })
	select {
	case l.heard <- struct{}{}:
	default:
	}
}

// dial reads the member's two streams for as long as ctx lasts.
func (l *link) dial(ctx context.Context, urls []string) {
	complaints := rate.Sometimes{Interval: time.Minute}
	for try := 0; ctx.Err() == nil; try++ {
		began, state, pause := time.Now(), roster.LinkDown, redialPause
		err := l.readBoth(ctx, urls[try%len(urls)])
		switch answer, answered := errors.AsType[*peerhttp.StatusError](err); {
		case ctx.Err() != nil:
			return
		case answered && (answer.Header.Get(headerQuoin) != "" || answer.Header.Get(headerVersion) == ""):
			l.update(func() { l.version, l.calledAt = "", time.Time{} })
			pause = quoinPause
		case answered && answer.Header.Get(headerCluster) == hex(l.t.opts.ClusterID) && answer.Code == http.StatusGone:
			l.t.opts.Handler.Evicted()
		case answered && answer.Header.Get(headerCluster) == hex(l.t.opts.ClusterID) && answer.Code == http.StatusNotFound:
			// It has yet to hear that this member was added, and takes posts meanwhile.
			l.update(func() { l.version = versionIn(answer.Header) })
			state = roster.LinkUp
		case answered:
			complaints.Do(func() { l.t.opts.Logger.Warn("an etcd member refuses this one", "peer", hex(l.id), "error", err) })
		case errors.Is(err, syscall.ECONNREFUSED) && len(urls) == 1:
			l.update(func() { l.calledAt = time.Time{} })
			state = roster.LinkDead
		case errors.Is(err, errBroken) && time.Since(began) > redialPause:
			continue // the next dial shows whether it has stopped
		}
		l.update(func() { l.dialled = state })
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		case <-l.heard:
			_ = poll.Pause(ctx, redialPause-time.Since(began))
		}
	}
}

var errBroken = errors.New("the stream has ended")

// readBoth returns once either stream has failed.
func (l *link) readBoth(ctx context.Context, peerURL string) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	messages, err := l.open(ctx, cancel, peerURL, pathMessages)
	if err != nil {
		return err
	}
	defer messages.Body.Close()
	opened := time.Now()
	l.update(func() { l.dialled, l.version, l.openedAt = roster.LinkUp, versionIn(messages.Header), opened })
	var second sync.WaitGroup
	second.Go(func() {
		appends, err := l.open(ctx, cancel, peerURL, pathAppends)
		if err == nil {
			defer appends.Body.Close()
			err = l.receive(appends.Body, cancel, (*decoder).frame)
		}
		cancel(err)
	})
	cancel(l.receive(messages.Body, cancel, (*decoder).message))
	l.update(func() {
		if l.openedAt.Equal(opened) { // and not that of a stream to new URLs
			l.openedAt = time.Time{}
		}
	})
	second.Wait()
	if cause := context.Cause(ctx); errors.Is(cause, peerhttp.ErrStalled) {
		return cause
	}
	return errBroken
}

func (l *link) open(ctx context.Context, cancel context.CancelCauseFunc, peerURL, path string) (*http.Response, error) {
	defer time.AfterFunc(peerhttp.ConnectTimeout, func() { cancel(peerhttp.ErrStalled) }).Stop()
	return l.t.opts.Dialer.Do(ctx, peerhttp.Request{PeerURL: peerURL, Path: path + hex(l.t.opts.MemberID), Header: l.t.header(l.id)})
}

// receive delivers what comes on a stream, with all that one read yielded.
func (l *link) receive(stream io.Reader, cancel context.CancelCauseFunc, next func(*decoder) (*raftpb.Message, error)) error {
	o := l.t.opts
	d := &decoder{in: bufio.NewReaderSize(peerhttp.CancelOnStall(stream, silence, cancel), 64<<10), from: l.id, to: o.MemberID, maxBytes: o.MaxMessageBytes}
	const maxBatch = 64
	var batch []*raftpb.Message
	for {
		m, err := next(d)
		if err == nil && m != nil && deliverable(m, l.id, o.MemberID) {
			batch = append(batch, m)
		}
		if len(batch) > 0 && (err != nil || d.in.Buffered() == 0 || len(batch) == maxBatch || m.GetType() == raftpb.MsgApp) {
			o.Handler.Raft(batch)
			batch = nil
		}
		if err != nil {
			return err
		}
	}
}

// post sends the messages that have no stream, one request for each.
func (l *link) post(ctx context.Context, urls []string, out *outbox) {
	for try := 0; ; {
		for _, frame := range out.take(ctx, nil) {
			request := peerhttp.Request{Method: http.MethodPost, PeerURL: urls[try%len(urls)], Path: pathPost, Header: l.t.header(l.id), Body: frame[lengthBytes:]}
			ctx, cancel := context.WithTimeout(ctx, silence)
			_, _, err := l.t.opts.Dialer.Fetch(ctx, request, 0)
			if cancel(); !taken(err) {
				try++
				break // the rest are out of date by now
			}
		}
		if ctx.Err() != nil {
			return
		}
	}
}

// taken reports whether a post has had etcd's answer for success.
func taken(err error) bool {
	answer, answered := errors.AsType[*peerhttp.StatusError](err)
	return answered && answer.Code == http.StatusNoContent
}
