package peer

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"
)

const (
	// connectTimeout leaves time for a name server that does not answer, and for the next one.
	connectTimeout = 6 * time.Second
	// maxHeaderBytes bounds the head of an answer from the peer port.
	maxHeaderBytes = 64 << 10
	// pathRoot starts every path on the peer port. It tells a request's path from a unix socket's.
	pathRoot = "/quoin/"
)

// Dialer connects to peer URLs: http, https, unix and unixs. It resolves a host name anew at each dial, and never
// goes through an HTTP proxy.
type Dialer struct {
	tls func() *tls.Config
	// Dial opens a connection. A test may replace it.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// NewDialer returns a Dialer that asks for the TLS configuration at each handshake, so that certificates can
// change. If there is no function, or it returns nil, the system's roots are used.
func NewDialer(tls func() *tls.Config) *Dialer {
	return &Dialer{tls: tls, Dial: (&net.Dialer{Timeout: connectTimeout}).DialContext}
}

// From has TCP connections start at an address, if that is valid. It returns d.
func (d *Dialer) From(local netip.Addr) *Dialer {
	if local.IsValid() {
		bound, other := &net.Dialer{Timeout: connectTimeout, LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(local, 0))}, d.Dial
		d.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			if network != "tcp" {
				return other(ctx, network, address)
			}
			return bound.DialContext(ctx, network, address)
		}
	}
	return d
}

// endpoint is a peer URL taken apart.
type endpoint struct {
	network, address string
	secure           bool
	serverName       string
}

func endpointOf(u *url.URL) (endpoint, error) {
	e := endpoint{address: u.Host, serverName: u.Hostname(), secure: u.Scheme == "https" || u.Scheme == "unixs"}
	switch u.Scheme {
	case "http", "https":
		e.network = "tcp"
	case "unix", "unixs":
		e.network, e.address = "unix", u.Opaque+u.Host+u.Path
		if e.serverName == "" {
			e.serverName = "localhost"
		}
	default:
		return e, fmt.Errorf("the peer URL %q does not start with http, https, unix or unixs", u.Redacted())
	}
	return e, nil
}

func (d *Dialer) connect(ctx context.Context, e endpoint) (net.Conn, error) {
	return d.Dial(ctx, e.network, e.address)
}

// secure returns conn as e wants it. The TLS handshake happens at its first use.
func (d *Dialer) secure(conn net.Conn, e endpoint) net.Conn {
	if !e.secure {
		return conn
	}
	var config *tls.Config
	if d.tls != nil {
		config = d.tls().Clone()
	}
	if config == nil {
		config = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	if config.ServerName == "" {
		config.ServerName = e.serverName
	}
	config.NextProtos = []string{"http/1.1"}
	config.DynamicRecordSizingDisabled = true // small first records would cost a write each
	return tls.Client(conn, config)
}

// HTTPClient returns a client for URLs made of a peer URL and a path that starts with /quoin/. It keeps no
// connection open and follows no redirect. The request's context bounds the wait.
func (d *Dialer) HTTPClient() *http.Client { return d.HTTPClientVia("") }

// HTTPClientVia is like HTTPClient, but connects to this IP address, whatever the URL's host resolves to.
// The certificate is still checked against the host.
func (d *Dialer) HTTPClientVia(ip string) *http.Client {
	return &http.Client{
		Transport:     roundTripper{dialer: d, ip: ip},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

type roundTripper struct {
	dialer *Dialer
	ip     string
}

func (rt roundTripper) RoundTrip(req *http.Request) (*http.Response, error) {
	base := *req.URL
	whole := base.Opaque + base.Path
	split := max(strings.LastIndex(whole, pathRoot), 0)
	base.Opaque, base.Path = "", whole[:split]
	e, err := endpointOf(&base)
	if err != nil {
		if req.Body != nil {
			req.Body.Close()
		}
		return nil, err
	}
	if rt.ip != "" && e.network == "tcp" {
		e.address = net.JoinHostPort(rt.ip, base.Port())
	}
	plain := req.Clone(req.Context())
	plain.URL = &url.URL{Scheme: "http", Host: e.host(), Path: whole[split:], RawQuery: req.URL.RawQuery}
	plain.Host = ""
	transport := rt.dialer.transport(req.Context(), e)
	transport.DisableKeepAlives = true
	return transport.RoundTrip(plain)
}

// transport sends requests to one endpoint, whatever their URLs say. ctx ends its dials, which net/http would let
// outlive their requests.
func (d *Dialer) transport(ctx context.Context, e endpoint) *http.Transport {
	return &http.Transport{
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxHeaderBytes,
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			conn, err := d.connect(ctx, e)
			if err != nil {
				return nil, err
			}
			return d.secure(conn, e), nil
		},
	}
}

// host is the value of the Host header.
func (e endpoint) host() string {
	if e.network == "unix" {
		return "localhost"
	}
	return e.address
}
