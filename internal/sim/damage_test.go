package sim

import (
	"bytes"
	"errors"
	"testing"
	"testing/cryptotest"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/sim/simdisk"
)

func (n *node) lastSegment() string {
	segments := n.disk.Find(segmentPattern)
	return segments[len(segments)-1]
}

// oneSegment restarts all members with logs that they neither roll nor flush, and returns the next leader.
func (w *world) oneSegment() *process {
	w.cfg.SegmentBytes, w.cfg.SnapshotCount, w.cfg.CatchupEntries, w.cfg.ValueBytes = 1<<20, 10_000, 10_000, 40
	w.cfg.MinSavedRecords = 0 // a save of the index flushes the state
	for _, n := range w.nodes {
		n.crashFor(0, simdisk.Stop{})
	}
	w.until("a leader", func() bool { return w.leader() != nil && w.leader().status.Leading })
	w.write(w.leader().node, 0)
	w.converge()
	return w.leader()
}

// logEnd returns where the records of a member's last segment stop.
func (n *node) logEnd() int {
	data, err := durable.ReadFile(n.disk, n.lastSegment(), 1<<30)
	n.must(err)
	return len(bytes.TrimRight(data, "\x00"))
}

func (n *node) zeroLog(from, to int) {
	n.willDamageLog()
	f, err := n.disk.OpenReadWrite(n.lastSegment(), vfs.WriteCategoryUnspecified)
	n.must(err)
	_, err = f.WriteAt(make([]byte, to-from), int64(from))
	n.must(errors.Join(err, f.Sync()))
}

func (w *world) writeSome(n *node) {
	for range 5 {
		w.write(n, 1)
	}
}

func TestScenarioTheOnlyGoodCopyStartsLast(t *testing.T) {
	play(t, 3, func(w *world, _ *process) {
		sound := w.oneSegment().node
		behind := w.other(sound)
		damaged := w.third(sound, behind)
		behind.crash(simdisk.Stop{})
		end := damaged.logEnd()
		w.writeSome(sound)
		sound.crash(simdisk.Stop{})
		damaged.crash(simdisk.Stop{})
		damaged.zeroLog(end, damaged.logEnd())

		behind.start()
		damaged.start()
		for range 100 {
			if w.runFor(w.cfg.ElectionTimeout / 10); w.leader() != nil {
				w.failf("%v leads without the last writes", w.leader())
			}
		}
	})
}

func TestScenarioAFollowerIsRefilledWithNoElection(t *testing.T) {
	for _, proven := range []bool{true, false} {
		play(t, 3, func(w *world, _ *process) {
			leader := w.oneSegment()
			n, term := w.other(leader.node), leader.status.Term
			end := n.logEnd()
			w.writeSome(leader.node)
			w.converge()
			n.crash(simdisk.Stop{})
			if n.zeroLog(end, n.logEnd()); !proven {
				n.disk.Lose(n.disk.Find(proofPattern)[0])
				n.synced = raftlog.Position{} // only the leader knows
			}
			n.start()
			if w.converge(); w.leader() != leader || leader.status.Term != term {
				w.failf("the refill took an election")
			}
		})
	}
}

func TestScenarioEveryLogIsDamagedInAnotherPlace(t *testing.T) {
	play(t, 3, func(w *world, _ *process) {
		leader := w.oneSegment()
		var stretches [][2]int
		for _, n := range w.nodes {
			start := n.logEnd()
			w.writeSome(leader.node)
			w.converge()
			stretches = append(stretches, [2]int{start, n.logEnd()})
			w.writeSome(leader.node)
			w.converge()
		}
		for i, n := range w.nodes {
			n.crash(simdisk.Stop{})
			n.zeroLog(stretches[i][0], stretches[i][1])
		}
		if w.recover(); w.reached[RefilledByPeers] == 0 {
			w.failf("no member fetched its entries")
		}
	})
}

func TestScenarioEveryCopyOfAWriteIsDamaged(t *testing.T) {
	for _, founders := range []int{1, 3} {
		cryptotest.SetGlobalRandom(t, 1)
		w := newWorld(1, traceOutput())
		w.runScript(t, founders, func() {
			w.recover()
			leader, ends := w.oneSegment(), map[*node]int{}
			for _, n := range w.nodes {
				ends[n] = n.logEnd()
			}
			w.writeSome(leader.node)
			w.converge()
			for _, n := range w.nodes {
				n.crash(simdisk.Stop{})
				n.zeroLog(ends[n], n.logEnd())
			}
		})
		if w.reached[StoppedSafely] == 0 {
			t.Errorf("a cluster of %d went on", founders)
		}
	}
}

func TestScenarioALeaderThatCannotReadAnOldEntrySendsASnapshot(t *testing.T) {
	play(t, 3, func(w *world, _ *process) {
		w.cfg.LogCacheBytes = 1
		leader := w.oneSegment()
		behind, start := w.other(leader.node), leader.logEnd()
		behind.crash(simdisk.Stop{})
		w.writeSome(leader.node)
		w.runFor(w.cfg.ElectionTimeout)
		leader.zeroLog(start, leader.logEnd())
		behind.start()
		if w.converge(); leader.ended {
			w.failf("the leader stopped")
		}
	})
}

func TestScenarioAFollowerHasNoRoomForItsSnapshot(t *testing.T) {
	play(t, 3, func(w *world, leader *process) {
		n := w.other(leader.node)
		w.cfg.ValueBytes = 600
		w.fallBehind(n, leader)
		for range 40 {
			w.write(leader.node, 1)
		}
		n.limitDisk(int(n.proc.storage.DiskBytes()) / 2)
		clear(w.cuts)
		w.until("a refusal", func() bool { return n.proc != nil && n.proc.status.Short != "" })
		if w.writeSome(leader.node); w.reached[NoSpace] > 0 {
			w.failf("a write was refused")
		}
	})
}

func TestScenarioAPowerCutAfterTheLogWasLostElectsNobodyWhoIsBehind(t *testing.T) {
	play(t, 3, func(w *world, _ *process) {
		sound := w.oneSegment().node
		behind := w.other(sound)
		damaged := w.third(sound, behind)
		behind.crash(simdisk.Stop{})
		w.writeSome(sound)
		sound.crash(simdisk.Stop{})
		damaged.crash(simdisk.Stop{})
		damaged.willDamageLog()
		for _, segment := range damaged.disk.Find(segmentPattern) {
			damaged.disk.Lose(segment)
		}
		damaged.start()
		if !damaged.lacksEntries() {
			w.failf("no loss at the first start")
		}
		w.runFor(w.cfg.ElectionTimeout / 2)
		damaged.crash(simdisk.Stop{PowerCut: true})

		behind.start()
		damaged.start()
		for range 100 {
			if w.runFor(w.cfg.ElectionTimeout / 10); w.leader() != nil {
				w.failf("%v leads without the last writes", w.leader())
			}
		}
	})
}

func TestScenarioARefillGoesOnWhenTheLeaderFallsSilent(t *testing.T) {
	for name, stop := range map[string]simdisk.Stop{"killed": {}, "silent": {PowerCut: true}} {
		t.Run(name, func(t *testing.T) {
			play(t, 3, func(w *world, _ *process) {
				leader := w.oneSegment().node
				behind := w.other(leader)
				damaged := w.third(leader, behind)
				start := damaged.logEnd()
				w.writeSome(leader)
				w.converge()
				end := damaged.logEnd()
				w.writeSome(leader)
				w.converge()
				behind.crash(simdisk.Stop{})
				w.writeSome(leader)
				damaged.crash(simdisk.Stop{})
				damaged.zeroLog(start, end)
				damaged.start()
				w.until("a heartbeat", func() bool { return damaged.proc.status.Leader != 0 })
				if !damaged.lacksEntries() {
					return
				}
				leader.crash(stop)
				behind.start()
				if w.runFor(w.recoveryBound()); w.leader() == nil {
					w.failf("no leader; %v still follows %d, and lacks entries: %v", damaged, damaged.proc.status.Leader, damaged.lacksEntries())
				}
			})
		})
	}
}

func TestScenarioTheProofOutlivesAPowerCut(t *testing.T) {
	play(t, 3, func(w *world, _ *process) {
		leader := w.oneSegment()
		n := w.other(leader.node)
		end := n.logEnd()
		w.writeSome(leader.node)
		w.runFor(3 * w.cfg.ElectionTimeout)
		n.crash(powerCut)
		n.zeroLog(end, n.logEnd())
		if n.start(); !n.lacksEntries() {
			w.failf("%v takes the damage for a torn write", n)
		}
	})
}

func TestScenarioAMemberWithAnEmptiedStateAndADamagedLogIsRepaired(t *testing.T) {
	play(t, 3, func(w *world, _ *process) {
		leader := w.oneSegment()
		n := w.other(leader.node)
		end := n.logEnd()
		w.writeSome(leader.node)
		w.converge()
		n.crash(simdisk.Stop{})
		n.zeroLog(end, n.logEnd())
		for _, manifest := range n.disk.Find("MANIFEST-*") {
			n.disk.Damage(manifest, simdisk.Cut, w.rng.Uint64())
		}
		n.damaged, w.operator.everDamaged = true, true
		n.start()
	})
}
