package cli

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.etcd.io/etcd/client/pkg/v3/srv"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/term"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/config"
)

// A connection is etcdctl's flags for reaching a cluster, and the ETCDCTL_* variables that stand in for those not
// given. It dials when it is first used. It is a grpc.ClientConnInterface, so a generated client can be made on it.
type connection struct {
	app   *app
	flags *pflag.FlagSet

	endpoints                             []string
	dialTimeout, commandTimeout           time.Duration
	keepaliveTime, keepaliveTimeout       time.Duration
	cacert, cert, key                     string
	user, password, token                 string
	srvDomain, srvName                    string
	plain, skipVerify, insecureDiscovered bool
	maxSend, maxReceive                   int

	resolved *clientv3.Config // so that a password is asked for once
	client   *clientv3.Client
}

// connectionFlags adds the flags to cmd and the commands below it.
func (a *app) connectionFlags(cmd *cobra.Command) *connection {
	c := &connection{app: a, flags: pflag.NewFlagSet("connection", pflag.ContinueOnError)}
	f := c.flags
	f.StringSliceVar(&c.endpoints, "endpoints", []string{"127.0.0.1:2379"}, "members to connect to")
	f.StringVar(&c.cacert, "cacert", "", "verify the members with the CA certificates in this `file`")
	f.StringVar(&c.cert, "cert", "", "present the client certificate in this `file`")
	f.StringVar(&c.key, "key", "", "`file` with that certificate's key")
	f.StringVar(&c.user, "user", "", "log in as `name[:password]`; asks for a missing password")
	f.StringVar(&c.password, "password", "", "password for --user")
	f.DurationVar(&c.dialTimeout, "dial-timeout", 2*time.Second, "how long to try to connect")
	f.DurationVar(&c.commandTimeout, "command-timeout", 5*time.Second, "how long to wait for a reply")

	// These are for etcdctl's users, and are described in docs/cli.md.
	rare := pflag.NewFlagSet("rare", pflag.ContinueOnError)
	rare.StringVar(&c.token, "auth-jwt-token", "", "")
	rare.DurationVar(&c.keepaliveTime, "keepalive-time", 2*time.Second, "")
	rare.DurationVar(&c.keepaliveTimeout, "keepalive-timeout", 6*time.Second, "")
	rare.BoolVar(&c.plain, "insecure-transport", true, "")
	rare.BoolVar(&c.skipVerify, "insecure-skip-tls-verify", false, "")
	rare.StringVarP(&c.srvDomain, "discovery-srv", "d", "", "")
	rare.StringVar(&c.srvName, "discovery-srv-name", "", "")
	rare.BoolVar(&c.insecureDiscovered, "insecure-discovery", true, "")
	rare.IntVar(&c.maxSend, "max-request-bytes", 0, "")
	rare.IntVar(&c.maxReceive, "max-recv-bytes", 0, "")
	rare.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	f.AddFlagSet(rare)

	cmd.PersistentFlags().AddFlagSet(f)
	return c
}

func (c *connection) readVariables() (err error) {
	c.flags.VisitAll(func(flag *pflag.Flag) {
		name := config.VariableName("ETCDCTL_", flag.Name)
		// A password from the environment belongs to the user from there.
		foreign := flag.Name == "password" && c.flags.Changed("user") && strings.Contains(c.user, ":")
		if value := strings.TrimRight(c.app.getenv(name), "\r"); value != "" && !flag.Changed && !foreign {
			if bad := flag.Value.Set(value); bad != nil {
				err = usageErrorf("%s: %w", name, bad)
			}
		}
	})
	return err
}

// config returns what the flags and variables come to.
func (c *connection) config() (clientv3.Config, error) {
	if c.resolved != nil {
		return *c.resolved, nil
	}
	if err := c.readVariables(); err != nil {
		return clientv3.Config{}, err
	}
	cfg := clientv3.Config{
		DialTimeout: c.dialTimeout, DialKeepAliveTime: c.keepaliveTime, DialKeepAliveTimeout: c.keepaliveTimeout,
		MaxCallSendMsgSize: c.maxSend, MaxCallRecvMsgSize: c.maxReceive, Token: c.token, Logger: zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithStatsHandler(&c.app.denial)},
	}
	var err error
	if cfg.Endpoints, err = c.findEndpoints(); err != nil {
		return cfg, err
	}
	if cfg.TLS, err = c.tlsConfig(); err != nil {
		return cfg, err
	}
	if cfg.Username, cfg.Password, err = c.credentials(); err != nil {
		return cfg, err
	}
	c.resolved = &cfg
	return cfg, nil
}

func (c *connection) findEndpoints() ([]string, error) {
	given := c.endpoints
	if c.srvDomain != "" {
		found, err := srv.GetClient("etcd-client", c.srvDomain, c.srvName)
		if err != nil {
			return nil, err
		}
		given = slices.DeleteFunc(found.Endpoints, func(e string) bool { return !c.insecureDiscovered && strings.HasPrefix(e, "http://") })
	}
	var endpoints []string
	for _, e := range given {
		if e = strings.TrimRight(strings.TrimSpace(e), "/"); e != "" {
			endpoints = append(endpoints, e)
		}
	}
	if len(endpoints) == 0 {
		return nil, usageErrorf("--endpoints names no member")
	}
	return endpoints, nil
}

func (c *connection) tlsConfig() (*tls.Config, error) {
	if c.cacert == "" && c.cert == "" && c.key == "" && c.plain && !c.skipVerify {
		return nil, nil
	}
	settings := &tls.Config{InsecureSkipVerify: c.skipVerify}
	if !c.insecureDiscovered {
		settings.ServerName = c.srvDomain // as DNS is not trusted to name the hosts
	}
	if (c.cert == "") != (c.key == "") {
		return nil, usageErrorf("--cert and --key go together: one is missing")
	}
	if c.cert != "" {
		pair, err := tls.LoadX509KeyPair(c.cert, c.key)
		if err != nil {
			return nil, fmt.Errorf("--cert and --key: %w", err)
		}
		settings.Certificates = []tls.Certificate{pair}
	}
	if c.cacert != "" {
		bundle, err := os.ReadFile(c.cacert)
		if err != nil {
			return nil, fmt.Errorf("--cacert: %w", err)
		}
		if settings.RootCAs = x509.NewCertPool(); !settings.RootCAs.AppendCertsFromPEM(bundle) {
			return nil, fmt.Errorf("--cacert: %s holds no certificate in PEM", c.cacert)
		}
	}
	return settings, nil
}

func (c *connection) credentials() (user, password string, err error) {
	if c.user == "" || c.password != "" {
		return c.user, c.password, nil
	}
	if user, password, ok := strings.Cut(c.user, ":"); ok {
		return user, password, nil
	}
	fd, ok := terminal(c.app.stdin)
	if !ok {
		return "", "", usageErrorf("--user needs a password: give NAME:PASSWORD, --password or ETCDCTL_PASSWORD")
	}
	fmt.Fprint(c.app.stderr, "Password: ")
	typed, err := term.ReadPassword(fd)
	fmt.Fprintln(c.app.stderr)
	return c.user, string(typed), err
}

// dial returns a client that is connected and logged in. It lasts until the command or the first caller's ctx ends.
func (c *connection) dial(ctx context.Context) (*clientv3.Client, error) {
	cfg, err := c.config()
	if err == nil && c.client == nil {
		if c.client, err = connect(ctx, cfg); err == nil {
			c.app.clients = append(c.app.clients, c.client)
		}
	}
	return c.client, err
}

// to returns a connection with the same settings to one member. Call it after config or dial.
func (c *connection) to(endpoint string) *connection {
	cfg := *c.resolved
	cfg.Endpoints = []string{endpoint}
	return &connection{app: c.app, commandTimeout: c.commandTimeout, resolved: &cfg}
}

// Invoke sends one request, and waits for --command-timeout at most.
func (c *connection) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	call := func(one *connection) error {
		client, err := one.dial(ctx)
		if err != nil {
			return err
		}
		bounded, cancel := one.timeout(ctx)
		defer cancel()
		return client.ActiveConnection().Invoke(bounded, method, request, reply, opts...)
	}
	if strings.HasPrefix(method, "/quoin.") {
		return c.whereKnown(ctx, call)
	}
	return call(c)
}

// whereKnown makes a call that etcd, or an older Quoin, may not know. If it meets one, it tries each endpoint.
func (c *connection) whereKnown(ctx context.Context, call func(*connection) error) error {
	err := call(c)
	if status.Code(err) != codes.Unimplemented || len(c.resolved.Endpoints) == 1 {
		return err
	}
	for _, endpoint := range c.resolved.Endpoints {
		one := c.to(endpoint)
		if _, unreachable := one.dial(ctx); unreachable != nil {
			continue
		}
		if err = call(one); status.Code(err) != codes.Unimplemented {
			break
		}
	}
	return err
}

// NewStream opens a stream, which has no timeout.
func (c *connection) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	client, err := c.dial(ctx)
	if err != nil {
		return nil, err
	}
	return client.ActiveConnection().NewStream(ctx, desc, method, opts...)
}

// timeout bounds one request by --command-timeout. Call it after dial.
func (c *connection) timeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, c.commandTimeout)
}

// connect logs in only once it has a connection, because a login that times
// out does not say why.
func connect(ctx context.Context, cfg clientv3.Config) (*clientv3.Client, error) {
	cfg.Context = ctx
	anonymous := cfg
	anonymous.Username, anonymous.Password = "", ""
	client, err := dialAnonymously(ctx, anonymous)
	if err != nil || cfg.Username == "" {
		return client, err
	}
	client.Close()
	cfg.DialTimeout += loginAllowance
	if client, err = clientv3.New(cfg); err != nil {
		return nil, fmt.Errorf("cannot log in as %q: %w", cfg.Username, err)
	}
	return client, nil
}

// dialAnonymously returns a client that is connected. cfg names no user.
func dialAnonymously(ctx context.Context, cfg clientv3.Config) (*clientv3.Client, error) {
	client, err := clientv3.New(cfg)
	if err != nil {
		return nil, err
	}
	if err := awaitConnection(ctx, client.ActiveConnection(), cfg.DialTimeout); err != nil {
		client.Close()
		return nil, fmt.Errorf("cannot reach %s: %w", strings.Join(cfg.Endpoints, ", "), err)
	}
	return client, nil
}

// loginAllowance is time for bcrypt on a busy server, which is no part of dialling.
const loginAllowance = 10 * time.Second

var errSilent = errors.New("it does not answer. A member serves clients only once it has reached a quorum: run `quoin doctor`, or raise --dial-timeout")

func awaitConnection(ctx context.Context, conn *grpc.ClientConn, timeout time.Duration) error {
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn.Connect()
	for state := conn.GetState(); state != connectivity.Ready; state = conn.GetState() {
		switch {
		case conn.WaitForStateChange(waiting, state):
		case ctx.Err() != nil:
			return ctx.Err()
		case state != connectivity.TransientFailure:
			return errSilent
		default:
			return lastFailure(ctx, conn)
		}
	}
	return nil
}

// lastFailure gets the cause out of gRPC, which tells it only to a call that does not wait.
func lastFailure(ctx context.Context, conn *grpc.ClientConn) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{}, grpc.WaitForReady(false))
	if conn.GetState() == connectivity.Ready {
		return nil
	}
	cause := status.Convert(err).Message()
	if _, inner, ok := strings.Cut(cause, `desc = "`); ok {
		cause = strings.ReplaceAll(strings.TrimSuffix(inner, `"`), `\"`, `"`)
	}
	cause = strings.TrimPrefix(strings.TrimPrefix(cause, "transport: "), "Error while dialing: ")
	for _, hint := range [][2]string{
		{"connection refused", "Is a member running there? Name another with --endpoints, or start one with `quoin dev`"},
		{"unknown authority", "Give the cluster's CA certificate with --cacert"},
		{"certificate required", "Give a client certificate with --cert and --key"},
		{"server preface", "If it expects TLS, use https:// with --cacert, and perhaps --cert and --key"},
		{"handshake failed", "Check that it serves TLS, under the name in --endpoints"},
	} {
		if strings.Contains(cause, hint[0]) {
			return fmt.Errorf("%s. %s", cause, hint[1])
		}
	}
	return errors.New(cause)
}
