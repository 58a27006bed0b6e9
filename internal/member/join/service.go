package join

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/etcd/api/v3/authpb"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

// Options configure a Service. Only Config is required, and it must be resolved.
type Options struct {
	Config config.Config
	// MinLevel and MaxLevel are the levels that this process runs.
	MinLevel, MaxLevel command.Level
	KeyFile            *keyring.KeyFile
	FS                 vfs.FS
	Dialer             *peerhttp.Dialer
	Resolver           Resolver
	Logger             *slog.Logger
	// Certifies is as in peer.ProverOptions. With none, any certificate from the peers' authority is a member's.
	Certifies func(*tls.ConnectionState) bool
	// MayFound returns why this server may not found a cluster of that ID, which is zero when it will be random.
	// A *poll.Waiting means not yet.
	MayFound func(ctx context.Context, clusterID uint64) error
}

// Resolver is the part of net.Resolver that finds other servers.
type Resolver interface {
	LookupHost(ctx context.Context, host string) ([]string, error)
	LookupSRV(ctx context.Context, service, proto, name string) (string, []*net.SRV, error)
}

// Member is the part of a running member that lets others join.
type Member interface {
	Status() member.Status
	View() *state.View
	History() *command.History
	ViewCluster(context.Context, func(*roster.View)) error
	Propose(context.Context, *command.Command) (proto.Message, error)
	Introduce(peers map[uint64][]string)
	PeerURLs() map[uint64][]string
}

// Plan is what a new data directory is to hold.
type Plan struct {
	datadir.Identity
	// Founders are the members of the first state. With none, the state is empty until the leader sends its own.
	Founders []cluster.Member
	// History is how the cluster's history began, as far as that is known.
	History *command.History
	// Peers are the members' URLs, for one that starts with an empty state and must know whom to take one from.
	Peers map[uint64][]string
	// Series is etcd's, if the cluster is at level 0.
	Series cluster.Series
	// RootUsers are the users of the first state. With any, it has auth on.
	RootUsers []*authpb.User
}

// Service is one server's part in forming and growing a cluster. It is the http.Handler for Path.
type Service struct {
	opts                Options
	log                 *slog.Logger
	token               *token // nil without --join-token-file
	refusalLog, findLog rate.Sometimes

	// callers has members that dialled this server before it was one.
	callers chan admission.Hello
	hasData atomic.Bool
	asking  singleflight.Group
	waiting atomic.Pointer[poll.Waiting]
	refused atomic.Pointer[refusedJoin]

	mu        sync.Mutex
	candidate *candidate // while Form follows --join
	member    Member     // after Serve
}

// New returns a Service, which at first tells other servers to wait.
func New(o Options) (*Service, error) {
	o.MinLevel, o.MaxLevel = cmp.Or(o.MinLevel, command.MinLevel), cmp.Or(o.MaxLevel, command.MaxLevel)
	o.FS = cmp.Or(o.FS, vfs.Default)
	o.Dialer = cmp.Or(o.Dialer, peerhttp.NewDialer(nil))
	o.Resolver = cmp.Or[Resolver](o.Resolver, net.DefaultResolver)
	if o.MayFound == nil {
		o.MayFound = func(context.Context, uint64) error { return nil }
	}
	s := &Service{opts: o, log: cmp.Or(o.Logger, slog.New(slog.DiscardHandler)), callers: make(chan admission.Hello, maxCallers)}
	s.refusalLog.Interval, s.findLog.Interval = repeatInterval, repeatInterval
	if path := o.Config.JoinTokenFile; path != "" {
		var err error
		if s.token, err = readToken(path); err != nil {
			return nil, err
		}
		if s.token.weak {
			s.log.Warn("the join token is short enough to guess: use 16 random characters or more", "file", path)
		}
	}
	return s, nil
}

// Form works out what this server is to be. It waits for as long as that takes, and logs what it waits for.
func (s *Service) Form(ctx context.Context) (Plan, error) {
	users, err := ReadRootUsers(s.opts.Config.InitialRootUsersFile)
	if err != nil {
		return Plan{}, err
	}
	plan, err := s.form(ctx, fingerprint(users))
	plan.RootUsers = users
	return plan, err
}

func (s *Service) form(ctx context.Context, rootUsers string) (Plan, error) {
	defer s.waiting.Store(nil)
	cfg := s.opts.Config
	if cfg.RequireData != "" {
		return Plan{}, fmt.Errorf("%s has no data yet, so it matters how the cluster forms: %s", cfg.DataDir, cfg.RequireData)
	}
	self := server{
		Name: cfg.Name, PeerURLs: cfg.AdvertisePeerURLs, Incarnation: member.RandomID(),
		Expect: cfg.BootstrapExpect, MinLevel: s.opts.MinLevel, MaxLevel: s.opts.MaxLevel, RootUsers: rootUsers,
	}
	if err := self.validate(); err != nil {
		return Plan{}, err
	}
	if cfg.BootstrapExpect > 1 && len(cfg.Join) == 0 {
		return Plan{}, errors.New("--bootstrap-expect above 1 needs --join, to find the other servers")
	}
	caller, err := s.awaitCaller(ctx, self)
	switch {
	case err != nil:
		return Plan{}, err
	case len(cfg.Join) > 0, cfg.BootstrapExpect == 1 && caller != nil && s.mayJoin():
		return s.formByJoin(ctx, self, caller)
	case cfg.BootstrapExpect == 1 && caller != nil:
		return s.listedPlan(caller.Cluster, self, list{})
	case cfg.BootstrapExpect == 1:
		return poll.Retry(ctx, s.backoff(nil), func() (Plan, error) { return foundersPlan(self, []server{self}), s.opts.MayFound(ctx, 0) })
	}
	return s.formByList(ctx, self, caller)
}

// Serve lets other servers join through m.
func (s *Service) Serve(m Member) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.member = m
}

func (s *Service) setCandidate(c *candidate) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.candidate = c
}

func (s *Service) roles() (*candidate, Member) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.candidate, s.member
}

// checksCertificates reports whether both ends of a TLS connection between peers verify each other.
func (s *Service) checksCertificates() bool { return s.opts.Config.PeerTLS.TrustedCAFile != "" }

// JoinsOnly reports whether this server, if it has no data, would join a cluster and never found one.
func (s *Service) JoinsOnly() bool {
	cfg := s.opts.Config
	return cfg.InitialClusterState == "existing" || len(cfg.Join) > 0 && cfg.BootstrapExpect == 0
}

// mayJoin reports whether this server has a way to prove itself.
func (s *Service) mayJoin() bool { return s.token != nil || s.checksCertificates() }

// checkFit returns why this server cannot be a member of the cluster, however long it waits.
func (s *Service) checkFit(r *memberList) error {
	if r.Series != 0 {
		return r.Series.Check()
	}
	if lowest, highest := s.opts.MinLevel, s.opts.MaxLevel; r.Level < lowest || r.Level > highest {
		return admission.WrongLevelError(r.Level, lowest, highest)
	}
	return s.opts.KeyFile.Admits(r.Wrapper)
}

func joinerPlan(self server, r *memberList, id uint64) Plan {
	return Plan{
		Identity: datadir.Identity{ClusterID: r.ClusterID, MemberID: id, Incarnation: self.Incarnation},
		History:  r.History.History, Peers: r.peers(), Series: r.Series,
	}
}

func (r *memberList) peers() map[uint64][]string {
	peers := map[uint64][]string{}
	for _, m := range r.Members {
		peers[m.ID] = m.PeerURLs
	}
	return peers
}

func founderPlan(self server, id uint64, founders []cluster.Member) Plan {
	return Plan{
		Identity: datadir.Identity{ClusterID: clusterIDOf(founders), MemberID: id, Incarnation: self.Incarnation},
		Founders: founders, History: &command.History{Cause: command.History_FOUNDED},
	}
}

func foundersPlan(self server, founders []server) Plan {
	var members []cluster.Member
	for _, f := range founders {
		members = append(members, cluster.Member{ID: f.id(), Name: f.Name, PeerURLs: f.PeerURLs, Incarnation: f.Incarnation})
	}
	return founderPlan(self, self.id(), members)
}

func clusterIDOf(founders []cluster.Member) uint64 {
	ids := make([]uint64, len(founders))
	for i, m := range founders {
		ids[i] = m.ID
	}
	return cluster.ClusterID(ids)
}

// repeatInterval spaces the log lines about something that lasts.
const repeatInterval = 10 * time.Second

// backoff paces the tries of Form, and logs what they wait for.
func (s *Service) backoff(wake <-chan struct{}) poll.Backoff {
	return poll.Backoff{First: 50 * time.Millisecond, Longest: time.Second, Wake: wake, Remind: repeatInterval, Report: s.logWait}
}

func (s *Service) logWait(w *poll.Waiting) {
	s.waiting.Store(w)
	if len(w.Failures) > 0 {
		s.log.Info(w.Reason, "errors", w.Failures)
	} else {
		s.log.Info(w.Reason)
	}
}
