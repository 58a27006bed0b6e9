package sim

import "time"

// maxBacklog stands for the bound on the transport's queues.
const maxBacklog = 10 * time.Second

// drawBandwidth gives some seeds a link that their traffic can fill, and a few the values that a leader holds back.
func (w *world) drawBandwidth(c *config) {
	switch {
	case w.chance(20):
		c.Bandwidth = pick(w, 10_000, 50_000)
	case w.chance(4):
		c.Bandwidth, c.ValueBytes, c.Calls = 1_000_000, 400_000, 20
	}
}

// backlog has the times by which a route's two connections will have sent all that they hold.
type backlog struct {
	urgent, bulk time.Duration
	// arrival is that of the last bulk message.
	arrival time.Duration
}

type backlogs map[route]*backlog

// backlog returns nil if the route has no limit.
func (w *world) backlog(r route) *backlog {
	if w.cfg.Bandwidth == 0 || w.calm {
		return nil
	}
	if w.backlogs == nil {
		w.backlogs = backlogs{}
	}
	if w.backlogs[r] == nil {
		w.backlogs[r] = &backlog{}
	}
	b := w.backlogs[r]
	b.urgent, b.bulk = max(b.urgent, w.now), max(b.bulk, w.now)
	return b
}

func (w *world) timeFor(bytes int) time.Duration {
	return time.Duration(bytes) * time.Second / time.Duration(w.cfg.Bandwidth)
}

// carry is transit for a message of some size. It waits for those of its own class, and while both connections are
// busy, each has half of the link.
func (w *world) carry(r route, bytes int, bulk bool) (time.Duration, bool) {
	delay, arrives := w.transit(r.from, r.to)
	b := w.backlog(r)
	if b == nil || !arrives {
		return delay, arrives
	}
	own, other := &b.urgent, &b.bulk
	if bulk {
		own, other = other, own
	}
	if *own > w.now+maxBacklog {
		return 0, false
	}
	alone := w.timeFor(bytes)
	shared := min(alone, max(*other-*own, 0))
	*own, *other = *own+alone+shared, *other+shared
	if !bulk {
		w.reachIf(b.bulk > b.urgent+heartbeat, PassedBulk)
		return b.urgent - w.now + delay, true
	}
	// Raft would send again whatever had passed another append, and fill the link with that.
	b.arrival = max(b.arrival, b.bulk+delay)
	return b.arrival - w.now, true
}

// share returns how long a snapshot takes on a connection of its own, which slows the bulk beside it.
func (w *world) share(r route, bytes int) time.Duration {
	b := w.backlog(r)
	if b == nil {
		return 0
	}
	alone := w.timeFor(bytes)
	shared := min(alone, b.bulk-w.now)
	b.bulk += shared
	return alone + shared
}
