package peer

import (
	"errors"
	"sync"

	"go.etcd.io/raft/v3/raftpb"
)

const (
	// maxQueuedBytes bounds what waits for one connection. The frame that crosses the bound is still taken.
	maxQueuedBytes = 32 << 20
	// keptBufferBytes is the largest buffer that is used again, so that one burst does not pin its memory.
	keptBufferBytes = 4 << 20
)

var errQueueFull = errors.New("the peer's queue is full")

// outbox holds the frames that wait for one connection, as the bytes of the next write.
type outbox struct {
	maxPayload int
	// filled has a token when there may be something to take.
	filled chan struct{}

	mu     sync.Mutex
	frames []byte
	count  int
}

func (o *outbox) putMessage(m *raftpb.Message) error {
	return o.put(func(b []byte) ([]byte, error) { return appendMessage(b, m) })
}

func (o *outbox) putControl(message []byte) error {
	return o.put(func(b []byte) ([]byte, error) { return appendFrame(b, frameControl, message), nil })
}

func (o *outbox) put(appendTo func([]byte) ([]byte, error)) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.frames) >= maxQueuedBytes {
		return errQueueFull
	}
	frames, err := appendTo(o.frames)
	if err != nil {
		return err
	}
	if len(frames)-len(o.frames)-frameHeaderBytes > o.maxPayload {
		return errFrameTooLarge
	}
	o.frames = frames
	o.count++
	return nil
}

// take empties the outbox, which goes on in spare: the buffer that the last call returned.
func (o *outbox) take(spare []byte) (frames []byte, count int) {
	if cap(spare) > keptBufferBytes {
		spare = nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	frames, count = o.frames, o.count
	o.frames, o.count = spare[:0], 0
	return frames, count
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
