package logging

import (
	"bytes"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// queueBytes bounds the lines that wait for one output. It is below the
	// smallest size at which a file can be rotated, so a batch always fits in one.
	queueBytes = 1000 << 10
	// closeWait bounds how long Close waits for an output that has stalled.
	closeWait = 250 * time.Millisecond
)

// A Queue is a writer of whole lines that never blocks and never fails.
type Queue struct {
	dropped atomic.Uint64
	wake    chan struct{}
	done    chan struct{}

	mu      sync.Mutex
	waiting []byte
	closed  bool
}

// NewQueue starts passing lines to out. Close ends that.
func NewQueue(out io.Writer) *Queue { return newQueue(out, func(uint64) {}) }

// newQueue calls recovered when out takes lines again after some were lost.
func newQueue(out io.Writer, recovered func(lines uint64)) *Queue {
	q := &Queue{wake: make(chan struct{}, 1), done: make(chan struct{})}
	go q.drain(out, recovered)
	return q
}

// Write queues all of line, or drops all of it.
func (q *Queue) Write(line []byte) (int, error) {
	q.mu.Lock()
	if q.closed || len(q.waiting)+len(line) > queueBytes {
		q.dropped.Add(1)
	} else {
		q.waiting = append(q.waiting, line...)
	}
	q.mu.Unlock()
	q.signal()
	return len(line), nil
}

func (q *Queue) signal() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

func (q *Queue) drain(out io.Writer, recovered func(uint64)) {
	defer close(q.done)
	var batch []byte
	var reported uint64
	for closed := false; !closed; {
		<-q.wake
		q.mu.Lock()
		batch, q.waiting, closed = q.waiting, batch[:0], q.closed
		q.mu.Unlock()
		if len(batch) == 0 {
			continue
		}
		if n, err := out.Write(batch); err != nil {
			q.dropped.Add(uint64(bytes.Count(batch[max(n, 0):], []byte{'\n'})))
		} else if dropped := q.Dropped(); dropped > reported {
			recovered(dropped - reported)
			reported = dropped
		}
	}
}

// Dropped returns how many lines found no room, or were refused by the output.
func (q *Queue) Dropped() uint64 { return q.dropped.Load() }

// Close waits briefly for the queued lines to be written. It does not close the output.
func (q *Queue) Close() {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	q.signal()
	select {
	case <-q.done:
	case <-time.After(closeWait):
	}
}
