package harness

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// CA is a certificate authority that lasts for one test.
type CA struct {
	KeyPair
	t testing.TB
}

// KeyPair is a certificate and its key, in memory and as PEM files.
type KeyPair struct {
	CertFile, KeyFile string
	Cert              *x509.Certificate
	Key               *ecdsa.PrivateKey
}

// NewCA makes an authority.
func NewCA(t testing.TB) *CA {
	t.Helper()
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "test CA " + rand.Text()},
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	return &CA{KeyPair: sign(t, template, nil), t: t}
}

// Issue makes a certificate for clients and loopback servers alike. The common
// name may be empty.
func (ca *CA) Issue(commonName string) KeyPair {
	ca.t.Helper()
	return sign(ca.t, &x509.Certificate{
		Subject:     pkix.Name{CommonName: commonName, Organization: []string{"test"}},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
	}, &ca.KeyPair)
}

// TLS returns a client configuration that trusts the authority and shows the
// given certificates.
func (ca *CA) TLS(identities ...KeyPair) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(ca.Cert)
	for _, pair := range identities {
		config.Certificates = append(config.Certificates, tls.Certificate{Certificate: [][]byte{pair.Cert.Raw}, PrivateKey: pair.Key})
	}
	return config
}

// sign completes template and signs it as issuer, or with its own key if issuer is nil.
func sign(t testing.TB, template *x509.Certificate, issuer *KeyPair) KeyPair {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Check(t, err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	if issuer == nil {
		issuer = &KeyPair{Cert: template, Key: key}
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, issuer.Cert, &key.PublicKey, issuer.Key)
	Check(t, err)
	cert, err := x509.ParseCertificate(certDER)
	Check(t, err)
	keyDER, err := x509.MarshalECPrivateKey(key)
	Check(t, err)

	dir := t.TempDir()
	pair := KeyPair{CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem"), Cert: cert, Key: key}
	Check(t, os.WriteFile(pair.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o600))
	Check(t, os.WriteFile(pair.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER}), 0o600))
	return pair
}
