package peer

import (
	"context"
	"encoding/binary"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/core/roster"
)

const (
	// firstRedialDelay doubles with each failure, up to the interval between beats. A peer that comes back does
	// not wait that out: its own dial prompts ours.
	firstRedialDelay = 2 * time.Millisecond
	// maxRedialDelay lets a server that starts empty at a peer's address hear of the cluster before it founds another.
	maxRedialDelay = 250 * time.Millisecond
	// flushTimeout bounds the wait for a peer to take its last messages.
	flushTimeout = 200 * time.Millisecond
	// complaintInterval spaces the log lines about a lasting failure.
	complaintInterval = 30 * time.Second
)

// link is one peer: the stream to it, which run keeps open, and the stream from it.
type link struct {
	id      uint64
	out     outbox
	metrics linkMetrics
	// changed has a token when the fields below have changed.
	changed  chan struct{}
	lastGood atomic.Pointer[string]
	// released is set while the stream to the peer is up, if it runs the first release.
	released atomic.Bool
	// tunnels says that the last stream had to be a tunnel.
	tunnels atomic.Bool
	dropLog rate.Sometimes

	// Transport.mu guards these. A link that is not listed lasts as long as its inbound stream.
	listed     bool
	listedURLs []string
	provedURLs []string
	inbound    *inbound
}

// run dials the peer, again and again, until the link is no longer wanted.
func (t *Transport) run(l *link) {
	var (
		state     roster.LinkState
		wasUp     bool
		delay     time.Duration
		complaint = &rate.Sometimes{Interval: complaintInterval}
	)
	report := func(s roster.LinkState) {
		if s != state && !t.isClosing() {
			t.handler.Link(l.id, s)
		}
		state = s
	}
	for !t.retire(l) {
		w, err := t.open(t.ctx, l, pathStream)
		if err == nil {
			// Bitnami's entry point waits for these words.
			t.log.Info("established TCP streaming connection with remote peer", "peer", hex(l.id), "tunnel", l.tunnels.Load())
			l.metrics.active.Set(1)
			report(roster.LinkUp)
			l.released.Store(w.released)
			err = t.feed(l, w)
			l.released.Store(false)
			l.metrics.active.Set(0)
			l.metrics.disconnects.Inc()
			report(roster.LinkDown)
			if err != nil {
				t.log.Warn("lost the connection to a peer", "peer", hex(l.id), "error", err)
			}
			wasUp, complaint = true, &rate.Sometimes{Interval: complaintInterval}
			if time.Since(w.opened) > delay {
				delay = 0
				continue
			}
		} else {
			if wasUp && gone(err) && !t.hearsFrom(l) {
				report(roster.LinkDead)
			}
			_, dropped := l.out.take(nil)
			l.metrics.sendFailures.Add(float64(dropped))
			if !t.isClosing() {
				complaint.Do(func() { t.log.Warn("cannot reach a peer, and will keep trying", "peer", hex(l.id), "error", err) })
			}
		}
		delay = min(max(2*delay, firstRedialDelay), t.timeout/beatsPerTimeout, maxRedialDelay)
		if _, refused := errors.AsType[*admission.Refusal](err); refused {
			delay = t.timeout
		}
		select {
		case <-time.After(delay):
		case <-l.changed:
		case <-t.running.Done():
		}
	}
}

// feed writes the outbox to w until w breaks, or, with a nil result, until the link is no longer wanted.
func (t *Transport) feed(l *link, w *wire) error {
	defer w.close()
	w.tasks.Go(func() { w.cancel(l.readEchoes(w)) })
	var (
		frames []byte
		count  int
	)
	flush := func() error {
		if frames, count = l.out.take(frames); count == 0 {
			return nil
		}
		if err := w.write(frames); err != nil {
			l.metrics.sendFailures.Add(float64(count))
			return err
		}
		l.metrics.sentBytes.Add(float64(len(frames)))
		return nil
	}
	for wanted := t.wants(l); wanted; {
		select {
		case <-l.out.filled:
			if err := flush(); err != nil {
				return err
			}
		case <-l.changed:
			wanted = t.wants(l)
		case <-w.ctx.Done():
			return context.Cause(w.ctx)
		}
	}
	timer := time.AfterFunc(flushTimeout, func() { w.cancel(context.DeadlineExceeded) })
	defer timer.Stop()
	if flush() == nil && w.send(frameEnd, nil) == nil {
		<-w.ctx.Done()
	}
	return nil
}

func (l *link) readEchoes(w *wire) error {
	for {
		kind, payload, err := w.frames.next()
		if err != nil {
			return err
		}
		if kind == frameEcho && len(payload) == 8 {
			sent := w.opened.Add(time.Duration(binary.BigEndian.Uint64(payload)))
			l.metrics.roundTrip.Observe(time.Since(sent).Seconds())
		}
	}
}
