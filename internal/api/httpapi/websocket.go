package httpapi

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/wire"
)

// firstMessageTimeout bounds the wait for a WebSocket's first request.
const firstMessageTimeout = time.Minute

func isWebSocket(r *http.Request) bool {
	return strings.EqualFold(r.Header.Get("Upgrade"), "websocket")
}

// serveSocket runs a call in which each request and each reply is one message.
func (g *gateway) serveSocket(ctx context.Context, w http.ResponseWriter, r *http.Request, rt route) {
	g.sockets.RLock()
	defer g.sockets.RUnlock()
	// guard has judged the origin.
	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{"Bearer"}, InsecureSkipVerify: true})
	if err != nil {
		return // Accept has answered
	}
	conn.SetReadLimit(g.limits.bytes)

	ctx, cancel := context.WithCancel(ctx)
	s := &socket{conn: conn, gateway: g, streamed: rt.manyReplies, messages: make(chan message), ctx: ctx, cancel: cancel}
	s.writing, s.stopWriting = context.WithCancel(g.stopped)
	defer s.cut()
	var reading sync.WaitGroup
	reading.Go(func() { s.read(remoteHost(r), rt.manyRequests) })
	g.call(ctx, rt, remoteHost(r), s, s)
	cancel()
	s.held.Release()
	_ = conn.Close(websocket.StatusNormalClosure, "")
	reading.Wait()
}

type socket struct {
	conn     *websocket.Conn
	gateway  *gateway
	streamed bool
	messages chan message
	held     flow.Grant      // for the request that next last returned
	ctx      context.Context // of the call
	cancel   context.CancelFunc

	writing     context.Context
	stopWriting context.CancelFunc
}

// A message is a request and its memory, or why it was not read.
type message struct {
	raw   []byte
	grant flow.Grant
	err   error
}

// read goes on when no more requests are wanted, to answer pings and to
// notice that the caller has left. Its context ends only with the gateway,
// because the library drops the connection at once when it does.
func (s *socket) read(client string, many bool) {
	defer s.cancel()
	late := time.AfterFunc(firstMessageTimeout, s.cancel)
	defer late.Stop()
	deadline := func(t time.Time) {
		if late.Stop(); !t.IsZero() {
			late.Reset(time.Until(t))
		}
	}
	for wanted := true; ; wanted = many {
		_, from, err := s.conn.Reader(s.gateway.stopped)
		if err != nil {
			return
		}
		if wanted {
			m := meter{gateway: s.gateway, ctx: s.ctx, client: client, from: from, length: s.gateway.limits.bytes, deadline: deadline}
			raw, err := m.readAll()
			late.Stop()
			many = many && len(raw) > 0 // an empty message is the last that next takes
			select {
			case s.messages <- message{raw, m.grant, err}:
			case <-s.ctx.Done():
				m.release()
			}
			if err == nil {
				continue
			}
		}
		if _, err := io.Copy(io.Discard, from); err != nil {
			return
		}
	}
}

func (s *socket) next(into proto.Message) error {
	s.held.Release()
	select {
	case m := <-s.messages:
		switch s.held = m.grant; {
		case m.err != nil:
			return m.err
		case len(m.raw) == 0:
			return io.EOF
		}
		return s.gateway.limits.decode(m.raw, into)
	case <-s.ctx.Done():
		return status.Error(codes.Canceled, "no request came")
	}
}

func (s *socket) abort() { s.cancel() }

func (s *socket) cut() { s.stopWriting() }

func (s *socket) sendOnly(reply proto.Message, call *wire.Local) error {
	return s.sendLong(func(w io.Writer) error { return writeInParts(call.Writer(w), reply) })
}

func (s *socket) sendLong(write func(io.Writer) error) error {
	ctx, cancel := context.WithCancel(s.writing)
	defer cancel()
	late := time.AfterFunc(lineTimeout, cancel)
	defer late.Stop()
	w, err := s.conn.Writer(ctx, websocket.MessageText)
	if err == nil {
		err = write(wire.Chunker{Size: wire.ChunkBytes, Send: func(chunk []byte) error {
			late.Reset(lineTimeout)
			_, err := w.Write(chunk)
			return err
		}})
	}
	if err != nil {
		return errors.Join(err, s.conn.CloseNow()) // nothing can follow a part of a message
	}
	return w.Close()
}

func (s *socket) fail(failure *status.Status) error {
	body, _ := encodeFailure(failure, s.streamed)
	return s.sendLine(body)
}

func (s *socket) sendLine(body []byte) error {
	ctx, cancel := context.WithTimeout(s.writing, lineTimeout)
	defer cancel()
	return s.conn.Write(ctx, websocket.MessageText, body)
}
