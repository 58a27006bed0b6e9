package flow

import (
	"context"
	"errors"
	"time"

	"github.com/quoinkv/quoin/internal/logging/tracing"
)

// slowReadIndex is etcd's threshold.
const slowReadIndex = 500 * time.Millisecond

var epoch = time.Now()

// Now returns the time since the program began. It reads one clock, where time.Now reads two.
func Now() time.Duration { return time.Since(epoch) }

// Stages say where a call's time went.
type Stages struct {
	Queue, Fsync, Quorum, Apply, Read, Send time.Duration
}

// An Account is what one call holds of the budget, and what it has waited for. It belongs to the call's goroutine.
type Account struct {
	// Client names whose fair share the call counts against.
	Client       string
	RequestBytes int
	Spent        Stages
	// Span is nil unless the call is traced.
	Span *tracing.Span

	budget *Budget
	outbox *Outbox
	charge *Charge
}

// Open returns the account of a call whose replies go to outbox. The call must end with DropCharge.
func (b *Budget) Open(client string, outbox *Outbox) Account {
	return Account{Client: client, budget: b, outbox: outbox}
}

// Acquire waits for the client's turn at a gate.
func (a *Account) Acquire(ctx context.Context, gate *Gate, amount int) (Grant, error) {
	if grant, ok := gate.Try(a.Client, amount); ok {
		return grant, nil
	}
	start := Now()
	grant, err := gate.Acquire(ctx, Claim{Client: a.Client, Amount: amount, Bytes: callBytes + a.RequestBytes})
	took := Now() - start
	a.Spent.Queue += took
	a.Span.Finished(tracing.Admission, took)
	return grant, err
}

// Linearize returns once the member's view holds every write that was acknowledged before the call.
func (a *Account) Linearize(ctx context.Context) error {
	b, start := a.budget, Now()
	err := b.member.LinearizeWithin(ctx, b.timeout)
	took := Now() - start
	a.Spent.Quorum += took
	a.Span.Finished(tracing.ReadBarrier, took)
	if took > slowReadIndex {
		b.slowReads.Inc()
	}
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		b.failedReads.Inc()
	}
	return err
}

// CatchUp is Linearize for a call that can go on without a quorum. It waits only if there is a leader.
func (a *Account) CatchUp(ctx context.Context) (caughtUp bool) {
	return a.budget.member.Status().Leader != 0 && a.Linearize(ctx) == nil
}

// Charge returns the memory that has been set aside for the next reply, or nil.
func (a *Account) Charge() *Charge { return a.charge }

// ForceCharge makes the charge as large as a reply that can wait no longer.
func (a *Account) ForceCharge(size int) {
	switch {
	case a.charge != nil:
		a.charge.resize(size)
	case size > tinyReplyBytes:
		gate := a.budget.replies(size)
		a.hold(gate.Force(a.Client, size), nil)
	}
}

// DropCharge leaves the charge to the buffers that count against it.
func (a *Account) DropCharge() {
	if a.charge != nil {
		a.charge.unref()
		a.charge = nil
	}
}

func (a *Account) hold(grant Grant, drained chan struct{}) {
	a.DropCharge()
	a.charge = a.outbox.add(grant, drained)
}
