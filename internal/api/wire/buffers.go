package wire

import (
	"math/bits"
	"sync"
)

const (
	minPooledShift = 8
	maxPooledShift = 26
	// maxPooledBytes is the size of the largest buffer that is used again.
	maxPooledBytes = 1 << maxPooledShift
	// With four sizes to each doubling, a buffer is at most a quarter larger than what the budget counts for it.
	classesPerDoubling = 4
)

// bufferPool is a mem.BufferPool. gRPC's own clears each buffer that it hands out, and has no size between 32 KiB and
// 1 MiB. These are not cleared, so whoever takes one must fill it to its length.
type bufferPool struct {
	classes [(maxPooledShift-minPooledShift)*classesPerDoubling + 1]sync.Pool
}

// classOf returns the smallest class that holds a length, and the capacity of its buffers.
func classOf(length int) (class, capacity int) {
	if length <= 1<<minPooledShift {
		return 0, 1 << minPooledShift
	}
	shift := bits.Len(uint(length-1)) - 1
	step := 1 << shift / classesPerDoubling
	steps := (length - 1<<shift + step - 1) / step
	return (shift-minPooledShift)*classesPerDoubling + steps, 1<<shift + steps*step
}

// Get implements mem.BufferPool.
func (p *bufferPool) Get(length int) *[]byte {
	if length > maxPooledBytes {
		return new(make([]byte, length))
	}
	class, capacity := classOf(length)
	if b, ok := p.classes[class].Get().(*[]byte); ok {
		*b = (*b)[:length]
		return b
	}
	return new(make([]byte, length, capacity))
}

// Put implements mem.BufferPool.
func (p *bufferPool) Put(b *[]byte) {
	if class, capacity := classOf(cap(*b)); capacity == cap(*b) && class < len(p.classes) {
		p.classes[class].Put(b)
	}
}
