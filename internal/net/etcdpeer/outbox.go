package etcdpeer

import (
	"context"
	"sync"
	"time"
)

// maxQueuedBytes is above what Raft and the proposers have in flight to one member. One frame always fits.
const maxQueuedBytes = 64 << 20

// outbox is the frames that wait for one connection. A nil one may be closed.
type outbox struct {
	filled, closed chan struct{}
	closing        sync.Once

	mu     sync.Mutex
	frames [][]byte
	bytes  int
}

func newOutbox() *outbox { return &outbox{filled: make(chan struct{}, 1), closed: make(chan struct{})} }

func (o *outbox) put(frame []byte) {
	o.mu.Lock()
	if o.bytes < maxQueuedBytes {
		o.frames, o.bytes = append(o.frames, frame), o.bytes+cap(frame)
	}
	o.mu.Unlock()
	select {
	case o.filled <- struct{}{}:
	default:
	}
}

// take waits for frames, or a tick, or the end.
func (o *outbox) take(ctx context.Context, tick <-chan time.Time) [][]byte {
	select {
	case <-o.filled:
	case <-tick:
	case <-o.closed:
	case <-ctx.Done():
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	frames := o.frames
	o.frames, o.bytes = nil, 0
	return frames
}

func (o *outbox) close() {
	if o != nil {
		o.closing.Do(func() { close(o.closed) })
	}
}

func (o *outbox) isClosed() bool {
	select {
	case <-o.closed:
		return true
	default:
		return false
	}
}
