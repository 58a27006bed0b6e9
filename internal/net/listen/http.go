package listen

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"
)

// A connection's window holds those of all its streams, or bodies that wait to be read would hold up the one that is.
const (
	http2Streams      = 250
	http2StreamWindow = 64 << 10
)

type streamKey struct{}

// newHTTPServer returns a server for streams, whose TLS has already been ended.
func (p *Ports) newHTTPServer(handler http.Handler) *http.Server {
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.TLS = r.Context().Value(streamKey{}).(*stream).tls
			handler.ServeHTTP(w, r)
		}),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, streamKey{}, c)
		},
		ReadHeaderTimeout: p.headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          slog.NewLogLogger(p.log.Handler(), slog.LevelWarn),
	}
	p.servers = append(p.servers, server)
	return server
}

func (p *Ports) startClientHTTP(handler http.Handler) *handoff {
	server := p.newHTTPServer(handler)
	server.ReadTimeout, server.WriteTimeout = p.bodyTimeout, replyTimeout
	server.HTTP2 = &http.HTTP2Config{
		WriteByteTimeout: replyTimeout, MaxConcurrentStreams: http2Streams,
		MaxReceiveBufferPerStream: http2StreamWindow, MaxReceiveBufferPerConnection: http2Streams * http2StreamWindow,
	}
	server.Protocols = new(http.Protocols)
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	return p.start(server.Serve)
}

// whileBodyFlows lets a request's body take any time, but no silence longer than timeout.
func whileBodyFlows(handler http.Handler, timeout time.Duration) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Body != http.NoBody {
			body := &flowingBody{ReadCloser: r.Body, control: http.NewResponseController(w), timeout: timeout}
			body.extend() // also covers the server's own reading of what the handler leaves
			r = r.WithContext(r.Context())
			r.Body = body
		}
		handler.ServeHTTP(w, r)
	})
}

type flowingBody struct {
	io.ReadCloser
	control *http.ResponseController
	timeout time.Duration
	ended   bool // from then on a deadline would cancel the request
}

func (b *flowingBody) extend() {
	_ = b.control.SetReadDeadline(time.Now().Add(b.timeout)) // fails only on a closed connection, as the read will
}

func (b *flowingBody) Read(p []byte) (int, error) {
	if !b.ended {
		b.extend()
	}
	n, err := b.ReadCloser.Read(p)
	b.ended = err != nil
	return n, err
}
