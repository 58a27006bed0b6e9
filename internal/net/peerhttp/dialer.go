// Package peerhttp connects to peer URLs, and makes plain HTTP requests there.
//
// It resolves a host name anew at each dial, keeps no connection open unless it is given a pool, follows no redirect and uses no HTTP proxy.
// Whatever it reads into memory is bounded, and the text of another server's error is made printable.
package peerhttp

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"time"
)

const (
	// ConnectTimeout leaves time for a name server that does not answer, and for the next one.
	ConnectTimeout = 6 * time.Second
	// MaxHeaderBytes bounds the head of an answer from the peer port.
	MaxHeaderBytes = 64 << 10
)

// Dialer connects to peer URLs: http, https, unix and unixs.
type Dialer struct {
	tls func() *tls.Config
	// Dial opens a connection. A test may replace it.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// NewDialer returns a Dialer that asks for the TLS configuration at each handshake, so that certificates can
// change. If there is no function, or it returns nil, the system's roots are used.
func NewDialer(tls func() *tls.Config) *Dialer {
	return &Dialer{tls: tls, Dial: (&net.Dialer{Timeout: ConnectTimeout}).DialContext}
}

// From has TCP connections start at an address, if that is valid. It returns d.
func (d *Dialer) From(local netip.Addr) *Dialer {
	if local.IsValid() {
		bound, other := &net.Dialer{Timeout: ConnectTimeout, LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(local, 0))}, d.Dial
		d.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			if network != "tcp" {
				return other(ctx, network, address)
			}
			return bound.DialContext(ctx, network, address)
		}
	}
	return d
}

// Endpoint is a peer URL taken apart.
type Endpoint struct {
	network, address string
	secure           bool
	serverName       string
}

// ParseEndpoint takes a peer URL apart.
func ParseEndpoint(peerURL string) (Endpoint, error) {
	u, err := url.Parse(peerURL)
	if err != nil {
		return Endpoint{}, err
	}
	e := Endpoint{network: "tcp", address: u.Host, serverName: u.Hostname(), secure: u.Scheme == "https" || u.Scheme == "unixs"}
	switch u.Scheme {
	case "http", "https":
	case "unix", "unixs":
		e.network, e.address, e.serverName = "unix", u.Opaque+u.Host+u.Path, cmp.Or(e.serverName, "localhost")
	default:
		return e, fmt.Errorf("the peer URL %q does not start with http, https, unix or unixs", u.Redacted())
	}
	return e, nil
}

// URL returns the target of a request for a path, on a connection to e.
func (e Endpoint) URL(path string) *url.URL {
	if e.network == "unix" {
		return &url.URL{Scheme: "http", Host: "localhost", Path: path}
	}
	return &url.URL{Scheme: "http", Host: e.address, Path: path}
}

// Connect opens a connection. Any TLS handshake happens at its first use.
func (d *Dialer) Connect(ctx context.Context, e Endpoint) (net.Conn, error) {
	conn, err := d.Dial(ctx, e.network, e.address)
	if err != nil || !e.secure {
		return conn, err
	}
	var config *tls.Config
	if d.tls != nil {
		config = d.tls().Clone()
	}
	if config == nil {
		config = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	config.ServerName = cmp.Or(config.ServerName, e.serverName)
	config.NextProtos = []string{"http/1.1"}
	config.DynamicRecordSizingDisabled = true // small first records would cost a write each
	return tls.Client(conn, config), nil
}

// Transport sends requests to one endpoint, whatever their URLs say. ctx ends its dials, which net/http would let
// outlive their requests.
func (d *Dialer) Transport(ctx context.Context, e Endpoint) *http.Transport {
	return &http.Transport{
		DisableCompression:     true,
		MaxResponseHeaderBytes: MaxHeaderBytes,
		DialContext:            func(context.Context, string, string) (net.Conn, error) { return d.Connect(ctx, e) },
	}
}
