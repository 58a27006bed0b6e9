package tlsconf

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
)

// ReadCertificates returns the certificates in a PEM file, as a member would read them, and whether the file holds a
// private key. If it has nothing else, there is no certificate and no error.
func ReadCertificates(path string) (_ []*x509.Certificate, holdsKey bool, _ error) {
	content, err := readFile(path)
	if err != nil {
		return nil, false, err
	}
	holdsKey = bytes.Contains(content, []byte("PRIVATE KEY-----"))
	if holdsKey && !bytes.Contains(content, []byte("CERTIFICATE-----")) {
		return nil, true, nil
	}
	bundle, err := parseAuthorities([][]byte{content})
	if err != nil {
		return nil, holdsKey, fmt.Errorf("%s: %w", path, err)
	}
	return bundle.all, holdsKey, nil
}

// ReadPEM returns the first block of one type in a file.
func ReadPEM(path, kind string) ([]byte, error) {
	content, err := readFile(path)
	if err != nil {
		return nil, err
	}
	blocks, err := pemBlocks(content, kind)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return blocks[0], nil
}

// CheckKey fails unless keyFile holds the key of a certificate.
func CheckKey(cert *x509.Certificate, keyFile string) error {
	key, err := readFile(keyFile)
	if err == nil {
		_, err = tls.X509KeyPair(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw}), key)
	}
	return err
}
