package cli

import (
	"crypto/x509"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/cli/setup"
)

type certListing struct {
	Path     string   `json:"path"`
	Subject  string   `json:"subject"`
	Issuer   string   `json:"issuer"`
	Serial   string   `json:"serial"`
	Names    []string `json:"names"`
	Usages   []string `json:"usages"`
	NotAfter string   `json:"not_after"`
	DaysLeft int      `json:"days_left"`
	State    string   `json:"state"`
}

const certValid = "valid"

func newCertListCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list FILE|DIRECTORY...",
		Short: "Show when certificates expire, with their names and usages",
		Long: `List the certificates in PEM files, and in the .crt and .pem files of folders.
They need not be Quoin's. Each is checked against the .key file beside it.

The exit code is 3 if one has expired, expires soon, is not valid yet, or has the
wrong key, or none in a member's or a client's folder.`,
		Example: "  quoin cert list prod\n  quoin cert list /etc/quoin --within-days 60 --json",
		Args:    cobra.MinimumNArgs(1),
	}
	within := cmd.Flags().Int("within-days", 30, "how many days count as soon")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		soon, err := daysOf(cmd, "within-days", *within, 0)
		if err != nil {
			return err
		}
		files, err := setup.Find(args)
		if err != nil {
			return err
		}
		var listings []certListing
		for _, f := range files {
			first := len(listings)
			for _, cert := range f.Certificates {
				listings = append(listings, listCertificate(f.Path, cert, time.Now(), soon))
			}
			if state := f.KeyState(); state == setup.KeyUnreadable {
				fmt.Fprintf(app.stderr, "warning: this account may not read the key of %s, so that is not checked\n", escape(f.Path))
			} else if state != "" {
				listings[first].State = string(state)
			}
		}
		err = printEach(app, listings, func(w io.Writer) { showCertificates(app, w, listings) })
		if err == nil && slices.ContainsFunc(listings, func(l certListing) bool { return l.State != certValid }) {
			return exitError{code: exitUnhealthy}
		}
		return err
	}
	return cmd
}

func listCertificate(path string, c *x509.Certificate, now time.Time, soon time.Duration) certListing {
	left := c.NotAfter.Sub(now)
	l := certListing{
		Path: path, Subject: c.Subject.CommonName, Issuer: c.Issuer.CommonName, Serial: c.SerialNumber.Text(16),
		Names: orEmpty(c.DNSNames), Usages: usagesOf(c), NotAfter: formatMoment(c.NotAfter), DaysLeft: int(math.Floor(left.Hours() / 24)), State: certValid,
	}
	for _, ip := range c.IPAddresses {
		l.Names = append(l.Names, ip.String())
	}
	switch {
	case left < 0:
		l.State = "expired"
	case now.Before(c.NotBefore):
		l.State = "not-yet-valid"
	case left <= soon:
		l.State = "expiring"
	}
	return l
}

// usagesOf returns what TLS lets a certificate do. One that lists no usage has all.
func usagesOf(c *x509.Certificate) []string {
	usages := []string{}
	if c.IsCA {
		usages = append(usages, "authority")
	}
	all := !c.IsCA && len(c.ExtKeyUsage)+len(c.UnknownExtKeyUsage) == 0 || slices.Contains(c.ExtKeyUsage, x509.ExtKeyUsageAny)
	if all || slices.Contains(c.ExtKeyUsage, x509.ExtKeyUsageServerAuth) {
		usages = append(usages, "server")
	}
	if all || slices.Contains(c.ExtKeyUsage, x509.ExtKeyUsageClientAuth) {
		usages = append(usages, "client")
	}
	return usages
}

func showCertificates(a *app, w io.Writer, listings []certListing) {
	t := a.table(w, "FILE", "SUBJECT", "USAGES", "EXPIRES", "DAYS", "STATE", "NAMES")
	for _, l := range listings {
		state := l.State
		if state != certValid {
			state = a.paint(bad, state)
		}
		day, _, _ := strings.Cut(l.NotAfter, "T")
		t.row(escape(l.Path), escape(l.Subject), strings.Join(l.Usages, ","), day, fmt.Sprint(l.DaysLeft), state, escape(strings.Join(l.Names, ",")))
	}
	t.flush()
}
