// Package tlstest issues throwaway certificates for tests.
package tlstest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Lifetime is how long every certificate lasts.
const Lifetime = 90 * 24 * time.Hour

// A Pair is a certificate and its key, in memory and in PEM files.
type Pair struct {
	tls.Certificate
	CertFile, KeyFile string
}

// A CA is a certificate authority. Its CertFile is what others trust.
type CA struct {
	Pair
	t testing.TB
}

// NewCA makes an authority whose files last as long as the test.
func NewCA(t testing.TB) *CA {
	ca := &CA{t: t}
	ca.Pair = ca.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "test authority"}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	})
	return ca
}

// Issue makes a certificate, good for serving and dialling, that names hosts.
func (ca *CA) Issue(commonName string, hosts ...string) Pair {
	return ca.IssueWith(func(*x509.Certificate) {}, commonName, hosts...)
}

// IssueWith is Issue with a change to the certificate before it is signed.
func (ca *CA) IssueWith(change func(*x509.Certificate), commonName string, hosts ...string) Pair {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: commonName},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	change(template)
	return ca.sign(template)
}

// ClientConfig trusts the authority, and presents the pair if one is given.
func (ca *CA) ClientConfig(pairs ...Pair) *tls.Config {
	c := &tls.Config{RootCAs: x509.NewCertPool()}
	c.RootCAs.AddCert(ca.Leaf)
	for _, p := range pairs {
		c.Certificates = append(c.Certificates, p.Certificate)
	}
	return c
}

// CRL returns a revocation list, in DER, that names the pairs.
func (ca *CA) CRL(revoked ...Pair) []byte {
	list := &x509.RevocationList{Number: big.NewInt(1), ThisUpdate: time.Now(), NextUpdate: time.Now().Add(Lifetime)}
	for _, p := range revoked {
		list.RevokedCertificateEntries = append(list.RevokedCertificateEntries,
			x509.RevocationListEntry{SerialNumber: p.Leaf.SerialNumber, RevocationTime: time.Now()})
	}
	der, err := x509.CreateRevocationList(rand.Reader, list, ca.Leaf, ca.PrivateKey.(*ecdsa.PrivateKey))
	ca.check(err)
	return der
}

func (ca *CA) sign(template *x509.Certificate) Pair {
	if template.NotAfter.IsZero() {
		template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(Lifetime)
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	ca.check(err)
	parent, signer := ca.Leaf, ca.PrivateKey
	if parent == nil {
		parent, signer = template, key
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	ca.check(err)
	keyDER, err := x509.MarshalECPrivateKey(key) // the one form that kube-apiserver takes a public key from
	ca.check(err)

	dir := ca.t.TempDir()
	p := Pair{CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem")}
	ca.check(os.WriteFile(p.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o600))
	ca.check(os.WriteFile(p.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER}), 0o600))
	p.Certificate, err = tls.LoadX509KeyPair(p.CertFile, p.KeyFile)
	ca.check(err)
	return p
}

func (ca *CA) check(err error) {
	ca.t.Helper()
	if err != nil {
		ca.t.Fatal(err)
	}
}
