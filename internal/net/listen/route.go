package listen

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"syscall"
	"time"

	"golang.org/x/net/http2"
)

// tlsHandshakeRecord is the first byte of TLS, and of no HTTP method.
const tlsHandshakeRecord = 0x16

// route finds out what c speaks, and hands it to that server or closes it.
func (p *Ports) route(s *socket, to *service, c *conn) {
	err := p.handOver(s, to, c)
	switch {
	case err == nil:
	case errors.Is(err, io.EOF), errors.Is(err, net.ErrClosed), errors.Is(err, syscall.ECONNRESET), errors.Is(err, errIdle):
		c.Close() // a TCP probe, a client with nothing to ask, or our own doing
	default:
		p.refuse(s.role, c, "handshake", err)
	}
}

func (p *Ports) handOver(s *socket, to *service, c *conn) error {
	deadline := time.Now().Add(p.handshakeTimeout)
	if err := c.SetDeadline(deadline); err != nil {
		return err
	}
	st := &stream{Conn: c}
	first, err := st.peek(1)
	if err != nil {
		return err
	}

	speaks, onlyH2 := s.plain, false
	switch wantsTLS := first[0] == tlsHandshakeRecord; {
	case wantsTLS && !s.secure.any():
		return errors.New("it speaks TLS, and this address does not: use http://")
	case wantsTLS:
		if st, onlyH2, err = p.secure(to, c, st, deadline); err != nil {
			return err
		}
		speaks = s.secure
		c.tls.Store(st.tls)
	case !s.plain.any():
		return st.reject("This address needs TLS: use https://.")
	}

	// Not ALPN but the first bytes decide, as some gRPC clients offer no protocol.
	isGRPC, err := st.mayBeGRPC(speaks)
	if err != nil {
		return err
	}
	if to.early() {
		if isGRPC && st.isOperator() {
			return giveGRPC(to.operators.Load(), c, st)
		}
		if err := p.hold(to, c); err != nil {
			return err
		}
	}
	if isGRPC && st.tls != nil && speaks.http {
		isGRPC, err = st.firstRequestIsGRPC()
		if errors.Is(err, errIdle) && onlyH2 {
			isGRPC = true // gRPC clients dial long before they call, and nobody else offers only h2
		} else if err != nil {
			return err
		}
	}
	if isGRPC {
		return giveGRPC(to.grpc, c, st)
	}
	return give(to.http, c, st)
}

func giveGRPC(to *handoff, c *conn, st *stream) error {
	if st.tls != nil {
		return give(to, c, secureStream{st})
	}
	return give(to, c, st)
}

func give(to *handoff, c *conn, st net.Conn) error {
	if err := c.SetDeadline(time.Time{}); err != nil {
		return err
	}
	c.endHandshake()
	return to.give(st)
}

// secure ends TLS, and returns the stream inside it. While only operators are served, others get no answer to their hello.
func (p *Ports) secure(to *service, c *conn, outer *stream, deadline time.Time) (st *stream, onlyH2 bool, err error) {
	if to.early() {
		deadline = deadline.Add(holdTimeout + p.handshakeTimeout) // c's own deadline still bounds each read
	}
	ctx, cancel := context.WithDeadline(p.ctx, deadline)
	defer cancel()
	settings := to.tls.Clone()
	settings.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		onlyH2 = !slices.Contains(hello.SupportedProtos, "http/1.1")
		if to.early() && !slices.Contains(hello.SupportedProtos, operatorProtocol) {
			if err := p.hold(to, c); err != nil {
				return nil, err
			}
		}
		return to.tls.GetConfigForClient(hello)
	}
	inner := tls.Server(outer, settings)
	if err := inner.HandshakeContext(ctx); err != nil {
		return nil, false, err
	}
	return &stream{Conn: inner, tls: new(inner.ConnectionState())}, onlyH2, nil
}

// A stream is a connection whose first bytes can be looked at, and read again.
type stream struct {
	net.Conn
	tls    *tls.ConnectionState // nil without TLS
	peeked []byte
}

// A secureStream shows gRPC its TLS. It is a type apart because net/http will
// not speak HTTP/2 on anything that has this method and is not a *tls.Conn.
type secureStream struct{ *stream }

func (s secureStream) ConnectionState() tls.ConnectionState { return *s.tls }

// NetConn returns the connection below TLS, which closes without writing anything.
func (s secureStream) NetConn() net.Conn { return s.Conn.(*tls.Conn).NetConn() }

// peek returns the first n bytes of the stream.
func (s *stream) peek(n int) ([]byte, error) {
	for len(s.peeked) < n {
		s.peeked = slices.Grow(s.peeked, max(n-len(s.peeked), 128))
		read, err := s.Conn.Read(s.peeked[len(s.peeked):cap(s.peeked)])
		if s.peeked = s.peeked[:len(s.peeked)+read]; err != nil && len(s.peeked) < n {
			return nil, err
		}
	}
	return s.peeked[:n], nil
}

func (s *stream) Read(b []byte) (int, error) {
	if len(s.peeked) == 0 {
		return s.Conn.Read(b)
	}
	n := copy(b, s.peeked)
	if s.peeked = s.peeked[n:]; len(s.peeked) == 0 {
		s.peeked = nil
	}
	return n, nil
}

// speaksHTTP2 reads up to the first byte that is not HTTP/2's preface, or else
// through the frame that must follow it.
func (s *stream) speaksHTTP2() (bool, error) {
	for i := range len(http2.ClientPreface) {
		if b, err := s.peek(i + 1); err != nil || b[i] != http2.ClientPreface[i] {
			return false, err
		}
	}
	_, _, err := s.peekFrame(len(http2.ClientPreface))
	return true, err
}

// mayBeGRPC reports whether the stream is HTTP/2, on a socket that serves gRPC. Without TLS that is proof enough.
func (s *stream) mayBeGRPC(speaks protocols) (bool, error) {
	if !speaks.grpc {
		return false, nil
	}
	isH2, err := s.speaksHTTP2()
	if err == nil && !isH2 && !speaks.http {
		return false, s.reject("This address serves only gRPC: HTTP is on --listen-client-http-urls.")
	}
	return isH2, err
}

// reject tells an HTTP client why it is not served, and returns that as an error.
func (s *stream) reject(why string) error {
	// Closing with the request unread would reset the connection and lose the reply.
	_ = s.SetReadDeadline(time.Now().Add(10 * time.Millisecond))
	_, _ = io.CopyN(io.Discard, s.Conn, maxHeaderBytes)
	_, _ = io.WriteString(s, "HTTP/1.0 400 Bad Request\r\nContent-Type: text/plain\r\n\r\n"+why+"\n")
	return errors.New(why)
}
