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
// Every write and every read of a single key caches its value, and the oldest is evicted first. Neither a bulk load nor
// a long list may push out everything else: the values that came by a write have a limit of their own, and a list
// brings values in only while there is room.
type valueCache struct {
	shards [cacheShards]cacheShard

	// mu is taken before a shard's. A read of a cached value does not take it.
	mu                  sync.Mutex
	limit               int64
	fromWrite, fromRead arrivals

	replaced      queue
	replacedBytes int64
}

type cacheShard struct {
	mu     sync.Mutex
	values map[recordID]cachedValue
}

type cachedValue struct {
	encoded []byte
	wasRead bool
}

// arrivals is the values that came in one way, in order. It also has some that have since been removed.
type arrivals struct {
	queue
	bytes int64
	count int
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
func (c *valueCache) get(id recordID) []byte { return c.find(id).encoded }

func (c *valueCache) find(id recordID) cachedValue {
	s := c.lock(id)
	defer s.mu.Unlock()
	return s.values[id]
}

// pin holds a value that is not on disk yet, whatever the limit, until written takes charge of it.
func (c *valueCache) pin(id recordID, encoded []byte) { c.set(id, cachedValue{encoded, false}) }

func (c *valueCache) set(id recordID, v cachedValue) {
	s := c.lock(id)
	defer s.mu.Unlock()
	if s.values == nil {
		s.values = map[recordID]cachedValue{}
	}
	s.values[id] = v
}

// written takes the pinned values of a committed batch and those that it replaced, and sets the limits anew.
func (c *valueCache) written(values []unwrittenValue, replaced []cacheItem, limit, writtenLimit int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.limit = limit
	for i := range values {
		c.fromWrite.add(values[i].cacheItem)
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
	for c.fromWrite.bytes > writtenLimit {
		c.remove(c.fromWrite.pop().recordID)
	}
	c.evict()
	c.tidy(&c.fromWrite)
	c.tidy(&c.fromRead)
}

// room returns how many more bytes fit.
func (c *valueCache) room() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.limit - c.fromWrite.bytes - c.fromRead.bytes
}

// offer caches a value that was read from disk.
func (c *valueCache) offer(item cacheItem, encoded []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if item.cost <= c.limit/4 && c.get(item.recordID) == nil {
		c.set(item.recordID, cachedValue{encoded, true})
		c.fromRead.add(item)
		c.evict()
	}
}

// forget lets go of a value that is being collected.
func (c *valueCache) forget(id recordID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remove(id)
}

func (a *arrivals) add(item cacheItem) {
	a.bytes, a.count = a.bytes+item.cost, a.count+1
	a.push(item)
}

func (c *valueCache) remove(id recordID) {
	s := c.lock(id)
	defer s.mu.Unlock()
	if v, ok := s.values[id]; ok {
		delete(s.values, id)
		from := &c.fromWrite
		if v.wasRead {
			from = &c.fromRead
		}
		from.bytes, from.count = from.bytes-costOfEncoded(len(v.encoded)), from.count-1
	}
}

// evict takes from the kind that has more.
func (c *valueCache) evict() {
	for c.fromWrite.bytes+c.fromRead.bytes > c.limit {
		from := &c.fromWrite
		if c.fromRead.bytes > from.bytes {
			from = &c.fromRead
		}
		c.remove(from.pop().recordID)
	}
}

// tidy drops the values that have been removed, once they are most of a queue.
func (c *valueCache) tidy(a *arrivals) {
	const slack = 512
	if n := a.size; n > 2*a.count+slack {
		for range n {
			item := a.pop()
			if v := c.find(item.recordID); v.encoded != nil && v.wasRead == (a == &c.fromRead) {
				a.push(item)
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
