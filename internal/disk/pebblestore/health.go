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

// health hears of the failures in Pebble's goroutines, and turns them into errors for the store's callers.
type health struct {
	log      *slog.Logger
	onDamage func(error)
	pause    time.Duration

	retrying atomic.Bool
	// openFailed is set when Open has failed and Pebble does not know.
	openFailed atomic.Bool
	// released is set by Close. Damage that an old snapshot finds later says nothing of the store that replaced it.
	released atomic.Bool
	// closing cuts short the compaction in progress, which Pebble's Close waits for.
	closing atomic.Bool
	// verifying is the context of the Verify in progress, if any.
	verifying atomic.Pointer[context.Context]

	// writable ends, with the cause, when the store stops.
	writable context.Context
	cancel   context.CancelCauseFunc
	stopOnce sync.Once
}

func newHealth(opts Options) *health {
	h := &health{log: cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)), onDamage: opts.OnDamage, pause: retryPause}
	h.writable, h.cancel = context.WithCancelCause(context.Background())
	if opts.Deterministic {
		h.pause = 0
	}
	return h
}

// stop makes the store refuse every write from now on.
func (h *health) stop(cause error) {
	h.stopOnce.Do(func() {
		h.cancel(cause)
		if !h.closing.Load() {
			h.log.Error("the state can no longer be written", "error", cause)
		}
	})
}

// fatal returns the error that stopped the store, if one has.
func (h *health) fatal() error { return context.Cause(h.writable) }

// gate runs before each of Pebble's file operations.
func (h *health) gate(op errorfs.Op) error {
	if h.openFailed.Load() {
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
	if h.onDamage != nil && !h.released.Load() {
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
	fatal := fatalError{text: "the storage engine stopped: " + fmt.Sprintf(format, args...)}
	for _, arg := range args {
		if err, ok := arg.(error); ok {
			fatal.cause = err
		}
	}
	h.stop(fatal)
}

// fatalError keeps the cause that Pebble only formats, since a full disk is not damage.
type fatalError struct {
	text  string
	cause error
}

func (e fatalError) Error() string { return e.text }
func (e fatalError) Unwrap() error { return e.cause }
