package api

import (
	"cmp"
	"context"
	"crypto/x509"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/fair"
	"github.com/quoinkv/quoin/internal/state/command"
)

// call is one RPC, and the context that its service is given. It belongs to the handler's goroutine.
type call struct {
	context.Context
	server  *Server
	method  *method
	stream  grpc.ServerStream
	conn    *connection
	started time.Time

	// request is that of a unary call, and received the size of the only request of any call.
	request  proto.Message
	received int
	inbound  inbound
	// served is true once the member's own condition has let the call in.
	served  bool
	caller  *command.Caller
	session session

	// charge is the memory that has been set aside for the next reply.
	charge   *charge
	sent     int
	proposed bool
	repeated int // the bytes of stored values that its command writes again
	spent    stages
	// open is set for a call that may last.
	open *openStream
}

type callKey struct{}

// callOf returns the call that a service's context belongs to.
func callOf(ctx context.Context) *call {
	if c, ok := ctx.(*call); ok {
		return c
	}
	return ctx.Value(callKey{}).(*call)
}

// Value implements context.Context.
func (c *call) Value(key any) any {
	if key == (callKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// metadata returns the first value of a lowercase key, or "".
func (c *call) metadata(key string) string {
	if values := metadata.ValueFromIncomingContext(c.Context, key); len(values) > 0 {
		return values[0]
	}
	return ""
}

// certificate returns the client's verified certificate, or nil.
func (c *call) certificate() *x509.Certificate { return c.conn.certificate }

// remote returns the client's address.
func (c *call) remote() string {
	if c.conn.inProcess {
		// The gateway appends the address that it saw to whatever the client claimed.
		if values := metadata.ValueFromIncomingContext(c.Context, "x-forwarded-for"); len(values) > 0 {
			last := values[len(values)-1]
			return strings.TrimSpace(last[strings.LastIndexByte(last, ',')+1:])
		}
	}
	return c.conn.remote
}

// client names whose fair share the call counts against: its user, or else its host.
func (c *call) client() string {
	switch user := c.caller.GetUser(); {
	case user != "":
		return user
	case c.conn.inProcess:
		return hostOf(c.remote())
	}
	return c.conn.host
}

// acquire waits for the client's turn at a gate.
func (c *call) acquire(ctx context.Context, gate *fair.Gate, amount int) (fair.Grant, error) {
	client := c.client()
	if grant, ok := gate.Try(client, amount); ok {
		return grant, nil
	}
	start := time.Now()
	grant, err := gate.Acquire(ctx, fair.Claim{Client: client, Amount: amount, Bytes: callBytes + c.received})
	c.spent.Queue += time.Since(start)
	return grant, err
}

// receiveRequest reads the only request of a call. A client that never finishes it loses its connection.
// The bytes of a KV request are borrowed: nothing may keep them past the call's end.
func (c *call) receiveRequest(request any) error {
	if err := c.conn.beginReceiving(c); err != nil {
		return err
	}
	defer c.conn.endReceiving()
	defer c.conn.awaitRequest().Add(-1)
	c.inbound.message, c.inbound.mayBorrow = request.(proto.Message), true
	err := c.receive(&c.inbound)
	c.received = c.inbound.size
	return err
}

// receive may be used beside the handler's goroutine.
func (c *call) receive(in *inbound) error {
	err := c.stream.RecvMsg(in)
	c.server.metrics.receivedBytes.Add(float64(in.size))
	if err == nil {
		c.method.metrics.received.Inc()
	}
	return cmp.Or(err, in.refusal)
}

// send queues a proto.Message or a *message. It waits while earlier replies of the call are unwritten.
func (c *call) send(reply any) error {
	m, ok := reply.(*message)
	if !ok {
		var err error
		if m, err = c.encode(reply.(proto.Message)); err != nil {
			return err
		}
	}
	c.sent += m.size
	c.method.metrics.sent.Inc()
	c.server.metrics.sentBytes.Add(float64(m.size))
	start := time.Since(c.started)
	err := c.stream.SendMsg(m)
	c.spent.Send += time.Since(c.started) - start
	if m.charge != nil && (err != nil || c.stream.Context().Err() != nil) {
		// gRPC drops a message that meets a reset of its stream without freeing the buffers.
		m.charge.release()
	}
	return err
}

// callStream is what a generated streaming handler is given.
type callStream struct {
	grpc.ServerStream
	call *call
}

func (s callStream) Context() context.Context  { return s.call }
func (s callStream) SendMsg(reply any) error   { return s.call.send(reply) }
func (s callStream) RecvMsg(request any) error { return s.call.receiveRequest(request) }
