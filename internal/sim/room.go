package sim

import (
	"slices"
	"strings"
	"time"

	"github.com/quoinkv/quoin/internal/sim/model"
	"github.com/quoinkv/quoin/internal/sim/simdisk"
)

// fillDisk has the disk run low, and then out, until somebody makes room.
func (n *node) fillDisk() {
	n.operator.ranLowOnDisk = true
	n.disk.SetRoom(simdisk.Low)
	warning := n.between(0, n.cfg.ElectionTimeout)
	n.after(warning, func() {
		if n.disk.Room() == simdisk.Low {
			n.disk.SetRoom(simdisk.Full)
		}
	})
	n.makeRoomAfter(warning + n.outage())
}

// shrinkDisks leaves one member, or all, so little room that their own writes fill it.
func (n *node) shrinkDisks() {
	all, free, d := n.chance(40), pick(n.world, 2000, 10_000, 40_000), 2*n.outage()
	for _, p := range n.running() {
		if all || p.node == n {
			p.limitDisk(free + n.rng.IntN(free))
			p.makeRoomAfter(d)
		}
	}
}

// limitDisk takes a member that runs.
func (n *node) limitDisk(free int) {
	n.operator.ranLowOnDisk = true
	n.proc.storage.Survey() // which waits for Pebble's deletions
	for _, ballast := range n.disk.Find("BALLAST") {
		n.disk.Lose(ballast) // it was sized for a large disk
	}
	n.disk.Limit(free)
}

func (n *node) makeRoomAfter(d time.Duration) {
	n.after(d, func() {
		if !n.calm { // by when the disk may have been filled on purpose
			n.makeRoom()
		}
	})
}

func (n *node) makeRoom() { n.disk.SetRoom(simdisk.Ample) }

// indexLimit is the same on all members, unless the first has a smaller budget until the operator raises it.
func (n *node) indexLimit() int64 {
	if n.cfg.OneSmallIndex && (n.id != 1 || n.calm) {
		return 0
	}
	return n.cfg.IndexLimit
}

func (p *process) short(why string) {
	if !p.operator.ranLowOnDisk && p.cfg.IndexLimit == 0 {
		p.failf("%v has ample room, and says: %s", p, why)
	}
	p.reachIf(strings.Contains(why, "disk is nearly full"), ShortOfDisk)
	p.reachIf(strings.Contains(why, "index has reached"), ShortOfMemory)
	p.reachIf(strings.Contains(why, "needs a snapshot"), SnapshotTooLarge)
}

// fillInCalm requires that one full disk of three or more stops no write, and that its member comes back by itself.
func (w *world) fillInCalm(n *node) {
	w.runFor(6 * w.cfg.ElectionTimeout) // for restarts and changes of membership that were under way
	w.converge()
	if len(w.voters()) < 3 || !slices.Contains(w.voters(), n) || w.cfg.QuotaBytes > 0 || w.cfg.IndexLimit > 0 {
		return
	}
	w.operator.ranLowOnDisk = true
	n.disk.SetRoom(simdisk.Low)
	others := slices.DeleteFunc(w.voters(), func(other *node) bool { return other == n })
	for range 10 {
		put := w.call(pick(w, others...), model.Request{Kind: model.Put, End: 1}, w.recoveryBound(), func(*call) {})
		w.await("a put beside a full disk", w.recoveryBound(), func() bool { return put.over })
		if put.voided && w.ledger.full {
			w.failf("%v's full disk has a put refused", n)
		}
	}
	w.await("the full member to say so", w.recoveryBound(), func() bool { return n.proc != nil && n.proc.status.Short != "" })
	w.reach(WroteBesideFullDisk)
	w.recover()
}
