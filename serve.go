package quoin

import (
	"context"

	"github.com/quoinkv/quoin/internal/api"
	"github.com/quoinkv/quoin/internal/api/console"
	"github.com/quoinkv/quoin/internal/api/httpapi"
	"github.com/quoinkv/quoin/internal/inspect"
	"github.com/quoinkv/quoin/internal/inspect/traffic"
)

func (s *Server) serve(ctx context.Context) error {
	options := s.apiOptions()
	inspector := inspect.New(inspect.Options{
		Config: s.cfg, Member: s.node.Member, TLS: s.tls, Traffic: options.Traffic, Backups: s.node.Backups, Metrics: s.metrics, Logger: s.log,
	})
	options.Inspect = newDiskInspector(inspector, s.node.Member, s.files)
	rpc, err := api.New(options)
	if err != nil {
		inspector.Close()
		return err
	}
	web := httpapi.New(httpapi.Options{
		Config: s.cfg, Member: s.node.Member, API: rpc, Gatherer: s.metrics, Logger: s.log, Console: console.Handler(),
	})
	s.onClose(web.Close)
	s.onClose(rpc.Close)
	s.onClose(inspector.Close) // first, since it ends the surveys that calls wait on
	s.probes.Finish(web.Metrics())

	ready, err := s.node.AwaitReady(ctx)
	if err != nil {
		return err
	}
	s.ports.ServeClients(s.tls.Client, rpc.GRPC(), web.Client())
	if ready {
		// Scripts and etcd's own test suite wait for these words.
		s.log.Info("ready to serve client requests", "urls", s.cfg.ListenClientURLs)
	}
	return nil
}

func (s *Server) apiOptions() api.Options {
	return api.Options{
		Member:                 s.node.Member,
		Logger:                 s.log,
		Metrics:                s.metrics,
		ElectionTimeout:        s.cfg.ElectionTimeout,
		MaxRequestBytes:        s.cfg.MaxRequestBytes,
		MaxTxnOps:              s.cfg.MaxTxnOps,
		QuotaBytes:             s.cfg.QuotaBytes,
		MemoryBudget:           s.cfg.MemoryBudget,
		PaceFloods:             s.cfg.PaceFloods,
		ProgressNotifyInterval: s.cfg.WatchProgressNotifyInterval,
		MaxConcurrentStreams:   s.cfg.MaxConcurrentStreams,
		KeepaliveMinTime:       s.cfg.GRPCKeepaliveMinTime,
		KeepaliveInterval:      s.cfg.GRPCKeepaliveInterval,
		KeepaliveTimeout:       s.cfg.GRPCKeepaliveTimeout,
		MaxLearners:            s.cfg.MaxLearners,
		KeyFile:                s.keyFile,
		TokenMethod:            s.tokens,
		BcryptCost:             s.cfg.BcryptCost,
		ClientCertAuth:         s.cfg.ClientTLS.ClientCertAuth,
		Audit:                  s.audit,
		Traffic:                new(traffic.Meter),
		ExtensiveMetrics:       s.cfg.ExtensiveMetrics,
		SlowRequest:            s.cfg.SlowRequest,
	}
}
