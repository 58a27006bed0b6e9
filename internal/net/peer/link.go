package peer

import (
	"context"
	"encoding/binary"
	"errors"
	"sync"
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
	// defaultFlushTimeout bounds the wait for a peer to take its last messages.
	defaultFlushTimeout = 200 * time.Millisecond
	// complaintInterval spaces the log lines about a lasting failure.
	complaintInterval = 30 * time.Second
)

// link is one peer: the stream to it, which run keeps open, and the stream from it.
type link struct {
	id           uint64
	urgent, bulk outbox
	metrics      linkMetrics
	// changed has a token when the fields below have changed.
	changed  chan struct{}
	lastGood atomic.Pointer[string]
	// released is set while the stream to the peer is up, if it runs the first release.
	released atomic.Bool
	// tunnels says that the last stream had to be a tunnel.
	tunnels atomic.Bool
	dropLog rate.Sometimes
	// These are for Reach. failure is that of the last dial since the stream was up.
	up       atomic.Bool
	failure  atomic.Pointer[error]
	unproved atomic.Pointer[unproved]
	probes   probes

	// Transport.mu guards these. A link that is not listed lasts as long as its inbound stream.
	listed     bool
	listedURLs []string
	provedURLs []string
	inbound    *inbound
	// lastSerial is that of the latest stream to be attached.
	lastSerial uint64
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
		w, bulk, err := t.openStream(l)
		if err == nil {
			// Bitnami's entry point waits for these words.
			t.log.Info("established TCP streaming connection with remote peer", "peer", hex(l.id), "tunnel", l.tunnels.Load())
			l.metrics.active.Set(1)
			l.up.Store(true)
			l.failure.Store(nil)
			report(roster.LinkUp)
			l.released.Store(w.released)
			err = t.feed(l, w, bulk)
			l.released.Store(false)
			l.up.Store(false)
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
			l.failure.Store(&err)
			if wasUp && gone(err) && t.drained(l) {
				report(roster.LinkDead)
			}
			for _, out := range []*outbox{&l.urgent, &l.bulk} {
				_, dropped := out.take(nil)
				l.metrics.sendFailures.Add(float64(dropped))
			}
			if !t.isClosing() && (!t.shared || !errors.Is(err, ErrAbsent)) {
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

// feed writes the outboxes to a stream's connections, which may be one and the same. It does so until either breaks,
// or, with a nil result, until the link is no longer wanted.
func (t *Transport) feed(l *link, w, bulk *wire) error {
	defer bulk.close()
	defer w.close()
	w.tasks.Go(func() { w.cancel(readEchoes(w, l.metrics.roundTrip.Observe)) })
	if bulk != w {
		bulk.tasks.Go(func() { bulk.cancel(readEchoes(bulk, func(float64) {})) })
	}
	var pumps sync.WaitGroup
	defer pumps.Wait()
	last := make(chan struct{})
	for out, to := range map[*outbox]*wire{&l.urgent: w, &l.bulk: bulk} {
		pumps.Go(func() {
			if err := l.pump(out, to, last); err != nil {
				w.cancel(err)
			}
		})
	}
	for t.wants(l) {
		select {
		case <-l.changed:
		case <-w.ctx.Done():
			return context.Cause(w.ctx)
		}
	}
	timer := time.AfterFunc(t.flushTimeout, func() { w.cancel(context.DeadlineExceeded) })
	defer timer.Stop()
	close(last)
	pumps.Wait()
	for _, ending := range []*wire{bulk, w} { // the listener reads the second no longer than the first
		if ending.send(frameEnd, nil) == nil {
			<-ending.ctx.Done()
		}
	}
	return nil
}

// pump writes an outbox to w until w breaks. Once last is closed, it writes what is there and returns.
func (l *link) pump(out *outbox, w *wire, last <-chan struct{}) error {
	var (
		frames []byte
		count  int
	)
	for more := true; more; {
		select {
		case <-out.filled:
		case <-last:
			more = false
		case <-w.ctx.Done():
			return context.Cause(w.ctx)
		}
		if frames, count = out.take(frames); count == 0 {
			continue
		}
		if err := w.write(frames); err != nil {
			l.metrics.sendFailures.Add(float64(count))
			return err
		}
		l.metrics.sentBytes.Add(float64(len(frames)))
	}
	return nil
}

func readEchoes(w *wire, observe func(seconds float64)) error {
	for {
		kind, payload, err := w.frames.next()
		if err != nil {
			return err
		}
		if kind == frameEcho && len(payload) == 8 {
			sent := w.opened.Add(time.Duration(binary.BigEndian.Uint64(payload)))
			observe(time.Since(sent).Seconds())
		}
	}
}
