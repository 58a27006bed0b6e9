package pebblestore

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// retryPause spaces out the attempts of a flush or compaction that keeps failing, which Pebble repeats at once.
const retryPause = 250 * time.Millisecond

// health hears of what goes on in Pebble's goroutines, and turns it into waits and errors for the store's callers.
type health struct {
	log        *slog.Logger
	onDamage   func(error)
	pause      time.Duration
	maxBacklog int64
	demand     demand

	retrying atomic.Bool
	// abandoned is set when Open has failed and Pebble does not know.
	abandoned atomic.Bool
	// givenUp is set by Close. Damage that an old snapshot finds later says nothing of the store that took its place.
	givenUp atomic.Bool
	// closing cuts short the compaction in progress, which Pebble's Close waits for.
	closing atomic.Bool
	// verifying is the context of the Verify in progress, if any.
	verifying atomic.Pointer[context.Context]

	stopOnce sync.Once
	stopped  chan struct{}
	cause    error // set before stopped is closed

	mu       sync.Mutex
	flushing chan struct{} // closed when the flush in progress ends; nil if there is none
	backlog  int64         // the bytes committed since it began
}

func newHealth(opts Options) *health {
	h := &health{
		log:        cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)),
		onDamage:   opts.OnDamage,
		pause:      retryPause,
		maxBacklog: cmp.Or(opts.MemTableBytes, defaultMemTableBytes),
		stopped:    make(chan struct{}),
	}
	if opts.Deterministic {
		h.pause = 0
	}
	return h
}

// stop makes the store refuse every write from now on.
func (h *health) stop(cause error) {
	h.stopOnce.Do(func() {
		h.cause = cause
		close(h.stopped)
		if !h.closing.Load() {
			h.log.Error("the state can no longer be written", "error", cause)
		}
	})
}

// fatal returns the error that stopped the store, if one has.
func (h *health) fatal() error {
	select {
	case <-h.stopped:
		return h.cause
	default:
		return nil
	}
}

// admit holds a commit back while the disk is behind. Pebble can do that too, but nothing would wake the commit if
// the flush then failed.
func (h *health) admit(bytes int) error {
	h.mu.Lock()
	flushing, behind := h.flushing, h.backlog > h.maxBacklog
	h.backlog += int64(bytes)
	h.mu.Unlock()
	h.demand.committed.Add(int64(bytes))
	if flushing != nil && behind {
		defer h.demand.hurry()()
		select {
		case <-flushing:
		case <-h.stopped:
		}
	}
	return h.fatal()
}

func (h *health) flushBegan() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.flushing == nil {
		h.flushing, h.backlog = make(chan struct{}), 0
	}
}

func (h *health) flushEnded() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.flushing != nil {
		close(h.flushing)
		h.flushing = nil
	}
}

// gate runs before each of Pebble's file operations.
func (h *health) gate(op errorfs.Op) error {
	if h.abandoned.Load() {
		select {}
	}
	if ctx := h.verifying.Load(); ctx != nil && op.Kind == errorfs.OpFileReadAt && (*ctx).Err() != nil {
		return (*ctx).Err()
	}
	if op.Kind == errorfs.OpCreate && h.closing.Load() {
		return ErrClosed
	}
	if op.Kind == errorfs.OpCreate && h.retrying.Swap(false) {
		time.Sleep(h.pause)
	}
	if err := h.fatal(); err != nil && op.Kind != errorfs.OpFileClose && op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
		return err
	}
	return nil
}

func (h *health) damaged(err error) {
	if h.onDamage != nil && !h.givenUp.Load() {
		h.onDamage(err)
	}
}

func (h *health) backgroundError(err error) {
	if !h.retrying.Swap(true) && h.fatal() == nil && !h.closing.Load() {
		h.log.Error("background work on the state failed, and will be tried again", "error", err)
	}
}

// Infof drops Pebble's account of its routine work.
func (*health) Infof(string, ...any) {}

// Errorf logs an error that Pebble recovers from.
func (h *health) Errorf(format string, args ...any) {
	h.log.Error("the storage engine reported an error", "error", fmt.Sprintf(format, args...))
}

// Fatalf is called when Pebble no longer knows what its manifest holds. Pebble expects the process to end here. For
// the files it does, as gate refuses every later write; the member gets an error, and stops in good order.
func (h *health) Fatalf(format string, args ...any) {
	h.stop(fmt.Errorf("the storage engine stopped: %s", fmt.Sprintf(format, args...)))
}
