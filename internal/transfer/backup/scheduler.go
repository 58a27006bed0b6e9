package backup

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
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
type Scheduler struct{ env *env }

// env is what the parts of a Scheduler share. It does not change.
type env struct {
	Options
	reporter *reporter
	sharing  *sharingCheck
}

// NewScheduler returns a Scheduler that has yet to be run.
func NewScheduler(opts Options) (*Scheduler, error) {
	if opts.Interval <= 0 || opts.Retain < 1 || opts.ShipInterval < 0 {
		return nil, errors.New("backups need an interval above zero, and at least one to retain")
	}
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	e := &env{Options: opts, reporter: &reporter{log: opts.Logger}, sharing: newSharingCheck(opts.Peers, opts.Store)}
	if opts.Metrics != nil {
		if err := opts.Metrics.Register(e.reporter); err != nil {
			return nil, err
		}
	}
	return &Scheduler{e}, nil
}

// Status returns the state of the backups.
func (s *Scheduler) Status() Status { return s.env.reporter.status() }

// Digests returns the last ones up to a view, for Options.Earlier.
func (s *Scheduler) Digests(view *state.View) Digests { return s.env.Earlier.upTo(view) }

// Run works until ctx ends, then ships what is left, and returns once it has released every view.
func (s *Scheduler) Run(ctx context.Context) {
	m := s.env.Member
	select {
	case <-m.Ready():
	case <-ctx.Done():
	}
	select {
	case <-m.Ready(): // also if ctx has ended, because there may be changes to ship
	default:
		return
	}
	var last *leader
	var ledAt time.Time
	for {
		self, ok := awaitStatus(ctx, m, leads)
		if !ok {
			break
		}
		last = newLeader(s.env, self)
		termCtx, endTerm := context.WithCancel(ctx)
		var running sync.WaitGroup
		running.Go(func() { last.run(termCtx) })
		awaitStatus(ctx, m, func(now member.Status) bool { return !leads(now) || now.Term != self.Term })
		endTerm()
		running.Wait()
		ledAt = time.Now()
	}
	if self := m.Status(); leads(self) && (last == nil || last.term != self.Term) {
		last, ledAt = newLeader(s.env, self), time.Now()
	}
	if last != nil && time.Since(ledAt) < recentlyLed && s.env.ShipInterval > 0 && m.Err() == nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finalWait)
		defer cancel()
		if err := last.finish(ctx); err != nil {
			s.env.Logger.Error("the last changes were not backed up; they are in the data directory, and the next leader ships them", "error", err)
		}
	}
}

func leads(s member.Status) bool { return s.Leader == s.ID && s.Serves() }

// awaitStatus returns the first status that passes a test, or false when ctx ends.
func awaitStatus(ctx context.Context, m Member, test func(member.Status) bool) (member.Status, bool) {
	for ctx.Err() == nil {
		changed := m.StatusChanged()
		if status := m.Status(); test(status) {
			return status, true
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return member.Status{}, false
}
