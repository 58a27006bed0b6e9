package member

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/leasetime"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// Propose puts a command through the log, and returns its result on this member. It rides through elections. After
// ErrOutcomeUnknown or the context's error, the command may still take effect, once.
func (m *Member) Propose(ctx context.Context, cmd *command.Command) (proto.Message, error) {
	response, _, err := m.ProposeWithin(ctx, cmd, 0)
	return response, err
}

// ProposeWithin is Propose with a timeout, and also says where the time went if the command was applied.
func (m *Member) ProposeWithin(ctx context.Context, cmd *command.Command, timeout time.Duration) (proto.Message, replica.Timing, error) {
	if err := m.checkRoom(ctx, cmd, timeout); err != nil {
		return nil, replica.Timing{}, err
	}
	cmd, err := m.encrypt(ctx, cmd, timeout)
	if err != nil {
		return nil, replica.Timing{}, err
	}
	w := m.waiters.get()
	p := &w.proposal
	if err := p.Load(cmd); err != nil {
		return nil, replica.Timing{}, err
	}
	result, err := w.wait(ctx, m, timeout, func(c *core.Core) { c.Propose(p) }, p.Cancel)
	if err != nil {
		m.metrics.failed.Inc()
		return nil, replica.Timing{}, err
	}
	defer m.waiters.put(w)
	if result.Err != nil && p.Timing.Apply == 0 {
		m.metrics.failed.Inc()
	}
	return result.Response, p.Timing, result.Err
}

// checkRoom refuses a write that apply would refuse for lack of disk or memory. It would still take room in the log.
func (m *Member) checkRoom(ctx context.Context, cmd *command.Command, timeout time.Duration) error {
	lacks := func() bool {
		view := m.View()
		defer view.Release()
		return view.LacksRoomFor(cmd)
	}
	if !lacks() {
		return nil
	}
	if err := m.LinearizeWithin(ctx, timeout); err != nil || !lacks() {
		return err
	}
	m.metrics.failed.Inc()
	return state.ErrNoSpace
}

// encrypt returns a command as it goes into the log. In a cluster that was founded with a key file, it waits for the
// first key.
func (m *Member) encrypt(ctx context.Context, cmd *command.Command, timeout time.Duration) (*command.Command, error) {
	var changed <-chan struct{}
	var expired <-chan time.Time
	for {
		view := m.View()
		encrypted, err := view.Encrypt(cmd, rand.Uint64())
		view.Release()
		if !errors.Is(err, state.ErrNoKeyYet) {
			return encrypted, err
		}
		if changed == nil && timeout > 0 {
			expired = time.After(timeout)
		}
		if changed != nil {
			select {
			case <-changed:
			case <-expired:
				return nil, err
			case <-ctx.Done():
				return nil, err
			case <-m.life.Done():
				return nil, ErrStopped
			}
		}
		changed = m.Changed()
	}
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
	result, err := w.wait(ctx, m, timeout, func(c *core.Core) { c.Read(&w.read) }, w.read.Cancel)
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
	query := &leasetime.Query{ID: id, Renew: renew, Done: func(remaining time.Duration, found bool, err error) {
		done <- answer{remaining, found, err}
	}}
	a, err := await(ctx, m, done, func(c *core.Core) { c.AskLease(query) }, query.Cancel)
	if err != nil {
		return 0, false, err
	}
	return a.remaining, a.found, a.err
}

// MoveLeader hands leadership from this member to another, and returns once that one leads.
func (m *Member) MoveLeader(ctx context.Context, to uint64) error {
	done := make(chan error, 1)
	refusal, err := await(ctx, m, done, func(c *core.Core) { c.HandOver(to, func(err error) { done <- err }) }, func() {})
	if err != nil {
		return err
	}
	return refusal
}

// StepDown prepares for Close: it hands over if this member leads, and keeps it from leading again.
func (m *Member) StepDown(ctx context.Context) error {
	done := make(chan struct{}, 1)
	_, err := await(ctx, m, done, func(c *core.Core) { c.Leave(func() { done <- struct{}{} }) }, func() {})
	return err
}

// ViewCluster calls look with the cluster as this member sees it. It holds up the member, so look must be brief.
func (m *Member) ViewCluster(ctx context.Context, look func(*roster.View)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if !m.do(func(c *core.Core) { look(c.ViewCluster()) }) {
		return ErrStopped
	}
	return nil
}

// SoakLeft returns how long until the cluster's level rises by itself, and false if it is not going to.
func (m *Member) SoakLeft() (left time.Duration, soaking bool) {
	m.do(func(c *core.Core) { left, soaking = c.SoakLeft() })
	return left, soaking
}

// DigestAt returns the running digest after a recent entry, which members that agree have in common.
func (m *Member) DigestAt(index uint64) (digest uint64, found bool) {
	m.do(func(c *core.Core) { digest, found = c.DigestAt(index) })
	return digest, found
}

// Witnessed is core.Core.Witnessed. It needs no leader, and is false once the member has stopped.
func (m *Member) Witnessed(index uint64) (witnessed, disputed bool) {
	m.do(func(c *core.Core) { witnessed, disputed = c.Witnessed(index) })
	return witnessed, disputed
}
