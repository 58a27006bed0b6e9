// Package api assembles a member's gRPC server from the packages below it, each of which imports only later ones:
//
//   - dispatch: the way that every call takes
//   - rpc: the services, and etcd's codes and texts
//   - debug: the service of quoin debug
//   - recipe: Lock and Election
//   - access: who is calling, who may call what, and the audit log
//   - wire: connections and messages
//   - flow: budgets, and the order in which a call waits
//
// Package httpapi serves the same calls as JSON.
package api

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/quoinkv/quoin/internal/api/access"
	"github.com/quoinkv/quoin/internal/api/access/token"
	"github.com/quoinkv/quoin/internal/api/dispatch"
	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/api/rpc"
	"github.com/quoinkv/quoin/internal/api/wire"
	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/inspect/charts"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/inspect/objects"
	"github.com/quoinkv/quoin/internal/inspect/traffic"
	"github.com/quoinkv/quoin/internal/logging/audit"
	"github.com/quoinkv/quoin/internal/logging/tracing"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/transfer/backup/target"
	"github.com/quoinkv/quoin/internal/transfer/mixed"
	"github.com/quoinkv/quoin/internal/version"
)

// Version is the release of etcd whose API is served.
const Version = rpc.Version

// closeGrace is how long calls in flight get to finish at Close.
const closeGrace = 250 * time.Millisecond

// Options are the parts of a member that its API stands on.
type Options struct {
	Config      config.Config
	Member      *member.Member
	Logger      *slog.Logger
	Metrics     prometheus.Registerer
	TokenMethod token.Method
	Traffic     *traffic.Meter
	Inspect     inspectpb.InspectServer
	Charts      *charts.Recorder
	Describe    objects.Describer
	Debug       quoinpb.DebugServer
	// Tracer is nil unless tracing is on.
	Tracer *tracing.Tracer
	// Bridge is nil unless the cluster was at level 0 at this start.
	Bridge *mixed.Bridge
	// Backups is nil unless there is a backup location.
	Backups target.Target
	// KeyFile is nil unless encryption is on, and Audit unless there is an audit log.
	KeyFile *keyring.KeyFile
	Audit   *audit.Log
	// Leftovers asks a member for the paths of the data that it keeps and does not use.
	Leftovers func(ctx context.Context, member uint64) ([]string, error)
}

// Server is the gRPC API of one member.
type Server struct {
	budget     *flow.Budget
	tokens     *token.Authority
	transport  *wire.Transport
	dispatcher *dispatch.Dispatcher

	// stop is called when Close begins, and endGrace when it stops waiting for calls.
	stop, endGrace context.CancelFunc
	grace          context.Context
	background     sync.WaitGroup
}

// New returns a server that has yet to be given a listener. It must be closed before its member is.
func New(o Options) (*Server, error) {
	cfg, m := o.Config, o.Member
	budget, err := flow.NewBudget(cfg, m, o.Metrics)
	if err != nil {
		return nil, fmt.Errorf("api: %w", err)
	}
	stopping, stop := context.WithCancel(context.Background())
	s := &Server{budget: budget, stop: stop}
	s.grace, s.endGrace = context.WithCancel(context.Background())
	s.tokens = access.NewTokens(o.TokenMethod, m, rpc.Linearize, o.Logger)
	s.transport = wire.NewTransport(cfg, budget, o.Logger, o.Metrics)
	auditor := &access.Auditor{Log: o.Audit, Member: m, Explain: rpc.Status}
	watches, checks := rpc.NewWatchHub(m, o.Metrics), health.NewServer()
	parts := rpc.Options{
		Config: cfg, Member: m, Logger: o.Logger, Metrics: o.Metrics, Budget: budget, Tokens: s.tokens, Auditor: auditor,
		Watches: watches, Traffic: o.Traffic, Inspect: o.Inspect, KeyFile: o.KeyFile, Leftovers: o.Leftovers, Bridge: o.Bridge,
		Backups: o.Backups, Charts: o.Charts, Describe: o.Describe,
		Debug: o.Debug, Tracer: o.Tracer,
	}
	s.dispatcher = dispatch.New(stopping, parts)
	services := rpc.Services(s.grace, parts)
	services[&grpc_health_v1.Health_ServiceDesc] = checks
	for desc, impl := range services {
		s.dispatcher.Register(s.transport.GRPC, desc, impl)
	}
	registerVersions(o.Metrics)

	s.background.Go(func() { watches.Run(stopping) })
	s.background.Go(func() { auditor.FollowMembership(stopping) })
	s.background.Go(func() { s.transport.EndStalled(stopping) })
	s.background.Go(func() { s.dispatcher.FollowStatus(checks) })
	s.background.Go(s.dispatcher.FollowDispute)
	return s, nil
}

func registerVersions(registry prometheus.Registerer) {
	for _, v := range []struct{ name, help, label, value string }{
		{"etcd_server_version", "the release of etcd whose API is served", "server_version", Version},
		{"etcd_cluster_version", "that release's series", "cluster_version", Version[:strings.LastIndexByte(Version, '.')]},
		{"etcd_server_go_version", "Go's version", "server_go_version", runtime.Version()},
		{"quoin_version", "Quoin's own version", "version", version.String()},
	} {
		promauto.With(registry).NewGauge(prometheus.GaugeOpts{
			Name: v.name, Help: "Always 1. The label is " + v.help + ".", ConstLabels: prometheus.Labels{v.label: v.value},
		}).Set(1)
	}
}

// GRPC returns the server to hand listeners to. TLS must have been ended already.
func (s *Server) GRPC() *grpc.Server { return s.transport.GRPC }

// Open begins a call of a method from within the process, as [wire.Transport.Open] does.
func (s *Server) Open(ctx context.Context, method, host string, cut func()) *wire.Local {
	return s.transport.Open(ctx, s.dispatcher.Handler(method), host, cut)
}

// JSONRequests returns the gateway's budget for the requests that it has not yet passed on.
func (s *Server) JSONRequests() *flow.Gate { return s.budget.JSONRequests }

// Close ends open streams with Unavailable, so that their clients go on elsewhere, and gives other calls a moment to
// finish. No call is running when it returns.
func (s *Server) Close() {
	s.stop()
	s.background.Wait()
	defer time.AfterFunc(closeGrace, s.endGrace).Stop()
	defer s.endGrace()
	s.transport.Stop(s.grace)
	s.tokens.Close()
	s.budget.Close()
}
