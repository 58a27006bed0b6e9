package quoin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/quoinkv/quoin/internal/audit"
	"github.com/quoinkv/quoin/internal/backup/target"
	"github.com/quoinkv/quoin/internal/command"
	"github.com/quoinkv/quoin/internal/convert"
	"github.com/quoinkv/quoin/internal/join"
	"github.com/quoinkv/quoin/internal/listen"
	"github.com/quoinkv/quoin/internal/logging"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/peer"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/storage"
	"github.com/quoinkv/quoin/internal/tlsconf"
	"github.com/quoinkv/quoin/internal/token"
)

func (s *Server) openLog(context.Context) error {
	log, err := logging.New(s.cfg, os.Stdout, os.Stderr)
	if err != nil {
		return err
	}
	s.onClose(log.Close)
	s.log, s.metrics = log.Logger, prometheus.NewRegistry()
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
	s.audit, err = audit.Open(audit.Options{Path: s.cfg.AuditLog, Writes: s.cfg.AuditLogWrites, Logger: s.log, Metrics: s.metrics})
	if err == nil {
		s.onClose(s.audit.Close)
	}
	return err
}

// openPorts binds every URL, and serves the peer port, on which servers with no data yet find each other.
func (s *Server) openPorts(context.Context) (err error) {
	if s.ports, err = listen.Bind(s.cfg, s.log, s.metrics); err != nil {
		return err
	}
	s.onClose(s.ports.Close)
	s.cfg = s.ports.Config()
	if s.tls, err = tlsconf.New(s.cfg, s.log, s.metrics); err != nil {
		return err
	}
	s.dialer = peer.NewDialer(s.tls.Peer.DialConfig)
	s.join, err = join.New(join.Options{
		Config:   s.cfg,
		MinLevel: command.MinLevel,
		MaxLevel: member.MaxLevel(s.cfg),
		KeyFile:  s.keyFile,
		FS:       vfs.Default,
		Dialer:   s.dialer,
		Logger:   s.log,
	})
	if err != nil {
		return err
	}
	s.convert = convert.New(convert.Options{
		Storage: member.StorageOptions(s.cfg, s.log),
		WALDir:  s.cfg.WALDir,
		Keep:    s.cfg.ConvertFrom,
		Alone:   s.cfg.ForceNewCluster,
		Client:  s.dialer.HTTPClient(),
		Logger:  s.log,
	})
	s.peerMux = http.NewServeMux()
	s.peerMux.Handle(convert.Path, s.convert)
	s.peerMux.Handle(join.Path, s.join)
	s.peerMux.HandleFunc("/quoin/", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "this member is starting", http.StatusServiceUnavailable)
	})
	s.ports.ServePeers(s.tls.Peer, s.peerMux)
	return nil
}

// openData opens the data directory, after converting it from etcd's, or making it if there is none.
func (s *Server) openData(ctx context.Context) error {
	if err := s.convert.Run(ctx); err != nil {
		return err
	}
	s.damage = make(chan error, 1)
	opts := member.StorageOptions(s.cfg, s.log)
	trash := member.NewTrash(opts.FS)
	s.onClose(trash.Close)
	opts.FS, opts.State.KeyFile = trash, s.keyFile
	opts.Store.OnDamage = func(err error) {
		select {
		case s.damage <- err:
		default: // one report fences the member
		}
	}
	exists, err := storage.Exists(opts)
	switch {
	case err != nil:
	case !exists:
		err = s.createData(ctx, opts)
	case s.cfg.ForceNewCluster:
		s.log.Warn("dropping every other member, as --force-new-cluster asks; leave that flag out at the next start")
		err = storage.ForceNewCluster(opts)
	}
	if err != nil {
		return err
	}
	if s.storage, err = storage.Open(opts); err != nil {
		return withRemedy(err)
	}
	s.undo = append(s.undo, s.closeData)
	return s.join.Settle()
}

func withRemedy(err error) error {
	if errors.Is(err, storage.ErrDamaged) {
		return fmt.Errorf("%w; `quoin check` lists the damage", err)
	}
	return err
}

func (s *Server) createData(ctx context.Context, opts storage.Options) error {
	plan, err := s.join.Form(ctx)
	if err != nil {
		return err
	}
	if plan.Founders == nil {
		return storage.Create(opts, plan.Identity, nil)
	}
	return storage.Create(opts, plan.Identity, func(b *state.Builder) error {
		b.SetMembers(plan.Founders)
		return nil
	})
}

// closeData writes nothing more after a member has failed: its disk may be the cause.
func (s *Server) closeData() error {
	if s.member != nil && !errors.Is(s.member.Err(), member.ErrStopped) {
		return s.storage.Abandon()
	}
	return s.storage.Close()
}
