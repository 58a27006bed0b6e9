package tlsconf

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
)

// maxFileBytes bounds a certificate, key, bundle or revocation list.
const maxFileBytes = 32 << 20

// A source is a value parsed from files, and parsed again when they change.
// It compares contents, because times and sizes can survive a replacement.
type source[T any] struct {
	files []string
	parse func(contents [][]byte) (T, error)
	log   *slog.Logger

	mu       sync.Mutex
	value    T
	contents [][]byte // what value was parsed from
	warned   string   // the last failure, so that it is logged once
}

// newSource returns nil if no file is named.
func newSource[T any](log *slog.Logger, parse func([][]byte) (T, error), files ...string) (*source[T], error) {
	if files[0] == "" {
		return nil, nil
	}
	s := &source[T]{files: files, parse: parse, log: log}
	if _, err := s.refresh(); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *source[T]) current() T {
	s.mu.Lock()
	defer s.mu.Unlock()
	changed, err := s.refresh()
	switch {
	case err == nil:
		if s.warned = ""; changed {
			s.log.Info("reloaded a TLS file", "file", s.files[0])
		}
	case err.Error() != s.warned:
		s.warned = err.Error()
		s.log.Warn("cannot reload a TLS file, so the last good one stays in use", "error", err)
	}
	return s.value
}

func (s *source[T]) refresh() (changed bool, err error) {
	contents := make([][]byte, len(s.files))
	for i, name := range s.files {
		if contents[i], err = readFile(name); err != nil {
			return false, err
		}
	}
	if slices.EqualFunc(contents, s.contents, bytes.Equal) {
		return false, nil
	}
	value, err := s.parse(contents)
	if err != nil {
		return false, fmt.Errorf("%s: %w", strings.Join(s.files, " and "), err)
	}
	s.value, s.contents = value, contents
	return true, nil
}

func readFile(name string) ([]byte, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if len(content) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB", name, maxFileBytes>>20)
	}
	// Editors on Windows add a byte order mark, which would hide the first PEM block.
	return bytes.TrimPrefix(content, []byte("\ufeff")), err
}

// pemBlocks returns the blocks of one type. encoding/pem passes over a damaged
// block in silence, which would make half a bundle look like a whole one.
func pemBlocks(content []byte, kind string) ([][]byte, error) {
	var blocks [][]byte
	begun := bytes.Count(content, []byte("-----BEGIN"))
	for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
		if begun--; block.Type == kind {
			blocks = append(blocks, block.Bytes)
		}
	}
	switch {
	case begun > 0:
		return nil, errors.New("a PEM block is cut short or damaged")
	case len(blocks) == 0:
		return nil, fmt.Errorf("no PEM block begins with \"-----BEGIN %s-----\"", kind)
	}
	return blocks, nil
}

func parseKeyPair(contents [][]byte) (*tls.Certificate, error) {
	chain, err := pemBlocks(contents[0], "CERTIFICATE")
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(contents[0], contents[1])
	if err == nil && pair.Leaf == nil {
		pair.Leaf, err = x509.ParseCertificate(chain[0])
	}
	return &pair, err
}

type authorities struct {
	pool *x509.CertPool
	all  []*x509.Certificate
}

func parseAuthorities(contents [][]byte) (authorities, error) {
	a := authorities{pool: x509.NewCertPool()}
	blocks, err := pemBlocks(contents[0], "CERTIFICATE")
	for _, der := range blocks {
		cert, err := x509.ParseCertificate(der)
		if err != nil {
			return a, err
		}
		a.pool.AddCert(cert)
		a.all = append(a.all, cert)
	}
	return a, err
}

// revocations is a set of serial numbers. As in etcd, the operator's file is
// trusted as it stands: its signer and dates are not checked.
type revocations map[string]bool

// parseRevocations takes one list in DER, as etcd does, or several in PEM.
func parseRevocations(contents [][]byte) (revocations, error) {
	lists := contents
	if bytes.Contains(contents[0], []byte("-----BEGIN")) {
		var err error
		if lists, err = pemBlocks(contents[0], "X509 CRL"); err != nil {
			return nil, err
		}
	}
	revoked := make(revocations)
	for _, der := range lists {
		list, err := x509.ParseRevocationList(der)
		if err != nil {
			return nil, err
		}
		for _, entry := range list.RevokedCertificateEntries {
			revoked[entry.SerialNumber.Text(16)] = true
		}
	}
	return revoked, nil
}
