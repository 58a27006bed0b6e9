package rpc

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state/watch"
)

// slowWatchAfter is how long a stream may have events to send before its watches count as slow.
const slowWatchAfter = 100 * time.Millisecond

// WatchHub wakes the watch streams of a member.
type WatchHub struct {
	hub    watch.Hub
	member *member.Member
	// created wakes Run, which sleeps through applies while there is no watch.
	created wakeup
	// lags has the *lag of each open stream as a key.
	lags   sync.Map
	events prometheus.Counter
}

// NewWatchHub returns a hub that has yet to be run.
func NewWatchHub(m *member.Member, registry prometheus.Registerer) *WatchHub {
	h, metrics := &WatchHub{member: m, created: make(wakeup, 1)}, promauto.With(registry)
	h.events = metrics.NewCounter(prometheus.CounterOpts{Name: "etcd_debugging_mvcc_events_total", Help: "Events sent to watches."})
	metrics.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "etcd_debugging_mvcc_slow_watcher_total", Help: "Watches whose stream has been behind for over 100 ms.",
	}, h.slowWatches)
	metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "etcd_debugging_mvcc_watch_stream_total", Help: "Open watch streams."}, func() float64 {
		streams, _ := h.hub.Count()
		return float64(streams)
	})
	metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "etcd_debugging_mvcc_watcher_total", Help: "Open watches."}, func() float64 {
		_, watches := h.hub.Count()
		return float64(watches)
	})
	return h
}

// Run keeps the hub up with its member until ctx ends.
func (h *WatchHub) Run(ctx context.Context) {
	for ctx.Err() == nil {
		var changed <-chan struct{}
		if !h.hub.Idle() {
			changed = h.member.Changed()
			view := h.member.View()
			more := h.hub.Advance(view)
			view.Release()
			if more {
				continue
			}
		}
		select {
		case <-changed:
		case <-h.created:
		case <-ctx.Done():
		}
	}
}

// next returns a stream's next batch, from the latest view. held is nil unless the batch is in pieces.
func (h *WatchHub) next(stream *watch.Stream, allowance int) (batch watch.Batch, held *heldView, err error) {
	view := h.member.View()
	defer view.Release()
	if err := flow.Undisputed(view); err != nil {
		return batch, nil, err
	}
	if batch, err = stream.Next(view, allowance); batch.InPieces {
		held = hold(h.member.View, view)
	}
	return batch, held, err
}

func (h *WatchHub) slowWatches() (n float64) {
	for key := range h.lags.Range {
		l := key.(*lag)
		if since := time.Duration(l.since.Load()); since != 0 && flow.Now()-since > slowWatchAfter {
			n += float64(l.watches.Load())
		}
	}
	return n
}

// lag is how far one watch stream is behind. Its goroutine may be stuck in a send, so a scrape reads it from here.
type lag struct {
	// since is when it fell behind, by flow.Now, and zero while it is not.
	since, watches atomic.Int64
}

func (l *lag) begin(watches int) {
	l.watches.Store(int64(watches))
	if l.since.Load() == 0 {
		l.since.Store(int64(flow.Now()))
	}
}

func (l *lag) end() { l.since.Store(0) }

// A wakeup has room for one signal, so that its sender never waits.
type wakeup chan struct{}

func (w wakeup) send() {
	select {
	case w <- struct{}{}:
	default:
	}
}
