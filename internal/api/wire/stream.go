package wire

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// ErrSendTimeout is what SendWithin gives up with.
var ErrSendTimeout = errors.New("the client has stopped reading")

// Counters count the messages of one method.
type Counters struct{ Received, Sent prometheus.Counter }

// Stream receives and sends the messages of one call. It belongs to the call's goroutine.
type Stream struct {
	Conn      *Conn
	SentBytes int

	raw      grpc.ServerStream
	account  *flow.Account
	counters *Counters
	request  inbound
}

// NewStream returns the stream of a call whose replies are charged to account. It must be closed.
func NewStream(raw grpc.ServerStream, account *flow.Account, counters *Counters) Stream {
	p, _ := peer.FromContext(raw.Context())
	return Stream{Conn: p.AuthInfo.(*Conn), raw: raw, account: account, counters: counters}
}

// Close ends the life of the request's bytes.
func (s *Stream) Close() {
	if s.request.borrowed != nil {
		s.request.borrowed.Free()
	}
}

// Request returns what was given to Receive, or nil.
func (s *Stream) Request() proto.Message { return s.request.message }

// Abandoned reports whether the client has left, or its own deadline has passed.
func (s *Stream) Abandoned() bool { return s.raw.Context().Err() != nil }

// IsLocal reports whether the call is a Local, whose replies are decoded again.
func (s *Stream) IsLocal() bool { return s.Conn.Conn == nil }

// Receive reads the only request of a call. A client that never finishes it loses its connection.
// The bytes of a KV request are borrowed: nothing may keep them past Close.
func (s *Stream) Receive(ctx context.Context, request proto.Message) error {
	if err := acquire(ctx, s.Conn.receiving); err != nil {
		return err
	}
	defer func() { <-s.Conn.receiving }()
	defer s.Conn.awaitRequest().Add(-1)
	s.request.message, s.request.mayBorrow = request, true
	err := s.count(&s.request, s.raw.RecvMsg(&s.request))
	s.account.RequestBytes = s.request.size
	return err
}

func acquire(ctx context.Context, slots chan<- struct{}) error {
	select {
	case slots <- struct{}{}:
		return nil // the usual case, which saves making the context's channel
	default:
	}
	select {
	case slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// count follows the decoding of a request, and returns why that is unusable. Any goroutine may call it.
func (s *Stream) count(in *inbound, err error) error {
	s.Conn.transport.receivedBytes.Add(float64(in.size))
	if err != nil {
		return err
	}
	s.counters.Received.Inc()
	if in.tooManyOps {
		return kv.ErrTooManyOps
	}
	return nil
}

// NewMessage starts a reply that counts against the call's charge, if there is one.
func (s *Stream) NewMessage() *Message {
	m := &Message{conn: s.Conn, charge: s.account.Charge()}
	m.buffers = m.first[:0]
	return m
}

// encode makes a message of a reply, and hands it the call's charge.
func (s *Stream) encode(reply proto.Message) (*Message, error) {
	size := proto.Size(reply)
	if size > flow.MaxReplyBytes {
		return nil, flow.ReplyTooLarge(size)
	}
	s.account.ForceCharge(size)
	defer s.account.DropCharge()
	m := s.NewMessage()
	b := m.Buffer(size)
	var err error
	if *b, err = (proto.MarshalOptions{UseCachedSize: true}).MarshalAppend(*b, reply); err != nil {
		return nil, err
	}
	m.Add(b)
	return m, nil
}

// Send queues a reply. It waits while earlier replies of the call are unwritten.
func (s *Stream) Send(reply proto.Message) error {
	m, err := s.encode(reply)
	if err != nil {
		return err
	}
	return s.SendMessage(m)
}

// SendMessage is Send for a reply that is encoded already.
func (s *Stream) SendMessage(m *Message) error {
	s.SentBytes += m.size
	start := flow.Now()
	err := s.queue(m)
	s.account.Spent.Send += flow.Now() - start
	return err
}

// SendWithin is Send for a call that holds a view, and so must not wait for its client for ever. After an error the
// handler must return, which is the only thing that ends a send in gRPC.
func (s *Stream) SendWithin(ctx context.Context, reply proto.Message, timeout time.Duration) error {
	m, err := s.encode(reply)
	if err != nil {
		return err
	}
	sent := make(chan error, 1)
	go func() { sent <- s.queue(m) }()
	select {
	case err := <-sent:
		return cmp.Or(err, ctx.Err())
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(timeout):
		return ErrSendTimeout
	}
}

// queue may outlive the call.
func (s *Stream) queue(m *Message) (err error) {
	s.counters.Sent.Add(float64(max(m.packed, 1)))
	s.Conn.transport.sentBytes.Add(float64(m.size))
	if m.charge != nil {
		// The wait counts as a buffer. Small ones are not tracked, and a batch of them would never be seen to lie unread.
		m.charge.Enqueue()
		defer m.charge.Written()
	}
	if m.packer != nil {
		err = m.packer.send(m.buffers)
	} else {
		err = s.raw.SendMsg(m)
	}
	if m.charge != nil && (err != nil || s.Abandoned()) {
		// gRPC drops a message that meets a reset of its stream without freeing the buffers.
		m.charge.Release()
	}
	return err
}

// Metadata returns the first value that a call has for a lowercase key, or "".
func Metadata(ctx context.Context, key string) string {
	if values := metadata.ValueFromIncomingContext(ctx, key); len(values) > 0 {
		return values[0]
	}
	return ""
}
