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
	"strings"
	"syscall"
	"time"

	"github.com/quoinkv/quoin/internal/core/admission"
)

// Path is where a Transport expects to be mounted on the peer port.
const Path = pathRoot + "peer/"

const (
	pathStream   = Path + "stream"
	pathSnapshot = Path + "snapshot"
	pathCall     = Path + "call/"

	protocol = "quoin-peer/1"

	// maxTextBytes bounds a refusal or an error from another member.
	maxTextBytes = 4 << 10
	// minHandshakeTimeout leaves time for TLS on a busy machine, however short Options.Timeout is.
	minHandshakeTimeout = time.Second
)

// errAbsent says that something answers at the address, but not the member that was wanted.
var errAbsent = errors.New("the member is not running there")

var errNoUpgrade = errors.New("it does not switch to the peer protocol")

// gone reports whether a failed dial shows that the member's process is not running, as opposed to out of reach.
// A dying process, and a proxy in front of a dead one, accept the connection and then close it.
func gone(err error) bool {
	for _, sign := range []error{
		syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.EPIPE, syscall.ENOENT, io.EOF, io.ErrUnexpectedEOF, errAbsent,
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
		w, err := t.openURL(ctx, l.id, peerURL, path, tunnel)
		if errors.Is(err, errNoUpgrade) && !tunnel {
			var other error
			if w, other = t.openURL(ctx, l.id, peerURL, path, true); !errors.Is(other, errNoUpgrade) {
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

func (t *Transport) openURL(ctx context.Context, to uint64, peerURL, path string, tunnel bool) (*wire, error) {
	u, err := url.Parse(peerURL)
	if err != nil {
		return nil, err
	}
	e, err := endpointOf(u)
	if err != nil {
		return nil, err
	}
	conn, err := t.dialer.connect(ctx, e)
	if err != nil {
		return nil, err
	}
	conn = t.dialer.secure(conn, e)
	_ = conn.SetDeadline(time.Now().Add(t.handshakeTimeout() + connectTimeout)) // the listener calls back meanwhile
	stop := context.AfterFunc(ctx, func() { abort(conn) })
	answer, source, err := t.greet(conn, to, &url.URL{Scheme: "http", Host: e.host(), Path: path}, tunnel)
	var hello admission.Hello
	if err == nil {
		if hello, err = ReadHello(answer); err == nil && hello.MemberID != to {
			err = fmt.Errorf("%w: member %x is", errAbsent, hello.MemberID)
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
	var w *wire
	if tunnel {
		abort(conn)
		through := t.dialer.dialTunnel(e, answer.Get(headerTunnel))
		w = newWire(ctx, through, through, t.timeout, t.maxFrameBytes)
	} else {
		w = newWire(ctx, conn, source, t.timeout, t.maxFrameBytes)
	}
	w.released = answer.Get(headerRoot) == ""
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

// greet is the dialler's half of the handshake. It returns the head of the answer, and the reader of what follows.
func (t *Transport) greet(conn net.Conn, to uint64, target *url.URL, tunnel bool) (http.Header, io.Reader, error) {
	header, want := http.Header{"Connection": {"Upgrade"}, "Upgrade": {protocol}}, http.StatusSwitchingProtocols
	if tunnel {
		header, want = http.Header{headerTunnel: {protocol}}, http.StatusCreated
	}
	writeHello(header, t.hello(to))
	defer t.prover.Claim(header, t.self.MemberID, to)()
	req := &http.Request{Method: http.MethodGet, URL: target, Header: header}
	var request bytes.Buffer // Request.Write would hide the socket's error from gone
	if err := req.Write(&request); err != nil {
		return nil, nil, err
	}
	if _, err := conn.Write(request.Bytes()); err != nil {
		return nil, nil, err
	}
	head := bufio.NewReader(io.LimitReader(conn, maxHeaderBytes))
	resp, err := http.ReadResponse(head, req)
	if err != nil {
		return nil, nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != want {
		return nil, nil, t.rejection(to, resp)
	}
	return resp.Header, afterBuffered(head, conn), nil
}

func (t *Transport) rejection(by uint64, resp *http.Response) error {
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxTextBytes))
	text := printable(body)
	if reason, err := strconv.ParseUint(resp.Header.Get(headerRefusal), 10, 8); err == nil {
		refusal := &admission.Refusal{Reason: admission.Reason(reason), Message: text}
		refusal.By, _ = ReadHello(resp.Header) // the first release sends none
		refusal.By.MemberID, refusal.By.Proved = by, true
		t.handler.Refused(refusal)
		return fmt.Errorf("it refuses this member: %w", refusal)
	}
	switch resp.StatusCode {
	case http.StatusServiceUnavailable, http.StatusMisdirectedRequest, http.StatusNotFound:
		return fmt.Errorf("%w: %s", errAbsent, text)
	case http.StatusUpgradeRequired, http.StatusBadRequest, http.StatusForbidden, http.StatusBadGateway:
		// A proxy drops the header, refuses it, or fails on the answer to it.
		return fmt.Errorf("%w, but answers %d: %s", errNoUpgrade, resp.StatusCode, text)
	}
	return fmt.Errorf("it answers %d: %s", resp.StatusCode, text)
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

// printable makes text from another process fit for one line of a log or a terminal.
func printable(text []byte) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if strconv.IsPrint(r) {
			return r
		}
		return ' '
	}, string(text[:min(len(text), maxTextBytes)])))
}
