package rpc

import (
	"context"

	"github.com/quoinkv/quoin/internal/api/access"
	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/wire"
)

// A Call is one RPC, and the context that its service is given. It belongs to the handler's goroutine.
type Call struct {
	context.Context
	Wire   wire.Stream
	Flow   flow.Account
	Access access.Session
	// ReadsState is set for a method that is refused while the state is disputed.
	ReadsState bool
	// Proposed is set once a command has been proposed in its name.
	Proposed bool
}

type callKey struct{}

// Value implements context.Context.
func (c *Call) Value(key any) any {
	if key == (callKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// callOf returns the call that a service's context belongs to.
func callOf(ctx context.Context) *Call {
	if c, ok := ctx.(*Call); ok {
		return c
	}
	return ctx.Value(callKey{}).(*Call)
}

// Linearize returns once the member's view holds every write that was acknowledged before the call that ctx belongs to.
func Linearize(ctx context.Context) error { return callOf(ctx).Flow.Linearize(ctx) }
