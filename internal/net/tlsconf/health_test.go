package tlsconf

import (
	"crypto/x509"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/net/tlsconf/tlstest"
)

func TestClientFlawAndReloadFailures(t *testing.T) {
	clients, public := tlstest.NewCA(t), tlstest.NewCA(t)
	for want, change := range map[string]func(*x509.Certificate){
		"<nil>":            func(*x509.Certificate) {},
		"does not name db": func(c *x509.Certificate) { c.DNSNames = []string{"other"} },
		"serverAuth":       func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth} },
		"expired":          func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) },
	} {
		pair := public.IssueWith(change, "a", "db")
		set, err := load(config.Config{
			ListenClientURLs: []string{"https://db:2379"},
			ClientTLS:        config.TLS{CertFile: pair.CertFile, KeyFile: pair.KeyFile, TrustedCAFile: clients.CertFile},
		}, slog.New(slog.DiscardHandler), false)
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(set.ClientFlaw([]string{"db"})); !strings.Contains(got, want) || set.ReloadFailures() != nil {
			t.Errorf("want %q, and got %s and %q", want, got, set.ReloadFailures())
		}
		if err := os.Rename(public.Issue("b").CertFile, pair.CertFile); err != nil {
			t.Fatal(err)
		}
		if got := set.ReloadFailures(); len(got) != 1 || !strings.Contains(got[0], "does not match") {
			t.Errorf("with another's certificate: %q", got)
		}
	}
}
