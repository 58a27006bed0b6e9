package listen

import (
	"crypto/tls"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/net/tlsconf"
	"github.com/quoinkv/quoin/internal/net/tlsconf/tlstest"
)

func TestOnlyOperatorsFinishTLSBeforeTheMemberIsReady(t *testing.T) {
	f := &fixture{t: t, ca: tlstest.NewCA(t)}
	own := f.ca.Issue("server", "127.0.0.1")
	f.alice = f.ca.Issue("alice")
	var err error
	f.Ports, err = bind(t, func(c *config.Config) {
		c.ListenClientURLs = []string{"https://127.0.0.1:0"}
		c.ClientTLS = config.TLS{CertFile: own.CertFile, KeyFile: own.KeyFile}
	})
	f.check(err)
	set, err := tlsconf.New(f.cfg, f.log, prometheus.NewRegistry())
	f.check(err)
	early, ready := grpc.NewServer(), grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(early, health.NewServer())
	t.Cleanup(early.Stop)
	t.Cleanup(ready.Stop)
	f.ServeOperators(set.Client, early)

	url := f.cfg.ListenClientURLs[0]
	ordinary, shaken := tls.Client(f.dial(url), f.clientTLS("h2", "http/1.1")), make(chan error, 1)
	go func() { shaken <- ordinary.Handshake() }()
	for range 3 { // time enough for the other's handshake, at any speed
		operator, err := grpc.NewClient("passthrough:///"+config.URLs([]string{url})[0].Address,
			AsOperator(), grpc.WithTransportCredentials(credentials.NewTLS(OperatorTLS(f.clientTLS()))))
		f.check(err)
		f.check(f.ping(operator))
		operator.Close()
	}
	if len(shaken) > 0 {
		t.Fatalf("an ordinary client's handshake has ended: %v", <-shaken)
	}
	f.ServeClients(set.Client, ready, nil)
	f.check(<-shaken)
}
