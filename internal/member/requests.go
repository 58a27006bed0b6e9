package member

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/command"
	"github.com/quoinkv/quoin/internal/duty"
	"github.com/quoinkv/quoin/internal/replica"
	"github.com/quoinkv/quoin/internal/state"
)

// Timing says where a proposal's time went.
type Timing = replica.Timing

// await gives the core a request, and waits for it to send on done. If ctx ends first, it calls cancel.
func await[T any](ctx context.Context, m *Member, done <-chan T, ask func(*duty.Core), cancel func()) (answer T, err error) {
	if err := ctx.Err(); err != nil {
		return answer, err
	}
	if !m.do(ask) {
		return answer, ErrStopped
	}
	select {
	case answer = <-done:
		return answer, nil
	case <-ctx.Done():
		m.do(func(*duty.Core) { cancel() })
		select {
		case answer = <-done:
			return answer, nil
		default:
			return answer, ctx.Err()
		}
	}
}

// Propose puts a command through the log, and returns its result on this member. It rides through elections. After
// ErrOutcomeUnknown or the context's error, the command may still take effect, once.
func (m *Member) Propose(ctx context.Context, cmd *command.Command) (proto.Message, error) {
	response, _, err := m.ProposeTimed(ctx, cmd)
	return response, err
}

// ProposeTimed is Propose, and also says where the time went if the command was applied.
func (m *Member) ProposeTimed(ctx context.Context, cmd *command.Command) (proto.Message, Timing, error) {
	cmd, err := m.seal(ctx, cmd)
	if err != nil {
		return nil, Timing{}, err
	}
	p, err := replica.NewProposal(cmd)
	if err != nil {
		return nil, Timing{}, err
	}
	done := make(chan state.Result, 1)
	p.Done = func(result state.Result) { done <- result }
	result, err := await(ctx, m, done, func(core *duty.Core) { core.Propose(p) }, p.Cancel)
	if err != nil {
		m.metrics.failed.Inc()
		return nil, Timing{}, err
	}
	if result.Err != nil && p.Timing.Apply == 0 {
		m.metrics.failed.Inc()
	}
	return result.Response, p.Timing, result.Err
}

// Linearize returns once View holds every write that was acknowledged before the call.
func (m *Member) Linearize(ctx context.Context) error {
	done := make(chan error, 1)
	read := &replica.Read{Done: func(err error) { done <- err }}
	refusal, err := await(ctx, m, done, func(core *duty.Core) { core.Read(read) }, read.Cancel)
	if err != nil {
		return err
	}
	return refusal
}

// RenewLease keeps a lease alive and returns its TTL in seconds, or zero if it is gone.
func (m *Member) RenewLease(ctx context.Context, id int64) (int64, error) {
	ttl, _, err := m.askLease(ctx, id, true)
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
	query := &duty.LeaseQuery{ID: id, Renew: renew, Done: func(remaining time.Duration, found bool, err error) {
		done <- answer{remaining, found, err}
	}}
	a, err := await(ctx, m, done, func(core *duty.Core) { core.AskLease(query) }, query.Cancel)
	if err != nil {
		return 0, false, err
	}
	return a.remaining, a.found, a.err
}

// MoveLeader hands leadership from this member to another, and returns once that one leads.
func (m *Member) MoveLeader(ctx context.Context, to uint64) error {
	done := make(chan error, 1)
	refusal, err := await(ctx, m, done, func(core *duty.Core) { core.HandOver(to, func(err error) { done <- err }) }, func() {})
	if err != nil {
		return err
	}
	return refusal
}

// StepDown prepares for Close: it hands over if this member leads, and keeps it from leading again.
func (m *Member) StepDown(ctx context.Context) error {
	done := make(chan struct{}, 1)
	_, err := await(ctx, m, done, func(core *duty.Core) { core.Leave(func() { done <- struct{}{} }) }, func() {})
	return err
}

// Outlook calls look with what this member knows of the cluster. It holds up the member, so look must be brief.
func (m *Member) Outlook(ctx context.Context, look func(*duty.Outlook)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if !m.do(func(core *duty.Core) { look(core.Outlook()) }) {
		return ErrStopped
	}
	return nil
}

// DigestAt returns the running digest after a recent entry, which members that agree have in common.
func (m *Member) DigestAt(index uint64) (digest uint64, found bool) {
	m.do(func(core *duty.Core) { digest, found = core.DigestAt(index) })
	return digest, found
}
