package quointest

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/quoinkv/quoin"
)

// A leader that cannot confirm its quorum in this time is passed over, and asked again later.
const quorumTimeout = time.Second

// Member is one member of a Cluster.
type Member struct {
	cluster *Cluster
	cfg     quoin.Config
	id      uint64
	// server is nil while the member is stopped.
	server *quoin.Server
}

// Name returns the member's name.
func (m *Member) Name() string { return m.cfg.Name }

// ID returns the member's ID, as the API reports it.
func (m *Member) ID() uint64 { return m.id }

// Endpoint returns the URL on which the member serves clients.
func (m *Member) Endpoint() string { return m.cfg.ListenClientURLs[0] }

// DataDir returns the member's data directory.
func (m *Member) DataDir() string { return m.cfg.DataDir }

// Client returns a new client of this member alone. It is closed when the test ends.
func (m *Member) Client() *clientv3.Client {
	m.cluster.t.Helper()
	return m.cluster.dial(m)
}

func (m *Member) start(ctx context.Context) (err error) {
	if m.server != nil {
		return nil
	}
	if m.server, err = quoin.Start(ctx, m.cfg); err == nil {
		m.cfg.ListenClientURLs = m.server.ClientURLs()
	}
	return err
}

func (m *Member) stop() error {
	server := m.server
	if m.server = nil; server == nil {
		return nil
	}
	if err := server.Close(); !errors.Is(err, quoin.ErrRemoved) {
		return err
	}
	return nil
}

// leads asks through the health check and the metrics, which need no login.
func (m *Member) leads() bool {
	return m.server != nil && m.says("/metrics", "\netcd_server_is_leader 1\n") &&
		m.says("/readyz/linearizable_read", "ok") && m.says("/metrics", "\netcd_server_is_leader 1\n")
}

func (m *Member) says(path, want string) bool {
	client := http.Client{Timeout: quorumTimeout, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(m.Endpoint() + path)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return err == nil && response.StatusCode == http.StatusOK && strings.Contains(string(body), want)
}

func (c *Cluster) dial(members ...*Member) *clientv3.Client {
	c.t.Helper()
	cfg := clientv3.Config{
		Logger: zap.NewNop(),
		// gRPC would otherwise wait a second or more before it tries a restarted member again.
		DialOptions: []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: pollInterval, Multiplier: 1.6, MaxDelay: 10 * pollInterval},
			MinConnectTimeout: patience,
		})},
	}
	for _, m := range members {
		cfg.Endpoints = append(cfg.Endpoints, m.Endpoint())
	}
	client, err := clientv3.New(cfg)
	if err != nil {
		c.t.Fatalf("quointest: %v", err)
	}
	c.t.Cleanup(func() { _ = client.Close() }) // the test may have closed it already
	return client
}
