package tlsconf

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
)

// OnlyPeersHave reports whether the certificate of a connection to the peer port shows that it is from a member. It
// does not if the clients' authority vouches for it too, unless the peers' names are listed. state may be nil.
func (s *Set) OnlyPeersHave(state *tls.ConnectionState) bool {
	if state == nil || len(state.PeerCertificates) == 0 || s.Peer.authorities == nil {
		return false
	}
	if named := len(s.Peer.settings.AllowedCNs)+len(s.Peer.settings.AllowedHostnames) > 0; named || s.Client.authorities == nil {
		return true
	}
	chain := x509.NewCertPool()
	for _, cert := range append(slices.Concat(state.VerifiedChains...), state.PeerCertificates...) {
		chain.AddCert(cert)
	}
	_, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{
		Roots: s.Client.pool(), Intermediates: chain, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	})
	return errors.As(err, new(x509.UnknownAuthorityError))
}
