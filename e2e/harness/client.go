package harness

import (
	"context"
	"crypto/tls"
	"math"
	"net/url"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
)

// quickReconnect keeps a test from waiting out gRPC's backoff after a restart.
var quickReconnect = grpc.WithConnectParams(grpc.ConnectParams{
	Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.5, MaxDelay: 200 * time.Millisecond},
	MinConnectTimeout: Patience,
})

// Stubs are raw gRPC clients of one member. Unlike clientv3 they never retry
// and never log in, but a call does wait for the connection.
type Stubs struct {
	Conn        *grpc.ClientConn
	KV          pb.KVClient
	Watch       pb.WatchClient
	Lease       pb.LeaseClient
	Auth        pb.AuthClient
	Cluster     pb.ClusterClient
	Maintenance pb.MaintenanceClient
}

// WithToken returns a context whose calls through Stubs carry an auth token.
func WithToken(ctx context.Context, token string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "token", token)
}

// Stubs returns the member's shared raw clients.
func (m *Member) Stubs() *Stubs {
	m.cluster.t.Helper()
	if m.stubs == nil {
		m.stubs = m.Dial(m.cluster.ClientTLS())
	}
	return m.stubs
}

// Dial returns raw clients on a connection of their own, in plaintext if config is nil.
func (m *Member) Dial(config *tls.Config, options ...grpc.DialOption) *Stubs {
	t := m.cluster.t
	t.Helper()
	transport := insecure.NewCredentials()
	if config != nil {
		transport = credentials.NewTLS(config)
	}
	target, err := url.Parse(m.ClientURL)
	Check(t, err)
	conn, err := grpc.NewClient("passthrough:///"+target.Host, append([]grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		quickReconnect,
	}, options...)...)
	Check(t, err)
	t.Cleanup(func() { conn.Close() })
	return &Stubs{
		Conn:        conn,
		KV:          pb.NewKVClient(conn),
		Watch:       pb.NewWatchClient(conn),
		Lease:       pb.NewLeaseClient(conn),
		Auth:        pb.NewAuthClient(conn),
		Cluster:     pb.NewClusterClient(conn),
		Maintenance: pb.NewMaintenanceClient(conn),
	}
}

// ClientOption changes the configuration of a clientv3 client.
type ClientOption func(*clientv3.Config)

// As makes a client log in.
func As(user, password string) ClientOption {
	return func(config *clientv3.Config) { config.Username, config.Password = user, password }
}

// Client returns a new clientv3 client of all members.
func (c *Cluster) Client(options ...ClientOption) *clientv3.Client {
	c.t.Helper()
	return c.client(c.Endpoints(), options)
}

// Client returns a new clientv3 client of this member alone.
func (m *Member) Client(options ...ClientOption) *clientv3.Client {
	m.cluster.t.Helper()
	return m.cluster.client([]string{m.ClientURL}, options)
}

func (c *Cluster) client(endpoints []string, options []ClientOption) *clientv3.Client {
	c.t.Helper()
	config := clientv3.Config{
		Endpoints:   endpoints,
		TLS:         c.ClientTLS(),
		Logger:      zap.NewNop(),
		DialOptions: []grpc.DialOption{quickReconnect},
	}
	for _, option := range options {
		option(&config)
	}
	client, err := clientv3.New(config)
	Check(c.t, err)
	c.t.Cleanup(func() { client.Close() })
	return client
}

// ConnectionFlags returns the flags with which etcdctl or quoin reaches the
// given members, by default all of them.
func (c *Cluster) ConnectionFlags(members ...*Member) []string {
	if len(members) == 0 {
		members = c.Members
	}
	var urls []string
	for _, m := range members {
		urls = append(urls, m.ClientURL)
	}
	flags := []string{"--endpoints=" + strings.Join(urls, ",")}
	if c.CA != nil {
		flags = append(flags, "--cacert="+c.CA.CertFile, "--cert="+c.ClientCert.CertFile, "--key="+c.ClientCert.KeyFile)
	}
	return flags
}

// EtcdctlCommand returns etcdctl, pointed at the given members or else at all,
// with timeouts that suit a busy machine.
func (c *Cluster) EtcdctlCommand(args []string, members ...*Member) Command {
	c.t.Helper()
	flags := append(c.ConnectionFlags(members...), "--dial-timeout=30s", "--command-timeout=60s")
	return Command{Path: Etcdctl.Path(c.t), Args: append(flags, args...)}
}

// Etcdctl runs etcdctl against all members.
func (c *Cluster) Etcdctl(args ...string) Result {
	c.t.Helper()
	return c.EtcdctlCommand(args).Run(c.t)
}

// Etcdctl runs etcdctl against this member.
func (m *Member) Etcdctl(args ...string) Result {
	m.cluster.t.Helper()
	return m.cluster.EtcdctlCommand(args, m).Run(m.cluster.t)
}
