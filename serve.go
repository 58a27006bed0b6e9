package quoin

import (
	"context"
	"fmt"
	"sync"

	"github.com/quoinkv/quoin/internal/api"
	"github.com/quoinkv/quoin/internal/api/httpapi"
	"github.com/quoinkv/quoin/internal/backup"
	"github.com/quoinkv/quoin/internal/console"
	"github.com/quoinkv/quoin/internal/duty"
	"github.com/quoinkv/quoin/internal/inspect"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/peer"
	"github.com/quoinkv/quoin/internal/repair"
	"github.com/quoinkv/quoin/internal/traffic"
	"github.com/quoinkv/quoin/internal/version"
)

func (s *Server) startMember(context.Context) (err error) {
	core := member.CoreConfig(s.cfg)
	s.levels = duty.NewLevels(s.cfg.UpgradeSoak)
	core.Duties = append(core.Duties, s.levels)
	s.member, err = member.Start(member.Options{
		Core:     core,
		Storage:  s.storage,
		Damage:   s.damage,
		PeerURLs: s.cfg.AdvertisePeerURLs,
		Dialer:   s.dialer,
		Logger:   s.log,
		Metrics:  s.metrics,
	})
	if err != nil {
		return err
	}
	s.onClose(s.member.Close)
	s.peerMux.Handle(peer.Path, s.member.Peers())
	s.peerMux.Handle(repair.Path, repair.NewSource(s.member, s.log))
	s.join.Serve(s.member)
	s.runUntilClose(func(ctx context.Context) { s.join.Guide(ctx, s.member) })

	id := s.storage.Identity()
	s.log.Info("member started", "name", s.cfg.Name, "version", version.String(), "data_dir", s.cfg.DataDir,
		"member", fmt.Sprintf("%x", id.MemberID), "cluster", fmt.Sprintf("%x", id.ClusterID), "applied", s.member.Status().Applied)
	return nil
}

func (s *Server) startBackups(context.Context) (err error) {
	if s.backupTarget == nil {
		return nil
	}
	s.backups, err = backup.NewScheduler(backup.Options{
		Member:       s.member,
		Store:        backup.Store{Target: s.backupTarget, Key: backup.KeyOf(s.keyFile)},
		Interval:     s.cfg.BackupInterval,
		Retain:       s.cfg.BackupRetain,
		ShipInterval: s.cfg.BackupShipInterval,
		Logger:       s.log,
		Metrics:      s.metrics,
	})
	if err != nil {
		return err
	}
	s.runUntilClose(s.backups.Run)
	return nil
}

func (s *Server) runUntilClose(run func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	s.onClose(func() { cancel(); running.Wait() })
}

func (s *Server) serve(ctx context.Context) error {
	options := s.apiOptions()
	inspector := inspect.New(inspect.Options{
		Config: s.cfg, Member: s.member, TLS: s.tls, Traffic: options.Traffic, Backups: s.backups, Metrics: s.metrics, Logger: s.log,
	})
	options.Inspect = inspector
	rpc, err := api.New(options)
	if err != nil {
		inspector.Close()
		return err
	}
	web := httpapi.New(httpapi.Options{
		Config: s.cfg, Member: s.member, API: rpc, Gatherer: s.metrics, Logger: s.log, Console: console.Handler(),
	})
	s.onClose(web.Close)
	s.onClose(rpc.Close)
	s.onClose(inspector.Close) // first, since it ends the surveys that calls wait on
	s.ports.ServeMetrics(s.tls.Client, web.Metrics())

	ready, err := s.awaitReady(ctx)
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
		Member:                 s.member,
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
		Levels:                 s.levels,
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

// awaitReady waits for a quorum. A fenced or halted member is never ready, but opens its client port to say why.
func (s *Server) awaitReady(ctx context.Context) (ready bool, err error) {
	for {
		changed := s.member.StatusChanged()
		if status := s.member.Status(); status.Fenced != "" || status.Halted != "" {
			return false, nil
		}
		select {
		case <-s.member.Ready():
			return true, nil
		case <-s.member.Done():
			return false, s.member.Err()
		case <-ctx.Done():
			return false, ctx.Err()
		case <-changed:
		}
	}
}
