package wire

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/member"
)

// ErrUnread ends a Local that blocks others.
var ErrUnread = errors.New("the stream was not read while others waited for its memory")

// Local is a call that the process makes on behalf of an HTTP client, as a connection of its own with no certificate.
// Its replies stay within the budget until they have been passed on. One goroutine may send while another receives.
type Local struct {
	conn     *Conn
	ctx      context.Context
	cancel   context.CancelCauseFunc
	requests chan mem.Buffer
	replies  chan *Message
	charge   *flow.Charge // of the reply to Invoke
	received flow.Grant   // for what Receive last decoded

	mu  sync.Mutex
	cut func()
	// lineDue, unless zero, is when the line that is being written counts as unread.
	lineDue time.Time
	stalled bool
}

// An ending is how a Local has ended, as the cause of its context.
type ending struct{ error }

// Open runs a handler for a client at host, with the incoming metadata of ctx. If that client stalls, cut is called,
// and must make a blocked write to it fail. The call must be closed.
func (t *Transport) Open(ctx context.Context, handler grpc.StreamHandler, host string, cut func()) *Local {
	conn := &Conn{Remote: host, Host: host, transport: t, receiving: make(chan struct{}, 1)}
	l := &Local{conn: conn, requests: make(chan mem.Buffer), replies: make(chan *Message), cut: cut}
	l.ctx, l.cancel = context.WithCancelCause(peer.NewContext(ctx, &peer.Peer{AuthInfo: conn}))
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stopped {
		l.abort()
		return l
	}
	t.clients[l] = struct{}{}
	t.locals.Go(func() { l.End(cmp.Or(handler(nil, localStream{call: l}), io.EOF)) })
	return l
}

// End cancels the call, and makes Receive return why. Only the first reason counts.
func (l *Local) End(why error) { l.cancel(ending{why}) }

func (l *Local) abort() { l.End(member.ErrStopped) }

func (l *Local) result() error {
	<-l.ctx.Done()
	if end, ok := errors.AsType[ending](context.Cause(l.ctx)); ok {
		return end.error
	}
	return l.ctx.Err()
}

// Close ends the call, and gives its memory back. It is for the goroutine that receives.
func (l *Local) Close() {
	l.cancel(nil)
	l.conn.Outbox.Close()
	l.received.Release()
	l.conn.transport.remove(l)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cut = nil
}

// Send waits until the handler takes a request. It reports false if the call has ended, and Receive then says why.
func (l *Local) Send(request proto.Message) bool {
	pool := l.conn.transport.pool
	b := pool.Get(proto.Size(request))
	var err error
	if *b, err = (proto.MarshalOptions{UseCachedSize: true}).MarshalAppend((*b)[:0], request); err != nil {
		l.End(err)
		return false
	}
	select {
	case l.requests <- mem.NewBuffer(b, pool):
		return true
	case <-l.ctx.Done():
		return false
	}
}

// CloseSend says that no more requests follow.
func (l *Local) CloseSend() { close(l.requests) }

// Receive waits for the next reply. After the last it returns io.EOF. A Long is not decoded: its encoding is returned,
// and must be read to its end.
func (l *Local) Receive(reply proto.Message) (long *io.LimitedReader, err error) {
	l.received.Release()
	select {
	case m := <-l.replies:
		if m.size > flow.SmallReplyBytes && m.long == nil { // decoding frees the message's own charge
			l.received = l.conn.transport.lines.Force(l.conn.Host, m.size)
		}
		return m.longReader(), decodeReply(m, reply)
	case <-l.ctx.Done():
		return nil, l.result()
	}
}

// Invoke makes a unary call, and returns a Long as Receive does. Any other reply stays charged until Close.
func (l *Local) Invoke(request, reply proto.Message) (long *io.LimitedReader, err error) {
	l.Send(request)
	select {
	case m := <-l.replies:
		if m.long != nil {
			return m.longReader(), nil
		}
		if l.charge = m.charge; l.charge != nil {
			l.charge.Keep()
		}
		if err := decodeReply(m, reply); err != nil {
			return nil, err
		}
	case <-l.ctx.Done():
	}
	if err := l.result(); !errors.Is(err, io.EOF) {
		return nil, err
	}
	return nil, nil
}

func (m *Message) longReader() *io.LimitedReader {
	if m.long == nil {
		return nil
	}
	return &io.LimitedReader{R: m.long, N: int64(m.size)}
}

// decodeReply frees each buffer as it goes, so that a large reply is not held twice.
func decodeReply(m *Message, reply proto.Message) (err error) {
	for _, b := range m.buffers {
		err = cmp.Or(err, proto.UnmarshalOptions{Merge: true}.Unmarshal(b.ReadOnlyData(), reply))
		b.Free()
	}
	return err
}

// Writer returns w, for passing on the reply to Invoke so that a client which reads is seen to be reading.
func (l *Local) Writer(w io.Writer) io.Writer {
	if l.charge == nil {
		return w
	}
	return Chunker{Size: ChunkBytes, Send: func(chunk []byte) error {
		l.charge.Enqueue()
		defer l.charge.Written()
		_, err := w.Write(chunk)
		return err
	}}
}

// WriteLine counts one reply of a stream against the budget, while write passes it on.
func (l *Local) WriteLine(size int, write func() error) error {
	if size <= flow.SmallReplyBytes {
		return write()
	}
	grant := l.conn.transport.lines.Force(l.conn.Host, size)
	defer grant.Release()
	// A line is one write, whose progress cannot be seen, so it gets a second more for each MiB.
	l.setLineDue(time.Now().Add(flow.StalledAfter + time.Duration(size>>20)*time.Second))
	defer l.setLineDue(time.Time{})
	return write()
}

func (l *Local) setLineDue(due time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lineDue = due
}

// checkReplies ends a call that blocks others. It cuts the client off only if what it is being sent is to blame.
func (l *Local) checkReplies(now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	queued := l.conn.Outbox.BlocksOthers(now)
	line := !l.lineDue.IsZero() && now.After(l.lineDue) && l.conn.transport.lines.Waiting() > 0
	if l.cut == nil || !queued && !line {
		return
	}
	if !l.stalled {
		l.stalled = true
		l.conn.logStall(unreadReply)
	}
	if line || l.ctx.Err() != nil {
		l.cut()
	}
	l.End(ErrUnread)
}

// localStream is a Local as its handler sees it. No handler sets headers or trailers.
type localStream struct {
	grpc.ServerStream
	call *Local
}

func (s localStream) Context() context.Context { return s.call.ctx }

func (s localStream) RecvMsg(in any) error {
	select {
	case request, ok := <-s.call.requests:
		if !ok {
			return io.EOF
		}
		defer request.Free()
		t := s.call.conn.transport
		if err := t.checkSize(int64(request.Len())); err != nil {
			return err
		}
		return t.decode(mem.BufferSlice{request}, in.(*inbound))
	case <-s.call.ctx.Done():
		return s.call.ctx.Err()
	}
}

func (s localStream) SendMsg(m any) error {
	select {
	case s.call.replies <- m.(*Message):
		return nil
	case <-s.call.ctx.Done():
		return s.call.ctx.Err()
	}
}
