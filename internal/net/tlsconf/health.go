package tlsconf

import (
	"crypto/x509"
	"fmt"
	"slices"
	"time"
)

// ReloadFailures says what is wrong with each file whose last good content is still in use. They would stop a new start.
func (s *Set) ReloadFailures() []string {
	var all []string
	for _, side := range []*Side{s.Client, s.Peer} {
		for _, failure := range []string{side.serving.failure(), side.dialing.failure(), side.authorities.failure(), side.revoked.failure()} {
			if failure != "" && !slices.Contains(all, failure) {
				all = append(all, failure)
			}
		}
	}
	return all
}

func (s *source[T]) failure() string {
	if s == nil {
		return ""
	}
	s.current()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.warned
}

// ClientFlaw returns why a client that dials the member at hosts would refuse its certificate, whichever authority it
// trusts, or nil.
func (s *Set) ClientFlaw(hosts []string) error {
	side := s.Client
	if side.serving == nil || side.selfSigned {
		return nil
	}
	leaf, file := side.serving.current().Leaf, side.serving.files[0]
	if err := checkDates(file, leaf); err != nil {
		return err
	}
	if !Allows(leaf, x509.ExtKeyUsageServerAuth) {
		return fmt.Errorf("%s lacks the extended key usage serverAuth", file)
	}
	for _, host := range hosts {
		if leaf.VerifyHostname(host) != nil {
			return fmt.Errorf("%s does not name %s, the host in its client URL", file, host)
		}
	}
	return nil
}

// ClientSigners reports whose authorities have signed the certificate of the client port. It may rightly be neither's.
func (s *Set) ClientSigners() (clients, peers bool) {
	if s.Client.serving == nil {
		return false, false
	}
	pair := s.Client.serving.current()
	signed := func(by *Side) bool {
		if by.authorities == nil {
			return false
		}
		_, err := pair.Leaf.Verify(x509.VerifyOptions{Roots: by.pool(), Intermediates: intermediates(pair), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}})
		return err == nil
	}
	return signed(s.Client), signed(s.Peer)
}

// Allows reports whether TLS lets a certificate be used so. One that lists no usage has all.
func Allows(c *x509.Certificate, usage x509.ExtKeyUsage) bool {
	return len(c.ExtKeyUsage)+len(c.UnknownExtKeyUsage) == 0 || slices.Contains(c.ExtKeyUsage, x509.ExtKeyUsageAny) || slices.Contains(c.ExtKeyUsage, usage)
}

func checkDates(file string, leaf *x509.Certificate) error {
	switch now := time.Now(); {
	case now.After(leaf.NotAfter):
		return fmt.Errorf("%s expired at %s", file, leaf.NotAfter.UTC().Format(time.RFC3339))
	case now.Before(leaf.NotBefore):
		return fmt.Errorf("%s is not valid before %s, so the clock here or at its issuer is wrong", file, leaf.NotBefore.UTC().Format(time.RFC3339))
	}
	return nil
}
