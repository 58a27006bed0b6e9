package core

import (
	"github.com/quoinkv/quoin/internal/core/policy"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/core/roster"
)

// readiness is a start's way to Status.Ready: a linearizable read, and then the member's name in the state.
type readiness struct {
	publish                  policy.Publish
	reading, caughtUp, ready bool
	// resuming is true from when the member is short of room until it is ready again.
	resuming, wasReady bool
}

func (r *readiness) suspend() {
	r.caughtUp, r.ready, r.resuming, r.wasReady = false, false, true, r.wasReady || r.ready
}

// withholds reports whether a member that has resumed must keep clients out. With no leader to catch up with, its state
// is as good as any other member's.
func (r *readiness) withholds(self *roster.Self) bool {
	return r.resuming && (!r.wasReady || !self.Leaderless())
}

func (r *readiness) step(self *roster.Self, g *gate) {
	switch {
	case r.ready || r.reading || !self.Serves():
	case r.caughtUp:
		// Until a restored cluster has raised its revision, no client may see one.
		awaitsRaise := self.History().GetRaises() && self.State.Cluster().Founding()
		r.ready = r.publish.Done(self.State) && !awaitsRaise
		r.resuming = r.resuming && !r.ready
	default:
		r.reading = true
		g.Read(&replica.Read{Done: func(err error) { r.reading, r.caughtUp = false, err == nil }})
	}
}
