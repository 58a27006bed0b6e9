// Package dispatch takes every call the same way, whether it came by gRPC or through the gateway:
//
//  1. Package wire decodes its request.
//  2. The member's own condition may refuse it: starting, stopping, fenced, a learner, or without a leader that was asked for.
//  3. Package access decides who is calling, and applies the method's rule.
//  4. Its service in package rpc does the work, and waits as package flow says.
//  5. Its error becomes etcd's, and it is audited, counted and, if slow, logged.
//
// A call that lasts is ended as soon as the member's condition would refuse it, so that its client turns to another.
package dispatch

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/access"
	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/rpc"
	"github.com/quoinkv/quoin/internal/api/wire"
	"github.com/quoinkv/quoin/internal/inspect/traffic"
	"github.com/quoinkv/quoin/internal/state/auth"
)

// Dispatcher runs the calls of one member.
type Dispatcher struct {
	opts     rpc.Options
	guard    access.Guard
	stopping context.Context
	handlers map[string]grpc.StreamHandler
	open     openCalls
	metrics  *metrics
	slow     *slowLog
}

// New returns a Dispatcher that refuses every call once stopping has ended.
func New(stopping context.Context, opts rpc.Options) *Dispatcher {
	cfg := opts.Config
	return &Dispatcher{
		opts: opts, stopping: stopping, handlers: map[string]grpc.StreamHandler{},
		guard: access.Guard{
			Member: opts.Member, Tokens: opts.Tokens, Passwords: access.NewPasswords(cfg.BcryptCost, opts.Budget.Logins),
			Bridge: opts.Bridge, ClientCertAuth: cfg.ClientTLS.ClientCertAuth, MaxTxnOps: cfg.MaxTxnOps,
		},
		open:    openCalls{slots: opts.Budget.Streams, calls: map[*call]struct{}{}},
		metrics: newMetrics(opts.Metrics, cfg.ExtensiveMetrics),
		slow:    newSlowLog(opts.Logger, opts.Metrics, cfg.SlowRequest),
	}
}

// Register serves a service on server, and through Handler.
//
// Unary methods are given to gRPC as streams too, which is the same on the wire. That puts receiving and sending in our
// hands, where gRPC's interceptors would see neither: the request's size, the time that sending took, and whether the
// reply reached gRPC's queue at all.
func (d *Dispatcher) Register(server *grpc.Server, desc *grpc.ServiceDesc, impl any) {
	served := grpc.ServiceDesc{ServiceName: desc.ServiceName, Metadata: desc.Metadata}
	add := func(m *method, stream grpc.StreamDesc, serve func(*call) error) {
		stream.Handler = func(_ any, raw grpc.ServerStream) (err error) {
			c := d.begin(m, raw)
			defer c.finish(&err)
			return serve(c)
		}
		served.Streams, d.handlers[m.name] = append(served.Streams, stream), stream.Handler
	}
	for _, unary := range desc.Methods {
		m := d.newMethod(desc.ServiceName, unary.MethodName, "unary")
		add(m, grpc.StreamDesc{StreamName: unary.MethodName}, func(c *call) error { return c.serveUnary(impl, unary.Handler) })
	}
	for _, stream := range desc.Streams {
		kind := "server_stream"
		if stream.ClientStreams {
			kind = "bidi_stream"
		}
		add(d.newMethod(desc.ServiceName, stream.StreamName, kind), stream, func(c *call) error { return c.serveStream(impl, stream.Handler) })
	}
	server.RegisterService(&served, nil)
}

// Handler returns the handler of a registered method, by its full name.
func (d *Dispatcher) Handler(method string) grpc.StreamHandler { return d.handlers[method] }

// call is a Call on its way through the Dispatcher.
type call struct {
	rpc.Call
	dispatcher *Dispatcher
	method     *method
	started    time.Duration
	// request is that of a unary call.
	request proto.Message
	// open is set for a call that may last.
	open *openCall
	// served is true once the member's own condition has let the call in.
	served bool
}

func (d *Dispatcher) begin(m *method, raw grpc.ServerStream) *call {
	m.metrics.started.Inc()
	c := &call{dispatcher: d, method: m, started: flow.Now()}
	c.Context, c.ReadsState = raw.Context(), m.readsState
	c.Wire = wire.NewStream(raw, &c.Flow, &m.metrics.messages)
	c.Flow = d.opts.Budget.Open(c.Wire.Conn.Host, &c.Wire.Conn.Outbox)
	c.Flow.Span = d.opts.Tracer.Start(c.Context, m.name)
	return c
}

func (c *call) serveUnary(impl any, handler grpc.MethodHandler) error {
	if c.method.lasts {
		if err := c.dispatcher.open.add(c); err != nil {
			return err
		}
	}
	reply, err := handler(impl, &c.Call, c.receiveAndAdmit, nil)
	if err != nil {
		return err
	}
	switch reply := reply.(type) {
	case *wire.Message:
		return c.Wire.SendMessage(reply)
	case *wire.Long:
		return c.Wire.SendLong(reply)
	}
	return c.Wire.Send(reply.(proto.Message))
}

func (c *call) receiveAndAdmit(request any) error {
	message := request.(proto.Message)
	if err := c.Wire.Receive(c.Context, message); err != nil {
		return err
	}
	c.request = message
	return c.admit()
}

func (c *call) serveStream(impl any, handler grpc.StreamHandler) error {
	// Added first: a change in the member's condition then either ends the stream or is seen by admit.
	if err := c.dispatcher.open.add(c); err != nil {
		return err
	}
	if err := c.admit(); err != nil {
		return err
	}
	return handler(impl, serverStream{call: &c.Call})
}

// serverStream is what a generated streaming handler is given. No service sets headers or trailers.
type serverStream struct {
	grpc.ServerStream
	call *rpc.Call
}

func (s serverStream) Context() context.Context { return s.call }
func (s serverStream) SendMsg(m any) error      { return s.call.Wire.Send(m.(proto.Message)) }
func (s serverStream) RecvMsg(m any) error      { return s.call.Wire.Receive(s.call, m.(proto.Message)) }

func (c *call) admit() (err error) {
	if err := c.dispatcher.checkCondition(c); err != nil {
		return err
	}
	c.served = true
	guard := &c.dispatcher.guard
	c.Access, err = guard.Admit(&c.Call, &c.Flow, c.method.rule, c.method.withoutQuorum, c.Wire.Conn.Certificate, c.request)
	c.Flow.Client = cmp.Or(c.Access.Caller.GetUser(), c.Flow.Client)
	if c.open != nil && c.Access.Proof != nil && err == nil {
		c.open.releaseToken = guard.Tokens.Hold(c.Access.Proof, func() { c.open.end(auth.ErrInvalidToken) })
	}
	return err
}

// finish ends every call, and turns its error into etcd's. It must be deferred directly, because it recovers.
func (c *call) finish(result *error) {
	d, err := c.dispatcher, *result
	if cause := recover(); cause != nil {
		// Handlers only read immutable views, so the member is unharmed.
		d.opts.Logger.Error("a call panicked", "method", c.method.name, "cause", fmt.Sprint(cause), "stack", string(debug.Stack()))
		err = rpc.ErrPanicked
	}
	ended := d.open.remove(c)
	if err != nil && ended != nil {
		err = ended
	}
	c.Flow.DropCharge()
	d.opts.Auditor.Call(&c.Access, c.Wire.Conn.Remote, c.method.name, c.request, err)
	if err != nil {
		err = c.Failure(err)
		if c.method.recipe && c.served && ended == nil {
			err = rpc.WithoutCode(err)
		}
	}
	took := flow.Now() - c.started
	c.endSpan(err)
	c.method.metrics.finish(err, took)
	if c.request != nil && !c.method.lasts {
		d.slow.record(c, took, err)
	}
	if key := firstKey(c.Wire.Request()); key != nil && err == nil {
		d.opts.Traffic.Record(traffic.Call{Client: c.Flow.Client, Key: key, Write: c.Proposed, Bytes: c.Flow.RequestBytes + c.Wire.SentBytes, Took: took})
	}
	c.Wire.Close()
	*result = err
}

// firstKey returns the key that a request is about, if it is about keys.
func firstKey(request proto.Message) []byte {
	switch r := request.(type) {
	case *pb.RangeRequest:
		return r.Key
	case *pb.PutRequest:
		return r.Key
	case *pb.DeleteRangeRequest:
		return r.Key
	case *pb.TxnRequest:
		if len(r.Compare) > 0 {
			return r.Compare[0].Key
		}
		if len(r.Success) > 0 {
			return firstKey(flow.RequestOf(r.Success[0]))
		}
	}
	return nil
}
