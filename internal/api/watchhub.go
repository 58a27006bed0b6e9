package api

import (
	"context"

	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state/watch"
)

// watchHub keeps a watch.Hub up with its member.
type watchHub struct {
	watch.Hub
	member *member.Member
	// created wakes run, which sleeps through applies while there is no watch.
	created nudge
}

func newWatchHub(m *member.Member) *watchHub { return &watchHub{member: m, created: newNudge()} }

func (h *watchHub) run(ctx context.Context) {
	for ctx.Err() == nil {
		var changed <-chan struct{}
		if !h.Idle() {
			changed = h.member.Changed()
			view := h.member.View()
			more := h.Advance(view)
			view.Release()
			if more {
				continue
			}
		}
		select {
		case <-changed:
		case <-h.created:
		case <-ctx.Done():
		}
	}
}

// nudge wakes one goroutine, and never waits for it.
type nudge chan struct{}

func newNudge() nudge { return make(nudge, 1) }

func (n nudge) send() {
	select {
	case n <- struct{}{}:
	default:
	}
}
