// Package rpc is the services: etcd's, and Quoin's own. Each has a file, and holds only what it uses.
//
// A service is given a [Call] that has been admitted already. It waits only through the call's account and the member,
// and returns this module's own errors. One table turns those into etcd's codes and texts, which have no other home.
package rpc

import (
	"context"
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/quoinkv/quoin/internal/api/access"
	"github.com/quoinkv/quoin/internal/api/access/token"
	"github.com/quoinkv/quoin/internal/api/consolepb"
	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/api/recipe"
	"github.com/quoinkv/quoin/internal/api/wire"
	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/inspect/charts"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/inspect/objects"
	"github.com/quoinkv/quoin/internal/inspect/traffic"
	"github.com/quoinkv/quoin/internal/logging/tracing"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/backup/target"
	"github.com/quoinkv/quoin/internal/transfer/mixed"
	"github.com/quoinkv/quoin/internal/transfer/timeline/timelinepb"
)

const (
	// Version is the release of etcd whose API is served.
	Version = "3.7.4"
	// StorageVersion is what that release reports for its storage and its cluster.
	StorageVersion = "3.7.0"
)

// Options are what the services, and the dispatcher before them, are made of.
type Options struct {
	Config   config.Config
	Member   *member.Member
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
	Budget   *flow.Budget
	Tokens   *token.Authority
	Auditor  *access.Auditor
	Watches  *WatchHub
	Traffic  *traffic.Meter
	Inspect  inspectpb.InspectServer
	Charts   *charts.Recorder
	Describe objects.Describer
	Debug    quoinpb.DebugServer
	// Tracer is nil unless tracing is on.
	Tracer *tracing.Tracer
	// Bridge is nil unless the cluster was at level 0 at this start.
	Bridge *mixed.Bridge
	// KeyFile is nil unless encryption is on.
	KeyFile *keyring.KeyFile
	// Backups is nil unless there is a backup location.
	Backups target.Target
	// Leftovers asks a member for the paths of the data that it keeps and does not use.
	Leftovers func(ctx context.Context, member uint64) ([]string, error)
}

// Services returns each service with what serves it. Work that outlasts its caller ends with life.
func Services(life context.Context, o Options) map[*grpc.ServiceDesc]any {
	cfg := o.Config
	store := store{o.Member, flow.Timeout(cfg), o.Bridge}
	kv := kvService{store: store, maxTxnOps: cfg.MaxTxnOps, maxPartBytes: cfg.MaxRequestBytes, wholeBytes: flow.WholeBytes(cfg)}
	leases := leaseService{store: store, wholeBytes: flow.WholeBytes(cfg), minTTL: cfg.MinLeaseTTL()}
	exporter := exporter{store: store, turns: o.Budget.Exports, log: o.Logger}
	recipes := &recipe.Service{Client: recipeClient{kv, leases, o.Watches}, Life: life, Timeout: store.timeout}
	past := timelineService{store: store, backups: backup.Store{Target: o.Backups, Key: backup.KeyOf(o.KeyFile)}, dataDir: cfg.DataDir, turns: o.Budget.Timelines}
	return map[*grpc.ServiceDesc]any{
		kv.describe():             nil,
		describeLock(recipes):     nil,
		describeElection(recipes): nil,
		leases.describe():         leases,
		&pb.Watch_ServiceDesc: &watchService{
			store: store, hub: o.Watches, auditor: o.Auditor, traffic: o.Traffic,
			progressInterval: max(cfg.WatchProgressNotifyInterval, minProgressInterval), maxMessageBytes: wire.MaxMessageBytes(cfg),
			wholeBytes: flow.WholeBytes(cfg), wholeLineBytes: int(cfg.MemoryBudget / 8),
		},
		&pb.Maintenance_ServiceDesc:      &maintenanceService{exporter: exporter, quotaBytes: cfg.QuotaBytes, etcdQuotaBytes: cfg.EtcdQuotaBytes(), hashTurns: o.Budget.Hashes},
		&pb.Auth_ServiceDesc:             authService{store: store, tokens: o.Tokens, passwords: access.NewPasswords(cfg.BcryptCost, o.Budget.Logins)},
		&pb.Cluster_ServiceDesc:          clusterService{store: store, maxLearners: cfg.MaxLearners, log: o.Logger},
		&quoinpb.Session_ServiceDesc:     sessionService{store: store, tokens: o.Tokens},
		&quoinpb.Upgrade_ServiceDesc:     upgradeService{store: store},
		&quoinpb.Backup_ServiceDesc:      backupService{exporter: exporter, keyFile: o.KeyFile},
		&quoinpb.Keyring_ServiceDesc:     keyringService{store: store, leftovers: o.Leftovers},
		&quoinpb.Quota_ServiceDesc:       quotaService{store: store},
		&inspectpb.Inspect_ServiceDesc:   inspectService{o.Inspect, store},
		&quoinpb.Debug_ServiceDesc:       debugService{o.Debug, store},
		&timelinepb.Timeline_ServiceDesc: past,
		&consolepb.Console_ServiceDesc: consoleService{
			past: past, kv: recipeClient{kv: kv}, auditor: o.Auditor, describe: o.Describe, charts: o.Charts, backupURL: cfg.BackupURL,
			maxRequestBytes: cfg.MaxRequestBytes, edits: o.Budget.Edits,
		},
	}
}

// anyReply is a proto.Message, a *wire.Message or a *wire.Long.
type anyReply any

// unary describes a method that generated code does not. Its reply is any of anyReply's types.
func unary[Request, Reply any](name string, handle func(context.Context, *Request) (Reply, error)) grpc.MethodDesc {
	return grpc.MethodDesc{
		MethodName: name,
		Handler: func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			request := new(Request)
			if err := decode(request); err != nil {
				return nil, err
			}
			return handle(ctx, request)
		},
	}
}

// streaming describes a method with one request and many replies.
func streaming[Request any](name string, handle func(*Call, *Request) error) grpc.StreamDesc {
	return grpc.StreamDesc{
		StreamName:    name,
		ServerStreams: true,
		Handler: func(_ any, stream grpc.ServerStream) error {
			request := new(Request)
			if err := stream.RecvMsg(request); err != nil {
				return err
			}
			return handle(callOf(stream.Context()), request)
		},
	}
}
