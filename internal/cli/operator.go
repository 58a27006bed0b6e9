package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/api/access"
	"github.com/quoinkv/quoin/internal/inspect/advice"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/net/listen"
)

// An operatorConn is a connection to one member, for the calls in access.WithoutQuorum.
type operatorConn struct {
	client *clientv3.Client
	// proof is the metadata that says who calls: a token, a password, or nothing.
	proof []string
}

func (o *operatorConn) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	return o.client.ActiveConnection().Invoke(metadata.AppendToOutgoingContext(ctx, o.proof...), method, request, reply, opts...)
}

func (o *operatorConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	return o.client.ActiveConnection().NewStream(metadata.AppendToOutgoingContext(ctx, o.proof...), desc, method, opts...)
}

// A contact is an endpoint that has been tried.
type contact struct {
	conn    *operatorConn // nil if it could not be reached
	cluster *inspectpb.Cluster
	err     error
	// statusFailed says that err is only that of the status call, so others may work.
	statusFailed bool
}

// survey returns the cluster as the best of the endpoints sees it.
func (c *connection) survey(ctx context.Context) (*inspectpb.Cluster, error) {
	best := c.contactAll(ctx, true, contact.rank)
	return best.cluster, best.err
}

// bestMember returns the endpoint that has a leader, or else the one that is furthest ahead, or else any that may serve.
func (c *connection) bestMember(ctx context.Context) (grpc.ClientConnInterface, error) {
	best := c.contactAll(ctx, false, func(one contact) int {
		if one.statusFailed {
			return unknownRank
		}
		return one.rank()
	})
	if best.statusFailed {
		return best.conn, nil
	}
	return best.conn, best.err
}

// contactAll tries the endpoints side by side, until one turns out to have a leader, and returns the highest in rank.
// A lone one is asked for its status only if that is wanted.
func (c *connection) contactAll(ctx context.Context, wantStatus bool, rank func(contact) int) contact {
	cfg, err := c.config()
	if err != nil {
		return contact{err: err}
	}
	cfg.Context = ctx
	trying, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan contact)
	for _, endpoint := range cfg.Endpoints {
		go func() { results <- c.contact(trying, cfg, endpoint, wantStatus || len(cfg.Endpoints) > 1) }()
	}
	var all []contact
	for range cfg.Endpoints {
		one := <-results
		if all = append(all, one); one.conn != nil {
			c.app.clients = append(c.app.clients, one.conn.client)
		}
		if one.rank() == ledRank {
			cancel()
		}
	}
	if !slices.ContainsFunc(all, func(one contact) bool { return one.conn != nil }) {
		var failures []string
		for _, one := range all {
			failures = append(failures, one.err.Error())
		}
		slices.Sort(failures)
		return contact{err: errors.New(strings.Join(failures, "\n"))}
	}
	return slices.MaxFunc(all, func(a, b contact) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.own().GetApplied(), b.own().GetApplied()))
	})
}

// How much an endpoint is worth, the least first.
const (
	unreachedRank = iota
	etcdRank
	failedRank
	startingRank
	outOfServiceRank
	unknownRank // it may give a backup, which those above will not
	leaderlessRank
	ledRank
)

func (c contact) rank() int {
	self := c.self()
	state, _ := stateOf(self)
	switch {
	case c.conn == nil:
		return unreachedRank
	case status.Code(c.err) == codes.Unimplemented:
		return etcdRank
	case c.err != nil:
		return failedRank
	case !advice.Up(self):
		return startingRank
	case state != stateUp:
		return outOfServiceRank
	case c.cluster.Leader == "" || self.Facts.GetLeader() == "" || self.Facts.GetStarting():
		return leaderlessRank
	}
	return ledRank
}

// self returns the member that has answered, which is empty if none has.
func (c contact) self() *inspectpb.Member {
	for _, m := range c.cluster.GetMembers() {
		if m.Id == c.cluster.AnsweredBy {
			return m
		}
	}
	return &inspectpb.Member{}
}

func (c contact) own() *inspectpb.Facts { return c.self().Facts }

func (c *connection) contact(ctx context.Context, cfg clientv3.Config, endpoint string, wantStatus bool) (result contact) {
	user, password := cfg.Username, cfg.Password
	cfg.Endpoints, cfg.Username, cfg.Password = []string{endpoint}, "", ""
	// A member that is about to be ready is worth the wait that any client would give it.
	client, err := dialAnonymously(ctx, cfg)
	if errors.Is(err, errSilent) {
		cfg.DialOptions = append(slices.Clip(cfg.DialOptions), listen.AsOperator())
		// With any other endpoint, settings for TLS would turn it on.
		if cfg.TLS != nil || strings.HasPrefix(endpoint, "https://") || strings.HasPrefix(endpoint, "unixs:") {
			cfg.TLS = listen.OperatorTLS(cfg.TLS)
		}
		if client, err = dialAnonymously(ctx, cfg); errors.Is(err, errSilent) {
			err = fmt.Errorf("cannot reach %s: it does not answer. It is frozen or out of reach, or is etcd or an older Quoin that has no quorum", endpoint)
		}
	}
	if err != nil {
		return contact{err: err}
	}
	result.conn = &operatorConn{client: client}
	if user != "" {
		result.conn.proof, result.err = c.logIn(ctx, result.conn, user, password)
	}
	if result.err == nil && wantStatus {
		ctx, cancel := c.timeout(ctx)
		defer cancel()
		result.cluster, result.err = inspectpb.NewInspectClient(result.conn).Status(ctx, &inspectpb.StatusRequest{})
		result.statusFailed = result.err != nil && status.Code(result.err) != codes.Unimplemented
	}
	if slices.Contains(result.conn.proof, access.PasswordKey) && errors.Is(rpctypes.Error(result.err), rpctypes.ErrUserEmpty) {
		result.statusFailed = false
		result.err = fmt.Errorf("cannot log in as %q: %s runs an older Quoin, which needs a quorum for that", user, endpoint)
	}
	return result
}

// logIn returns a token if the member can give one, and otherwise the password itself.
func (c *connection) logIn(ctx context.Context, conn *operatorConn, user, password string) (proof []string, err error) {
	ctx, cancel := c.timeout(clientv3.WithRequireLeader(ctx))
	defer cancel()
	reply, err := pb.NewAuthClient(conn).Authenticate(ctx, &pb.AuthenticateRequest{Name: user, Password: password})
	switch code, known := status.Code(err), rpctypes.Error(err); {
	case err == nil:
		return []string{rpctypes.TokenFieldNameGRPC, reply.Token}, nil
	case errors.Is(known, rpctypes.ErrAuthNotEnabled):
		return nil, nil
	case code == codes.Unavailable, code == codes.DeadlineExceeded, errors.Is(known, rpctypes.Error(rpctypes.ErrGRPCNotSupportedForLearner)):
		return []string{access.UserKey, user, access.PasswordKey, password}, nil
	}
	return nil, fmt.Errorf("cannot log in as %q: %w", user, err)
}
