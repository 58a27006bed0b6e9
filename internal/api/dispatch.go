package api

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/lockpb"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/inspect/traffic"
)

// method is what is known of an RPC before it is called, so that a call looks nothing up.
type method struct {
	name string // as in "/etcdserverpb.KV/Put"
	// own is true of Quoin's own services, which decide for themselves what a learner or a fenced member may answer.
	own bool
	// recipe is true of Lock and Election, whose errors have no code.
	recipe bool
	// lasts is true of the services whose unary calls wait by design. Those are treated as streams, and are never slow.
	lasts bool
	// reads is true of the methods, outside KV, that are refused while the state is disputed.
	reads   bool
	metrics methodMetrics
}

func (s *Server) newMethod(service, name, kind string) *method {
	recipe := service == lockpb.LockService || service == lockpb.ElectionService
	return &method{
		name:    "/" + service + "/" + name,
		own:     strings.HasPrefix(service, "quoin."),
		recipe:  recipe,
		lasts:   recipe || service == inspectpb.Inspect_ServiceDesc.ServiceName,
		reads:   recipe || slices.Contains(readingMethods, "/"+service+"/"+name),
		metrics: s.metrics.forMethod(kind, service, name),
	}
}

// register serves a service through this package's own dispatch.
//
// Unary methods are given to gRPC as streams too, which is the same on the wire. That puts receiving and sending in our
// hands, where gRPC's interceptors would see neither: the request's size, the time that sending took, and whether the
// reply reached gRPC's queue at all.
func (s *Server) register(desc *grpc.ServiceDesc, impl any) {
	served := grpc.ServiceDesc{ServiceName: desc.ServiceName, HandlerType: desc.HandlerType, Metadata: desc.Metadata}
	for _, d := range desc.Methods {
		m := s.newMethod(desc.ServiceName, d.MethodName, "unary")
		served.Streams = append(served.Streams, grpc.StreamDesc{
			StreamName: d.MethodName,
			Handler: func(impl any, stream grpc.ServerStream) error {
				return s.serveUnary(s.begin(m, stream), impl, d.Handler)
			},
		})
	}
	for _, d := range desc.Streams {
		kind, handler := "server_stream", d.Handler
		if d.ClientStreams {
			kind = "bidi_stream"
		}
		m := s.newMethod(desc.ServiceName, d.StreamName, kind)
		d.Handler = func(impl any, stream grpc.ServerStream) error {
			return s.serveStream(s.begin(m, stream), impl, handler)
		}
		served.Streams = append(served.Streams, d)
	}
	s.grpc.RegisterService(&served, impl)
	s.piped.RegisterService(&served, impl)
}

// unary describes a method that generated code does not. Its reply is a proto.Message or a *message.
func unary[Request, Reply any](name string, handle func(*call, *Request) (Reply, error)) grpc.MethodDesc {
	return grpc.MethodDesc{
		MethodName: name,
		Handler: func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			request := new(Request)
			if err := decode(request); err != nil {
				return nil, err
			}
			return handle(callOf(ctx), request)
		},
	}
}

// streaming describes a method with one request and many replies, which the handler gives to call.send.
func streaming[Request any](name string, handle func(*call, *Request) error) grpc.StreamDesc {
	return grpc.StreamDesc{
		StreamName:    name,
		ServerStreams: true,
		Handler: func(_ any, stream grpc.ServerStream) error {
			request := new(Request)
			if err := stream.RecvMsg(request); err != nil {
				return err
			}
			return handle(callOf(stream.Context()), request)
		},
	}
}

func (s *Server) begin(m *method, stream grpc.ServerStream) *call {
	m.metrics.started.Inc()
	ctx := stream.Context()
	return &call{Context: ctx, server: s, method: m, stream: stream, conn: connectionOf(ctx), started: time.Now()}
}

func (s *Server) serveUnary(c *call, impl any, handler grpc.MethodHandler) (err error) {
	defer s.finish(c, &err)
	if c.method.lasts {
		if err := s.streams.add(c); err != nil {
			return err
		}
	}
	reply, err := handler(impl, c, c.receiveAndAdmit, nil)
	if err != nil {
		return err
	}
	return c.send(reply)
}

func (c *call) receiveAndAdmit(request any) error {
	if err := c.receiveRequest(request); err != nil {
		return err
	}
	c.request = request.(proto.Message)
	return c.server.admit(c)
}

func (s *Server) serveStream(c *call, impl any, handler grpc.StreamHandler) (err error) {
	defer s.finish(c, &err)
	// Added first: a change in the member's condition then either ends the stream or is seen by admit.
	if err := s.streams.add(c); err != nil {
		return err
	}
	if err := s.admit(c); err != nil {
		return err
	}
	return handler(impl, callStream{c.stream, c})
}

func (s *Server) admit(c *call) error {
	if err := s.checkCondition(c); err != nil {
		return err
	}
	c.served = true
	return s.access.admit(c, c.request)
}

// finish ends every call, and turns its error into etcd's. It must be deferred directly, because it recovers.
func (s *Server) finish(c *call, result *error) {
	err := *result
	if cause := recover(); cause != nil {
		// Handlers only read immutable views, so the member is unharmed.
		s.log.Error("a call panicked", "method", c.method.name, "cause", fmt.Sprint(cause), "stack", string(debug.Stack()))
		err = errPanicked
	}
	ended := s.streams.remove(c)
	if err != nil && ended != nil {
		err = ended
	}
	c.dropCharge()
	s.access.finish(c, c.request, err)
	if err != nil {
		err = c.wireError(err)
		if c.method.recipe && c.served && ended == nil {
			err = withoutCode(err)
		}
	}
	took := time.Since(c.started)
	c.method.metrics.finish(err, took)
	if c.request != nil && !c.method.lasts {
		s.slow.note(c, took, err)
	}
	if key := firstKey(c.inbound.message); key != nil && err == nil {
		s.opts.Traffic.Record(traffic.Call{Client: c.client(), Key: key, Write: c.proposed, Bytes: c.received + c.sent, Took: took})
	}
	c.inbound.release()
	*result = err
}
