package backup

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

const (
	// finalWait bounds the shipping of the last changes at a shutdown.
	finalWait = 5 * time.Second
	// A member that led this recently ships them: a shutdown hands over first, to one that may be stopping too.
	recentlyLed = 10 * time.Second
)

// Member is what a Scheduler needs of the member that it runs on.
type Member interface {
	Status() member.Status
	StatusChanged() <-chan struct{}
	Ready() <-chan struct{}
	Err() error
	View() *state.View
	History() *command.History
	Witnessed(index uint64) (witnessed, disputed bool)
	ViewCluster(context.Context, func(*roster.View)) error
	Linearize(context.Context) error
	Propose(context.Context, *command.Command) (proto.Message, error)
}

// Options configure a Scheduler.
type Options struct {
	Member Member
	// Peers may be nil, and then nobody is asked whether the location is shared.
	Peers Peers
	Store Store
	// Token is --initial-cluster-token.
	Token string
	// Earlier has digests of the member's state from before this start.
	Earlier Digests

	// Interval is the time between full backups, and Retain how many of them are kept.
	Interval time.Duration
	Retain   int
	// ShipInterval is the time between files of changes. Zero means full backups only.
	ShipInterval time.Duration

	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Scheduler backs the cluster up while its member leads. It only reads views, on goroutines of its own, so a slow
// target holds up no request.
type Scheduler struct {
	opts  Options
	board *board
	// apart is set when a leader has asked for a file that this member's location lacks.
	apart atomic.Bool
}

// NewScheduler returns a Scheduler that has yet to be run.
func NewScheduler(opts Options) (*Scheduler, error) {
	if opts.Interval <= 0 || opts.Retain < 1 || opts.ShipInterval < 0 {
		return nil, errors.New("backups need an interval above zero, and at least one to retain")
	}
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	s := &Scheduler{opts: opts, board: &board{log: opts.Logger}}
	if opts.Metrics != nil {
		if err := opts.Metrics.Register(s.board); err != nil {
			return nil, err
		}
	}
	if opts.Peers != nil {
		opts.Peers.Handle(methodHas, s.answerHas)
	}
	return s, nil
}

// Status returns how backups stand.
func (s *Scheduler) Status() Status { return s.board.status() }

// Run works until ctx ends, then ships what is left, and returns once it has let go of every view.
func (s *Scheduler) Run(ctx context.Context) {
	select {
	case <-s.opts.Member.Ready():
	case <-ctx.Done():
		if !closed(s.opts.Member.Ready()) {
			return
		}
	}
	var last *reign
	var ledAt time.Time
	for {
		self, ok := s.await(ctx, leads)
		if !ok {
			break
		}
		last = newReign(s, self)
		termCtx, depose := context.WithCancel(ctx)
		var term sync.WaitGroup
		term.Go(func() { last.run(termCtx) })
		s.await(ctx, func(now member.Status) bool { return !leads(now) || now.Term != self.Term })
		depose()
		term.Wait()
		ledAt = time.Now()
	}
	if self := s.opts.Member.Status(); leads(self) && (last == nil || last.self.Term != self.Term) {
		last, ledAt = newReign(s, self), time.Now()
	}
	if last != nil && time.Since(ledAt) < recentlyLed && s.opts.ShipInterval > 0 && s.opts.Member.Err() == nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finalWait)
		defer cancel()
		if err := last.finish(ctx); err != nil {
			s.opts.Logger.Error("the last changes were not backed up; they are in the data directory, and the next leader ships them", "error", err)
		}
	}
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func leads(s member.Status) bool { return s.Leader == s.ID && s.Serves() }

// await returns the first status that passes a test, or false when ctx ends.
func (s *Scheduler) await(ctx context.Context, test func(member.Status) bool) (member.Status, bool) {
	for ctx.Err() == nil {
		changed := s.opts.Member.StatusChanged()
		if status := s.opts.Member.Status(); test(status) {
			return status, true
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return member.Status{}, false
}

// poll reports whether a test passed within a limit.
func poll(ctx context.Context, limit time.Duration, test func() bool) bool {
	const pause = 20 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for !test() {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return false
		}
	}
	return true
}
