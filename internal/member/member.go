// Package member runs one core.Core: it gives it goroutines, a clock and a network, and lets callers wait on it. It
// decides nothing.
//
// The core sits behind one mutex, and whichever goroutine has an input feeds it in and passes the output on. So a
// request crosses no goroutine on its way to a peer or to the log. Nothing blocks under that mutex: sends are
// queued, and the log and the state each have a goroutine of their own.
package member

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/core/task"
	"github.com/quoinkv/quoin/internal/logging/audit"
	"github.com/quoinkv/quoin/internal/net/peer"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// ErrStopped ends the requests of a member that has stopped.
var ErrStopped = errors.New("this member has stopped")

// Options are a member's settings and parts.
type Options struct {
	// Config must be resolved.
	Config config.Config
	Dir    *datadir.Dir
	// Committed is as in core.Config.
	Committed uint64
	// Damage reports a checksum that failed in the stored state.
	Damage <-chan error

	Dialer *peerhttp.Dialer
	// Prover may be nil, and so may Locate, which is peer.Handler's.
	Prover *peer.Prover
	Locate func(ctx context.Context, id uint64) []string
	Audit  *audit.Log
	// Bridge is nil unless the cluster is at level 0.
	Bridge Bridge

	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Member is a running member. Its methods may be called from any goroutine.
type Member struct {
	opts    Options
	dir     *datadir.Dir
	peers   *peer.Transport
	judge   *admission.Judge
	metrics *metrics

	// mu guards the core and the timer that wakes it. core is nil once the member has stopped.
	mu     sync.Mutex
	core   *core.Core
	timer  *time.Timer
	wakeAt time.Time
	// links has each peer's state on both transports, while there is a bridge.
	links map[uint64]links

	// Sends on the lanes never block: see task.MaxQueued.
	lanes [task.Background]chan task.Task
	// introduced stands in for the list of members until there is a state.
	introduced atomic.Pointer[map[uint64][]string]

	waiters waiters
	board   board
	changed signal

	life    context.Context
	end     context.CancelCauseFunc
	workers sync.WaitGroup
}

// Start runs a member on an open data directory, which the caller closes after Close.
func Start(opts Options) (*Member, error) {
	cfg := opts.Config
	c, err := core.New(opts.coreConfig(), time.Now())
	if err != nil {
		return nil, err
	}
	m := &Member{opts: opts, dir: opts.Dir, judge: &admission.Judge{
		Dir: opts.Dir, Name: cfg.Name, ClusterToken: cfg.InitialClusterToken, PeerURLs: cfg.AdvertisePeerURLs,
		MaxLevel: MaxLevel(cfg), ElectionTimeout: cfg.ElectionTimeout,
	}}
	m.links = map[uint64]links{}
	m.life, m.end = context.WithCancelCause(context.Background())
	m.board.start(m.dir.Identity(), opts.Logger)
	m.metrics = newMetrics(m)
	m.peers = peer.New(peer.Options{
		Self:          m.judge.Hello(0),
		Handler:       peerHandler{m},
		Dialer:        opts.Dialer,
		Prover:        opts.Prover,
		Timeout:       cfg.ElectionTimeout,
		MaxFrameBytes: replica.MaxMessageBytes,
		Shared:        opts.Bridge != nil,
		Logger:        opts.Logger,
		Metrics:       opts.Metrics,
	})
	for lane := range m.lanes {
		m.lanes[lane] = make(chan task.Task, task.MaxQueued)
		m.workers.Go(func() { m.runLane(m.lanes[lane]) })
	}
	m.mu.Lock()
	m.core, m.timer = c, time.AfterFunc(time.Hour, m.wake)
	m.mu.Unlock()
	if opts.Bridge != nil {
		opts.Bridge.Attach(Bridged{m})
	}
	m.wake()
	m.workers.Go(m.followPeers)
	return m, nil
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

// stop silences the member at once, unless cause is nil.
func (m *Member) stop(cause error) {
	if cause == nil {
		return
	}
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
	c := m.core
	m.core = nil
	defer m.end(cause)
	c.Close(ErrStopped)
}

// View returns the applied state. The caller must release it.
func (m *Member) View() *state.View { return m.dir.View() }

// History returns the history of the applied state: see datadir.Dir.History.
func (m *Member) History() *command.History { return m.dir.History() }

// Changed returns a channel that is closed when the applied state next changes. Take it before the View.
func (m *Member) Changed() <-chan struct{} { return m.changed.wait() }

// Peers returns the transport, which serves the peer port and carries calls between members.
func (m *Member) Peers() *peer.Transport { return m.peers }

// Dir returns the member's data directory.
func (m *Member) Dir() *datadir.Dir { return m.dir }
