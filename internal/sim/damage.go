package sim

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/sim/simdisk"
)

const (
	proofPattern   = "*.synced"
	segmentPattern = "????????????????.log" // Pebble's have shorter names
)

func (w *world) drawDamage() simdisk.Damage {
	return pick(w, simdisk.Flip, simdisk.Zero, simdisk.ZeroRest, simdisk.Cut)
}

// damageState damages a table of the member's state, or its manifest. It may then fail to start, so the other voters
// must be a quorum.
func (n *node) damageState() {
	lasting := n.lasting()
	if n.operator.everDiverged || n.operator.everDamaged || len(lasting) < 3 || !slices.Contains(lasting, n) {
		return
	}
	pattern, how := "*.sst", pick(n.world, simdisk.Flip, n.drawDamage())
	if n.chance(15) {
		pattern = "MANIFEST-*"
		n.crashFor(n.outage(), simdisk.Stop{}) // only a start reads it
	}
	// The newest file, since Pebble deletes the older ones in its own time.
	if files := n.disk.Find(pattern); len(files) > 0 && n.disk.Damage(files[len(files)-1], how, n.rng.Uint64()) {
		n.notef("%v's state is damaged: %s %v", n, pattern, how)
		n.damaged, n.operator.everDamaged = true, true
	}
}

// damageLog strikes any member, however many others it has struck, and often just after a kill.
func (n *node) damageLog() {
	// A power cut may have taken the proof of the last syncs, and only a start makes up for that.
	if n.proc == nil || n.operator.everDiverged || n.proofDamaged {
		return
	}
	killed := n.chance(70)
	if killed {
		n.crashFor(n.outage(), simdisk.Stop{})
	}
	if !n.logDamaged && n.chance(8) {
		n.notef("%v's proof is damaged", n)
		n.proofDamaged = n.disk.Damage(n.disk.Find(proofPattern)[0], n.drawDamage(), n.rng.Uint64())
		return
	}
	segments := n.disk.Find(segmentPattern)
	segment := pick(n.world, segments[len(segments)-1], pick(n.world, segments...))
	if killed && n.chance(10) {
		n.notef("%v loses %s", n, segment)
		n.willDamageLog()
		n.disk.Lose(segment)
		return
	}
	n.damageSegment(segment, n.drawDamage())
}

// damageLogs strikes most of the members at once, so that each may be left with a part of the only good copy.
func (n *node) damageLogs() {
	for _, other := range n.nodes {
		if n.chance(75) {
			other.damageLog()
		}
	}
}

func (n *node) willDamageLog() {
	n.disk.WriteBack(n.disk.Find(proofPattern)[0])
	n.logDamaged, n.operator.everLogDamaged = true, true
}

func (n *node) damageSegment(path string, how simdisk.Damage) {
	n.notef("%v's %s is %v", n, path, how)
	n.willDamageLog()
	n.disk.Damage(path, how, n.rng.Uint64())
}

// metDamage reports whether an error comes of the damage that was done to this member.
func (n *node) metDamage(err error) bool {
	_, inLog := errors.AsType[*raftlog.DamageError](err)
	return n.damaged && errors.Is(err, pebblestore.ErrDamaged) || n.logDamaged && inLog
}

// refusedForDamage judges a start that has failed, and reports whether damage explains it.
func (n *node) refusedForDamage(err error) bool {
	if _, lost := errors.AsType[*datadir.LossError](err); lost && n.logDamaged && (n.cfg.Founders == 1 || len(n.ledger.removed) > 0 || n.damaged) {
		n.reach(LoneLossRefused)
		n.refusesToStart = true
		return true
	}
	// What Pebble says of a bad manifest has many forms, but the advice must be the same.
	stopped := n.damaged && strings.Contains(err.Error(), "quoin repair")
	n.reachIf(stopped, DamageStopsStart)
	return stopped
}

// checkRemembers requires that a member which starts has all that it had synced, or knows that it has not.
func (n *node) checkRemembers(s *datadir.Dir) {
	loss, lost := s.Loss()
	if end := endOfLog(s); lost && loss.Last.Before(n.synced) || !lost && end.Before(n.synced) {
		n.failf("%v had synced up to %v, and starts at %v with the loss %+v", n, n.synced, end, loss)
	}
	if lost && !n.logDamaged && !n.damaged {
		n.failf("%v has lost entries, and was not damaged", n)
	}
}

func endOfLog(s *datadir.Dir) raftlog.Position {
	term, _ := s.Raft().Term(s.LastIndex()) // the log has its own last entry
	return raftlog.Position{Index: s.LastIndex(), Term: term}
}

// lacksEntries reports whether the member is known to be without a part of its log.
func (n *node) lacksEntries() bool {
	if n.proc == nil {
		return n.refusesToStart
	}
	_, lost := n.proc.storage.Loss()
	return lost
}

// stoppedSafely is the panic that ends a run in which damage has left no quorum, and no good copy to make one from.
type stoppedSafely struct{}

// excuseOutage ends the run if the cluster is right not to serve. All that it has served is still checked.
func (w *world) excuseOutage() {
	sound := slices.DeleteFunc(w.voters(), func(n *node) bool { return n.lacksEntries() || n.needsRepair() })
	// A member may go by an older list of members, for which it takes other votes.
	changed := w.operator.added > 0 || len(w.ledger.removed) > 0
	if !slices.ContainsFunc(w.nodes, (*node).lacksEntries) || w.leader() != nil || len(sound) > len(w.voters())/2 && !changed {
		return
	}
	for _, p := range w.running() {
		if loss, lost := p.storage.Loss(); lost && !changed && w.haveEntries(p.status.Commit, loss.Last) {
			w.failf("%v has not fetched %s, though each is in some member's log", p, loss.Entries())
		}
	}
	w.checkLeases()
	w.checkLinearizable()
	panic(stoppedSafely{})
}

// haveEntries reports whether the running members, between them, hold the entries past an index that lead to another.
func (w *world) haveEntries(after uint64, last raftlog.Position) bool {
	return slices.ContainsFunc(w.running(), func(p *process) bool {
		previous, entries, found := p.storage.Ancestors(last, after, math.MaxUint64)
		return found && (len(entries) > 0 || w.haveEntries(after, previous))
	})
}

// awaitSoundLogs requires that the damaged files go, once a scrub has found them.
func (w *world) awaitSoundLogs() {
	for _, p := range w.running() {
		if p.logDamaged {
			_ = p.storage.Verify(context.Background()) // what it finds is the log's to deal with
			w.await("damaged segments to be deleted", w.recoveryBound(), func() bool { return p.ended || !p.storage.HasDamagedFiles() })
			p.logDamaged = p.ended
		}
	}
}
