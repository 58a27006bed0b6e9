package kv

import "sync"

const (
	// maxReplacedBytes bounds the replaced values that stay cached, for watches that want the previous value and
	// for lists that page through a slightly old revision.
	maxReplacedBytes = 16 << 20
	// slotBytes is charged for each cached value, for its slot in a queue.
	slotBytes = 16
)

// valueCache decides which values are in memory. Readers never take its lock for a value that is.
//
// Every write and every read of a single key caches its value, and the oldest is evicted
// first. A list brings values in only while there is room, so that one long list does not push out everything else.
type valueCache struct {
	mu    sync.Mutex
	limit int64
	used  int64
	count int
	// arrivals is in order of admission. It also has records that have since been removed, which tidy removes.
	arrivals queue

	replaced      queue
	replacedBytes int64
}

// cacheCost allows for the allocator, which rounds a size up by as much as an eighth.
func cacheCost(r *record) int64 {
	size := int64(r.encodedSize())
	return size + size/8 + slotBytes
}

// written takes charge of the values of a committed batch, which are cached already, and sets the limit anew.
func (c *valueCache) written(records []*record, limit int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.limit = limit
	for _, r := range records {
		if r.data.Load() != nil {
			c.add(r)
		}
		if prev := r.prev.Load(); prev != nil && prev.data.Load() != nil {
			c.replaced.push(prev)
			c.replacedBytes += cacheCost(prev)
		}
	}
	for c.replacedBytes > min(limit/4, maxReplacedBytes) {
		r := c.replaced.pop()
		c.replacedBytes -= cacheCost(r)
		c.remove(r)
	}
	c.evict()
	c.tidy()
}

// room returns how many more bytes fit.
func (c *valueCache) room() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.limit - c.used
}

// offer caches a value that was read from disk, if it is still its key's current one.
func (c *valueCache) offer(r *record, encoded []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.of.newest.Load() == r && cacheCost(r) <= c.limit/4 && r.data.CompareAndSwap(nil, &encoded[0]) {
		c.add(r)
		c.evict()
	}
}

// forget lets go of a record that is being collected.
func (c *valueCache) forget(r *record) {
	if r.data.Load() == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remove(r)
}

func (c *valueCache) add(r *record) {
	c.used += cacheCost(r)
	c.count++
	c.arrivals.push(r)
}

func (c *valueCache) remove(r *record) {
	if r.data.Swap(nil) != nil {
		c.used -= cacheCost(r)
		c.count--
	}
}

func (c *valueCache) evict() {
	for c.used > c.limit {
		c.remove(c.arrivals.pop())
	}
}

func (c *valueCache) tidy() {
	if n := c.arrivals.len(); n > 2*c.count+logChunk {
		for range n {
			if r := c.arrivals.pop(); r.data.Load() != nil {
				c.arrivals.push(r)
			}
		}
	}
}

// queue is a ring of records that grows as needed.
type queue struct {
	ring       []*record // its length is a power of two
	head, size int
}

func (q *queue) len() int { return q.size }

func (q *queue) push(r *record) {
	if q.size == len(q.ring) {
		grown := make([]*record, max(2*len(q.ring), 64))
		copy(grown[copy(grown, q.ring[q.head:]):], q.ring[:q.head])
		q.ring, q.head = grown, 0
	}
	q.ring[(q.head+q.size)&(len(q.ring)-1)] = r
	q.size++
}

func (q *queue) pop() *record {
	r := q.ring[q.head]
	q.ring[q.head] = nil
	q.head = (q.head + 1) & (len(q.ring) - 1)
	q.size--
	return r
}
