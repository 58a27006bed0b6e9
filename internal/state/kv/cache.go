package kv

import (
	"slices"
	"sync"
)

const (
	// maxReplacedBytes bounds the replaced values that stay cached, for watches that want the previous value and
	// for lists that page through a slightly old revision.
	maxReplacedBytes = 16 << 20
	// maxReplacedInRound spares a vast deletion a look for each value. The others go when they are evicted or collected.
	maxReplacedInRound = 1 << 16
	// slotBytes is charged for each cached value, for its slots in a valueQueue.
	slotBytes = 112
)

// valueCache decides which committed values are in memory, as encoded mvccpb.KeyValues.
//
// Every write and every read of a single key caches its value, and the oldest is evicted first. Neither a bulk load nor
// a long list may push out everything else: the values that came by a write have a limit of their own, and a list
// brings values in only while there is room.
type valueCache struct {
	// mu is taken by the writer once in a round.
	mu                  sync.RWMutex
	limit               int64
	fromWrite, fromRead valueQueue

	replaced      []replacedValue
	replacedBytes int64
}

type replacedValue struct {
	recordID
	cost int64
}

// roundValues is what one round changes in the cache.
type roundValues struct {
	written   valueQueue
	replaced  []replacedValue
	collected []recordID
}

func newValueCache() *valueCache {
	return &valueCache{fromRead: valueQueue{places: map[recordID]int{}}}
}

func cacheCost(r *record) int64 { return costOfEncoded(r.encodedSize()) }

// costOfEncoded allows for the allocator, which rounds a size up by as much as an eighth.
func costOfEncoded(size int) int64 { return int64(size + size/8 + slotBytes) }

// get returns a value's encoding, or nil.
func (c *valueCache) get(id recordID) []byte {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.find(id)
}

func (c *valueCache) find(id recordID) []byte {
	if encoded := c.fromWrite.get(id); encoded != nil {
		return encoded
	}
	return c.fromRead.get(id)
}

// commit takes a round whose batch has been committed, and sets the limits anew.
func (c *valueCache) commit(round *roundValues, limit, writtenLimit int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.limit = limit
	for i, id := range round.written.ids {
		c.fromWrite.push(id, round.written.values[i])
	}
	for _, id := range round.collected {
		c.remove(id)
	}
	for _, v := range round.replaced {
		c.replaced, c.replacedBytes = append(c.replaced, v), c.replacedBytes+v.cost
	}
	for ; c.replacedBytes > min(limit/4, maxReplacedBytes); c.replaced = c.replaced[1:] {
		c.replacedBytes -= c.replaced[0].cost
		c.remove(c.replaced[0].recordID)
	}
	for c.fromWrite.bytes > writtenLimit {
		c.fromWrite.pop()
	}
	c.evict()
}

// room returns how many more bytes fit.
func (c *valueCache) room() int64 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.limit - c.fromWrite.bytes - c.fromRead.bytes
}

// offer caches a value that was read from disk.
func (c *valueCache) offer(id recordID, encoded []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if costOfEncoded(len(encoded)) <= c.limit/4 && c.find(id) == nil {
		c.fromRead.push(id, encoded)
		c.evict()
	}
}

func (c *valueCache) remove(id recordID) {
	for _, q := range [...]*valueQueue{&c.fromWrite, &c.fromRead} {
		if at, found := q.place(id); found {
			q.removeAt(at)
		}
	}
}

// evict takes from the kind that has more.
func (c *valueCache) evict() {
	for c.fromWrite.bytes+c.fromRead.bytes > c.limit {
		if c.fromRead.bytes > c.fromWrite.bytes {
			c.fromRead.pop()
		} else {
			c.fromWrite.pop()
		}
	}
	c.fromWrite.tidy()
	c.fromRead.tidy()
}

// valueQueue is values in the order of their arrival, which is also that of their addresses. In a map's order, the
// garbage collector would miss the processor's cache for each.
type valueQueue struct {
	ids    []recordID
	values [][]byte // nil for one that has been removed, as all before head are
	// places is nil if the IDs ascend, as those of writes do.
	places      map[recordID]int
	head, count int
	bytes       int64
}

func (q *valueQueue) push(id recordID, encoded []byte) {
	if q.places != nil {
		q.places[id] = len(q.ids)
	}
	q.ids, q.values = append(q.ids, id), append(q.values, encoded)
	q.count, q.bytes = q.count+1, q.bytes+costOfEncoded(len(encoded))
}

func (q *valueQueue) place(id recordID) (at int, found bool) {
	if q.places != nil {
		at, found = q.places[id]
		return at, found
	}
	low, high := q.head, len(q.ids)
	if low == high || id.before(q.ids[low]) {
		return 0, false
	}
	for low < high {
		if middle := (low + high) / 2; q.ids[middle].before(id) {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low, low < len(q.ids) && q.ids[low] == id
}

func (q *valueQueue) get(id recordID) []byte {
	if at, found := q.place(id); found {
		return q.values[at]
	}
	return nil
}

func (q *valueQueue) removeAt(at int) {
	if encoded := q.values[at]; encoded != nil {
		q.values[at], q.count, q.bytes = nil, q.count-1, q.bytes-costOfEncoded(len(encoded))
		delete(q.places, q.ids[at])
	}
}

// pop removes the first slot's value, if it has one.
func (q *valueQueue) pop() {
	q.removeAt(q.head)
	q.head++
}

// tidy closes the gaps, once they are as many as the values.
func (q *valueQueue) tidy() {
	const slack = 512
	if len(q.ids) <= 2*q.count+slack {
		return
	}
	kept := 0
	for at := q.head; at < len(q.ids); at++ {
		if q.values[at] == nil {
			continue
		}
		if q.ids[kept], q.values[kept] = q.ids[at], q.values[at]; q.places != nil {
			q.places[q.ids[kept]] = kept
		}
		kept++
	}
	clear(q.values[kept:])
	if q.ids, q.values, q.head = q.ids[:kept], q.values[:kept], 0; cap(q.ids) > 4*(kept+slack) {
		q.ids, q.values = slices.Clone(q.ids), slices.Clone(q.values)
	}
}

// reset readies r for the next round.
func (r *roundValues) reset() {
	if cap(r.written.ids) > maxReplacedInRound {
		r.written = valueQueue{}
	}
	clear(r.written.values)
	*r = roundValues{valueQueue{ids: r.written.ids[:0], values: r.written.values[:0]}, r.replaced[:0], r.collected[:0]}
}
