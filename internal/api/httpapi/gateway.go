package httpapi

import (
	"context"
	"encoding/base64"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api"
	"github.com/quoinkv/quoin/internal/api/rpc"
	"github.com/quoinkv/quoin/internal/api/wire"
	"github.com/quoinkv/quoin/internal/member"
)

// lineTimeout bounds the sending of one reply, or one line of a stream.
const lineTimeout = time.Minute

// A gateway serves gRPC methods as JSON, over HTTP or a WebSocket.
type gateway struct {
	api    *api.Server
	routes map[string]route
	limits jsonLimits

	stopped context.Context
	stop    context.CancelFunc
	// sockets is read-locked for the life of each WebSocket.
	sockets sync.RWMutex
}

func newGateway(server *api.Server, limits jsonLimits) *gateway {
	g := &gateway{api: server, routes: routes(), limits: limits}
	g.stopped, g.stop = context.WithCancel(context.Background())
	return g
}

func (g *gateway) close() {
	g.stop()
	g.sockets.Lock()
	defer g.sockets.Unlock()
}

// under returns the gateway's handler for paths that begin with prefix.
func (g *gateway) under(prefix string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		rt, known := g.routes[strings.TrimPrefix(r.URL.Path, prefix)]
		isSocket := isWebSocket(r)
		ctx, cancel, err := g.callContext(r)
		defer cancel()
		switch {
		case !known:
			err = status.Error(codes.NotFound, "Not Found")
		case r.Method != http.MethodPost && !isSocket:
			err = status.Error(codes.Unimplemented, "Method Not Allowed")
		}
		switch {
		case err != nil:
			_ = newHTTPReplies(w, false).fail(status.Convert(err))
		case isSocket:
			g.serveSocket(ctx, w, r, rt)
		default:
			g.serveHTTP(ctx, w, r, rt)
		}
	})
}

// callContext returns a context with the metadata and deadline that r's header asks for.
func (g *gateway) callContext(r *http.Request) (context.Context, context.CancelFunc, error) {
	md, err := callMetadata(r)
	ctx, cancel := context.WithCancel(metadata.NewIncomingContext(r.Context(), md))
	unhook, untime := context.AfterFunc(g.stopped, cancel), func() {}
	if text := r.Header.Get("Grpc-Timeout"); text != "" && err == nil {
		unit, ok := map[byte]time.Duration{
			'H': time.Hour, 'M': time.Minute, 'S': time.Second, 'm': time.Millisecond, 'u': time.Microsecond, 'n': time.Nanosecond,
		}[text[len(text)-1]]
		if n, bad := strconv.ParseUint(text[:len(text)-1], 10, 32); ok && bad == nil && time.Duration(n) <= math.MaxInt64/unit {
			ctx, untime = context.WithTimeout(ctx, time.Duration(n)*unit)
		} else {
			err = status.Errorf(codes.InvalidArgument, "invalid grpc-timeout: %s", text)
		}
	}
	return ctx, func() { unhook(); untime(); cancel() }, err
}

func callMetadata(r *http.Request) (metadata.MD, error) {
	md := metadata.MD{}
	for name, values := range r.Header {
		key, ok := strings.CutPrefix(strings.ToLower(name), "grpc-metadata-")
		if !ok && key != "authorization" {
			continue
		}
		for _, value := range values {
			unprintable := strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' })
			if key == "" || strings.Trim(key, "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "" || unprintable {
				return nil, status.Errorf(codes.InvalidArgument, "the header %s cannot be passed on as gRPC metadata", name)
			}
			if strings.HasSuffix(key, "-bin") {
				raw, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(value, "="))
				if err != nil {
					return nil, status.Errorf(codes.InvalidArgument, "invalid binary header %s: %v", name, err)
				}
				value = string(raw)
			}
			md.Append(key, value)
		}
	}
	// Browsers cannot set headers on a WebSocket, so they send "Bearer, TOKEN" as its protocols.
	if token, ok := strings.CutPrefix(r.Header.Get("Sec-WebSocket-Protocol"), "Bearer,"); ok {
		md.Set("authorization", strings.TrimSpace(token))
	}
	return md, nil
}

func remoteHost(r *http.Request) string {
	if host, _, err := net.SplitHostPort(r.RemoteAddr); err == nil {
		return host
	}
	return "unix"
}

// requests is where a call's JSON comes from.
type requests interface {
	// next decodes one request, or returns io.EOF.
	next(proto.Message) error
	// abort makes a blocked next return.
	abort()
}

// replies is where it goes.
type replies interface {
	// sendLine sends one reply of a stream, and sendOnly that of a unary call.
	sendLine(body []byte) error
	sendOnly(reply proto.Message, call *wire.Local) error
	// sendLong sends either kind as write gives it. The client may take any time, as long as it goes on reading.
	sendLong(write func(io.Writer) error) error
	fail(*status.Status) error
	// cut makes a blocked send fail.
	cut()
}

// call runs one call to its end.
func (g *gateway) call(ctx context.Context, rt route, host string, in requests, out replies) {
	err := g.relay(ctx, rt, host, in, out)
	if err == nil {
		return
	}
	if rpc.Status(err).Code() == codes.Canceled && g.stopped.Err() != nil {
		err = member.ErrStopped
	}
	_ = out.fail(rpc.Status(err)) // if that fails too, the caller has gone
}

func (g *gateway) relay(ctx context.Context, rt route, host string, in requests, out replies) error {
	first := rt.request.New().Interface()
	if err := in.next(first); err != nil && !errors.Is(err, io.EOF) {
		return err
	} else if err != nil && rt.manyRequests {
		first = nil // an empty body is an empty request only where one is required
	}
	call := g.api.Open(ctx, rt.method, host, out.cut)
	defer call.Close()
	if !rt.manyReplies {
		reply := rt.reply.New().Interface()
		long, err := call.Invoke(first, reply)
		switch {
		case err != nil:
			return err
		case long != nil:
			return sendLong(out, rt, long)
		}
		return out.sendOnly(reply, call)
	}

	var sending sync.WaitGroup
	defer func() { call.End(io.EOF); in.abort(); sending.Wait() }()
	sending.Go(func() { sendAll(call, rt, first, in) })
	for {
		if err := relayLine(call, rt, out); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func relayLine(call *wire.Local, rt route, out replies) error {
	reply := rt.reply.New().Interface()
	long, err := call.Receive(reply)
	switch {
	case err != nil:
		return err
	case long != nil:
		return sendLong(out, rt, long)
	}
	body, err := encodeReply(reply, true)
	if err != nil {
		return err
	}
	return call.WriteLine(len(body), func() error { return out.sendLine(body) })
}

func sendLong(out replies, rt route, long *io.LimitedReader) error {
	return out.sendLong(func(w io.Writer) error { return transcode(w, long, rt.reply, rt.manyReplies) })
}

func sendAll(call *wire.Local, rt route, request proto.Message, in requests) {
	defer call.CloseSend()
	for request != nil && call.Send(request) && rt.manyRequests {
		request = rt.request.New().Interface()
		if err := in.next(request); err != nil {
			if !errors.Is(err, io.EOF) {
				call.End(err)
			}
			return
		}
	}
}
