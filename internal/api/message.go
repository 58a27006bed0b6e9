package api

import (
	"math"
	"slices"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state/kv"
)

const (
	// maxReplyBytes is the most that a gRPC message can hold.
	maxReplyBytes = math.MaxInt32
	// chunkBytes is the size of the buffers that make up a long reply.
	chunkBytes = 256 << 10
	// maxUnsplitBytes is the largest buffer that is given to gRPC in one piece.
	maxUnsplitBytes = 2 << 20
	// maxHeaderFieldBytes is the most that appendHeader appends.
	maxHeaderFieldBytes = 2 + 4*(1+10)
)

// message is an encoded reply. gRPC frees its buffers as it writes them.
type message struct {
	buffers mem.BufferSlice
	first   [1]mem.Buffer
	size    int
	pool    *bufferPool
	charge  *charge // nil if the budget does not count it
}

// newMessage starts a reply that counts against the call's charge, if there is one.
func (c *call) newMessage() *message {
	m := &message{pool: c.server.buffers, charge: c.charge}
	m.buffers = m.first[:0]
	return m
}

// encode makes a message of a reply, and hands it the call's charge.
func (c *call) encode(reply proto.Message) (*message, error) {
	size := proto.Size(reply)
	if size > maxReplyBytes {
		return nil, kv.ErrReplyTooLarge
	}
	c.account(size)
	defer c.dropCharge()
	m := c.newMessage()
	b := m.buffer(size)
	var err error
	if *b, err = (proto.MarshalOptions{UseCachedSize: true}).MarshalAppend(*b, reply); err != nil {
		return nil, err
	}
	m.add(b)
	return m, nil
}

// buffer returns an empty buffer with room for size bytes, to fill and then to add.
func (m *message) buffer(size int) *[]byte {
	if mem.IsBelowBufferPoolingThreshold(size) {
		return new(make([]byte, 0, size))
	}
	b := m.pool.Get(size)
	*b = (*b)[:0]
	return b
}

func (m *message) add(b *[]byte) {
	m.size += len(*b)
	switch {
	case mem.IsBelowBufferPoolingThreshold(cap(*b)):
		m.buffers = append(m.buffers, (*mem.SliceBuffer)(b))
	case m.charge == nil:
		m.buffers = append(m.buffers, mem.NewBuffer(b, m.pool))
	case len(*b) <= maxUnsplitBytes:
		m.charge.enqueue()
		m.buffers = append(m.buffers, mem.NewBuffer(b, recycling{m.charge}))
	default:
		// In pieces, so that a client which reads slowly is seen to be reading.
		whole := &splitBuffer{charge: m.charge, buffer: b}
		for piece := range slices.Chunk(*b, chunkBytes) {
			if mem.IsBelowBufferPoolingThreshold(len(piece)) {
				// gRPC would not report having written it, so it must not point into the whole.
				m.buffers = append(m.buffers, mem.SliceBuffer(slices.Clone(piece)))
				continue
			}
			m.charge.enqueue()
			whole.unwritten.Add(1)
			m.buffers = append(m.buffers, mem.NewBuffer(&piece, whole))
		}
	}
}

// recycling is the pool that gRPC returns a charge's buffers to.
type recycling struct{ *charge }

func (r recycling) Get(length int) *[]byte { return r.pool.Get(length) }

func (r recycling) Put(b *[]byte) {
	r.pool.Put(b)
	r.written()
}

// splitBuffer is the pool that gRPC returns the pieces of one buffer to.
type splitBuffer struct {
	*charge
	buffer    *[]byte
	unwritten atomic.Int32
}

func (s *splitBuffer) Get(length int) *[]byte { return s.pool.Get(length) }

func (s *splitBuffer) Put(*[]byte) {
	if s.unwritten.Add(-1) == 0 {
		s.pool.Put(s.buffer)
	}
	s.written()
}

// appendHeader appends the header, which is field 1 of every reply.
func appendHeader(b []byte, h *pb.ResponseHeader) []byte {
	b = append(protowire.AppendTag(b, 1, protowire.BytesType), 0)
	start := len(b)
	b = appendNumber(b, 1, h.ClusterId)
	b = appendNumber(b, 2, h.MemberId)
	b = appendNumber(b, 3, uint64(h.Revision))
	b = appendNumber(b, 4, h.RaftTerm)
	b[start-1] = byte(len(b) - start)
	return b
}

func appendNumber(b []byte, field protowire.Number, v uint64) []byte {
	if v == 0 {
		return b
	}
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.VarintType), v)
}
