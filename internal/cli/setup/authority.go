package setup

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"time"

	"github.com/quoinkv/quoin/internal/net/tlsconf"
)

const (
	// Day is the unit of a certificate's lifetime.
	Day = 24 * time.Hour
	// DefaultLifetime is that of a member's or a client's certificate.
	DefaultLifetime   = 365 * Day
	authorityLifetime = 10 * DefaultLifetime
	// backdate lets a machine whose clock is behind take a new certificate.
	backdate = time.Hour

	certificateBlock, keyBlock = "CERTIFICATE", "PRIVATE KEY"
)

// An authority signs for clients and the ports that serve them, or for peers.
type authority struct {
	name string
	key  crypto.Signer
	// cert is the key's. trusted has it too, and those that it is to replace.
	cert    *x509.Certificate
	trusted []*x509.Certificate
}

type authorities struct{ client, peer *authority }

func (as authorities) both() []*authority { return []*authority{as.client, as.peer} }

func (as authorities) signed(c *x509.Certificate) bool {
	return as.client.signed(c) || as.peer.signed(c)
}

func newKey() (crypto.Signer, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return key, pem.EncodeToMemory(&pem.Block{Type: keyBlock, Bytes: der}), err
}

func encode(certs ...*x509.Certificate) (text []byte) {
	for _, c := range certs {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: certificateBlock, Bytes: c.Raw})...)
	}
	return text
}

// newAuthority returns its key's file too.
func newAuthority(name string, now time.Time) (*authority, []byte, error) {
	key, keyFile, err := newKey()
	if err != nil {
		return nil, nil, err
	}
	// Some libraries look an issuer up by its name alone, so no two have the same.
	a := &authority{name: name, key: key}
	return a, keyFile, a.signItself(&x509.Certificate{
		Subject: pkix.Name{CommonName: "quoin " + name + " " + rand.Text()[:8]},
		IsCA:    true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}, now)
}

// signItself gives the key a new certificate. One with the same subject vouches for all that the last one did.
func (a *authority) signItself(like *x509.Certificate, now time.Time) error {
	template := templateOf(like, now, authorityLifetime)
	cert, err := createCertificate(template, template, a.key.Public(), a.key)
	if err == nil {
		a.cert, a.trusted = cert, append([]*x509.Certificate{cert}, without(a.trusted, cert)...)
	}
	return err
}

func loadAuthorities(dir string) (as authorities, err error) {
	if as.client, err = loadAuthority(dir, clientCA); err == nil {
		as.peer, err = loadAuthority(dir, peerCA)
	}
	if err != nil {
		return as, fmt.Errorf("%s is not a directory from `quoin init` with its authorities: %w", dir, err)
	}
	return as, nil
}

func loadAuthority(dir, name string) (*authority, error) {
	path := filepath.Join(dir, authoritiesDir, name)
	trusted, _, err := tlsconf.ReadCertificates(path + certSuffix)
	if err != nil {
		return nil, err
	}
	der, err := tlsconf.ReadPEM(path+keySuffix, keyBlock)
	if err != nil {
		return nil, err
	}
	parsed, err := x509.ParsePKCS8PrivateKey(der)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path+keySuffix, err)
	}
	if key, signs := parsed.(crypto.Signer); signs {
		public, _ := x509.MarshalPKIXPublicKey(key.Public()) // with none, nothing matches
		for _, cert := range trusted {
			if cert.IsCA && bytes.Equal(cert.RawSubjectPublicKeyInfo, public) {
				return &authority{name: name, key: key, cert: cert, trusted: trusted}, nil
			}
		}
	}
	return nil, fmt.Errorf("%s is the key of no authority in %s", path+keySuffix, path+certSuffix)
}

// templateOf keeps a certificate's names and usages, and gives it new dates.
func templateOf(like *x509.Certificate, now time.Time, lifetime time.Duration) *x509.Certificate {
	return &x509.Certificate{
		Subject: like.Subject, RawSubject: like.RawSubject, SubjectKeyId: like.SubjectKeyId,
		DNSNames: like.DNSNames, IPAddresses: like.IPAddresses, URIs: like.URIs, EmailAddresses: like.EmailAddresses,
		KeyUsage: like.KeyUsage, ExtKeyUsage: like.ExtKeyUsage, UnknownExtKeyUsage: like.UnknownExtKeyUsage,
		BasicConstraintsValid: true, IsCA: like.IsCA, MaxPathLenZero: like.MaxPathLenZero,
		NotBefore: now.Add(-backdate), NotAfter: now.Add(lifetime),
	}
}

func createCertificate(template, issuer *x509.Certificate, public crypto.PublicKey, key crypto.Signer) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, public, key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// Validity is when certificates are signed, and for how long.
type Validity struct {
	Now time.Time
	// Lifetime is zero for that of the certificate which is replaced, or else DefaultLifetime.
	Lifetime time.Duration
}

func lifetimeOf(c *x509.Certificate) time.Duration {
	return max(c.NotAfter.Sub(c.NotBefore).Round(Day), Day)
}

// differs reports whether a lifetime is asked for that the certificate does not have.
func (v Validity) differs(c *x509.Certificate) bool {
	return v.Lifetime != 0 && v.Lifetime != lifetimeOf(c)
}

// checkLifetime is for a certificate that is not to be signed again unasked, as its copies would keep their dates.
func (v Validity) checkLifetime(path string, c *x509.Certificate) error {
	if !v.differs(c) {
		return nil
	}
	return fmt.Errorf("%s was issued for %d days and not %d, so nothing was written: `quoin cert renew --days` changes that, but not for its copies",
		path, lifetimeOf(c)/Day, v.Lifetime/Day)
}

// sign refuses a certificate that would stop working before its date, when the authority does.
func (a *authority) sign(like *x509.Certificate, v Validity) (*x509.Certificate, error) {
	switch {
	case v.Lifetime != 0:
	case like.NotAfter.IsZero():
		v.Lifetime = DefaultLifetime
	default:
		v.Lifetime = lifetimeOf(like)
	}
	if v.Now.Add(v.Lifetime).After(a.cert.NotAfter) {
		return nil, fmt.Errorf("%s expires on %s, before the certificate would: run `quoin cert renew --authorities`, or give fewer --days",
			a.name, a.cert.NotAfter.Format(time.DateOnly))
	}
	return createCertificate(templateOf(like, v.Now, v.Lifetime), a.cert, like.PublicKey, a.key)
}

// issue adds a new key and its certificate to a folder that is to be at path, and the authority that goes with them.
func (a *authority) issue(p *Plan, path string, files folder, pair string, like *x509.Certificate, v Validity) error {
	key, keyFile, err := newKey()
	if err != nil {
		return err
	}
	like.PublicKey = key.Public()
	cert, err := a.sign(like, v)
	if err != nil {
		return err
	}
	files.add(".", folder{pair + certSuffix: encode(cert), pair + keySuffix: keyFile, a.name + certSuffix: encode(a.trusted...)})
	p.note(filepath.Join(path, pair+certSuffix), Issued, cert.NotAfter)
	p.note(filepath.Join(path, pair+keySuffix), Issued, cert.NotAfter)
	p.note(filepath.Join(path, a.name+certSuffix), Updated, a.cert.NotAfter)
	return nil
}

// signed reports whether the authority, or one that it is to replace, has signed a certificate.
func (a *authority) signed(cert *x509.Certificate) bool {
	return slices.ContainsFunc(a.trusted, func(ca *x509.Certificate) bool { return cert.CheckSignatureFrom(ca) == nil })
}

// without returns the certificates that have none of the others' keys.
func without(certs []*x509.Certificate, others ...*x509.Certificate) []*x509.Certificate {
	return slices.DeleteFunc(slices.Clone(certs), func(c *x509.Certificate) bool {
		return slices.ContainsFunc(others, func(o *x509.Certificate) bool {
			return bytes.Equal(c.RawSubjectPublicKeyInfo, o.RawSubjectPublicKeyInfo)
		})
	})
}

func leaf(name string, hosts []string, usages ...x509.ExtKeyUsage) *x509.Certificate {
	c := &x509.Certificate{Subject: pkix.Name{CommonName: name}, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: usages}
	addHosts(c, hosts)
	return c
}

// addHosts reports whether the certificate lacked any.
func addHosts(c *x509.Certificate, hosts []string) (added bool) {
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip == nil && !slices.Contains(c.DNSNames, host) {
			c.DNSNames, added = append(c.DNSNames, host), true
		} else if ip != nil && !slices.ContainsFunc(c.IPAddresses, ip.Equal) {
			c.IPAddresses, added = append(c.IPAddresses, ip), true
		}
	}
	return added
}
