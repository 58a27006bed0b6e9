package wire

import (
	"io"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc/mem"

	"github.com/quoinkv/quoin/internal/api/flow"
)

const (
	// ChunkBytes is the size of the buffers that make up a long reply.
	ChunkBytes = 256 << 10
	// maxUnsplitBytes is the largest buffer that is given to gRPC in one piece.
	maxUnsplitBytes = 2 << 20
)

// Message is an encoded reply. Its buffers are freed as they are written.
type Message struct {
	buffers mem.BufferSlice
	first   [1]mem.Buffer
	small   []byte // the first buffer that is too small to be pooled
	size    int
	conn    *Conn
	charge  *flow.Charge // nil if the budget does not count it
	long    io.Reader    // has the bytes of a Long
	// packer is set if the buffers hold a Pack, and packed then counts its replies.
	packer *Packer
	packed int
}

// Len returns the bytes that have been added.
func (m *Message) Len() int { return m.size }

// Free gives up a message that will not be sent.
func (m *Message) Free() { m.buffers.Free() }

// Buffer returns an empty buffer with room for size bytes, to fill and then to Add.
func (m *Message) Buffer(size int) *[]byte {
	if mem.IsBelowBufferPoolingThreshold(size) {
		if m.small == nil {
			m.small = make([]byte, 0, size)
			return &m.small
		}
		return new(make([]byte, 0, size))
	}
	b := m.conn.transport.pool.Get(size)
	*b = (*b)[:0]
	return b
}

// Add appends a buffer, which must hold whole fields.
func (m *Message) Add(b *[]byte) {
	m.size += len(*b)
	switch {
	case mem.IsBelowBufferPoolingThreshold(cap(*b)):
		m.buffers = append(m.buffers, (*mem.SliceBuffer)(b))
	case m.charge == nil:
		m.buffers = append(m.buffers, mem.NewBuffer(b, m.conn.transport.pool))
	case len(*b) <= maxUnsplitBytes || m.conn.Conn == nil: // a Local decodes each buffer by itself
		m.charge.Enqueue()
		m.buffers = append(m.buffers, mem.NewBuffer(b, recycler{m}))
	default:
		// In pieces, so that a client which reads slowly is seen to be reading.
		whole := &splitBuffer{recycler: recycler{m}, buffer: b}
		for piece := range slices.Chunk(*b, ChunkBytes) {
			if mem.IsBelowBufferPoolingThreshold(len(piece)) {
				// gRPC would not report having written it, so it must not point into the whole.
				m.buffers = append(m.buffers, mem.SliceBuffer(slices.Clone(piece)))
				continue
			}
			m.charge.Enqueue()
			whole.unwritten.Add(1)
			m.buffers = append(m.buffers, mem.NewBuffer(&piece, whole))
		}
	}
}

// recycler is the pool that the buffers of a charged message return to.
type recycler struct{ *Message }

func (r recycler) Get(length int) *[]byte { return r.conn.transport.pool.Get(length) }

func (r recycler) Put(b *[]byte) {
	r.conn.transport.pool.Put(b)
	r.charge.Written()
}

// splitBuffer is the pool that the pieces of one buffer return to.
type splitBuffer struct {
	recycler
	buffer    *[]byte
	unwritten atomic.Int32
}

func (s *splitBuffer) Put(*[]byte) {
	if s.unwritten.Add(-1) == 0 {
		s.conn.transport.pool.Put(s.buffer)
	}
	s.charge.Written()
}

// Chunker is a writer that gives what it is written to Send, at most Size bytes at a time.
type Chunker struct {
	Size int
	Send func([]byte) error
}

func (c Chunker) Write(p []byte) (int, error) {
	for chunk := range slices.Chunk(p, c.Size) {
		if err := c.Send(chunk); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}
