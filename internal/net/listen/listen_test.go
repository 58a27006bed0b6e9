package listen

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/net/tlsconf"
	"github.com/quoinkv/quoin/internal/net/tlsconf/tlstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = time.Minute

type fixture struct {
	*Ports
	t     *testing.T
	ca    *tlstest.CA
	alice tlstest.Pair
	// rpcUsers gets the certificate's name, or "", of each connection that reaches gRPC.
	rpcUsers chan string
}

// spy notes what gRPC can learn of a connection.
type spy struct {
	credentials.TransportCredentials
	users chan string
}

func (s spy) ServerHandshake(c net.Conn) (net.Conn, credentials.AuthInfo, error) {
	user := ""
	if secured, ok := c.(interface{ ConnectionState() tls.ConnectionState }); ok {
		user = secured.ConnectionState().VerifiedChains[0][0].Subject.CommonName
	}
	s.users <- user
	return s.TransportCredentials.ServerHandshake(c)
}

func echo(w http.ResponseWriter, r *http.Request) {
	n, err := io.Copy(io.Discard, r.Body)
	if fmt.Fprint(w, r.Proto, " ", n, " ", err); r.TLS != nil {
		fmt.Fprint(w, " ", r.TLS.PeerCertificates[0].Subject.CommonName)
	}
}

func bind(t *testing.T, edit func(*config.Config)) (*Ports, error) {
	cfg := config.Default()
	cfg.ListenClientURLs, cfg.ListenPeerURLs = []string{"http://127.0.0.1:0"}, []string{"http://127.0.0.1:0"}
	edit(&cfg)
	cfg, err := config.Resolve(cfg)
	if err != nil {
		t.Fatal(err)
	}
	p, err := Bind(cfg, slog.New(slog.DiscardHandler), nil)
	if err == nil {
		t.Cleanup(p.Close)
	}
	return p, err
}

// start serves a plain and a TLS client URL, unless edit says otherwise.
func start(t *testing.T, edit func(*fixture, *config.Config), tune func(*Ports)) *fixture {
	f := &fixture{t: t, ca: tlstest.NewCA(t), rpcUsers: make(chan string, 100)}
	own := f.ca.Issue("server", "127.0.0.1")
	f.alice = f.ca.Issue("alice")
	var err error
	f.Ports, err = bind(t, func(c *config.Config) {
		c.ListenClientURLs = []string{"http://127.0.0.1:0", "https://127.0.0.1:0"}
		c.ClientTLS = config.TLS{CertFile: own.CertFile, KeyFile: own.KeyFile, TrustedCAFile: f.ca.CertFile}
		if c.PeerTLS = c.ClientTLS; edit != nil {
			edit(f, c)
		}
	})
	f.check(err)
	if tune != nil {
		tune(f.Ports)
	}
	set, err := tlsconf.New(f.cfg, f.log, prometheus.NewRegistry())
	f.check(err)
	rpc := grpc.NewServer(grpc.Creds(spy{insecure.NewCredentials(), f.rpcUsers}))
	grpc_health_v1.RegisterHealthServer(rpc, health.NewServer())
	t.Cleanup(rpc.Stop)
	f.ServePeers(set.Peer, http.HandlerFunc(echo))
	f.ServeMetrics(set.Client, http.HandlerFunc(echo))
	f.ServeClients(set.Client, rpc, http.HandlerFunc(echo))
	return f
}

func (f *fixture) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) dial(url string) net.Conn {
	u := config.URLs([]string{url})[0]
	conn, err := net.Dial(u.Network, u.Address)
	f.check(err)
	f.t.Cleanup(func() { conn.Close() })
	f.check(conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

func (f *fixture) clientTLS(protocols ...string) *tls.Config {
	c := f.ca.ClientConfig(f.alice)
	c.ServerName, c.NextProtos = "127.0.0.1", protocols
	return c
}

func (f *fixture) rpc(url string, protocols ...string) *grpc.ClientConn {
	creds := insecure.NewCredentials()
	if config.URLs([]string{url})[0].TLS {
		creds = credentials.NewTLS(f.clientTLS(protocols...))
	}
	conn, err := grpc.NewClient("passthrough:///127.0.0.1", grpc.WithTransportCredentials(creds),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			u := config.URLs([]string{url})[0]
			return new(net.Dialer).DialContext(ctx, u.Network, u.Address)
		}))
	f.check(err)
	f.t.Cleanup(func() { conn.Close() })
	return conn
}

func (f *fixture) ping(conn *grpc.ClientConn) error {
	_, err := grpc_health_v1.NewHealthClient(conn).Check(f.t.Context(), &grpc_health_v1.HealthCheckRequest{})
	return err
}

func (f *fixture) expectRPC(conn *grpc.ClientConn, user string) {
	f.t.Helper()
	f.check(f.ping(conn))
	if got := <-f.rpcUsers; got != user {
		f.t.Errorf("gRPC saw the user %q, want %q", got, user)
	}
}

// onlyHTTP2 offers the same protocols as a gRPC client.
func (f *fixture) onlyHTTP2() *http.Transport {
	transport := &http.Transport{TLSClientConfig: f.clientTLS(), Protocols: new(http.Protocols)}
	transport.Protocols.SetHTTP2(true)
	return transport
}

// expectHTTP posts twice on one connection, with a body that outgrows HTTP/2's first window.
func (f *fixture) expectHTTP(url string, transport *http.Transport, want string) {
	f.t.Helper()
	defer transport.CloseIdleConnections()
	for range 2 {
		reply, err := (&http.Client{Transport: transport}).Post(url, "text/plain", bytes.NewReader(make([]byte, 100000)))
		f.check(err)
		body, err := io.ReadAll(reply.Body)
		reply.Body.Close()
		if err != nil || string(body) != want {
			f.t.Errorf("%s: got %q, %v; want %q", url, body, err, want)
		}
	}
}

// expectEnd reads until the server hangs up, and returns what it said.
func (f *fixture) expectEnd(conn net.Conn) string {
	f.t.Helper()
	said, err := io.ReadAll(conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		f.t.Fatal("the connection was left open")
	}
	return string(said)
}

func (f *fixture) say(conn net.Conn, text string) net.Conn {
	_, err := io.WriteString(conn, text)
	f.check(err)
	return conn
}

func (f *fixture) await(what string, done func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatal("timed out waiting for " + what)
		}
	}
}

func TestOnePortServesEverything(t *testing.T) {
	f := start(t, func(_ *fixture, c *config.Config) {
		c.ListenPeerURLs, c.ListenMetricsURLs = []string{"https://127.0.0.1:0"}, []string{"http://127.0.0.1:0"}
	}, nil)
	plain, secure := f.cfg.ListenClientURLs[0], f.cfg.ListenClientURLs[1]
	f.expectRPC(f.rpc(plain), "")
	f.expectRPC(f.rpc(secure), "alice")
	f.expectRPC(f.rpc(secure, "http/1.1", "h2"), "alice")
	f.expectHTTP(plain, &http.Transport{}, "HTTP/1.1 100000 <nil>")
	f.expectHTTP(secure, &http.Transport{TLSClientConfig: f.clientTLS()}, "HTTP/1.1 100000 <nil> alice")
	f.expectHTTP(secure, &http.Transport{TLSClientConfig: f.clientTLS(), ForceAttemptHTTP2: true}, "HTTP/2.0 100000 <nil> alice")
	f.expectHTTP(secure, f.onlyHTTP2(), "HTTP/2.0 100000 <nil> alice")
	f.expectHTTP(f.cfg.ListenMetricsURLs[0], &http.Transport{}, "HTTP/1.1 100000 <nil>")
	f.expectHTTP(f.cfg.ListenPeerURLs[0], &http.Transport{TLSClientConfig: f.clientTLS(), ForceAttemptHTTP2: true}, "HTTP/1.1 100000 <nil> alice")

	if own := f.cfg.ListenPeerURLs[0]; f.cfg.AdvertisePeerURLs[0] != own || f.cfg.InitialCluster["default"][0] != own || f.cfg.AdvertiseClientURLs[0] != plain {
		t.Errorf("port 0 was not replaced: %+v", f.cfg)
	}
	if said := f.expectEnd(f.say(f.dial(secure), "GET / HTTP/1.1\r\n\r\n")); !strings.Contains(said, "needs TLS") {
		t.Errorf("plaintext HTTP on a TLS port got %q", said)
	}
	if f.ping(f.rpc(strings.Replace(secure, "https", "http", 1))) == nil {
		t.Error("plaintext gRPC was served on a TLS port")
	}
}

func TestSocketFileWithAndWithoutTLS(t *testing.T) {
	t.Chdir(t.TempDir())
	stale, err := net.ListenUnix("unix", &net.UnixAddr{Name: "localhost:1"})
	if err != nil {
		t.Fatal(err)
	}
	stale.SetUnlinkOnClose(false)
	stale.Close()

	f := start(t, func(_ *fixture, c *config.Config) {
		c.ListenClientURLs = []string{"unix://localhost:1", "unixs://localhost:1"}
	}, nil)
	f.expectRPC(f.rpc("unix://localhost:1"), "")
	f.expectRPC(f.rpc("unixs://localhost:1"), "alice")

	f.check(os.WriteFile("precious", []byte("data"), 0o600))
	for _, url := range []string{"unix://localhost:1", "unix://precious"} {
		if _, err := bind(t, func(c *config.Config) { c.ListenClientURLs = []string{url} }); !errors.Is(err, syscall.EADDRINUSE) {
			t.Errorf("%s: got %v", url, err)
		}
	}
}

func TestHTTPApart(t *testing.T) {
	f := start(t, func(_ *fixture, c *config.Config) { c.ListenClientHTTPURLs = []string{"https://127.0.0.1:0"} }, nil)
	f.expectRPC(f.rpc(f.cfg.ListenClientURLs[1]), "alice")
	f.expectHTTP(f.cfg.ListenClientHTTPURLs[0], f.onlyHTTP2(), "HTTP/2.0 100000 <nil> alice")
	if said := f.expectEnd(f.say(f.dial(f.cfg.ListenClientURLs[0]), "GET / HTTP/1.1\r\n\r\n")); !strings.Contains(said, "only gRPC") {
		t.Errorf("got %q", said)
	}
	if f.ping(f.rpc(f.cfg.ListenClientHTTPURLs[0])) == nil {
		t.Error("gRPC was served on the HTTP port")
	}
}

func TestPortInUseBindsNothing(t *testing.T) {
	taken, socket := start(t, nil, nil).cfg.ListenClientURLs[0], filepath.Join(t.TempDir(), "s")
	_, err := bind(t, func(c *config.Config) {
		c.ListenPeerURLs, c.ListenClientURLs = []string{"unix://" + socket}, []string{taken}
	})
	if want := "cannot listen on " + taken + " (--listen-client-urls): address already in use; stop the program"; err == nil || !strings.HasPrefix(err.Error(), want) {
		t.Errorf("got %v", err)
	}
	if _, err := os.Stat(socket); err == nil {
		t.Error("the peer socket was left behind")
	}
}

func TestReusePort(t *testing.T) {
	first := start(t, func(_ *fixture, c *config.Config) { c.SocketReusePort = true }, nil)
	_, err := bind(t, func(c *config.Config) { c.SocketReusePort, c.ListenPeerURLs = true, first.cfg.ListenPeerURLs })
	first.check(err)
}

func TestStalledConnectionsAreClosed(t *testing.T) {
	f := start(t, nil, func(p *Ports) {
		p.handshakeTimeout, p.headerTimeout, p.bodyTimeout = 200*time.Millisecond, 200*time.Millisecond, 200*time.Millisecond
	})
	plain, secure, peer := f.cfg.ListenClientURLs[0], f.cfg.ListenClientURLs[1], f.cfg.ListenPeerURLs[0]
	const halfABody = "POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 10\r\n\r\nhalf"
	for _, conn := range []net.Conn{
		f.dial(plain), f.dial(peer),
		f.say(f.dial(secure), "\x16\x03"),
		f.say(f.dial(plain), http2.ClientPreface),
		f.say(f.dial(plain), "GET / HTTP/1.1\r\nHost"),
		f.say(f.dial(plain), halfABody), f.say(f.dial(peer), halfABody),
	} {
		f.expectEnd(conn)
	}
	f.await("the pools to empty", func() bool { return f.pools[clients].size()+f.pools[peers].size() == 0 })
}

func TestIdleGRPCClientKeepsItsConnection(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits out the handshake timeout")
	}
	t.Parallel()
	f := start(t, nil, func(p *Ports) { p.handshakeTimeout = 3 * time.Second })
	conn := f.rpc(f.cfg.ListenClientURLs[1])
	conn.Connect()
	select {
	case <-f.rpcUsers:
	case <-time.After(patience):
		t.Fatal("the connection never reached gRPC")
	}
	if state := conn.GetState(); state != connectivity.Ready || f.ping(conn) != nil || len(f.rpcUsers) > 0 {
		t.Errorf("the connection is %v, or had to be made again", state)
	}
}

func TestConnectionLimit(t *testing.T) {
	f := start(t, nil, func(p *Ports) { p.pools[clients].limit, p.handshakeTimeout = 2, time.Hour })
	url := f.cfg.ListenClientURLs[0]
	served := func(url string) net.Conn {
		conn := f.say(f.dial(url), "GET / HTTP/1.1\r\nHost: x\r\n\r\n")
		reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
		f.check(err)
		reply.Body.Close()
		return conn
	}
	first, silent := served(url), f.dial(url)
	served(url)
	f.expectEnd(silent)      // it made room
	f.expectEnd(f.dial(url)) // nobody is left to make room
	served(f.cfg.ListenPeerURLs[0])

	first.Close()
	f.await("room", func() bool { return f.pools[clients].size() == 1 })
	served(url)
}

func TestLimitsLeaveFilesForTheDisk(t *testing.T) {
	for _, files := range []int{128, 256, 1024, 65536, mostFiles} {
		l := connectionLimits(files)
		if left := files - l[clients] - l[peers] - l[scrapes]; left < min(files/3, 2000) {
			t.Errorf("%v leaves %d of %d", l, left, files)
		}
	}
}

// exhausted fails as a listener does when no descriptor is left.
type exhausted struct {
	net.Listener
	failures int
}

func (e *exhausted) Accept() (net.Conn, error) {
	if e.failures--; e.failures >= 0 {
		return nil, syscall.EMFILE
	}
	return e.Listener.Accept()
}

func TestAcceptOutlivesRunningOutOfFiles(t *testing.T) {
	f := start(t, nil, func(p *Ports) {
		for _, s := range p.sockets {
			s.Listener = &exhausted{s.Listener, 4}
		}
	})
	f.expectRPC(f.rpc(f.cfg.ListenClientURLs[0]), "")
}

func TestRevocationEndsOpenConnections(t *testing.T) {
	t.Parallel()
	crl := filepath.Join(t.TempDir(), "crl")
	f := start(t, func(f *fixture, c *config.Config) {
		f.check(os.WriteFile(crl, f.ca.CRL(), 0o600))
		c.ClientTLS.CRLFile = crl
	}, nil)
	revoked, url := f.alice, f.cfg.ListenClientURLs[1]
	doomed := f.rpc(url)
	f.expectRPC(doomed, "alice")
	f.alice = f.ca.Issue("bob")
	innocent := f.rpc(url)
	f.expectRPC(innocent, "bob")

	f.check(os.WriteFile(crl, f.ca.CRL(revoked), 0o600))
	f.await("the revoked client to be cut off", func() bool { return f.ping(doomed) != nil })
	if f.check(f.ping(innocent)); len(f.rpcUsers) > 0 {
		t.Errorf("%q connected anew", <-f.rpcUsers)
	}
}

// Closing TLS itself writes an alert, and waits for a client that does not read.
func TestGRPCCanCloseAConnectionBelowItsTLS(t *testing.T) {
	near, far := net.Pipe()
	defer far.Close()
	var given net.Conn = secureStream{&stream{Conn: tls.Server(near, nil)}}
	if secured, ok := given.(interface{ NetConn() net.Conn }); !ok || secured.NetConn() != near {
		t.Error("the connection below TLS is out of reach")
	}
}
