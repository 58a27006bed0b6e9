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

// await gives the core a request, and waits for it to send on done. If ctx ends or expired fires first, it calls cancel.
func await[T any](
	ctx context.Context, m *Member, done <-chan T, expired <-chan time.Time, ask func(*core.Core), cancel func(),
) (answer T, err error) {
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
		err = ctx.Err()
	case <-expired:
		err = context.DeadlineExceeded
	}
	m.do(func(*core.Core) { cancel() })
	select {
	case answer = <-done:
		return answer, nil
	default:
		return answer, err
	}
}

// waiter is all that a write or a read needs in order to wait. Those are nearly all calls, so waiters are used again,
// and have a timer where a context with a deadline would do.
type waiter struct {
	proposal replica.Proposal
	read     replica.Read
	readDone func(error)
	done     chan state.Result
	timer    *time.Timer
}

type waiters struct{ idle sync.Pool }

func (ws *waiters) get() *waiter {
	if w, ok := ws.idle.Get().(*waiter); ok {
		return w
	}
	w := &waiter{done: make(chan state.Result, 1), timer: time.NewTimer(time.Hour)}
	w.proposal.Done = func(result state.Result) { w.done <- result }
	w.readDone = func(err error) { w.done <- state.Result{Err: err} }
	return w
}

// put takes back a waiter that was answered. One that was not may still be in the core's queues.
func (ws *waiters) put(w *waiter) {
	if w.proposal.Bytes() <= maxKeptBytes {
		ws.idle.Put(w)
	}
}

// wait is await with a timeout, of which zero means none.
func (w *waiter) wait(ctx context.Context, m *Member, timeout time.Duration, ask func(*core.Core), cancel func()) (state.Result, error) {
	var expired <-chan time.Time
	if timeout > 0 {
		w.timer.Reset(timeout)
		defer w.timer.Stop()
		expired = w.timer.C
	}
	return await(ctx, m, w.done, expired, ask, cancel)
}
