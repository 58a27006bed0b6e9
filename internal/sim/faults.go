package sim

import (
	"slices"
	"time"

	"github.com/quoinkv/quoin/internal/sim/simdisk"
)

// fault is one kind of thing that befalls a cluster. Each ends by itself, or when the run turns calm.
type fault struct {
	name string
	// seedPercent is the share of seeds that have it.
	seedPercent int
	strike      func(*node)
}

func (f fault) String() string { return f.name }

const (
	crashAtSync   = "crash at a sync"
	restart       = "restart"
	divergence    = "divergence"
	changeOfKeys  = "change of keys"
	changeOfQuota = "change of a quota"
)

var faults = []fault{
	{"isolate", 50, func(n *node) { n.isolate(n.outage(), true, true) }},
	{"one-way", 25, func(n *node) { out := n.chance(50); n.isolate(n.outage(), out, !out) }},
	{"split", 25, (*node).split},
	{"pause", 30, func(n *node) { n.pause(n.outage()) }},
	{"crash", 35, func(n *node) { n.crashFor(n.outage(), n.drawStop()) }},
	{crashAtSync, 30, func(n *node) { n.disk.StopAtSync(1+n.rng.IntN(12), n.drawStop()) }},
	{"blackout", 10, (*node).blackout},
	{"failed sync", 15, func(n *node) { n.disk.FailSync(1 + n.rng.IntN(8)) }},
	{"slow disk", 25, func(n *node) { n.slowUntil = n.now + n.outage() }},
	{"full disk", 10, (*node).fillDisk},
	{restart, 15, (*node).restart},
	{"upgrade", 15, (*node).upgradeAll},
	{"hand-over", 20, (*node).handOver},
	{"membership", 20, (*node).changeMembers},
	{"fork", 12, (*node).fork},
	{divergence, 8, (*node).divergeUnseen},
	{"damaged state", 12, (*node).damageState},
	{"damaged log", 20, (*node).damageLog},
	{"damaged logs", 8, (*node).damageLogs},
	{"small disk", 12, (*node).shrinkDisks},
	{changeOfQuota, 30, (*node).changeQuota},
}

func (w *world) outage() time.Duration {
	return w.between(0, pick[time.Duration](w, 1, 3, 6)*w.cfg.ElectionTimeout)
}

func (w *world) keepStriking() {
	if w.strike(); !w.calm {
		w.after(w.around(w.cfg.FaultGap), w.keepStriking)
	}
}

// strike lets one fault loose, on the leader about as often as on all the others.
func (w *world) strike() {
	if w.calm || len(w.cfg.Faults) == 0 {
		return
	}
	f, n := pick(w, w.cfg.Faults...), w.anyNode()
	if leader := w.leader(); leader != nil && w.chance(40) {
		n = leader.node
	}
	w.notef("fault: %v, on %v", f, n)
	f.strike(n)
}

// hasFault reports whether a kind of fault may strike now.
func (w *world) hasFault(name string) bool {
	return !w.calm && slices.ContainsFunc(w.cfg.Faults, func(f fault) bool { return f.name == name })
}

// mayCrashWithin aims a crash at work that is about to begin, which a crash at a random time would seldom hit.
func (n *node) mayCrashWithin(syncs int) {
	if n.hasFault(crashAtSync) && n.chance(25) {
		n.disk.StopAtSync(1+n.rng.IntN(syncs), n.drawStop())
	}
}

func (w *world) cut(d time.Duration, routes ...route) {
	w.notef("cut for %v: %v", d, routes)
	for _, r := range routes {
		w.cuts[r]++
	}
	w.after(d, func() {
		w.notef("healed: %v", routes)
		for _, r := range routes {
			w.cuts[r]--
		}
	})
}

func (n *node) isolate(d time.Duration, outbound, inbound bool) {
	var routes []route
	for _, other := range n.nodes {
		if other != n && outbound {
			routes = append(routes, route{n.id, other.id})
		}
		if other != n && inbound {
			routes = append(routes, route{other.id, n.id})
		}
	}
	n.cut(d, routes...)
}

// split parts two sides, and may leave members that reach both.
func (n *node) split() {
	side := make([]int, len(n.nodes))
	for i := range side {
		side[i] = pick(n.world, -1, -1, 0, 1, 1)
	}
	var routes []route
	for i, a := range n.nodes {
		for j, b := range n.nodes {
			if side[i]*side[j] < 0 {
				routes = append(routes, route{a.id, b.id})
			}
		}
	}
	n.cut(n.outage(), routes...)
}

// divergeUnseen often has another member cut off meanwhile, which then cannot break the tie, and may need a snapshot.
func (n *node) divergeUnseen() {
	first := !n.operator.everDiverged
	n.diverge()
	if other := n.anyNode(); first && n.operator.everDiverged && other != n {
		other.isolate(n.outage(), true, true)
	}
}

func (n *node) pause(d time.Duration) {
	if p := n.proc; p != nil {
		p.paused = true
		n.after(d, p.resume)
	}
}

func (n *node) crashFor(d time.Duration, stop simdisk.Stop) {
	n.crash(stop)
	n.mayCrashWithin(10)
	n.after(d, n.start)
}

// blackout cuts the power of the whole cluster.
func (n *node) blackout() {
	for _, other := range n.nodes {
		stop := n.drawStop()
		stop.PowerCut = true
		other.crashFor(n.between(0, n.cfg.ElectionTimeout), stop)
	}
}
