package wire

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/credentials"

	"github.com/quoinkv/quoin/internal/api/flow"
)

const (
	// requestBodyTimeout is how long a call may take to send its request. It is enforced within twice that.
	requestBodyTimeout = 30 * time.Second
	// maxReceiving bounds the requests that one connection sends at once. A client interleaves them, so without it
	// thousands of large ones would all be nearly whole before the first could be refused. The others stop at their window.
	maxReceiving = 64
)

// Conn is one client connection. It is also gRPC's AuthInfo for it, which is how a call finds it.
type Conn struct {
	net.Conn // nil for a Local
	// Remote is the client's address, and Host that without its port.
	Remote, Host string
	// Certificate is nil unless the client showed one that was verified.
	Certificate *x509.Certificate
	Outbox      flow.Outbox

	transport                *Transport
	receiving, largeRequests chan struct{}
	// awaited counts the calls whose request has not arrived, by the parity of the period in which they began.
	// That finds one that is overdue, without a timer for each call.
	awaited [2]atomic.Int32
	period  atomic.Uint32
}

// AuthType implements credentials.AuthInfo.
func (*Conn) AuthType() string { return "quoin" }

// Write counts what the client has made room for. gRPC calls it once for many frames.
func (c *Conn) Write(b []byte) (int, error) {
	n, err := c.Conn.Write(b)
	c.Outbox.Written.Add(int64(n))
	return n, err
}

// Close also gives back the memory of unwritten replies.
func (c *Conn) Close() error {
	c.Outbox.Close()
	c.transport.remove(c)
	return c.Conn.Close()
}

// awaitRequest counts a call as waiting for its request, until the caller takes it off the returned counter.
func (c *Conn) awaitRequest() *atomic.Int32 {
	counter := &c.awaited[c.period.Load()%2]
	counter.Add(1)
	return counter
}

// endPeriod reports whether a request has been awaited since before the period that now ends.
func (c *Conn) endPeriod() (overdue bool) {
	overdue = c.awaited[(c.period.Load()+1)%2].Load() > 0
	c.period.Add(1)
	return overdue
}

// checkReplies closes the connection if it blocks others. Nothing less would do: gRPC's queue gives no reply back.
func (c *Conn) checkReplies(now time.Time) {
	if c.Outbox.BlocksOthers(now) {
		c.logStall(unreadReply)
		c.abort()
	}
}

func (c *Conn) logStall(reason string) {
	c.transport.log.Warn("closing a stalled client connection", "remote", c.Remote, "reason", reason)
	c.transport.stalls.WithLabelValues(reason).Inc()
}

// abort closes the connection without waiting: closing TLS writes an alert, which a stalled client would not take.
func (c *Conn) abort() {
	raw := c.Conn
	if secure, ok := raw.(interface{ NetConn() net.Conn }); ok {
		raw = secure.NetConn()
	}
	_ = raw.Close() // gRPC then closes c, and nothing can be done about a failure
}

// passThrough are credentials that do no handshake: the listener has ended TLS already.
type passThrough struct {
	credentials.TransportCredentials
	transport *Transport
}

func (p passThrough) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	c := &Conn{
		Conn: raw, Remote: raw.RemoteAddr().String(), transport: p.transport,
		receiving: make(chan struct{}, maxReceiving), largeRequests: make(chan struct{}, maxLargeRequests),
	}
	host, _, _ := net.SplitHostPort(c.Remote) // a unix socket has none
	c.Host = cmp.Or(host, c.Remote)
	if secure, ok := raw.(interface{ ConnectionState() tls.ConnectionState }); ok {
		if chains := secure.ConnectionState().VerifiedChains; len(chains) > 0 {
			c.Certificate = chains[0][0]
		}
	}
	p.transport.add(c)
	return c, c, nil
}
