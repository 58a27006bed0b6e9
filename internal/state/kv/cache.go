package kv

import "sync"

const (
	// maxReplacedBytes bounds the replaced values that stay cached, for watches that want the previous value and
	// for lists that page through a slightly old revision.
	maxReplacedBytes = 16 << 20
	// maxReplacedInRound spares a vast deletion a look for each value. The others go when they are evicted or collected.
	maxReplacedInRound = 1 << 16
	// slotBytes is charged for each cached value, for its slots in a map and a queue.
	slotBytes = 112

	cacheShards = 32
)

// valueCache decides which values are in memory, as encoded mvccpb.KeyValues.
//
// Every write and every read of a single key caches its value, and the oldest is evicted
// first. A list brings values in only while there is room, so that one long list does not push out everything else.
type valueCache struct {
	shards [cacheShards]cacheShard

	// mu is taken before a shard's. A read of a cached value does not take it.
	mu    sync.Mutex
	limit int64
	used  int64
	count int
	// arrivals is in order of admission. It also has values that have since been removed, which tidy removes.
	arrivals queue

	replaced      queue
	replacedBytes int64
}

type cacheShard struct {
	mu     sync.Mutex
	values map[recordID][]byte
}

type cacheItem struct {
	recordID
	cost int64
}

func cacheCost(r *record) int64 { return costOfEncoded(r.encodedSize()) }

// costOfEncoded allows for the allocator, which rounds a size up by as much as an eighth.
func costOfEncoded(size int) int64 { return int64(size + size/8 + slotBytes) }

func (c *valueCache) lock(id recordID) *cacheShard {
	s := &c.shards[uint64(id.mod+id.sub)%cacheShards]
	s.mu.Lock()
	return s
}

// get returns a value's encoding, or nil.
func (c *valueCache) get(id recordID) []byte {
	s := c.lock(id)
	defer s.mu.Unlock()
	return s.values[id]
}

// pin holds a value that is not on disk yet, whatever the limit, until written takes charge of it.
func (c *valueCache) pin(id recordID, encoded []byte) {
	s := c.lock(id)
	defer s.mu.Unlock()
	if s.values == nil {
		s.values = map[recordID][]byte{}
	}
	s.values[id] = encoded
}

// written takes the pinned values of a committed batch and those that it replaced, and sets the limit anew.
func (c *valueCache) written(values []unwrittenValue, replaced []cacheItem, limit int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.limit = limit
	for i := range values {
		c.add(values[i].cacheItem)
	}
	for _, item := range replaced {
		c.replaced.push(item)
		c.replacedBytes += item.cost
	}
	for c.replacedBytes > min(limit/4, maxReplacedBytes) {
		item := c.replaced.pop()
		c.replacedBytes -= item.cost
		c.remove(item.recordID)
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

// offer caches a value that was read from disk.
func (c *valueCache) offer(item cacheItem, encoded []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if item.cost <= c.limit/4 && c.get(item.recordID) == nil {
		c.pin(item.recordID, encoded)
		c.add(item)
		c.evict()
	}
}

// forget lets go of a value that is being collected.
func (c *valueCache) forget(id recordID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remove(id)
}

func (c *valueCache) add(item cacheItem) {
	c.used += item.cost
	c.count++
	c.arrivals.push(item)
}

func (c *valueCache) remove(id recordID) {
	s := c.lock(id)
	defer s.mu.Unlock()
	if encoded, ok := s.values[id]; ok {
		delete(s.values, id)
		c.used -= costOfEncoded(len(encoded))
		c.count--
	}
}

func (c *valueCache) evict() {
	for c.used > c.limit {
		c.remove(c.arrivals.pop().recordID)
	}
}

func (c *valueCache) tidy() {
	const slack = 512
	if n := c.arrivals.size; n > 2*c.count+slack {
		for range n {
			if item := c.arrivals.pop(); c.get(item.recordID) != nil {
				c.arrivals.push(item)
			}
		}
	}
}

// queue is a ring that grows as needed.
type queue struct {
	ring       []cacheItem // its length is a power of two
	head, size int
}

func (q *queue) push(item cacheItem) {
	if q.size == len(q.ring) {
		grown := make([]cacheItem, max(2*len(q.ring), 64))
		copy(grown[copy(grown, q.ring[q.head:]):], q.ring[:q.head])
		q.ring, q.head = grown, 0
	}
	q.ring[(q.head+q.size)&(len(q.ring)-1)] = item
	q.size++
}

func (q *queue) pop() cacheItem {
	item := q.ring[q.head]
	q.head = (q.head + 1) & (len(q.ring) - 1)
	q.size--
	return item
}
