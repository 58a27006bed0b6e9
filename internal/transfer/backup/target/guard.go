package target

import (
	"context"
	"fmt"
	"io"
	"time"
)

const (
	// callTimeout is how long one call to the storage may take. The upload of a whole part must fit in it.
	callTimeout = 5 * time.Minute
	// cleanUpTimeout is how long cleaning up may go on after the caller's context has ended.
	cleanUpTimeout = 250 * time.Millisecond
	// maxCalls bounds the calls under way, since each that is stuck on a hung mount holds a thread. Further ones wait.
	maxCalls = 64
	// maxChunk bounds the buffer through which a file is read or written.
	maxChunk = 1 << 20
)

// A guard lets a caller abandon a call that ignores its context: one to a file system, or one that waits behind
// the S3 client's lock on its credentials. Such a call runs on, so it must share no memory with the caller.
type guard struct {
	storage string
	timeout time.Duration
	slots   chan struct{}
}

func newGuard(storage string) *guard {
	return &guard{storage: storage, timeout: callTimeout, slots: make(chan struct{}, maxCalls)}
}

// await returns the result of call, or an error as soon as ctx or the guard's timeout ends.
func await[T any](ctx context.Context, g *guard, call func(context.Context) (T, error)) (T, error) {
	var none T
	if err := ctx.Err(); err != nil {
		return none, err
	}
	limited, cancel := context.WithTimeout(ctx, g.timeout)
	defer cancel()
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	select {
	case g.slots <- struct{}{}:
		go func() {
			value, err := call(limited)
			<-g.slots
			done <- result{value, err}
		}()
	case <-limited.Done():
	}
	select {
	case r := <-done:
		if r.err == nil || limited.Err() == nil {
			return r.value, r.err
		}
	case <-limited.Done():
	}
	if err := ctx.Err(); err != nil {
		return none, err
	}
	return none, fmt.Errorf("%s made no progress for %v", g.storage, g.timeout)
}

// do is await for a call with no result.
func (g *guard) do(ctx context.Context, call func(context.Context) error) error {
	_, err := await(ctx, g, func(ctx context.Context) (struct{}, error) { return struct{}{}, call(ctx) })
	return err
}

// cleanUp is do for a call that is worth a short try even when ctx has ended.
func (g *guard) cleanUp(ctx context.Context, call func(context.Context) error) error {
	late, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(cleanUpTimeout, cancel) })()
	return g.do(late, call)
}

// guardedReader reads through a buffer of its own, which a Read that was given up on may yet fill.
type guardedReader struct {
	ctx    context.Context
	guard  *guard
	source io.ReadCloser
	buffer []byte
	err    error
}

func (r *guardedReader) Read(p []byte) (n int, err error) {
	if r.err != nil {
		return 0, r.err
	}
	size := min(len(p), maxChunk)
	if len(r.buffer) < size {
		r.buffer = make([]byte, size)
	}
	chunk := r.buffer[:size]
	n, r.err = await(r.ctx, r.guard, func(context.Context) (int, error) { return r.source.Read(chunk) })
	return copy(p, chunk[:n]), r.err
}

func (r *guardedReader) Close() error {
	return r.guard.cleanUp(r.ctx, func(context.Context) error { return r.source.Close() })
}
