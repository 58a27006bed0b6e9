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
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/net/peer"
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
	Dialer             *peer.Dialer
	Resolver           Resolver
	Logger             *slog.Logger
	// Certifies is as in peer.ProverOptions. With none, any certificate from the peers' authority is a member's.
	Certifies func(*tls.ConnectionState) bool
	// Backups returns the error with which the backups forbid this server to found a cluster of that ID, or nil. If
	// they cannot be read, known is false. The ID is zero when it will be random.
	Backups func(ctx context.Context, clusterID uint64) (known bool, err error)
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
	// Origin is how the cluster's history began, as far as that is known.
	Origin *command.History
	// Peers are the members' URLs, for one that starts with an empty state and must know whom to take one from.
	Peers map[uint64][]string
}

// Service is one server's part in forming and growing a cluster. It is the http.Handler for Path.
type Service struct {
	opts                 Options
	log                  *slog.Logger
	token                *token // nil without --join-token-file
	refusalLog, guideLog rate.Sometimes

	// callers has members that dialled this server before it was one.
	callers chan admission.Hello
	hasData atomic.Bool
	asking  singleflight.Group

	mu        sync.Mutex
	candidate *candidate // while Form follows --join
	member    Member     // after Serve
}

// New returns a Service, which at first tells other servers to wait.
func New(o Options) (*Service, error) {
	o.MinLevel, o.MaxLevel = cmp.Or(o.MinLevel, command.MinLevel), cmp.Or(o.MaxLevel, command.MaxLevel)
	o.FS = cmp.Or(o.FS, vfs.Default)
	o.Dialer = cmp.Or(o.Dialer, peer.NewDialer(nil))
	o.Resolver = cmp.Or[Resolver](o.Resolver, net.DefaultResolver)
	s := &Service{opts: o, log: cmp.Or(o.Logger, slog.New(slog.DiscardHandler)), callers: make(chan admission.Hello, maxCallers)}
	s.refusalLog.Interval, s.guideLog.Interval = repeatInterval, repeatInterval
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
	cfg := s.opts.Config
	if cfg.RequireData != "" {
		return Plan{}, fmt.Errorf("%s has no data yet, so it matters how the cluster forms: %s", cfg.DataDir, cfg.RequireData)
	}
	self := server{
		Name: cfg.Name, PeerURLs: cfg.AdvertisePeerURLs, Incarnation: member.RandomID(),
		Expect: cfg.BootstrapExpect, MinLevel: s.opts.MinLevel, MaxLevel: s.opts.MaxLevel,
	}
	if err := self.validate(); err != nil {
		return Plan{}, err
	}
	if cfg.BootstrapExpect > 1 && len(cfg.Join) == 0 {
		return Plan{}, errors.New("--bootstrap-expect above 1 needs --join, to find the other servers")
	}
	caller, err := s.listen(ctx, self)
	switch {
	case err != nil:
		return Plan{}, err
	case len(cfg.Join) > 0, cfg.BootstrapExpect == 1 && caller != nil && s.mayJoin():
		return s.formByJoin(ctx, self, caller)
	case cfg.BootstrapExpect == 1 && caller != nil:
		return s.place(caller.Cluster, self, list{})
	case cfg.BootstrapExpect == 1:
		return retry(ctx, s, nil, func() (Plan, error) { return foundersPlan(self, []server{self}), s.checkBackups(ctx, 0) })
	}
	return s.formByList(ctx, self, caller)
}

// checkBackups returns why this server may not found a cluster, or not yet.
func (s *Service) checkBackups(ctx context.Context, clusterID uint64) error {
	if s.opts.Backups == nil {
		return nil
	}
	known, err := s.opts.Backups(ctx, clusterID)
	if !known {
		return waitFor([]string{err.Error()}, "--backup-url to be readable, to make sure that this server had no data before")
	}
	return err
}

// Settle drops what Form kept on disk. The data directory must be complete.
func (s *Service) Settle() error {
	if err := removeScratch(s.opts.FS, s.opts.Config.DataDir); err != nil {
		return fmt.Errorf("tidy the data directory: %w", err)
	}
	return nil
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

// mayJoin reports whether this server has a way to prove itself.
func (s *Service) mayJoin() bool { return s.token != nil || s.checksCertificates() }

// checkFit returns why this server cannot be a member of the cluster, however long it waits.
func (s *Service) checkFit(r *memberList) error {
	if lowest, highest := s.opts.MinLevel, s.opts.MaxLevel; r.Level < lowest || r.Level > highest {
		return admission.WrongLevelError(r.Level, lowest, highest)
	}
	return s.opts.KeyFile.Admits(r.Wrapper)
}

func joinerPlan(self server, r *memberList, id uint64) Plan {
	return Plan{
		Identity: datadir.Identity{ClusterID: r.ClusterID, MemberID: id, Incarnation: self.Incarnation},
		Origin:   r.History.History, Peers: r.peers(),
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
		Founders: founders, Origin: &command.History{Cause: command.History_FOUNDED},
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
