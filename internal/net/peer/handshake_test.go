package peer

import (
	"bytes"
	"context"
	"net"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/quoinkv/quoin/internal/core/roster"
)

// slowListener reads nothing more from the first connection that it upgrades, until held ends.
type slowListener struct {
	net.Listener
	held     context.Context
	upgraded atomic.Bool
	// closed says that the node is done with that connection.
	closed atomic.Bool
}

type slowConn struct {
	net.Conn
	listener *slowListener
	first    atomic.Bool
}

func (l *slowListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return &slowConn{Conn: conn, listener: l}, err
}

func (c *slowConn) Write(p []byte) (int, error) {
	if bytes.HasPrefix(p, []byte("HTTP/1.1 101")) && c.listener.upgraded.CompareAndSwap(false, true) {
		c.first.Store(true)
	}
	return c.Conn.Write(p)
}

func (c *slowConn) Read(p []byte) (int, error) {
	if c.first.Load() {
		<-c.listener.held.Done()
	}
	return c.Conn.Read(p)
}

func (c *slowConn) Close() error {
	if c.first.Load() {
		c.listener.closed.Store(true)
	}
	return c.Conn.Close()
}

func startSlowNode(t *testing.T, id uint64) (n *node, l *slowListener, release func()) {
	held, release := context.WithCancel(t.Context())
	l = &slowListener{Listener: listen(t, "tcp", "127.0.0.1:0"), held: held}
	return startNodeOn(t, id, l, "http://"+l.Addr().String()), l, release
}

// A dialler sends as soon as it has its answer, which may be long before the listener reads the end of the handshake.
func TestDeathWaitsForAStreamThatIsStillInItsHandshake(t *testing.T) {
	a, _, release := startSlowNode(t, 1)
	b := startNode(t, 2)
	connect(t, a, b)
	b.SendControl(1, []byte("last words"))
	eventually(t, "the message has left", func() bool { return b.metric(t, "peer_sent_bytes_total") > 0 })
	b.kill()
	eventually(t, "a dial has been refused", func() bool {
		if len(a.events()) > 1 { // so that only a failed dial can drop the message
			a.SendControl(2, nil)
		}
		return a.metric(t, "peer_sent_failures_total") > 0
	})
	release()
	a.awaitLink(t, roster.LinkDead)
	if got, want := a.events(), []any{roster.LinkUp, roster.LinkDown, "last words", roster.LinkDead}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAStreamThatWasOvertakenInItsHandshakeIsDropped(t *testing.T) {
	var d dialled
	a := startNode(t, 1, d.tweak)
	b, l, release := startSlowNode(t, 2)
	connect(t, a, b)
	a.SendControl(2, []byte("old"))
	eventually(t, "the message has left", func() bool { return a.metric(t, "peer_sent_bytes_total") > 0 })
	d.mu.Lock()
	d.conns[len(d.conns)-1].Close()
	d.mu.Unlock()
	eventually(t, "the stream is back", func() bool { return len(eventsOf[roster.LinkState](a)) == 3 })
	a.SendControl(2, []byte("new"))
	b.awaitControl(t, "new")
	release()
	eventually(t, "the first stream has ended", l.closed.Load)
	if got := eventsOf[string](b); !slices.Equal(got, []string{"new"}) {
		t.Errorf("%q were delivered, in that order", got)
	}
}
