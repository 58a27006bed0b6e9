// Package tlsconf holds a member's certificates, and decides whose it accepts.
//
// Certificates, keys, authorities and revocation lists are read again at each
// handshake, and parsed again if they have changed. A file that has become
// unusable is warned of once, and the last good one stays in force. Sessions
// are never resumed, so every connection is judged by today's files.
package tlsconf

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/quoinkv/quoin/internal/config"
)

// Set is both sides of a member.
type Set struct {
	Client, Peer *Side
}

// A Side is the TLS between a member and its clients, or its peers.
type Side struct {
	name       string
	settings   config.TLS
	base       *tls.Config // versions and cipher suites
	selfSigned bool
	checksSAN  bool
	resolver   resolver

	// Each is nil if its file is not configured.
	serving, dialing *source[*tls.Certificate]
	authorities      *source[authorities]
	revoked          *source[revocations]
}

// New reads the files that a resolved Config names for its TLS URLs. With
// auto-TLS it first writes DataDir/fixtures/{client,peer}/{cert,key}.pem.
func New(cfg config.Config, log *slog.Logger, metrics prometheus.Registerer) (*Set, error) {
	set, err := load(cfg, log, true)
	if err == nil {
		metrics.MustRegister(expiryCollector{set})
	}
	return set, err
}

// Check reads the same files as New, and writes none.
func Check(cfg config.Config) ([]Certificate, error) {
	set, err := load(cfg, slog.New(slog.DiscardHandler), false)
	if err != nil {
		return nil, err
	}
	return set.Certificates(), nil
}

func load(cfg config.Config, log *slog.Logger, generate bool) (*Set, error) {
	suites, err := config.CipherSuiteIDs(cfg.CipherSuites)
	if err != nil {
		return nil, err
	}
	base := &tls.Config{
		MinVersion:             config.TLSVersion(cfg.TLSMinVersion),
		MaxVersion:             config.TLSVersion(cfg.TLSMaxVersion),
		CipherSuites:           suites,
		SessionTicketsDisabled: true,
	}
	set := &Set{
		Client: &Side{name: "client", settings: cfg.ClientTLS, base: base},
		Peer: &Side{
			name: "peer", settings: cfg.PeerTLS, base: base,
			checksSAN: !cfg.PeerTLS.SkipSANVerification, resolver: net.DefaultResolver,
		},
	}
	// A member without TLS may still dial https peers, so its peer files always count.
	for _, s := range []struct {
		*Side
		urls []config.URL
		used bool
	}{
		{set.Client, config.URLs(cfg.ListenClientURLs, cfg.ListenClientHTTPURLs, cfg.ListenMetricsURLs), false},
		{set.Peer, config.URLs(cfg.ListenPeerURLs), true},
	} {
		secure := slices.ContainsFunc(s.urls, func(u config.URL) bool { return u.TLS })
		if !s.used && !secure {
			continue
		}
		if _, err := os.Stat(s.settings.CRLFile); !secure && s.settings.CertFile == "" && errors.Is(err, fs.ErrNotExist) {
			s.settings.CRLFile = "" // without TLS, etcd never opens it
		}
		if s.settings.Auto && s.settings.CertFile == "" && generate {
			dir := filepath.Join(cfg.DataDir, "fixtures", s.name)
			hosts := append(s.urls, config.URLs(cfg.AdvertiseClientURLs, cfg.AdvertisePeerURLs)...)
			if s.settings.CertFile, s.settings.KeyFile, err = selfSign(dir, hosts, cfg.SelfSignedCertYears); err != nil {
				return nil, fmt.Errorf("cannot make a self-signed %s certificate: %w", s.name, err)
			}
			s.selfSigned = true
		}
		if err := s.read(log); err != nil {
			return nil, fmt.Errorf("%s TLS: %w", s.name, err)
		}
	}
	return set, nil
}

func (s *Side) read(log *slog.Logger) (err error) {
	t := s.settings
	if s.serving, err = newSource(log, parseKeyPair, t.CertFile, t.KeyFile); err != nil {
		return err
	}
	if s.dialing, err = newSource(log, parseKeyPair, t.ClientCertFile, t.ClientKeyFile); err != nil {
		return err
	}
	if s.authorities, err = newSource(log, parseAuthorities, t.TrustedCAFile); err != nil {
		return err
	}
	s.revoked, err = newSource(log, parseRevocations, t.CRLFile)
	return err
}

// pool returns the trusted authorities, or nil for the system's.
func (s *Side) pool() *x509.CertPool {
	if s.authorities == nil {
		return nil
	}
	return s.authorities.current().pool
}

// ServerConfig returns the configuration for a listener that offers protocols by ALPN.
func (s *Side) ServerConfig(protocols ...string) *tls.Config {
	outer := s.base.Clone()
	outer.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if s.serving == nil {
			return nil, fmt.Errorf("no %s certificate is configured", s.name)
		}
		c := s.base.Clone()
		c.NextProtos = protocols
		c.Certificates = []tls.Certificate{*s.serving.current()}
		switch {
		case s.authorities == nil && s.settings.ClientCertAuth: // crypto/tls would fall back on the machine's
			return nil, fmt.Errorf("no authority is configured for %s certificates", s.name)
		case s.authorities == nil:
			return c, nil
		}
		c.ClientAuth, c.ClientCAs = tls.RequireAndVerifyClientCert, s.pool()
		c.VerifyConnection = func(state tls.ConnectionState) error {
			if err := s.screen(state); err != nil || !s.checksSAN {
				return asRefusal(state, err)
			}
			return asRefusal(state, checkSource(hello.Context(), s.resolver, state.PeerCertificates[0], hello.Conn.RemoteAddr()))
		}
		return c, nil
	}
	return outer
}

// DialConfig returns the configuration for one connection to a peer. The
// caller owns it, and sets ServerName.
func (s *Side) DialConfig() *tls.Config {
	c := s.base.Clone()
	c.RootCAs = s.pool()
	// Nobody can vouch for the certificates of auto-TLS, unless authorities are named too.
	c.InsecureSkipVerify = s.selfSigned && s.authorities == nil
	c.VerifyConnection = func(state tls.ConnectionState) error { return asRefusal(state, s.screen(state)) }
	if own := cmp.Or(s.dialing, s.serving); own != nil {
		c.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return own.current(), nil
		}
	}
	return c
}
