package api

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
)

const (
	// requestBodyTimeout is how long a call may take to send its request. It is enforced within twice that.
	requestBodyTimeout = 30 * time.Second
	// maxReceiving bounds the requests that one connection sends at once. A client interleaves them, so without it
	// thousands of large ones would all be nearly whole before the first could be refused. The others stop at their window.
	maxReceiving = 64
	// stalledAfter is how long a reply may lie unread while others wait for its memory.
	stalledAfter = 5 * time.Second
	// gRPC writes a little of each reply in turn, so many large ones all seem to lie unread until they end together. A
	// connection that takes flowingBytes within stalledAfter is spared, until it has taken overtakenBytes past one reply.
	// That is more than all the budgets hold, so that reply is not waiting its turn.
	flowingBytes   = 1 << 20
	overtakenBytes = 256 << 20
)

// connection is one client connection. It is also gRPC's AuthInfo for it, which is how a call finds it.
type connection struct {
	net.Conn
	owner       *connections
	remote      string
	host        string
	inProcess   bool
	certificate *x509.Certificate

	receiving, largeRequests chan struct{}
	// awaited counts the calls whose request has not arrived, by the parity of the period in which they began.
	// That finds one that is overdue, without a timer for each call.
	awaited [2]atomic.Int32
	period  atomic.Uint32

	written atomic.Int64
	// flowed is when another flowingBytes were last seen written. Only closeStalledConnections uses it.
	flowed sighting

	mu      sync.Mutex
	charges map[*charge]struct{} // nil once closed
}

// sighting is a time, and the bytes that a connection had written by then.
type sighting struct {
	at      time.Time
	written int64
}

func connectionOf(ctx context.Context) *connection {
	p, _ := peer.FromContext(ctx)
	return p.AuthInfo.(*connection)
}

// AuthType implements credentials.AuthInfo.
func (*connection) AuthType() string { return "quoin" }

// Write counts what the client has made room for. gRPC calls it once for many frames.
func (c *connection) Write(b []byte) (int, error) {
	n, err := c.Conn.Write(b)
	c.written.Add(int64(n))
	return n, err
}

// Close also gives back the memory of unwritten replies, which gRPC leaves to the collector.
func (c *connection) Close() error {
	c.mu.Lock()
	charges := c.charges
	c.charges = nil
	c.mu.Unlock()
	for ch := range charges {
		ch.giveBack()
	}
	c.owner.remove(c)
	return c.Conn.Close()
}

func (c *connection) beginReceiving(ctx context.Context) error {
	select {
	case c.receiving <- struct{}{}:
		return nil // the usual case, which saves making the context's channel
	default:
	}
	select {
	case c.receiving <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *connection) endReceiving() { <-c.receiving }

// awaitRequest counts a call as waiting for its request, until the caller takes it off the returned counter.
func (c *connection) awaitRequest() *atomic.Int32 {
	counter := &c.awaited[c.period.Load()%2]
	counter.Add(1)
	return counter
}

// endPeriod reports whether a request has been awaited since before the period that now ends.
func (c *connection) endPeriod() (overdue bool) {
	overdue = c.awaited[(c.period.Load()+1)%2].Load() > 0
	c.period.Add(1)
	return overdue
}

// blocksOthers reports whether the connection has stopped reading a reply whose memory others wait for.
func (c *connection) blocksOthers(now time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	seen := sighting{now, c.written.Load()}
	if seen.written-c.flowed.written >= flowingBytes {
		c.flowed = seen
	}
	blocks, flowing := false, now.Sub(c.flowed.at) < stalledAfter
	for ch := range c.charges {
		moved := ch.lastMoved(seen)
		if now.Sub(moved.at) >= stalledAfter && (!flowing || seen.written-moved.written >= overtakenBytes) {
			_, waiting := ch.gate.Usage()
			if waiting > 0 && ch.relayed != nil {
				ch.relayed.endStream() // the connection carries other clients' calls
				continue
			}
			blocks = blocks || waiting > 0
		}
	}
	return blocks
}

// connections are those that are open.
type connections struct {
	mu   sync.Mutex
	open map[*connection]struct{}
}

func (cs *connections) add(raw net.Conn) *connection {
	c := &connection{Conn: raw, owner: cs, remote: raw.RemoteAddr().String(), charges: map[*charge]struct{}{}}
	c.host, c.receiving = hostOf(c.remote), make(chan struct{}, maxReceiving)
	c.largeRequests = make(chan struct{}, maxLargeRequests)
	_, c.inProcess = raw.(pipeConn)
	if secure, ok := raw.(interface{ ConnectionState() tls.ConnectionState }); ok {
		if chains := secure.ConnectionState().VerifiedChains; len(chains) > 0 {
			c.certificate = chains[0][0]
		}
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.open == nil {
		cs.open = map[*connection]struct{}{}
	}
	cs.open[c] = struct{}{}
	return c
}

func (cs *connections) remove(c *connection) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	delete(cs.open, c)
}

func (cs *connections) all() []*connection {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return slices.Collect(maps.Keys(cs.open))
}

func (cs *connections) closeAll() {
	for _, c := range cs.all() {
		c.abort()
	}
}

// abort closes the connection without waiting: closing TLS writes an alert, which a stalled client would not take.
func (c *connection) abort() {
	raw := c.Conn
	if secure, ok := raw.(interface{ NetConn() net.Conn }); ok {
		raw = secure.NetConn()
	}
	_ = raw.Close() // gRPC then closes c, and nothing can be done about a failure
}

func hostOf(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		return host
	}
	return address
}

// closeStalledConnections closes those that never finish a request, and those that hold memory which others wait for
// and do not read it. Nothing less would do: a reply cannot be taken back from gRPC's queue.
func (s *Server) closeStalledConnections() {
	second, period := time.NewTicker(time.Second), time.NewTicker(requestBodyTimeout)
	defer second.Stop()
	defer period.Stop()
	for {
		select {
		case now := <-second.C:
			s.closeWhere("unread reply", func(c *connection) bool { return c.blocksOthers(now) })
			s.abortStalledLoans(now)
		case <-period.C:
			s.closeWhere("unfinished request", (*connection).endPeriod)
		case <-s.stopping.Done():
			return
		}
	}
}

func (s *Server) closeWhere(reason string, stalled func(*connection) bool) {
	for _, c := range s.connections.all() {
		if stalled(c) {
			s.noteStalled(c.remote, reason)
			c.abort()
		}
	}
}

func (s *Server) noteStalled(remote, reason string) {
	s.log.Warn("closing a stalled client connection", "remote", remote, "reason", reason)
	s.metrics.stalled.WithLabelValues(reason).Inc()
}

// passThrough are credentials that do no handshake: the listener has ended TLS already.
type passThrough struct{ connections *connections }

func (p passThrough) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	c := p.connections.add(raw)
	return c, c, nil
}

func (passThrough) ClientHandshake(context.Context, string, net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return nil, nil, errors.ErrUnsupported
}

func (passThrough) Info() credentials.ProtocolInfo            { return credentials.ProtocolInfo{} }
func (p passThrough) Clone() credentials.TransportCredentials { return p }
func (passThrough) OverrideServerName(string) error           { return errors.ErrUnsupported }
