package listen

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"

	"github.com/quoinkv/quoin/internal/net/tlsconf"
)

// A gRPC client sends calls to every endpoint that has answered its preface. So a member that cannot serve them yet must
// stay silent, and can tell an operator from the others only by the preface itself. The mark is an odd value for a standard
// setting, which etcd and the first release take like any other.
const operatorMark = 16<<20 - 2379

// operatorProtocol marks an operator's ClientHello, so that nobody else's handshake need be completed: a load balancer
// takes that for health, and an HTTP client has a timeout only until then. It is offered by ALPN, and never chosen.
const operatorProtocol = "quoin-operator"

// holdTimeout is longer than gRPC waits for a preface, so a client gives up first.
const holdTimeout = time.Minute

// AsOperator marks a client's connections as ones for ServeOperators.
func AsOperator() grpc.DialOption { return grpc.WithMaxHeaderListSize(operatorMark) }

// OperatorTLS returns a copy of a client's settings, which may be nil, that AsOperator needs over TLS.
func OperatorTLS(settings *tls.Config) *tls.Config {
	marked := cmp.Or(settings.Clone(), &tls.Config{})
	marked.NextProtos = []string{"h2", operatorProtocol}
	return marked
}

// ServeOperators has rpc serve the connections of AsOperator until ServeClients, in place of any earlier server, which it stops.
// All other clients wait in silence meanwhile.
func (p *Ports) ServeOperators(side *tlsconf.Side, rpc *grpc.Server) {
	p.clients.operators.Store(p.start(rpc.Serve))
	if p.forOperators != nil {
		p.running.Go(p.forOperators.GracefulStop) // so that its clients dial again
	}
	p.forOperators = rpc
	p.acceptClients(side)
}

func (p *Ports) acceptClients(side *tlsconf.Side) {
	if p.clients.tls == nil {
		p.clients.tls = side.ServerConfig("h2", "http/1.1")
		p.serve(clients, side, p.clients)
	}
}

// early reports whether only operators are served yet.
func (to *service) early() bool {
	select {
	case <-to.opened:
		return false
	default:
		return to.opened != nil
	}
}

// hold keeps a connection waiting for ServeClients, and then gives it the time for a handshake again. A newcomer may
// displace it meanwhile.
func (p *Ports) hold(to *service, c *conn) error {
	select {
	case <-to.opened:
		return c.SetDeadline(time.Now().Add(p.handshakeTimeout))
	case <-c.closed:
	case <-time.After(holdTimeout):
	}
	return net.ErrClosed
}

// isOperator looks at the settings that speaksHTTP2 has read.
func (s *stream) isOperator() bool {
	frame, _ := http2.NewFramer(io.Discard, bytes.NewReader(s.peeked[len(http2.ClientPreface):])).ReadFrame()
	settings, ok := frame.(*http2.SettingsFrame)
	if !ok {
		return false
	}
	size, _ := settings.Value(http2.SettingMaxHeaderListSize)
	return size == operatorMark
}

// refusalMemory outlasts the pause between a peer's dials.
const refusalMemory = 5 * time.Second

type refusedCertificate struct {
	why string
	at  time.Time
}

// noteRefusal keeps the reason, which TLS does not tell the peer that is refused.
func (p *Ports) noteRefusal(r role, err error) {
	if bad, ok := errors.AsType[*tls.CertificateVerificationError](err); ok && r == peers {
		p.refusedPeer.Store(&refusedCertificate{bad.Err.Error(), time.Now()})
	}
}

// RefusedCertificate returns why the peer port has just refused a certificate, or "". Any goroutine may call it.
func (p *Ports) RefusedCertificate() string {
	if last := p.refusedPeer.Load(); last != nil && time.Since(last.at) < refusalMemory {
		return last.why
	}
	return ""
}
