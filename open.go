package quoin

import (
	"context"
	"os"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/quoinkv/quoin/internal/api/access/token"
	"github.com/quoinkv/quoin/internal/api/httpapi"
	"github.com/quoinkv/quoin/internal/boot"
	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/disk/osfs"
	"github.com/quoinkv/quoin/internal/logging"
	"github.com/quoinkv/quoin/internal/logging/audit"
	"github.com/quoinkv/quoin/internal/logging/tracing"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/net/listen"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/internal/net/tlsconf"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/transfer/backup/target"
	"github.com/quoinkv/quoin/internal/transfer/convert"
	"github.com/quoinkv/quoin/internal/transfer/mixed"
)

func (s *Server) openLog(context.Context) error {
	log, err := logging.New(s.cfg, os.Stdout, os.Stderr)
	if err != nil {
		return err
	}
	s.onClose(log.Close)
	s.logs, s.log, s.metrics = log, log.Logger, prometheus.NewRegistry()
	log.Register(s.metrics)
	s.metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return nil
}

// checkSettings reads the settings that name other files and services.
func (s *Server) checkSettings(context.Context) (err error) {
	if s.tokens, err = token.ParseMethod(s.cfg.AuthToken, s.cfg.AuthTokenTTL); err != nil {
		return err
	}
	if s.keyFile, err = keyring.LoadKeyFile(s.cfg.EncryptionKeyFile); err != nil {
		return err
	}
	if s.cfg.BackupURL != "" {
		if s.backupTarget, err = target.Open(s.cfg.BackupURL, os.Getenv); err != nil {
			return err
		}
	}
	if s.tracer, err = tracing.New(s.cfg, s.log, s.metrics); err != nil {
		return err
	}
	s.onClose(s.tracer.Close)
	s.audit, err = audit.Open(audit.Options{Path: s.cfg.AuditLog, Writes: s.cfg.AuditLogWrites, Logger: s.log, Metrics: s.metrics})
	if err == nil {
		s.onClose(s.audit.Close)
	}
	return err
}

// openPorts binds every URL, and serves those that a start needs: the peer port, on which servers with no data yet
// find each other, and the probes.
func (s *Server) openPorts(context.Context) (err error) {
	if s.ports, err = listen.Bind(s.cfg, s.log, s.metrics); err != nil {
		return err
	}
	s.onClose(s.ports.Close)
	s.cfg = s.ports.Config()
	if s.tls, err = tlsconf.New(s.cfg, s.log, s.metrics); err != nil {
		return err
	}
	dialer, files := peerhttp.NewDialer(s.tls.Peer.DialConfig).From(config.DialAddress(s.cfg)), member.StorageOptions(s.cfg, s.log)
	files.State.KeyFile = s.keyFile
	s.files = files
	trash := osfs.NewTrash(files.FS)
	s.onClose(trash.Close)
	s.disk = osfs.NewPatient(trash, s.log)
	files.FS, files.StageFS = s.disk, trash
	s.node, err = boot.New(boot.Options{
		Config: s.cfg, Storage: files, Backups: s.backupTarget, Dialer: dialer, Logger: s.log, Metrics: s.metrics,
		Certifies: s.tls.OnlyPeersHave, Audit: s.audit, Tokens: mixed.Tokens{SimpleTTL: s.tokens.SimpleTTL(), VerifyJWT: s.tokens.VerifyJWT},
	})
	if err != nil {
		return err
	}
	conversion := convert.Options{
		Storage: s.files, Joins: s.node.Join.JoinsOnly(), Keep: s.cfg.ConvertFrom, Alone: s.cfg.ForceNewCluster,
		Rolling: s.cfg.Migrate == config.MigrateRolling, IndexLimit: member.IndexLimit(s.cfg.MemoryBudget), Dialer: dialer,
		Prover: s.node.Prover, Audit: s.audit, Logger: s.log,
	}
	if s.cfg.InitialClusterState == "existing" {
		conversion.Replaced = s.node.Join.Replaced
	}
	s.convert = convert.New(conversion)
	s.node.Peers.Handle(convert.Path, s.convert)
	s.ports.ServePeers(s.tls.Peer, httpapi.RefuseRebinding(s.cfg, s.node.Peers))
	s.probes = httpapi.NewStartup()
	s.onClose(s.probes.Close)
	s.ports.ServeMetrics(s.tls.Client, httpapi.RefuseRebinding(s.cfg, s.probes))
	return nil
}

// startMember runs the member, after converting its data directory if that is etcd's.
func (s *Server) startMember(ctx context.Context) error {
	if err := s.convert.Run(ctx); err != nil {
		return err
	}
	s.undo = append(s.undo, s.node.Close)
	if err := s.node.Start(ctx); err != nil {
		return err
	}
	s.disk.SetWaiting(true)
	s.onClose(s.convert.StartGuard(s.node.Member))
	return s.convert.Serve(s.node.Member)
}
