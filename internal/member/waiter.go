package member

import (
	"context"
	"sync"
	"time"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/state"
)

// maxKeptBytes is the largest command whose memory serves the next.
const maxKeptBytes = 256 << 10

// await gives the core a request, and waits for it to send on done. If ctx ends first, it calls cancel.
func await[T any](ctx context.Context, m *Member, done <-chan T, ask func(*core.Core), cancel func()) (answer T, err error) {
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
	}
	m.do(func(*core.Core) { cancel() })
	select {
	case answer = <-done:
		return answer, nil
	default:
		return answer, ctx.Err()
	}
}

// waiter is all that a write or a read needs in order to wait. Those are nearly all calls, so waiters are used again.
// To set a timer for each call, and to select on it, would double the cost of a wait. So the timer runs on from one call
// to the next, and only reminds whoever then waits to look at the clock.
type waiter struct {
	proposal replica.Proposal
	read     replica.Read
	readDone func(error)
	// done has room for one answer and one reminder.
	done  chan outcome
	timer *time.Timer
	// remindAt is when the timer fires, or zero once its reminder has been taken.
	remindAt time.Time
}

type outcome struct {
	state.Result
	reminder bool
}

type waiters struct{ idle sync.Pool }

func (ws *waiters) get() *waiter {
	if w, ok := ws.idle.Get().(*waiter); ok {
		return w
	}
	done := make(chan outcome, 2)
	return &waiter{
		proposal: replica.Proposal{Done: func(result state.Result) { done <- outcome{Result: result} }},
		readDone: func(err error) { done <- outcome{Result: state.Result{Err: err}} },
		done:     done,
	}
}

// put takes back a waiter that was answered. One that was not may still be in the core's queues.
func (ws *waiters) put(w *waiter) {
	if w.proposal.Bytes() <= maxKeptBytes {
		ws.idle.Put(w)
	}
}

// wait is await with a timeout, of which zero means none.
func (w *waiter) wait(ctx context.Context, m *Member, timeout time.Duration, ask func(*core.Core), cancel func()) (state.Result, error) {
	if err := ctx.Err(); err != nil {
		return state.Result{}, err
	}
	var deadline time.Time
	if timeout > 0 {
		deadline = time.Now().Add(timeout)
	}
	if !m.do(ask) {
		return state.Result{}, ErrStopped
	}
	result, err := w.receive(ctx, deadline)
	if err == nil {
		return result, nil
	}
	m.do(func(*core.Core) { cancel() })
	for len(w.done) > 0 {
		if o := w.take(<-w.done); !o.reminder {
			return o.Result, nil
		}
	}
	return state.Result{}, err
}

// receive waits for the answer until ctx ends, or until the deadline if that is not zero.
func (w *waiter) receive(ctx context.Context, deadline time.Time) (state.Result, error) {
	for {
		if !deadline.IsZero() {
			w.remindBy(deadline)
		}
		select {
		case o := <-w.done:
			if !w.take(o).reminder {
				return o.Result, nil
			}
			if !deadline.IsZero() && !time.Now().Before(deadline) {
				return state.Result{}, context.DeadlineExceeded
			}
		case <-ctx.Done():
			return state.Result{}, ctx.Err()
		}
	}
}

func (w *waiter) take(o outcome) outcome {
	if o.reminder {
		w.remindAt = time.Time{}
	}
	return o
}

// remindBy sees to it that a reminder comes, at the deadline or earlier.
func (w *waiter) remindBy(deadline time.Time) {
	switch {
	case w.timer == nil:
		done := w.done // the timer must not keep the command's memory
		w.timer, w.remindAt = time.AfterFunc(time.Until(deadline), func() { done <- outcome{reminder: true} }), deadline
	case w.remindAt.IsZero(), deadline.Before(w.remindAt) && w.timer.Stop():
		w.timer.Reset(time.Until(deadline))
		w.remindAt = deadline
	}
}
