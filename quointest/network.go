package quointest

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
)

// senderHeader is where a member names itself when it opens a connection to a peer.
const senderHeader = "Quoin-Member"

// network relays each connection between members, so that it can cut them.
type network struct {
	listeners []net.Listener
	relays    sync.WaitGroup

	mu sync.Mutex
	// side holds the members on one side of the partition.
	side   map[uint64]bool
	conns  map[net.Conn]route
	closed bool
}

// route is whom a connection joins. from is zero until the sender has named itself, and for one that never does.
type route struct{ from, to uint64 }

func newNetwork() *network { return &network{conns: map[net.Conn]route{}} }

// add passes the connections that arrive at the socket front on to the member's own socket, back.
func (n *network) add(member uint64, front, back string) error {
	listener, err := net.Listen("unix", front)
	if err != nil {
		return err
	}
	n.listeners = append(n.listeners, listener)
	n.relays.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			n.relays.Go(func() { n.relay(conn, member, back) })
		}
	})
	return nil
}

func (n *network) relay(in net.Conn, to uint64, back string) {
	defer n.drop(in)
	if !n.admit(in, route{to: to}) {
		return
	}
	var read bytes.Buffer
	request, err := http.ReadRequest(bufio.NewReader(io.TeeReader(in, &read)))
	if err != nil {
		return
	}
	from, _ := strconv.ParseUint(request.Header.Get(senderHeader), 16, 64) // zero if absent
	if !n.admit(in, route{from, to}) {
		return
	}
	out, err := net.Dial("unix", back)
	if err != nil {
		return
	}
	n.relays.Go(func() {
		defer out.Close()
		_, _ = io.Copy(out, io.MultiReader(&read, in)) // either end may hang up
	})
	_, _ = io.Copy(in, out)
}

func (n *network) passes(r route) bool {
	return !n.closed && (r.from == 0 || n.side[r.from] == n.side[r.to])
}

func (n *network) admit(conn net.Conn, r route) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.conns[conn] = r
	return n.passes(r)
}

func (n *network) drop(conn net.Conn) {
	conn.Close()
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.conns, conn)
}

func (n *network) split(side map[uint64]bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.side = side
	for conn, r := range n.conns {
		if !n.passes(r) {
			conn.Close()
		}
	}
}

func (n *network) close() {
	for _, listener := range n.listeners {
		listener.Close()
	}
	n.mu.Lock()
	n.closed = true
	n.mu.Unlock()
	n.split(nil)
	n.relays.Wait()
}
