package tlsconf

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
)

// PeerFlaw returns why a member with this one's own authorities would refuse its peer certificates, or nil. hosts are
// those of its peer URLs. Other members may trust other authorities, so a flaw explains a failure and proves none.
func (s *Set) PeerFlaw(hosts []string) error {
	side := s.Peer
	if side.serving == nil || side.authorities == nil {
		return nil
	}
	flaw := cmp.Or(
		side.flaw(side.serving, x509.ExtKeyUsageServerAuth, "serverAuth"),
		side.flaw(cmp.Or(side.dialing, side.serving), x509.ExtKeyUsageClientAuth, "clientAuth"))
	for _, host := range hosts {
		if flaw == nil && side.serving.current().Leaf.VerifyHostname(host) != nil {
			flaw = fmt.Errorf("%s does not name %s, the host in its peer URL", side.serving.files[0], host)
		}
	}
	return flaw
}

func (s *Side) flaw(from *source[*tls.Certificate], usage x509.ExtKeyUsage, usageName string) error {
	pair, file := from.current(), from.files[0]
	if err := checkDates(file, pair.Leaf); err != nil {
		return err
	}
	_, err := pair.Leaf.Verify(x509.VerifyOptions{Roots: s.pool(), Intermediates: intermediates(pair), KeyUsages: []x509.ExtKeyUsage{usage}})
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	switch {
	case isInvalid && invalid.Reason == x509.IncompatibleUsage:
		return fmt.Errorf("%s lacks the extended key usage %s", file, usageName)
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return fmt.Errorf("%s is signed by no authority in %s", file, s.authorities.files[0])
	case err == nil:
		err = s.screen(tls.ConnectionState{PeerCertificates: []*x509.Certificate{pair.Leaf}})
	}
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return nil
}

func intermediates(pair *tls.Certificate) *x509.CertPool {
	chain := x509.NewCertPool()
	for _, der := range pair.Certificate[1:] {
		if cert, err := x509.ParseCertificate(der); err == nil {
			chain.AddCert(cert)
		}
	}
	return chain
}

// asRefusal gives one of this package's own refusals of a certificate the type that crypto/tls gives its.
func asRefusal(state tls.ConnectionState, err error) error {
	if err == nil {
		return nil
	}
	return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
}
