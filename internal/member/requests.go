package member

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/state/command"
)

// Timing says where a proposal's time went.
type Timing = replica.Timing

// Propose puts a command through the log, and returns its result on this member. It rides through elections. After
// ErrOutcomeUnknown or the context's error, the command may still take effect, once.
func (m *Member) Propose(ctx context.Context, cmd *command.Command) (proto.Message, error) {
	response, _, err := m.ProposeWithin(ctx, cmd, 0)
	return response, err
}

// ProposeWithin is Propose with a timeout, and also says where the time went if the command was applied.
func (m *Member) ProposeWithin(ctx context.Context, cmd *command.Command, timeout time.Duration) (proto.Message, Timing, error) {
	cmd, err := m.encrypt(ctx, cmd, timeout)
	if err != nil {
		return nil, Timing{}, err
	}
	w := m.waiters.get()
	p := &w.proposal
	if err := p.Load(cmd); err != nil {
		return nil, Timing{}, err
	}
	result, err := w.wait(ctx, m, timeout, func(core *core.Core) { core.Propose(p) }, p.Cancel)
	if err != nil {
		m.metrics.failed.Inc()
		return nil, Timing{}, err
	}
	defer m.waiters.put(w)
	if result.Err != nil && p.Timing.Apply == 0 {
		m.metrics.failed.Inc()
	}
	return result.Response, p.Timing, result.Err
}

// Linearize returns once View holds every write that was acknowledged before the call.
func (m *Member) Linearize(ctx context.Context) error { return m.LinearizeWithin(ctx, 0) }

// LinearizeWithin is Linearize with a timeout.
func (m *Member) LinearizeWithin(ctx context.Context, timeout time.Duration) error {
	if m.current() {
		return ctx.Err()
	}
	w := m.waiters.get()
	w.read = replica.Read{Done: w.readDone}
	result, err := w.wait(ctx, m, timeout, func(core *core.Core) { core.Read(&w.read) }, w.read.Cancel)
	if err != nil {
		return err
	}
	m.waiters.put(w)
	return result.Err
}

func (m *Member) current() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.core != nil && m.core.Current()
}

// RenewLease keeps a lease alive and returns its TTL in seconds, or zero if it is gone.
func (m *Member) RenewLease(ctx context.Context, id int64) (int64, error) {
	ttl, found, err := m.askLease(ctx, id, true)
	if found && err == nil {
		m.metrics.renewed.Inc()
	}
	return int64(ttl / time.Second), err
}

// LeaseTimeLeft returns what the leader's clock has left for a lease, and whether it exists.
func (m *Member) LeaseTimeLeft(ctx context.Context, id int64) (time.Duration, bool, error) {
	return m.askLease(ctx, id, false)
}

func (m *Member) askLease(ctx context.Context, id int64, renew bool) (time.Duration, bool, error) {
	type answer struct {
		remaining time.Duration
		found     bool
		err       error
	}
	done := make(chan answer, 1)
	query := &core.LeaseQuery{ID: id, Renew: renew, Done: func(remaining time.Duration, found bool, err error) {
		done <- answer{remaining, found, err}
	}}
	a, err := await(ctx, m, done, nil, func(core *core.Core) { core.AskLease(query) }, query.Cancel)
	if err != nil {
		return 0, false, err
	}
	return a.remaining, a.found, a.err
}

// MoveLeader hands leadership from this member to another, and returns once that one leads.
func (m *Member) MoveLeader(ctx context.Context, to uint64) error {
	done := make(chan error, 1)
	refusal, err := await(ctx, m, done, nil, func(core *core.Core) { core.HandOver(to, func(err error) { done <- err }) }, func() {})
	if err != nil {
		return err
	}
	return refusal
}

// StepDown prepares for Close: it hands over if this member leads, and keeps it from leading again.
func (m *Member) StepDown(ctx context.Context) error {
	done := make(chan struct{}, 1)
	_, err := await(ctx, m, done, nil, func(core *core.Core) { core.Leave(func() { done <- struct{}{} }) }, func() {})
	return err
}

// Outlook calls look with what this member knows of the cluster. It holds up the member, so look must be brief.
func (m *Member) Outlook(ctx context.Context, look func(*core.Outlook)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if !m.do(func(core *core.Core) { look(core.Outlook()) }) {
		return ErrStopped
	}
	return nil
}

// DigestAt returns the running digest after a recent entry, which members that agree have in common.
func (m *Member) DigestAt(index uint64) (digest uint64, found bool) {
	m.do(func(core *core.Core) { digest, found = core.DigestAt(index) })
	return digest, found
}

// Witnessed is core.Core.Witnessed. It needs no leader, and is false once the member has stopped.
func (m *Member) Witnessed(index uint64) (witnessed, disputed bool) {
	m.do(func(core *core.Core) { witnessed, disputed = core.Witnessed(index) })
	return witnessed, disputed
}
