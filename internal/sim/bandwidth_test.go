package sim

import (
	"testing"
	"time"

	"github.com/quoinkv/quoin/internal/sim/model"
)

// Eight clients keep four seconds of puts waiting for the links.
func TestScenarioBusyLink(t *testing.T) {
	play(t, 3, func(w *world, leader *process) {
		const lease, perPut = 1, 500 * time.Millisecond
		w.cfg.Latency, w.cfg.DiskLatency = time.Millisecond/5, time.Millisecond/5
		w.runFor(w.cfg.ElectionTimeout)
		w.insist(leader.node, model.Request{Kind: model.Grant, Lease: lease})
		w.runFor(heartbeat) // so that no append is still out of order
		w.cfg.Bandwidth, w.cfg.ValueBytes = 1_200_000, 600_000
		term, done, stopped := leader.status.Term, 0, false
		var put func(n *node)
		put = func(n *node) {
			w.call(n, model.Request{Kind: model.Put, End: 1}, time.Minute, func(*call) {
				if done++; !stopped {
					put(n)
				}
			})
		}
		for i := range 8 {
			put(w.nodes[i%len(w.nodes)])
		}
		within := func(bound time.Duration, n *node, r model.Request) *call {
			return w.call(n, r, bound, func(c *call) {
				if !c.answered || c.reply.Refusal != "" {
					w.failf("within %v, %v got %+v from %v", bound, r, c.reply, n)
				}
			})
		}
		w.runFor(heartbeat)
		for range 30 {
			for _, n := range w.nodes {
				within(heartbeat/2, n, model.Request{Kind: model.Renew, Lease: lease})
				within(heartbeat/2, n, model.Request{Kind: model.Get, Key: 1, End: 2})
			}
			within(2*perPut, pick(w, w.nodes...), model.Request{Kind: model.Delete, Key: 1, End: 2})
			w.runFor(w.between(heartbeat/2, 3*heartbeat/2))
		}
		stopped = true
		if done < 4 || leader.status.Term != term {
			w.failf("%d puts are done, and the term has gone from %d to %d", done, term, leader.status.Term)
		}
		w.runFor(10 * perPut)
	})
}
