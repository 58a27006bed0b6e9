package tlsconf

import (
	"crypto/tls"
	"crypto/x509"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// A Certificate is one of the files in use, and when it stops working.
type Certificate struct {
	// Use is client, peer, peer-dial, client-ca or peer-ca.
	Use      string    `json:"use"`
	File     string    `json:"file"`
	NotAfter time.Time `json:"not_after"`
}

// Certificates lists the certificates in use now. A bundle of authorities
// counts until its last one expires, as old ones are often left in it.
func (set *Set) Certificates() []Certificate {
	var all []Certificate
	for _, s := range []*Side{set.Client, set.Peer} {
		pair := func(use string, from *source[*tls.Certificate]) {
			if from != nil {
				all = append(all, Certificate{use, from.files[0], from.current().Leaf.NotAfter})
			}
		}
		pair(s.name, s.serving)
		pair(s.name+"-dial", s.dialing)
		if s.authorities != nil {
			last := slices.MaxFunc(s.authorities.current().all, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
			all = append(all, Certificate{s.name + "-ca", s.authorities.files[0], last.NotAfter})
		}
	}
	return all
}

type expiryCollector struct{ set *Set }

var expiryDesc = prometheus.NewDesc("quoin_tls_certificate_expiry_days", "Days until a certificate in use expires; negative once it has.", []string{"use"}, nil)

func (expiryCollector) Describe(out chan<- *prometheus.Desc) { out <- expiryDesc }

func (c expiryCollector) Collect(out chan<- prometheus.Metric) {
	for _, cert := range c.set.Certificates() {
		out <- prometheus.MustNewConstMetric(expiryDesc, prometheus.GaugeValue, time.Until(cert.NotAfter).Hours()/24, cert.Use)
	}
}
