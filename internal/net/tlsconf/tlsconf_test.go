package tlsconf

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/net/tlsconf/tlstest"
)

type fixture struct {
	*Set
	t       *testing.T
	ca      *tlstest.CA
	cfg     config.Config
	log     bytes.Buffer
	metrics *prometheus.Registry
}

func newFixture(t *testing.T, edit func(*fixture)) *fixture {
	f := &fixture{t: t, ca: tlstest.NewCA(t), cfg: config.Default(), metrics: prometheus.NewRegistry()}
	own := f.ca.Issue("server", "127.0.0.1")
	f.cfg.DataDir = t.TempDir()
	f.cfg.ListenClientURLs, f.cfg.ListenPeerURLs = []string{"https://127.0.0.1:0"}, []string{"https://127.0.0.1:0"}
	f.cfg.ClientTLS = config.TLS{CertFile: own.CertFile, KeyFile: own.KeyFile, TrustedCAFile: f.ca.CertFile}
	f.cfg.PeerTLS = f.cfg.ClientTLS
	if edit != nil {
		edit(f)
	}
	var err error
	if f.Set, err = New(f.cfg, slog.New(slog.NewTextHandler(&f.log, nil)), f.metrics); err != nil {
		t.Fatal(err)
	}
	return f
}

// handshake returns the certificate that the dialling end saw, and what either end objected to.
func (f *fixture) handshake(server *Side, dial *tls.Config) (*x509.Certificate, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		f.t.Fatal(err)
	}
	defer l.Close()
	served := make(chan error, 1)
	go func() {
		conn, err := l.Accept()
		if err == nil {
			defer conn.Close()
			err = tls.Server(conn, server.ServerConfig()).HandshakeContext(f.t.Context())
		}
		served <- err
	}()
	conn, err := tls.Dial("tcp", l.Addr().String(), dial)
	if err != nil {
		return nil, errors.Join(err, <-served)
	}
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0], <-served
}

// expect checks that a handshake fails with these words, or succeeds if there are none.
func (f *fixture) expect(want string, server *Side, dial *tls.Config) {
	f.t.Helper()
	if _, err := f.handshake(server, dial); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		f.t.Errorf("got %v, want %q", err, want)
	}
}

func (f *fixture) read(name string) []byte {
	content, err := os.ReadFile(name)
	if err != nil {
		f.t.Fatal(err)
	}
	return content
}

func (f *fixture) write(name string, content []byte) {
	if err := os.WriteFile(name, content, 0o600); err != nil {
		f.t.Fatal(err)
	}
}

func TestAuthorityAloneDemandsACertificate(t *testing.T) {
	f := newFixture(t, nil)
	f.expect("", f.Client, f.ca.ClientConfig(f.ca.Issue("alice")))
	f.expect("didn't provide a certificate", f.Client, f.ca.ClientConfig())
	f.expect("unknown authority", f.Client, f.ca.ClientConfig(tlstest.NewCA(t).Issue("alice")))

	open := newFixture(t, func(f *fixture) { f.cfg.ClientTLS.TrustedCAFile = "" })
	open.expect("", open.Client, open.ca.ClientConfig())
}

func TestCertificateReloads(t *testing.T) {
	f := newFixture(t, nil)
	client, renewed := f.ca.ClientConfig(f.ca.Issue("alice")), f.ca.Issue("renewed", "127.0.0.1")
	shows := func(want string) {
		t.Helper()
		if cert, err := f.handshake(f.Client, client); err != nil || cert.Subject.CommonName != want {
			t.Fatalf("want %s, got an error or another: %v", want, err)
		}
	}
	f.write(f.cfg.ClientTLS.CertFile, f.read(renewed.CertFile))
	shows("server") // the key has yet to follow
	shows("server")
	if n := strings.Count(f.log.String(), "the last good one stays"); n != 1 {
		t.Errorf("warned %d times: %s", n, &f.log)
	}
	f.write(f.cfg.ClientTLS.KeyFile, f.read(renewed.KeyFile))
	shows("renewed")
	if err := os.Remove(f.cfg.ClientTLS.KeyFile); err != nil {
		t.Fatal(err)
	}
	shows("renewed")
}

func TestAuthoritiesReload(t *testing.T) {
	f, next := newFixture(t, nil), tlstest.NewCA(t)
	old, fresh := f.ca.ClientConfig(f.ca.Issue("alice")), f.ca.ClientConfig(next.Issue("alice"))
	old.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	both := append(f.read(f.ca.CertFile), f.read(next.CertFile)...)
	f.write(f.ca.CertFile, append([]byte("\ufeff"), bytes.ReplaceAll(both, []byte("\n"), []byte("\r\n"))...))
	f.expect("", f.Client, old)
	f.expect("", f.Client, fresh)

	f.write(f.ca.CertFile, both[:len(both)-100]) // caught in the middle of a write
	f.expect("", f.Client, fresh)

	f.write(f.ca.CertFile, f.read(next.CertFile))
	f.expect("", f.Client, fresh)
	f.expect("unknown authority", f.Client, old)
	f.expect("unknown authority", f.Peer, f.Peer.DialConfig())
}

func TestRevocation(t *testing.T) {
	crl := filepath.Join(t.TempDir(), "crl")
	f := newFixture(t, func(f *fixture) {
		f.write(crl, f.ca.CRL())
		f.cfg.ClientTLS.CRLFile, f.cfg.PeerTLS.CRLFile = crl, crl
	})
	alice, bob := f.ca.Issue("alice"), f.ca.Issue("bob")
	f.expect("", f.Client, f.ca.ClientConfig(alice))
	f.write(crl, f.ca.CRL(alice))
	f.expect("is revoked", f.Client, f.ca.ClientConfig(alice))
	f.expect("", f.Client, f.ca.ClientConfig(bob))
	f.write(crl, []byte("garbage"))
	f.expect("is revoked", f.Client, f.ca.ClientConfig(alice))

	// A revoked peer is not dialled either.
	server := tlstest.Pair{Certificate: *f.Peer.serving.current()}
	f.write(crl, pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: f.ca.CRL(server)}))
	if cert, err := f.handshake(f.Peer, f.Peer.DialConfig()); cert != nil || !strings.Contains(err.Error(), "is revoked") {
		t.Errorf("got %v", err)
	}
}

func TestAllowedNames(t *testing.T) {
	f := newFixture(t, func(f *fixture) {
		f.cfg.PeerTLS.AllowedCNs, f.cfg.ClientTLS.AllowedHostnames = []string{"server", "b"}, []string{"app.example"}
	})
	f.expect("", f.Peer, f.Peer.DialConfig())
	f.expect("", f.Peer, f.ca.ClientConfig(f.ca.Issue("b")))
	f.expect("--peer-cert-allowed-cn", f.Peer, f.ca.ClientConfig(f.ca.Issue("B")))
	f.expect("", f.Client, f.ca.ClientConfig(f.ca.Issue("x", "*.example")))
	f.expect("--client-cert-allowed-hostname", f.Client, f.ca.ClientConfig(f.ca.Issue("app.example")))
}

type fakeDNS map[string][]string

func (d fakeDNS) LookupHost(_ context.Context, host string) ([]string, error) { return d[host], nil }
func (d fakeDNS) LookupAddr(_ context.Context, addr string) ([]string, error) { return d[addr], nil }

func TestPeerMustNameItsAddress(t *testing.T) {
	f := newFixture(t, nil)
	f.Peer.resolver = fakeDNS{"here.example": {"127.0.0.1"}, "there.example": {"10.0.0.9"}, "127.0.0.1": {"a.pods.example."}}
	for host, want := range map[string]string{
		"127.0.0.1": "", "here.example": "", "*.example": "", "a.pods.example": "",
		"10.0.0.9": "dials from 127.0.0.1", "there.example": "dials from", "*.ods.example": "dials from",
	} {
		f.expect(want, f.Peer, f.ca.ClientConfig(f.ca.Issue("peer", host)))
	}
	f.expect("", f.Client, f.ca.ClientConfig(f.ca.Issue("client", "10.0.0.9")))

	skips := newFixture(t, func(f *fixture) { f.cfg.PeerTLS.SkipSANVerification = true })
	skips.expect("", skips.Peer, skips.ca.ClientConfig(skips.ca.Issue("peer", "10.0.0.9")))
}

func TestPeerDialsWithItsClientCertificate(t *testing.T) {
	f := newFixture(t, func(f *fixture) {
		other := tlstest.NewCA(t).Issue("dialler")
		f.cfg.PeerTLS.ClientCertFile, f.cfg.PeerTLS.ClientKeyFile = other.CertFile, other.KeyFile
	})
	f.expect("unknown authority", f.Peer, f.Peer.DialConfig())
}

func TestVersionsAndSuites(t *testing.T) {
	f := newFixture(t, func(f *fixture) { f.cfg.TLSMinVersion = "TLS1.3" })
	old := f.ca.ClientConfig(f.ca.Issue("alice"))
	old.MaxVersion = tls.VersionTLS12
	f.expect("unsupported versions", f.Client, old)

	f = newFixture(t, func(f *fixture) {
		f.cfg.TLSMaxVersion, f.cfg.CipherSuites = "TLS1.2", []string{"TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305"}
	})
	client := f.ca.ClientConfig(f.ca.Issue("alice"))
	f.expect("", f.Client, client)
	client.CipherSuites = []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256}
	f.expect("no cipher suite", f.Client, client)
}

func TestAutoTLS(t *testing.T) {
	dir := t.TempDir()
	auto := func(f *fixture) {
		f.cfg.DataDir, f.cfg.ClientTLS, f.cfg.PeerTLS = dir, config.TLS{Auto: true}, config.TLS{Auto: true}
	}
	certFile := filepath.Join(dir, "fixtures", "client", "cert.pem")
	first := newFixture(t, auto)
	made := first.read(certFile)
	trusting := &tls.Config{RootCAs: x509.NewCertPool()}
	trusting.RootCAs.AppendCertsFromPEM(made)

	restarted := newFixture(t, auto)
	restarted.expect("", restarted.Client, trusting)
	stranger := newFixture(t, func(f *fixture) { f.cfg.PeerTLS = config.TLS{Auto: true} })
	restarted.expect("", restarted.Peer, stranger.Peer.DialConfig())

	first.write(certFile, nil) // as a crash may leave it
	if remade := newFixture(t, auto).read(certFile); len(remade) == 0 || bytes.Equal(remade, made) {
		t.Error("an empty certificate was not made again")
	}
}

func TestBadFilesAtStart(t *testing.T) {
	f := newFixture(t, nil)
	for want, edit := range map[string]func(*config.TLS){
		"no such file":    func(c *config.TLS) { c.CRLFile = filepath.Join(t.TempDir(), "missing") },
		"does not match":  func(c *config.TLS) { c.KeyFile = f.ca.KeyFile },
		"no PEM block be": func(c *config.TLS) { c.TrustedCAFile = f.ca.KeyFile },
	} {
		cfg := f.cfg
		edit(&cfg.PeerTLS)
		if _, err := Check(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestExpiryMetric(t *testing.T) {
	families, err := newFixture(t, nil).metrics.Gather()
	if err != nil || len(families) != 1 || len(families[0].Metric) != 4 {
		t.Fatalf("got %v, %v", families, err)
	}
	for _, m := range families[0].Metric {
		if days, want := m.Gauge.GetValue(), tlstest.Lifetime.Hours()/24; days > want || days < want-1 {
			t.Errorf("%v: want %v days", m, want)
		}
	}
}
