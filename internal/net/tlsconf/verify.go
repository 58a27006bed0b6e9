package tlsconf

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"slices"
	"strings"
)

// screen applies the lists of allowed and revoked certificates, once
// crypto/tls has verified the chain.
func (s *Side) screen(state tls.ConnectionState) error {
	if err := s.Revocations()(state); err != nil {
		return err
	}
	leaf := state.PeerCertificates[0]
	if allowed := s.settings.AllowedCNs; len(allowed) > 0 && !slices.Contains(allowed, leaf.Subject.CommonName) {
		return fmt.Errorf("the certificate's common name %q is not in --%s-cert-allowed-cn", leaf.Subject.CommonName, s.name)
	}
	covers := func(host string) bool { return leaf.VerifyHostname(host) == nil }
	if allowed := s.settings.AllowedHostnames; len(allowed) > 0 && !slices.ContainsFunc(allowed, covers) {
		return fmt.Errorf("the certificate of %q covers no name in --%s-cert-allowed-hostname", leaf.Subject.CommonName, s.name)
	}
	return nil
}

// Revocations reads the revocation list as it is now, and returns a check of
// connections against it.
func (s *Side) Revocations() func(tls.ConnectionState) error {
	var revoked revocations
	if s.revoked != nil {
		revoked = s.revoked.current()
	}
	return func(state tls.ConnectionState) error {
		for _, cert := range state.PeerCertificates {
			if serial := cert.SerialNumber.Text(16); revoked[serial] {
				return fmt.Errorf("the certificate of %q, serial number %s, is revoked", cert.Subject.CommonName, serial)
			}
		}
		return nil
	}
}

// resolver is the part of net.Resolver that checkSource needs.
type resolver interface {
	LookupHost(ctx context.Context, host string) ([]string, error)
	LookupAddr(ctx context.Context, address string) ([]string, error)
}

// checkSource demands that a peer's certificate, if it names any host, names
// the one that the peer dials from.
func checkSource(ctx context.Context, dns resolver, cert *x509.Certificate, from net.Addr) error {
	source, ok := from.(*net.TCPAddr)
	if !ok || len(cert.IPAddresses)+len(cert.DNSNames) == 0 || slices.ContainsFunc(cert.IPAddresses, source.IP.Equal) {
		return nil
	}
	// A failed look-up is no match; the error below says what to check.
	for _, name := range cert.DNSNames {
		if strings.HasPrefix(name, "*.") {
			continue
		}
		addresses, _ := dns.LookupHost(ctx, name)
		if slices.ContainsFunc(addresses, func(a string) bool { return source.IP.Equal(net.ParseIP(a)) }) {
			return nil
		}
	}
	if len(cert.DNSNames) > 0 {
		hosts, _ := dns.LookupAddr(ctx, source.IP.String())
		for _, host := range hosts {
			if slices.ContainsFunc(cert.DNSNames, func(name string) bool { return namesHost(name, host) }) {
				return nil
			}
		}
	}
	return fmt.Errorf("the peer dials from %s, but its certificate names only %v and %q: add the address to it, or set --peer-skip-client-san-verification",
		source.IP, cert.IPAddresses, cert.DNSNames)
}

// namesHost lets a wildcard stand for several labels, as etcd does.
func namesHost(name, host string) bool {
	name, host = strings.ToLower(name), strings.ToLower(strings.TrimSuffix(host, "."))
	return name == host || strings.HasPrefix(name, "*.") && strings.HasSuffix(host, name[1:])
}
