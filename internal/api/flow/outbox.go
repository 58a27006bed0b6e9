package flow

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// StalledAfter is how long a reply may lie unread while others wait for its memory.
	StalledAfter = 5 * time.Second
	// gRPC writes a little of each reply in turn, so many large ones all seem to lie unread until they end together. A
	// connection that takes flowingBytes within StalledAfter is spared, until it has taken overtakenBytes past one reply.
	// That is more than all the budgets hold, so that reply is not waiting its turn.
	flowingBytes   = 1 << 20
	overtakenBytes = 256 << 20
)

// An Outbox is the charges of one connection's unwritten replies. Its zero value is empty.
type Outbox struct {
	// Written counts the bytes that the client has made room for.
	Written atomic.Int64

	mu      sync.Mutex
	charges map[*Charge]struct{}
	closed  bool
	// flowed is when another flowingBytes were last seen written.
	flowed mark
}

// A mark is a time, and the bytes that had been written by then.
type mark struct {
	at      time.Time
	written int64
}

func (o *Outbox) add(grant Grant, drained chan struct{}) *Charge {
	c := &Charge{grant: grant, outbox: o, drained: drained}
	c.refs.Store(1)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		c.giveBack()
		return c
	}
	if o.charges == nil {
		o.charges = map[*Charge]struct{}{}
	}
	o.charges[c] = struct{}{}
	return c
}

// Close gives back the memory of unwritten replies, which gRPC leaves to the collector.
func (o *Outbox) Close() {
	o.mu.Lock()
	charges := o.charges
	o.charges, o.closed = nil, true
	o.mu.Unlock()
	for c := range charges {
		c.giveBack()
	}
}

// BlocksOthers reports whether the client has stopped reading a reply whose memory others wait for. Ask once a second.
func (o *Outbox) BlocksOthers(now time.Time) (blocks bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	seen := mark{now, o.Written.Load()}
	if seen.written-o.flowed.written >= flowingBytes {
		o.flowed = seen
	}
	flowing := now.Sub(o.flowed.at) < StalledAfter
	for c := range o.charges {
		moved := c.lastMoved(seen)
		if now.Sub(moved.at) >= StalledAfter && (!flowing || seen.written-moved.written >= overtakenBytes) {
			blocks = blocks || c.grant.gate.Waiting() > 0
		}
	}
	return blocks
}

// A Charge is memory that has been granted for replies. The call holds one reference, and each unwritten buffer
// another. The grant goes back when the last is gone, or when the outbox closes.
type Charge struct {
	grant  Grant
	outbox *Outbox
	// drained, if set, is closed when the grant has gone back.
	drained chan struct{}

	refs   atomic.Int32
	queued atomic.Int32  // buffers that are yet to be written
	moves  atomic.Uint32 // buffers that have been

	// Only BlocksOthers uses these.
	seenMoves uint32
	moved     mark
}

// Keep holds the grant until the outbox closes.
func (c *Charge) Keep() { c.refs.Add(1) }

func (c *Charge) resize(size int) {
	c.outbox.mu.Lock()
	defer c.outbox.mu.Unlock()
	if _, held := c.outbox.charges[c]; held {
		c.grant.Resize(size)
	}
}

// Enqueue counts a buffer that is about to be written.
func (c *Charge) Enqueue() {
	c.refs.Add(1)
	c.queued.Add(1)
}

// Written undoes Enqueue.
func (c *Charge) Written() {
	c.moves.Add(1)
	c.queued.Add(-1)
	c.unref()
}

func (c *Charge) unref() {
	if c.refs.Add(-1) == 0 {
		c.Release()
	}
}

// Release gives the grant back whatever references are left. It may be called again.
func (c *Charge) Release() {
	c.outbox.mu.Lock()
	_, held := c.outbox.charges[c]
	delete(c.outbox.charges, c)
	c.outbox.mu.Unlock()
	if held {
		c.giveBack()
	}
}

// giveBack is called once, by whoever took the charge out of its outbox.
func (c *Charge) giveBack() {
	c.grant.Release()
	if c.drained != nil {
		close(c.drained)
	}
}

// lastMoved returns since when buffers of the charge have been seen queued, and none written.
func (c *Charge) lastMoved(now mark) mark {
	if moves := c.moves.Load(); moves != c.seenMoves || c.queued.Load() == 0 || c.moved.at.IsZero() {
		c.seenMoves, c.moved = moves, now
	}
	return c.moved
}
