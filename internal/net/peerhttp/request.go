package peerhttp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// MaxTextBytes bounds a refusal or an error from another server.
const MaxTextBytes = 4 << 10

// Request is one request to a peer port. Only PeerURL and Path are required.
type Request struct {
	Method, PeerURL, Path, Query string
	// IP is the address to connect to, whatever PeerURL's host resolves to. The certificate must still be the host's.
	IP     string
	Header http.Header
	Body   []byte
	// Stream, if it is set, is the body in its place.
	Stream io.Reader
	// Pool, if it is set, is a Transport for PeerURL that keeps its connections open.
	Pool *http.Transport
}

// StatusError is an answer other than 200 OK.
type StatusError struct {
	Code   int
	Header http.Header
	// Text is the start of the body, made printable.
	Text string
}

func (e *StatusError) Error() string { return cmp.Or(e.Text, http.StatusText(e.Code)) }

// ReadStatus returns the error that an answer stands for.
func ReadStatus(resp *http.Response) *StatusError {
	text, _ := io.ReadAll(io.LimitReader(resp.Body, MaxTextBytes)) // what has arrived will do
	return &StatusError{Code: resp.StatusCode, Header: resp.Header, Text: Printable(text)}
}

// Do returns a 200 answer, whose body the caller closes. Any other is a *StatusError. ctx bounds the whole exchange.
// No error names the peer URL: that is left to the caller.
func (d *Dialer) Do(ctx context.Context, r Request) (*http.Response, error) {
	e, err := ParseEndpoint(r.PeerURL)
	if err != nil {
		return nil, err
	}
	if r.IP != "" && e.network == "tcp" {
		e.address = net.JoinHostPort(r.IP, e.URL("").Port())
	}
	target := e.URL(r.Path)
	target.RawQuery = r.Query
	req, err := http.NewRequestWithContext(ctx, r.Method, target.String(), cmp.Or[io.Reader](r.Stream, bytes.NewReader(r.Body)))
	if err != nil {
		return nil, err
	}
	maps.Copy(req.Header, r.Header)
	transport := r.Pool
	if transport == nil {
		transport = d.Transport(ctx, e)
		transport.DisableKeepAlives = true
	}
	resp, err := transport.RoundTrip(req)
	if err == nil && resp.StatusCode != http.StatusOK {
		defer resp.Body.Close()
		return nil, ReadStatus(resp)
	}
	return resp, err
}

// Fetch is Do for an answer of at most maxBytes, which it reads whole.
func (d *Dialer) Fetch(ctx context.Context, r Request, maxBytes int64) ([]byte, http.Header, error) {
	resp, err := d.Do(ctx, r)
	if err != nil {
		return nil, nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxBytes))
	return body, resp.Header, err
}

// Printable makes text from another process fit for one line of a log or a terminal.
func Printable(text []byte) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if strconv.IsPrint(r) {
			return r
		}
		return ' '
	}, string(text[:min(len(text), MaxTextBytes)])))
}

// StallTimeout is how long a transfer of a whole state may make no progress.
const StallTimeout = time.Minute

// ErrStalled ends a transfer whose sender is connected and sends nothing, as when its disk hangs.
var ErrStalled = errors.New("the other member has stopped sending")

// CancelOnStall returns a reader that cancels with ErrStalled once one read of r has waited for timeout. The time
// between reads, in which the local disk is at work, does not count.
func CancelOnStall(r io.Reader, timeout time.Duration, cancel context.CancelCauseFunc) io.Reader {
	timer := time.AfterFunc(timeout, func() { cancel(ErrStalled) })
	timer.Stop()
	return timedReader{r, timer, timeout}
}

type timedReader struct {
	source  io.Reader
	timer   *time.Timer
	timeout time.Duration
}

func (r timedReader) Read(p []byte) (int, error) {
	r.timer.Reset(r.timeout)
	defer r.timer.Stop()
	return r.source.Read(p)
}
