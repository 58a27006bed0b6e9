package tlsconf

import (
	"crypto/tls"
	"crypto/x509"
	"testing"

	"github.com/quoinkv/quoin/internal/net/tlsconf/tlstest"
)

func TestWhichCertificatesOnlyPeersHave(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*fixture)
		want bool
	}{
		"one authority":               {nil, false},
		"one, with the peers' names":  {func(f *fixture) { f.cfg.PeerTLS.AllowedCNs = []string{"peer"} }, true},
		"two authorities":             {func(f *fixture) { f.cfg.ClientTLS.TrustedCAFile = tlstest.NewCA(t).CertFile }, true},
		"clients have no certificate": {func(f *fixture) { f.cfg.ClientTLS.TrustedCAFile = "" }, true},
		"peers are not verified":      {func(f *fixture) { f.cfg.ClientTLS.TrustedCAFile, f.cfg.PeerTLS.TrustedCAFile = "", "" }, false},
	} {
		f := newFixture(t, c.edit)
		leaf, err := x509.ParseCertificate(f.ca.Issue("peer", "127.0.0.1").Certificate.Certificate[0])
		if err != nil {
			t.Fatal(err)
		}
		if got := f.OnlyPeersHave(&tls.ConnectionState{PeerCertificates: []*x509.Certificate{leaf}}); got != c.want || f.OnlyPeersHave(nil) {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
