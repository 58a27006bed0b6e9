package wire

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/mem"

	"github.com/quoinkv/quoin/internal/api/flow"
)

var errWrongLength = errors.New("the reply is not of the length that was announced")

// A Long is a reply that is encoded as its client reads it, so that it is never whole in memory.
//
// Its length goes out first, and gRPC has no way to take a message back. So if Encode fails, the connection is closed.
type Long struct {
	Size int
	// Encode writes exactly Size bytes, with the fields of each message in ascending order. It runs on the call's
	// goroutine. Other calls of the connection wait while it reads, so it must wait for nothing else.
	Encode func(io.Writer) error
	// Release, if set, is called once the reply has been sent or given up.
	Release func()
}

// SendLong returns once all of the reply has been passed on. Its pieces count against the call's charge.
func (s *Stream) SendLong(reply *Long) error {
	if reply.Release != nil {
		defer reply.Release()
	}
	if reply.Size > flow.MaxReplyBytes {
		return flow.ReplyTooLarge(reply.Size)
	}
	from, to := io.Pipe()
	defer to.CloseWithError(errWrongLength) // after a panic too
	ctx := s.raw.Context()
	defer context.AfterFunc(ctx, func() { to.CloseWithError(ctx.Err()) })()

	m := s.NewMessage()
	m.size, m.long = reply.Size, from
	if !s.IsLocal() {
		m.buffers = s.awaitedBuffers(from, reply.Size)
	}
	s.SentBytes += m.size
	start := flow.Now()
	defer func() { s.account.Spent.Send += flow.Now() - start }()
	// On a goroutine, because gRPC reads a message at once if it compresses or logs it.
	queued := make(chan error, 1)
	go func() {
		err := s.queue(m)
		if queued <- err; err != nil {
			to.CloseWithError(err)
		}
	}()

	w := &longWriter{to: to, left: reply.Size, charge: m.charge}
	err := reply.Encode(Chunker{Size: ChunkBytes, Send: w.send})
	if err == nil && w.left > 0 {
		err = errWrongLength
	}
	if err != nil && ctx.Err() == nil && !s.IsLocal() {
		s.Conn.transport.log.Warn("closing a client connection in the middle of a long reply", "remote", s.Conn.Remote, "reason", err)
		s.Conn.abort()
	}
	if to.CloseWithError(err); err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	return <-queued
}

type longWriter struct {
	to     io.Writer
	left   int
	charge *flow.Charge
}

func (w *longWriter) send(chunk []byte) error {
	if w.left -= len(chunk); w.left < 0 {
		return errWrongLength
	}
	if w.charge != nil {
		w.charge.Enqueue()
		defer w.charge.Written()
	}
	_, err := w.to.Write(chunk)
	return err
}

func (s *Stream) awaitedBuffers(from io.Reader, size int) (buffers mem.BufferSlice) {
	for ; size > 0; size -= ChunkBytes {
		b := &awaitedBuffer{conn: s.Conn, call: s.raw.Context(), from: from, size: min(size, ChunkBytes), last: size <= ChunkBytes}
		b.refs.Store(1)
		buffers = append(buffers, b)
	}
	return buffers
}

// awaitedBuffer is a mem.Buffer that gets its bytes when gRPC first looks at them, which it does in order.
type awaitedBuffer struct {
	// Buffer is nil. It supplies the unexported methods, which gRPC uses only on what it receives.
	mem.Buffer
	conn *Conn
	call context.Context
	from io.Reader
	size int
	last bool

	refs atomic.Int32
	once sync.Once
	data *[]byte
}

func (b *awaitedBuffer) Len() int { return b.size }
func (b *awaitedBuffer) Ref()     { b.refs.Add(1) }

func (b *awaitedBuffer) Free() {
	if b.refs.Add(-1) == 0 && b.data != nil {
		b.conn.transport.pool.Put(b.data)
		b.data = nil
	}
}

func (b *awaitedBuffer) Slice(start, end int) mem.Buffer {
	return mem.SliceBuffer(bytes.Clone(b.ReadOnlyData()[start:end]))
}

func (b *awaitedBuffer) ReadOnlyData() []byte {
	b.once.Do(func() {
		b.data = b.conn.transport.pool.Get(b.size)
		if _, err := io.ReadFull(b.from, *b.data); err == nil {
			return
		}
		// gRPC is about to drop the message of a call that has ended, and the connection's other calls go on. But
		// nothing may complete the message, or the client would take it for true.
		if clear(*b.data); b.last || b.call.Err() == nil {
			b.conn.abort()
		}
	})
	return *b.data
}
