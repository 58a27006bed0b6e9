package store

import (
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// retryPause spaces out the attempts of a flush or compaction that keeps failing, which Pebble repeats at once.
const retryPause = 250 * time.Millisecond

// health hears of what goes wrong on Pebble's goroutines, and turns it into errors for the store's callers.
type health struct {
	log      *slog.Logger
	onDamage func(error)
	pause    time.Duration

	stopped  atomic.Pointer[error]
	retrying atomic.Bool

	mu        sync.Mutex
	nextFlush *flushFailure
}

type flushFailure struct {
	happened chan struct{}
	err      error // set before happened is closed
}

func newHealth(opts Options) *health {
	h := &health{log: opts.Logger, onDamage: opts.OnDamage, pause: retryPause}
	if h.log == nil {
		h.log = slog.New(slog.DiscardHandler)
	}
	if opts.Deterministic {
		h.pause = 0
	}
	return h
}

// fatal returns the error that stopped the store, if one has.
func (h *health) fatal() error {
	if err := h.stopped.Load(); err != nil {
		return *err
	}
	return nil
}

// gate runs before each of Pebble's file operations.
func (h *health) gate(op errorfs.Op) error {
	if op.Kind == errorfs.OpCreate && h.retrying.Swap(false) {
		time.Sleep(h.pause)
	}
	if err := h.fatal(); err != nil && op.Kind != errorfs.OpFileClose && op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
		return err
	}
	return nil
}

func (h *health) damaged(err error) {
	if h.onDamage != nil {
		h.onDamage(err)
	}
}

func (h *health) backgroundError(err error) {
	if !h.retrying.Swap(true) {
		h.log.Error("background work on the state failed, and will be tried again", "error", err)
	}
}

func (h *health) nextFlushFailure() *flushFailure {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.nextFlush == nil {
		h.nextFlush = &flushFailure{happened: make(chan struct{})}
	}
	return h.nextFlush
}

func (h *health) flushFailed(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if f := h.nextFlush; f != nil {
		h.nextFlush = nil
		f.err = err
		close(f.happened)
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
	err := fmt.Errorf("the storage engine stopped: %s", fmt.Sprintf(format, args...))
	if h.stopped.CompareAndSwap(nil, &err) {
		h.log.Error("the state can no longer be written", "error", err)
	}
}
