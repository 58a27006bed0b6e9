package sim

import (
	"cmp"
	"slices"
	"strings"
	"testing"
	"testing/cryptotest"
	"time"

	"github.com/quoinkv/quoin/internal/sim/model"
	"github.com/quoinkv/quoin/internal/sim/simdisk"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// A seed stands for another run after any change to the code. So what a seed has found is kept here as a script, and
// the seed only fills in timing and sizes. Every check of a random run applies.

const seedsPerScenario = 8

var powerCut = simdisk.Stop{PowerCut: true}

// play runs a script on a healthy cluster with no faults but the script's own.
func play(t *testing.T, founders int, script func(w *world, leader *process)) {
	seeds := cmp.Or(*seedCount, seedsPerScenario)
	if testing.Short() {
		seeds = 1
	}
	for seed := range seeds {
		t.Log("seed", seed)
		cryptotest.SetGlobalRandom(t, seed)
		w := newWorld(seed, traceOutput())
		w.runScript(t, founders, func() {
			w.recover()
			w.calm, w.operator.repairing = false, false
			w.until("a leader", func() bool { return w.leader() != nil && w.leader().status.Leading })
			script(w, w.leader())
		})
	}
}

func (w *world) runScript(t *testing.T, founders int, script func()) {
	c := &w.cfg
	c.Founders, c.Faults, c.LossPercent, c.LatePercent = founders, nil, 0, 0
	c.Strict, c.QuotaBytes, c.IndexLimit, c.KeepHistory, c.KeepRevisions, c.RemoveDeadAfter = false, 0, 0, 0, 0, 0
	c.Encrypt, c.FoundingLevel = false, command.MaxLevel
	c.SnapshotCount, c.CatchupEntries = 5, 1
	c.Bandwidth, c.ValueBytes = 0, min(c.ValueBytes, 600)
	if result := w.run(script); result.Failure != nil {
		t.Fatalf("the last events:\n%s\nfailed: %v", strings.Join(result.Tail, "\n"), result.Failure)
	}
	if w.reached[HealthyStateLost] > 0 {
		t.Fatalf("the script was cut short: %s", HealthyStateLost)
	}
}

// until returns right after the event that makes a condition hold.
func (w *world) until(what string, holds func() bool) {
	for deadline := w.now + w.recoveryBound(); !holds(); {
		if w.now > deadline {
			w.failf("the script never got to %s", what)
		}
		w.step()
	}
}

// write puts a key through a member, until that is acknowledged.
func (w *world) write(n *node, key int) {
	w.insist(n, model.Request{Kind: model.Put, Key: key, End: key + 1})
}

// insist sends a request to a member, until that is answered.
func (w *world) insist(n *node, r model.Request) model.Reply {
	for range recoveryTimeouts {
		c := w.call(n, r, w.cfg.ElectionTimeout, func(*call) {})
		if w.until("a reply", func() bool { return c.over }); c.answered {
			return c.reply
		}
		w.runFor(w.cfg.ElectionTimeout / 2)
	}
	w.failf("%v does not answer %v", n, r)
	return model.Reply{}
}

// flood keeps entries in flight through a member for a while.
func (w *world) flood(n *node, d time.Duration) {
	for at := time.Duration(0); at < d; at += d / 20 {
		w.after(at, func() { w.call(n, model.Request{Kind: model.Put, End: 1}, w.cfg.ElectionTimeout, func(*call) {}) })
	}
}

func (w *world) other(than *node) *node {
	if w.nodes[0] == than {
		return w.nodes[1]
	}
	return w.nodes[0]
}

func removal(n *node) *command.MemberChange {
	return &command.MemberChange{Kind: command.MemberChange_REMOVE, Id: n.id}
}

// The other member must still be able to learn that the removal was committed.
func TestScenarioLeaderOfTwoIsRemovedAndItsLastWordsAreLost(t *testing.T) {
	play(t, 2, func(w *world, leader *process) {
		before := leader.status.Commit
		leader.orderChange(removal(leader.node))
		w.flood(leader.node, 2*w.cfg.Latency+2*w.cfg.DiskLatency)
		w.until("the proposal", func() bool {
			last, _ := w.other(leader.node).proc.storage.Raft().LastIndex()
			return last > before
		})
		leader.isolate(2*w.cfg.ElectionTimeout, true, false)
		w.runFor(w.cfg.ElectionTimeout)
	})
}

// The leader needs the removed member's vote again, since it has forgotten that the removal was committed.
func TestScenarioFollowerOfTwoIsRemovedAndTheLeaderLosesPower(t *testing.T) {
	play(t, 2, func(w *world, leader *process) {
		follower, before := w.other(leader.node), leader.status.Commit
		leader.orderChange(removal(follower))
		w.flood(leader.node, 2*w.cfg.Latency+2*w.cfg.DiskLatency)
		w.until("the commit", func() bool { return leader.status.Commit > before })
		leader.crashFor(w.cfg.ElectionTimeout, powerCut)
		w.runFor(w.cfg.ElectionTimeout)
	})
}

// The removed member cannot vote for a shorter log, and the other has forgotten that it needs no vote.
func TestScenarioOnlyTheRemovedMemberHasTheNextLeadersFirstEntry(t *testing.T) {
	play(t, 2, func(w *world, leader *process) {
		n := leader.node
		w.converge()
		before := leader.status.Commit
		leader.orderChange(removal(w.other(n)))
		w.until("the commit", func() bool { return leader.status.Commit > before })
		n.crashFor(w.cfg.ElectionTimeout, powerCut)
		w.until("the next term", func() bool { return w.leader() != nil })
		n.crashFor(w.cfg.ElectionTimeout, powerCut)
		w.runFor(w.cfg.ElectionTimeout)
	})
}

// The learner must not be left with a longer log than the leader and no idea that it votes: neither could be elected.
func TestScenarioSecondVoterIsPromotedAndTheLeaderLosesPower(t *testing.T) {
	play(t, 1, func(w *world, leader *process) {
		leader.orderChange(&command.MemberChange{Kind: command.MemberChange_ADD_LEARNER, Id: 2, PeerUrls: peerURLs(2)})
		w.until("the learner's start", func() bool { n := w.node(2); return n != nil && n.proc != nil && n.proc.status.Ready })
		w.runFor(w.cfg.ElectionTimeout)
		w.cfg.Latency, w.cfg.DiskLatency = time.Millisecond/10, 20*time.Millisecond
		leader.orderChange(&command.MemberChange{Kind: command.MemberChange_PROMOTE, Id: 2})
		w.flood(leader.node, time.Millisecond)
		w.runFor(2 * time.Millisecond)
		leader.isolate(w.cfg.ElectionTimeout, true, false)
		w.until("the promotion", func() bool { return !w.ledger.learners[2] })
		leader.crashFor(w.cfg.ElectionTimeout, powerCut)
	})
}

func TestScenarioStartOnAFullDisk(t *testing.T) {
	play(t, 1, func(w *world, leader *process) {
		w.write(leader.node, 0)
		leader.disk.SetRoom(simdisk.Full)
		leader.crashFor(0, simdisk.Stop{})
		w.until("a refusal", func() bool { return w.reached[DiskFull] > 0 })
	})
}

// What a failed sync left in the page cache must reach the disk before anything is built on it.
func TestScenarioFailedSyncThenRestartThenPowerCut(t *testing.T) {
	play(t, 1, func(w *world, leader *process) {
		n := leader.node
		n.disk.FailSync(1 + w.rng.IntN(10))
		for w.reached[SyncFailed] == 0 {
			w.write(n, 0)
		}
		w.write(n, 1)
		n.crashFor(0, powerCut)
	})
}

func TestScenarioWatchFromTheFutureThroughASnapshot(t *testing.T) {
	play(t, 3, func(w *world, leader *process) {
		follower := w.other(leader.node)
		x := &watcher{world: w, name: "the watcher", allowance: 1 << 20}
		w.watchers = append(w.watchers, x)
		x.connect(follower.proc)
		start := w.ledger.state.Revision + 20
		follower.proc.look(func(view *state.View) { x.add(view, &clientWatch{end: model.Keys, prevKV: true, next: start}) })

		const forever = time.Hour
		follower.isolate(forever, true, true)
		for range 15 {
			w.write(leader.node, 0)
		}
		w.runFor(3 * w.cfg.Upkeep)
		clear(w.cuts)
		w.until("a snapshot", func() bool { return w.reached[SnapshotDuringWatch] > 0 })
		for range 10 {
			w.write(follower, 1)
		}
		w.until("the events", func() bool { return x.watches[0].next == w.ledger.state.Revision+1 })
	})
}

func TestScenarioALogoutComesInASnapshot(t *testing.T) {
	play(t, 3, func(w *world, leader *process) {
		w.until("the level", func() bool { return w.ledger.level >= command.LogoutLevel })
		w.insist(leader.node, model.Request{Kind: model.EnableAuth})
		follower := w.other(leader.node)
		w.write(follower, 0)
		var watchers [2]*watcher
		for i := range watchers {
			x := &watcher{world: w, name: "a watcher", caller: model.Caller{Guest: true, Login: i + 1}, allowance: 1 << 20}
			watchers[i], w.watchers = x, append(w.watchers, x)
			x.connect(follower.proc)
			follower.proc.look(func(view *state.View) { x.add(view, &clientWatch{end: model.GuestKeys}) })
		}
		ended, other := watchers[0], watchers[1]

		follower.isolate(time.Hour, true, true)
		w.insist(leader.node, model.Request{Kind: model.Logout, Caller: ended.caller})
		for range 15 {
			w.write(leader.node, 0)
		}
		w.runFor(3 * w.cfg.Upkeep)
		clear(w.cuts)
		w.until("a snapshot", func() bool { return w.reached[SnapshotDuringWatch] > 0 })
		w.until("one watch ends", func() bool { return w.reached[WatchLoggedOut] > 0 && len(ended.watches) == 0 })
		w.until("the other goes on", func() bool { return len(other.watches) > 0 && other.caughtUp() })
		if reply := w.insist(follower, model.Request{Kind: model.Put, End: 1, Caller: ended.caller}); reply.Refusal != model.BadToken {
			w.failf("a put with the ended token: %v", reply)
		}
	})
}

func TestScenarioDivergence(t *testing.T) {
	for name, c := range map[string]struct {
		founders int
		onLeader bool
		want     Path
	}{"follower": {3, false, FollowerFenced}, "leader": {3, true, LeaderFenced}, "of two": {2, false, NoMajority}} {
		t.Run(name, func(t *testing.T) {
			play(t, c.founders, func(w *world, leader *process) {
				n := leader.node
				if !c.onLeader {
					n = w.other(n)
				}
				w.calm = true
				if w.divergeInCalm(n); w.reached[c.want] == 0 {
					w.failf("never reached: %s", c.want)
				}
			})
		})
	}
}

// fallBehind cuts a member off for good, and writes until it will need a snapshot.
func (w *world) fallBehind(n *node, leader *process) {
	n.isolate(time.Hour, true, true)
	w.until("a cut of the log", func() bool {
		w.write(leader.node, 0)
		first, _ := leader.storage.Raft().FirstIndex()
		last, _ := n.proc.storage.Raft().LastIndex()
		return first > last+1
	})
}

func (w *world) third(a, b *node) *node {
	return w.nodes[slices.IndexFunc(w.nodes, func(n *node) bool { return n != a && n != b })]
}

// Were the healthy member fenced, the run would fail at once.
func TestScenarioADivergedLeaderAndItsCopyOutvoteNobody(t *testing.T) {
	for _, healthyIsDown := range []bool{false, true} {
		play(t, 3, func(w *world, leader *process) {
			behind := w.other(leader.node)
			healthy := w.third(leader.node, behind)
			w.fallBehind(behind, leader)
			leader.node.diverge()
			w.call(leader.node, model.Request{Kind: model.Put, End: 1}, w.cfg.ElectionTimeout, func(*call) {})
			w.until("the divergence", func() bool { return leader.tainted && healthy.proc.status.Applied == leader.status.Applied })
			clear(w.cuts)
			if healthyIsDown {
				healthy.isolate(time.Hour, true, true)
			}
			w.until("the copy", func() bool { return behind.tainted && behind.proc.status.Applied >= healthy.proc.status.Applied })
			if healthyIsDown {
				behind.crashFor(0, powerCut)
				w.runFor(w.cfg.ElectionTimeout)
				clear(w.cuts)
			}
			w.runFor(4 * w.cfg.ElectionTimeout)
			w.until("the CORRUPT alarm", healthy.proc.underCorrupt)
		})
	}
}

func TestScenarioASnapshotNeedsNoWitnessAndItsCopyGetsItsSayBack(t *testing.T) {
	for _, interval := range []time.Duration{0, time.Hour} {
		play(t, 3, func(w *world, _ *process) {
			w.cfg.ScrubInterval = interval
			w.nodes[0].blackout()
			w.until("a leader", func() bool { return len(w.running()) == 3 && w.leader() != nil && w.leader().status.Leading })
			leader := w.leader()
			behind := w.other(leader.node)
			witness := w.third(leader.node, behind)
			w.fallBehind(behind, leader)
			witness.crash(powerCut)
			clear(w.cuts)
			w.write(behind, 1)
			if behind.proc.storage.Unverified() == 0 {
				w.failf("a copy is verified by its source alone")
			}

			witness.start()
			w.awaitVerification()
			behind.crashFor(0, powerCut)
			w.until("a start", func() bool { return behind.proc != nil })
			if behind.proc.storage.Unverified() != 0 {
				w.failf("a restart undoes the verification")
			}
			w.calm = true
			w.divergeInCalm(witness)
		})
	}
}

// A new cluster's first entries raise its level, which apply flushes before it returns.
func TestScenarioALoneFounderIsKilledAtEachOfItsFirstSyncs(t *testing.T) {
	for sync := range 16 {
		t.Log("sync", sync+1)
		cryptotest.SetGlobalRandom(t, 1)
		w := newWorld(1, traceOutput())
		w.runScript(t, 1, func() {
			founder := w.nodes[0]
			w.until("a start", func() bool { return founder.proc != nil })
			founder.disk.StopAtSync(sync+1, simdisk.Stop{})
			w.until("the highest level", func() bool { return w.ledger.level == command.MaxLevel })
			w.write(founder, 0)
		})
	}
}
