package httpapi

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// firstMessageTimeout bounds the wait for a WebSocket's first request.
const firstMessageTimeout = time.Minute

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
	s := &socket{conn: conn, gateway: g, streamed: rt.shape.ServerStreams, messages: make(chan []byte), ctx: ctx, cancel: cancel}
	var reading sync.WaitGroup
	reading.Go(func() { s.read(rt.shape.ClientStreams) })
	g.call(ctx, rt, s, s)
	cancel()
	_ = conn.Close(websocket.StatusNormalClosure, "")
	reading.Wait()
}

type socket struct {
	conn     *websocket.Conn
	gateway  *gateway
	streamed bool
	messages chan []byte
	ctx      context.Context // of the call
	cancel   context.CancelFunc
}

// read goes on when no more requests are wanted, to answer pings and to
// notice that the caller has left. Its context ends only with the gateway,
// because the library drops the connection at once when it does.
func (s *socket) read(many bool) {
	defer s.cancel()
	silent := time.AfterFunc(firstMessageTimeout, s.cancel)
	defer silent.Stop()
	for wanted := true; ; wanted = many {
		_, message, err := s.conn.Read(s.gateway.stopped)
		if silent.Stop(); err != nil {
			return
		}
		if wanted {
			select {
			case s.messages <- message:
			case <-s.ctx.Done():
			}
		}
	}
}

func (s *socket) next(into proto.Message) error {
	select {
	case message := <-s.messages:
		if len(message) == 0 {
			return io.EOF
		}
		return s.gateway.limits.decode(message, into)
	case <-s.ctx.Done():
		return status.Error(codes.Canceled, "no request came")
	}
}

func (s *socket) abort() { s.cancel() }

func (s *socket) send(reply proto.Message) error {
	body, err := encodeReply(reply, s.streamed)
	if err != nil {
		return err
	}
	return s.write(body)
}

func (s *socket) fail(failure *status.Status) error {
	body, _ := encodeFailure(failure, s.streamed)
	return s.write(body)
}

func (s *socket) write(body []byte) error {
	ctx, cancel := context.WithTimeout(s.gateway.stopped, lineTimeout)
	defer cancel()
	return s.conn.Write(ctx, websocket.MessageText, body)
}
