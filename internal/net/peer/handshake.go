package peer

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"syscall"
	"time"

	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
)

// Path is where a Transport expects to be mounted on the peer port.
const Path = "/quoin/peer/"

const (
	pathStream   = Path + "stream"
	pathSnapshot = Path + "snapshot"
	pathCall     = Path + "call/"

	protocol = "quoin-peer/1"

	// minHandshakeTimeout leaves time for TLS on a busy machine, however short Options.Timeout is.
	minHandshakeTimeout = time.Second
)

var errNoUpgrade = errors.New("it does not switch to the peer protocol")

// gone reports whether a failed dial shows that the member's process is not running, as opposed to out of reach.
// A dying process, and a proxy in front of a dead one, accept the connection and then close it.
func gone(err error) bool {
	for _, sign := range []error{
		syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.EPIPE, syscall.ENOENT, io.EOF, io.ErrUnexpectedEOF, ErrAbsent,
	} {
		if errors.Is(err, sign) {
			return true
		}
	}
	return false
}

func (t *Transport) handshakeTimeout() time.Duration { return max(2*t.timeout, minHandshakeTimeout) }

// open connects to a member at the first of its URLs that works. The wire lasts no longer than ctx.
func (t *Transport) open(ctx context.Context, l *link, path string) (*wire, error) {
	var failures []error
	for _, peerURL := range t.urlsOf(l) {
		// Each stream tries the faster way first, since a passing fault of a proxy looks the same.
		tunnel := path != pathStream && l.tunnels.Load()
		w, err := t.openURL(ctx, dial{to: l.id, peerURL: peerURL, path: path, tunnel: tunnel})
		if errors.Is(err, errNoUpgrade) && !tunnel {
			var other error
			if w, other = t.openURL(ctx, dial{to: l.id, peerURL: peerURL, path: path, tunnel: true}); !errors.Is(other, errNoUpgrade) {
				err, tunnel = other, true
			}
		}
		if err == nil && path == pathStream {
			l.tunnels.Store(tunnel)
		}
		if err == nil {
			l.lastGood.Store(&peerURL)
			return w, nil
		}
		failures = append(failures, fmt.Errorf("%s: %w", peerURL, err))
	}
	if len(failures) == 0 {
		return nil, errors.New("the member has no peer URL")
	}
	return nil, errors.Join(failures...)
}

// dial is one attempt to connect.
type dial struct {
	to            uint64
	peerURL, path string
	tunnel        bool
	// bulkName makes it the second connection of a stream.
	bulkName string
}

func (t *Transport) openURL(ctx context.Context, d dial) (*wire, error) {
	e, err := peerhttp.ParseEndpoint(d.peerURL)
	if err != nil {
		return nil, err
	}
	conn, err := t.dialer.Connect(ctx, e)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(t.handshakeTimeout() + peerhttp.ConnectTimeout)) // the listener calls back meanwhile
	stop := context.AfterFunc(ctx, func() { abort(conn) })
	answer, source, err := t.sendHello(conn, d, e.URL(d.path))
	var hello admission.Hello
	if err == nil {
		if hello, err = ReadHello(answer); err == nil && hello.MemberID != d.to {
			err = fmt.Errorf("%w: member %x is", ErrAbsent, hello.MemberID)
		}
		hello.Proved = true
	}
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		abort(conn)
		return nil, err
	}
	_ = conn.SetDeadline(time.Time{})
	if d.tunnel {
		abort(conn)
		conn = t.dialTunnel(e, answer.Get(headerTunnel))
		source = conn
	}
	w := t.newWire(ctx, conn, source)
	w.dialled, w.released, w.bulkName = d, answer.Get(headerRoot) == "", answer.Get(headerBulk)
	if refusal := t.admit(hello); refusal != nil {
		// It may know no member to dial, so this can be its only way to learn why nobody talks to it.
		timer := time.AfterFunc(t.handshakeTimeout(), w.close)
		defer timer.Stop()
		if w.send(frameRefusal, append([]byte{byte(refusal.Reason)}, refusal.Message...)) == nil {
			w.awaitHangUp()
		}
		w.close()
		return nil, fmt.Errorf("it was refused: %w", refusal)
	}
	if err := w.send(frameAdmit, nil); err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

// sendHello is the dialler's half of the handshake. It returns the head of the answer, and the reader of what follows.
func (t *Transport) sendHello(conn net.Conn, d dial, target *url.URL) (http.Header, io.Reader, error) {
	header, want := http.Header{"Connection": {"Upgrade"}, "Upgrade": {protocol}}, http.StatusSwitchingProtocols
	if d.tunnel {
		header, want = http.Header{headerTunnel: {protocol}}, http.StatusCreated
	}
	if writeHello(header, t.hello(d.to)); d.bulkName != "" {
		header.Set(headerBulk, d.bulkName)
	}
	defer t.prover.claim(header, t.self.MemberID, d.to)()
	req := &http.Request{Method: http.MethodGet, URL: target, Header: header}
	var request bytes.Buffer // Request.Write would hide the socket's error from gone
	if err := req.Write(&request); err != nil {
		return nil, nil, err
	}
	if _, err := conn.Write(request.Bytes()); err != nil {
		return nil, nil, err
	}
	head := bufio.NewReader(io.LimitReader(conn, peerhttp.MaxHeaderBytes))
	resp, err := http.ReadResponse(head, req)
	if err != nil {
		return nil, nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != want {
		return nil, nil, t.rejection(d.to, peerhttp.ReadStatus(resp))
	}
	return resp.Header, afterBuffered(head, conn), nil
}

func (t *Transport) rejection(by uint64, status *peerhttp.StatusError) error {
	if reason, err := strconv.ParseUint(status.Header.Get(headerRefusal), 10, 8); err == nil {
		refusal := &admission.Refusal{Reason: admission.Reason(reason), Message: status.Text}
		refusal.By, _ = ReadHello(status.Header) // the first release sends none
		refusal.By.MemberID, refusal.By.Proved = by, true
		t.handler.Refused(refusal)
		return fmt.Errorf("it refuses this member: %w", refusal)
	}
	switch status.Code {
	case http.StatusServiceUnavailable:
		return fmt.Errorf("%w: %w: %s", ErrAbsent, ErrStarting, status.Text)
	case http.StatusUnauthorized:
		return fmt.Errorf("%w: %s", ErrNoCallback, status.Text)
	case http.StatusNotImplemented:
		return fmt.Errorf("%w: %s", errNoMethod, status.Text)
	case http.StatusMisdirectedRequest, http.StatusNotFound:
		return fmt.Errorf("%w: %s", ErrAbsent, status.Text)
	case http.StatusUpgradeRequired, http.StatusBadRequest, http.StatusForbidden, http.StatusBadGateway:
		// A proxy drops the header, refuses it, or fails on the answer to it.
		return fmt.Errorf("%w, but answers %d: %s", errNoUpgrade, status.Code, status.Text)
	}
	return fmt.Errorf("it answers %d: %s", status.Code, status.Text)
}

func (t *Transport) admit(h admission.Hello) *admission.Refusal {
	if h.ClusterID != t.self.ClusterID {
		return &admission.Refusal{Reason: admission.OtherCluster, Message: fmt.Sprintf(
			"member %x is of cluster %x, but member %x is of cluster %x: check --initial-cluster, its token, and the data directories",
			h.MemberID, h.ClusterID, t.self.MemberID, t.self.ClusterID)}
	}
	return t.handler.Admit(h)
}

func (t *Transport) hello(to uint64) admission.Hello {
	hello := t.self
	hello.Context = t.handler.Context(to)
	return hello
}

// afterBuffered returns a reader of what r has read ahead, and then of conn.
func afterBuffered(r *bufio.Reader, conn net.Conn) io.Reader {
	if r.Buffered() == 0 {
		return conn
	}
	ahead, _ := r.Peek(r.Buffered())
	return io.MultiReader(bytes.NewReader(bytes.Clone(ahead)), conn)
}
