package peer

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"

	"github.com/quoinkv/quoin/internal/net/peerhttp"
)

// A tunnel carries a connection through a proxy that passes no Upgrade. The dialler sends its bytes in one series of
// short requests, and fetches the listener's in another, so the proxy may buffer both.
const (
	pathSend  = Path + "tunnel/send"
	pathFetch = Path + "tunnel/fetch"

	// headerTunnel offers the protocols in a handshake, and afterwards names the tunnel.
	headerTunnel = "Quoin-Tunnel"
	// headerOffset counts the bytes so far, so that a request which a proxy has repeated is noticed.
	headerOffset = "Quoin-Offset"

	// tunnelBytes is the most in one request or answer. Proxies often refuse a body of over 1 MiB.
	tunnelBytes = 256 << 10
)

// hookedConn is a connection with more to do when it is closed.
type hookedConn struct {
	net.Conn
	onClose func()
}

func (c hookedConn) Close() error {
	c.onClose()
	return c.Conn.Close()
}

// tunnelEnd is the listener's far end of a tunnel, which stands in for the dialler.
type tunnelEnd struct {
	net.Conn
	// Each is locked during a request, and guards its count.
	sending, fetching sync.Mutex
	sent, fetched     int64
	buffer            []byte
}

// openTunnel returns the listener's connection, and the secret name by which the dialler reaches it.
func (t *Transport) openTunnel() (name string, conn net.Conn) {
	near, far := net.Pipe()
	name = rand.Text()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.tunnels[name] = &tunnelEnd{Conn: far, buffer: make([]byte, tunnelBytes)}
	return name, hookedConn{near, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.tunnels, name)
	}}
}

func (t *Transport) serveTunnel(rw http.ResponseWriter, req *http.Request) {
	t.mu.RLock()
	end := t.tunnels[req.Header.Get(headerTunnel)]
	t.mu.RUnlock()
	if end == nil {
		rw.WriteHeader(http.StatusGone)
		return
	}
	stop := context.AfterFunc(req.Context(), func() { end.Close() }) // its bytes would be lost
	defer stop()
	turn, count := &end.sending, &end.sent
	if req.URL.Path == pathFetch {
		turn, count = &end.fetching, &end.fetched
	}
	turn.Lock()
	defer turn.Unlock()
	var n int64
	var err error
	switch {
	case req.Header.Get(headerOffset) != strconv.FormatInt(*count, 10):
		err = io.ErrUnexpectedEOF
	case req.URL.Path == pathSend:
		n, err = io.Copy(end, req.Body)
	default:
		var size int
		if size, err = end.Read(end.buffer); err == nil {
			stop() // a proxy may hang up once it has the whole answer, which can be before Write returns
			rw.Header().Set("Content-Type", "application/octet-stream")
			rw.Header().Set("Content-Length", strconv.Itoa(size))
			_, err = rw.Write(end.buffer[:size])
		}
		n = int64(size)
	}
	if *count += n; err != nil {
		end.Close()
		rw.WriteHeader(http.StatusGone)
	}
}

// dialTunnel returns the dialler's connection through a tunnel that a handshake has opened.
func (t *Transport) dialTunnel(e peerhttp.Endpoint, name string) net.Conn {
	near, far := net.Pipe()
	ctx, cancel := context.WithCancel(context.Background())
	transport := t.dialer.Transport(ctx, e)
	post := func(path string, offset int64, body []byte, answer io.Writer) (int64, error) {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, e.URL(path).String(), bytes.NewReader(body))
		if err != nil {
			return 0, err
		}
		req.Header = http.Header{headerTunnel: {name}, headerOffset: {strconv.FormatInt(offset, 10)}}
		resp, err := transport.RoundTrip(req)
		if err != nil {
			return 0, err
		}
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			return 0, io.EOF
		}
		return io.Copy(answer, resp.Body)
	}
	go func() {
		// After a failure the fetches go on, for what the listener wrote last. It hangs up, or finds the silence.
		defer io.Copy(io.Discard, far) //nolint:errcheck // it ends when the connection does
		for offset, buffer := int64(0), make([]byte, tunnelBytes); ; {
			n, err := far.Read(buffer)
			if err == nil {
				// A copy, because net/http may read a body after its answer has come.
				_, err = post(pathSend, offset, bytes.Clone(buffer[:n]), io.Discard)
			}
			if offset += int64(n); err != nil {
				return
			}
		}
	}()
	go func() {
		defer transport.CloseIdleConnections()
		defer far.Close()
		for offset := int64(0); ; {
			n, err := post(pathFetch, offset, nil, far)
			if offset += n; err != nil || n == 0 {
				return
			}
		}
	}()
	return hookedConn{near, cancel}
}
