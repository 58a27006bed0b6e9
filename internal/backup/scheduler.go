package backup

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state"
)

// Member is what a Scheduler needs of the member that it runs on.
type Member interface {
	Status() member.Status
	StatusChanged() <-chan struct{}
	View() *state.View
	Changed() <-chan struct{}
}

// Options configure a Scheduler.
type Options struct {
	Member Member
	Store  Store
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
	opts        Options
	timeline    timeline
	compactions chan struct{}
	board       *board
}

// NewScheduler returns a Scheduler that has yet to be run.
func NewScheduler(opts Options) (*Scheduler, error) {
	if opts.Interval <= 0 || opts.Retain < 1 || opts.ShipInterval < 0 {
		return nil, errors.New("backups need an interval above zero, and at least one to retain")
	}
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	s := &Scheduler{opts: opts, compactions: make(chan struct{}, 1), board: &board{log: opts.Logger}}
	if opts.Metrics != nil {
		if err := opts.Metrics.Register(s.board); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Status returns how backups stand.
func (s *Scheduler) Status() Status { return s.board.status() }

// Run returns when ctx ends, once it has let go of every view.
func (s *Scheduler) Run(ctx context.Context) {
	var workers sync.WaitGroup
	defer workers.Wait()
	if s.opts.ShipInterval > 0 {
		workers.Go(func() { s.timeline.run(ctx, s.opts.Member, s.compactions) })
	}
	for {
		self, ok := s.await(ctx, leads)
		if !ok {
			return
		}
		termCtx, depose := context.WithCancel(ctx)
		var term sync.WaitGroup
		term.Go(func() { (&reign{Scheduler: s, self: self}).run(termCtx) })
		s.await(ctx, func(now member.Status) bool { return !leads(now) || now.Term != self.Term })
		depose()
		term.Wait()
	}
}

func leads(s member.Status) bool { return s.Leader == s.ID && s.Fenced == "" && s.Halted == "" }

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
