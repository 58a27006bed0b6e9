package quoin

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/quoinkv/quoin/internal/api/access/token"
	"github.com/quoinkv/quoin/internal/api/httpapi"
	"github.com/quoinkv/quoin/internal/boot"
	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/osfs"
	"github.com/quoinkv/quoin/internal/logging"
	"github.com/quoinkv/quoin/internal/logging/audit"
	"github.com/quoinkv/quoin/internal/logging/tracing"
	"github.com/quoinkv/quoin/internal/net/listen"
	"github.com/quoinkv/quoin/internal/net/tlsconf"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/transfer/backup/target"
	"github.com/quoinkv/quoin/internal/transfer/convert"
)

// ErrRemoved is what a Server stops with when its cluster has removed it.
var ErrRemoved = admission.ErrRemoved

// A shutdown waits this long for another member to take over. After that the others elect one by themselves.
const stepDownTimeout = 500 * time.Millisecond

// Server is a running member.
type Server struct {
	// The parts, in the order in which Start builds them. None changes afterwards.
	cfg          Config
	logs         *logging.Log
	log          *slog.Logger
	metrics      *prometheus.Registry
	tokens       token.Method
	keyFile      *keyring.KeyFile
	backupTarget target.Target
	ports        *listen.Ports
	tls          *tlsconf.Set
	probes       *httpapi.Startup
	files        datadir.Options
	disk         *osfs.Patient
	convert      *convert.Converter
	audit        *audit.Log
	tracer       *tracing.Tracer
	node         *boot.Node

	// undo takes the parts down again, last first.
	undo []func() error

	closing chan struct{}
	once    sync.Once
	done    chan struct{}
	err     error
}

// Start runs a member, and returns once it serves clients. That takes a quorum, so start the members of a cluster
// side by side. ctx bounds the wait, and has no effect once Start has returned.
func Start(ctx context.Context, cfg Config) (*Server, error) {
	cfg, err := config.Resolve(cfg)
	if err != nil {
		return nil, err
	}
	s := &Server{cfg: cfg, closing: make(chan struct{}), done: make(chan struct{})}
	// Whatever can be refused without the data directory comes before it, so that a refusal changes no file.
	for _, step := range []func(context.Context) error{
		s.openLog, s.checkSettings, s.openPorts, s.answerOperators, s.startMember, s.serve,
	} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(err, s.takeDown())
		}
	}
	go s.run()
	return s, nil
}

func (s *Server) onClose(undo func()) {
	s.undo = append(s.undo, func() error { undo(); return nil })
}

func (s *Server) takeDown() (err error) {
	if s.disk != nil {
		s.disk.SetWaiting(false)
	}
	for _, undo := range slices.Backward(s.undo) {
		err = errors.Join(err, undo())
	}
	return err
}

func (s *Server) run() {
	defer close(s.done)
	select {
	case <-s.closing:
		s.log.Info("shutting down")
		ctx, cancel := context.WithTimeout(context.Background(), stepDownTimeout)
		defer cancel()
		if err := s.node.Member.StepDown(ctx); err != nil {
			s.log.Warn("no other member took over in time", "error", err)
		}
	case <-s.node.Member.Done():
		if s.err = s.node.Err(); errors.Is(s.err, ErrRemoved) {
			s.log.Warn("shutting down", "reason", s.err)
		} else {
			s.log.Error("this member has stopped", "error", s.err)
		}
	}
	s.err = errors.Join(s.err, s.takeDown())
}

// ClientURLs returns the URLs on which the member serves clients, with any port 0 replaced by the port in use.
func (s *Server) ClientURLs() []string { return slices.Clone(s.cfg.ListenClientURLs) }

// PeerURLs returns the URLs at which other members reach this one.
func (s *Server) PeerURLs() []string { return slices.Clone(s.cfg.AdvertisePeerURLs) }

// Done is closed once the member has stopped and let go of its ports and files. It stops by itself when its disk
// fails, and when its cluster removes or refuses it. Close then says why.
func (s *Server) Done() <-chan struct{} { return s.done }

// Close hands leadership over, ends open streams so that their clients turn to another member, and stops. It
// returns the reason if the member had stopped by itself, and may be called again.
func (s *Server) Close() error {
	s.once.Do(func() { close(s.closing) })
	<-s.done
	return s.err
}
