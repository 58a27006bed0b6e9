package sim

import (
	"context"
	"hash/maphash"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/sim/model"
	"github.com/quoinkv/quoin/internal/sim/simdisk"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

const (
	// recoveryTimeouts is the bound, in election timeouts, on each step of getting well once faults have stopped.
	recoveryTimeouts = 20
	// fencingBound is how soon a member that diverges in a calm cluster must be found.
	fencingBound = 2 * time.Second
)

func (w *world) recoveryBound() time.Duration { return recoveryTimeouts * w.cfg.ElectionTimeout }

func (w *world) randomScenario() {
	w.startClients()
	w.after(w.around(w.cfg.FaultGap), w.keepStriking)
	w.runFor(w.cfg.Duration)
	if w.chance(6) {
		w.recover()
		w.divergeInCalm(w.anyNode())
	} else if w.chance(6) {
		w.recover()
		w.fillInCalm(w.anyNode())
	}
}

// recover ends all faults, and requires that every member then serves.
func (w *world) recover() {
	w.notef("the faults end")
	if first := w.nodes[0]; !w.calm && w.cfg.OneSmallIndex && w.cfg.IndexLimit > 0 {
		first.crash(simdisk.Stop{}) // for a larger budget
	}
	w.calm, w.clients.stopped, w.operator.repairing = true, true, true
	for _, n := range w.nodes {
		n.makeRoom()
		n.disk.FailSync(0)
		n.disk.StopAtSync(0, simdisk.Stop{})
		if n.start(); n.proc != nil {
			n.proc.diverge = false
			n.proc.resume()
		}
		n.repair()
	}
	w.await("a repair", w.recoveryBound(), func() bool { return !slices.ContainsFunc(w.nodes, (*node).needsRepair) })
	served := map[*node]bool{}
	w.await("every member to serve", w.recoveryBound(), func() bool {
		for _, n := range w.members() {
			if _, asked := served[n]; !asked && n.proc != nil && n.proc.status.Ready && !n.proc.clearCorrupt() {
				served[n] = false
				w.probe(n, func(ok bool) {
					if served[n] = true; !ok {
						delete(served, n)
					}
				})
			}
		}
		return !slices.ContainsFunc(w.members(), func(n *node) bool { return !served[n] })
	})
}

// probe writes and then reads through a member. It deletes, which a full quota allows.
func (w *world) probe(n *node, done func(ok bool)) {
	key := w.rng.IntN(model.Keys)
	w.call(n, model.Request{Kind: model.Delete, Key: key, End: key + 1}, 2*w.cfg.ElectionTimeout, func(write *call) {
		w.call(n, model.Request{Kind: model.Get, End: model.Keys}, 2*w.cfg.ElectionTimeout, func(read *call) {
			done(write.answered && write.reply.Refusal == "" && read.answered)
		})
	})
}

func (w *world) converge() {
	w.await("every member to apply the whole log", w.recoveryBound(), func() bool {
		return !slices.ContainsFunc(w.members(), func(n *node) bool {
			return n.proc == nil || n.proc.status.Applied != w.ledger.lastIndex()
		})
	})
}

func (w *world) awaitVerification() {
	if w.mixed() { // where there is no digest to verify by
		return
	}
	w.await("every copied state to be verified", 3*w.recoveryBound(), func() bool {
		return !slices.ContainsFunc(w.members(), func(n *node) bool { return n.proc == nil || n.proc.storage.Unverified() != 0 })
	})
}

// divergeInCalm requires that a member which diverges in a healthy cluster is found in time, and that the rest serve on.
func (w *world) divergeInCalm(n *node) {
	w.runFor(6 * w.cfg.ElectionTimeout) // for restarts and changes of membership that were under way
	w.converge()
	w.awaitVerification()
	if n.diverge(); n.proc == nil || !n.proc.diverge {
		return
	}
	put := w.call(n, model.Request{Kind: model.Put, End: 1}, w.recoveryBound(), func(*call) {})
	w.await("a put", w.recoveryBound(), func() bool { return put.index != 0 || put.turnedAway })
	if put.voided || put.turnedAway {
		return
	}
	healthy := slices.DeleteFunc(w.voters(), func(other *node) bool { return other == n })
	if len(healthy) == 1 {
		w.await("the CORRUPT alarm", fencingBound+w.cfg.ElectionTimeout, healthy[0].proc.underCorrupt)
		w.reach(NoMajority)
		return
	}
	w.await("the diverged member to be fenced", fencingBound, func() bool { return n.proc.status.Fenced != "" })
	served := false
	w.probe(healthy[0], func(ok bool) { served = ok })
	w.await("the others to serve", w.recoveryBound(), func() bool { return served })
}

// finish checks what can only be judged at the end.
func (w *world) finish() {
	if w.chance(20) {
		longest := time.Duration(ttlOf(model.Leases)) * time.Second
		w.await("abandoned leases to end", longest+w.recoveryBound(), func() bool {
			leader := w.leader()
			return leader != nil && !leader.clearCorrupt() && !slices.Contains(w.ledger.state.Leases[:], true)
		})
	}
	if w.chance(20) {
		w.awaitVerification()
		w.await("replaced states to be deleted", w.recoveryBound(), func() bool {
			return !slices.ContainsFunc(w.running(), func(p *process) bool { return p.statesOnDisk() > 1 })
		})
	}
	if w.cfg.Encrypt && w.chance(30) {
		w.await("re-encrypting and purging to end", 3*w.recoveryBound(), w.keysAtRest)
	}
	w.await("a history", w.recoveryBound(), func() bool { return w.ledger.level < command.HistoryLevel || w.ledger.history != nil })
	w.await("the watches to catch up", w.recoveryBound(), func() bool {
		return !slices.ContainsFunc(w.watchers, func(x *watcher) bool { return !x.caughtUp() })
	})
	w.converge()
	w.awaitSoundLogs()
	w.converge()
	for _, p := range w.running() {
		p.look(func(view *state.View) {
			w.ledger.checkState(p.node, view)
			hash, err := view.Hash(context.Background())
			w.must(err)
			w.ledger.checkHash(p.node, view.Index(), hash)
		})
	}
	for _, p := range w.running() {
		p.crash(w.drawStop())
	}
	if w.chance(10) {
		n := w.anyNode()
		n.maxLevel = command.MaxLevel
		report, err := datadir.Check(context.Background(), n.storageOptions())
		if w.must(err); len(report.Problems) > 0 && !n.logDamaged {
			w.failf("a check finds: %v", report.Problems)
		}
	}
	w.checkLeases()
	w.checkLinearizable()
}

// checkLeases requires that every acknowledged grant and renewal was honoured for its TTL, on the fastest clock.
func (w *world) checkLeases() {
	for _, c := range w.clients.calls {
		r := c.request
		if r.Kind != model.Grant && r.Kind != model.Renew || !c.answered || c.reply.Refusal != "" {
			continue
		}
		promised := c.calledAt + time.Duration(ttlOf(r.Lease))*time.Second*100/time.Duration(100+w.cfg.SkewPercent)
		if !slices.ContainsFunc(w.ledger.leases[r.Lease], func(life leaseLife) bool {
			overlaps := life.proposedAt <= c.returnedAt && (!life.ended || life.endedAt >= c.calledAt)
			return overlaps && (!life.expired || life.endedAt >= promised)
		}) {
			w.failf("a lease ended early: %v, called at %v, promised it until %v; its lives were %+v", r, c.calledAt, promised, w.ledger.leases[r.Lease])
		}
	}
}

// checkLinearizable gives porcupine the calls and their times, and not the log's order. The log only says which of the
// unanswered writes took effect, by when and with what result, which spares a search over all that might have.
func (w *world) checkLinearizable() {
	hashSeed := maphash.MakeSeed() // it only speeds up the search
	var history []porcupine.Operation
	for _, c := range w.clients.calls {
		op := porcupine.Operation{Input: c, Call: int64(c.calledAt), Return: int64(c.returnedAt)}
		if !c.answered {
			op.Return = int64(c.appliedAt)
			w.reachIf(c.index != 0 && c.over, UnknownTookEffect)
		}
		if !c.voided && (c.answered || c.index != 0) {
			history = append(history, op)
		}
	}
	if !porcupine.CheckOperations(porcupine.Model{
		Init: func() any { return model.Initial(w.cfg.Auth) },
		Step: func(before, input, _ any) (bool, any) {
			c := input.(*call)
			after, reply := before.(model.State).Step(c.request)
			return c.answered && reply == c.reply || !c.answered && reply == c.due, after
		},
		Hash: func(s any) uint64 { return maphash.Comparable(hashSeed, s.(model.State)) },
	}, history) {
		w.failf("the history is not linearizable")
	}
}
