// Package member runs one core.Core: it gives it a clock, a disk and a network, and lets callers wait on it.
//
// The core sits behind one mutex, and whichever goroutine has an input feeds it in and passes the output on. So a
// request crosses no goroutine on its way to a peer or to the log. Nothing blocks under that mutex: sends are
// queued, and the log and the state each have a goroutine of their own.
package member

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/logging/audit"
	"github.com/quoinkv/quoin/internal/net/peer"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// The ways in which a request fails here, beside its context's error and the state machine's refusals.
var (
	ErrStopped        = errors.New("this member has stopped")
	ErrNotLeader      = replica.ErrNotLeader
	ErrOverloaded     = replica.ErrOverloaded
	ErrTooLarge       = replica.ErrTooLarge
	ErrOutcomeUnknown = replica.ErrOutcomeUnknown
	ErrHalted         = replica.ErrHalted
	ErrFenced         = core.ErrFenced
	ErrLevelTooLow    = core.ErrLevelTooLow
	ErrBadTransferee  = core.ErrBadTransferee
	ErrHandoverFailed = core.ErrHandoverFailed
)

// ErrRemoved is why a member stops when the cluster has removed it. Bitnami's entry point looks for its first words.
var ErrRemoved = errors.New("the member has been permanently removed from the cluster; to add it again, start it with an empty data directory")

// Options are a member's settings and parts.
type Options struct {
	// Core needs no Self.Id, Self.Incarnation, Origin, History, Fenced, Store or Logger: the member fills them in.
	Core    core.Config
	Storage *datadir.Dir
	// Damage reports a checksum that failed in the stored state.
	Damage <-chan error

	PeerURLs []string
	// ClusterToken is --initial-cluster-token.
	ClusterToken string
	Dialer       *peer.Dialer
	// Prover may be nil, and so may Locate, which is peer.Handler's.
	Prover *peer.Prover
	Locate func(ctx context.Context, id uint64) []string
	Audit  *audit.Log

	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Member is a running member. Its methods may be called from any goroutine.
type Member struct {
	opts    Options
	id      datadir.Identity
	storage *datadir.Dir
	peers   *peer.Transport
	log     *slog.Logger
	metrics *metrics

	// mu guards the core and the timer that wakes it. core is nil once the member has stopped.
	mu     sync.Mutex
	core   *core.Core
	timer  *time.Timer
	wakeAt time.Time

	// The core has at most one of each out, so sends on these never block.
	appends chan []*raftpb.Message
	applies chan []*raftpb.Entry
	// receiving is held while a snapshot comes in.
	receiving sync.Mutex
	keepFrom  atomic.Uint64
	// introduced stands in for the list of members until there is a state.
	introduced atomic.Pointer[map[uint64][]string]

	refusals refusals
	waiters  waiters
	board    board
	changed  signal

	life    context.Context
	end     context.CancelCauseFunc
	workers sync.WaitGroup
}

// Start runs a member on open storage, which the caller closes after Close.
func Start(opts Options) (*Member, error) {
	m := &Member{
		opts:     opts,
		id:       opts.Storage.Identity(),
		storage:  opts.Storage,
		log:      opts.Logger,
		refusals: refusals{at: map[uint64]time.Time{}},
		appends:  make(chan []*raftpb.Message, 1),
		applies:  make(chan []*raftpb.Entry, 1),
	}
	m.life, m.end = context.WithCancelCause(context.Background())
	m.board.start(m.id, m.log)

	c, err := core.New(m.coreConfig(), time.Now())
	if err != nil {
		return nil, err
	}
	m.metrics = newMetrics(m)
	m.peers = peer.New(peer.Options{
		Self:          m.hello(),
		Handler:       peerHandler{m},
		Dialer:        opts.Dialer,
		Prover:        opts.Prover,
		Timeout:       opts.Core.ElectionTimeout,
		MaxFrameBytes: replica.MaxMessageBytes,
		Logger:        opts.Logger,
		Metrics:       opts.Metrics,
	})
	m.mu.Lock()
	m.core, m.timer = c, time.AfterFunc(time.Hour, m.wake)
	m.mu.Unlock()
	m.wake()

	m.workers.Go(m.appendLoop)
	m.workers.Go(m.applyLoop)
	m.workers.Go(m.pruneLoop)
	m.workers.Go(m.watchLoop)
	m.workers.Go(m.keyringLoop)
	return m, nil
}

func (m *Member) coreConfig() core.Config {
	cfg := m.opts.Core
	cfg.Self.Id, cfg.Self.Incarnation = m.id.MemberID, m.id.Incarnation
	cfg.Origin, cfg.History, cfg.Store, cfg.Logger = RandomID(), m.storage.History(), m.storage, m.log
	if record, fenced := m.storage.Fenced(); fenced {
		cfg.Fenced = &core.Verdict{Index: record.Index, Reason: record.Reason}
	}
	return cfg
}

// Done is closed once the member has stopped, by Close or by itself. Err then says why.
func (m *Member) Done() <-chan struct{} { return m.life.Done() }

// Err returns why the member stopped: ErrStopped after Close, and nil while it runs.
func (m *Member) Err() error { return context.Cause(m.life) }

// Close stops the member and waits for its goroutines.
func (m *Member) Close() {
	m.stop(ErrStopped)
	m.peers.Close()
	m.workers.Wait()
}

// stop silences the member at once. After a failed write in particular, not one more message may leave it.
func (m *Member) stop(cause error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stopLocked(cause)
}

func (m *Member) stopLocked(cause error) {
	if m.core == nil {
		return
	}
	m.timer.Stop()
	// In this order, a core that is too broken to close is stopped all the same.
	core := m.core
	m.core = nil
	defer m.end(cause)
	core.Close(ErrStopped)
}

func (m *Member) fail(doing string, err error) { m.stop(fmt.Errorf("%s: %w", doing, err)) }

// View returns the applied state. The caller must release it.
func (m *Member) View() *state.View { return m.storage.View() }

// History returns the history of the applied state: see datadir.Dir.History.
func (m *Member) History() *command.History { return m.storage.History() }

// Changed returns a channel that is closed when the applied state next changes. Take it before the View.
func (m *Member) Changed() <-chan struct{} { return m.changed.wait() }

// Peers returns the transport, which serves the peer port and carries calls between members.
func (m *Member) Peers() *peer.Transport { return m.peers }

// Storage returns the member's storage.
func (m *Member) Storage() *datadir.Dir { return m.storage }
