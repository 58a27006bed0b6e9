package dispatch

import (
	"context"
	"errors"
	"sync"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/rpc"
)

// openCalls are those that may last: streams, and calls that wait for a lock or an election.
type openCalls struct {
	slots *flow.Gate

	mu    sync.Mutex
	calls map[*call]struct{}
}

// openCall is what such a call holds.
type openCall struct {
	slot   flow.Grant
	cancel context.CancelCauseFunc
	// releaseToken, if set, stops keeping the call's token alive.
	releaseToken func()
}

// An ending is why the member has ended a call, as the cause of its context.
type ending struct{ error }

func (o *openCall) end(why error) { o.cancel(ending{why}) }

// add gives the call a context that end can cancel.
func (o *openCalls) add(c *call) error {
	slot, ok := o.slots.Try(c.Flow.Client, 1)
	if !ok {
		return rpc.ErrTooManyStreams
	}
	c.open = &openCall{slot: slot}
	c.Context, c.open.cancel = context.WithCancelCause(c.Context)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.calls[c] = struct{}{}
	return nil
}

// remove forgets any call, and returns why the member ended it, if it did.
func (o *openCalls) remove(c *call) error {
	if c.open == nil {
		return nil
	}
	c.open.cancel(nil)
	c.open.slot.Release()
	if c.open.releaseToken != nil {
		c.open.releaseToken()
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.calls, c)
	why, _ := errors.AsType[ending](context.Cause(c.Context))
	return why.error
}

// end cancels each call for which why gives a reason.
func (o *openCalls) end(why func(*call) error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for c := range o.calls {
		if err := why(c); err != nil {
			c.open.end(err)
		}
	}
}
