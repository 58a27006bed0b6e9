package sim

import (
	"time"

	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

const (
	heartbeat = 100 * time.Millisecond
	// maxSkewPercent is how much faster or slower than true time a member's clock may run.
	maxSkewPercent = 20
)

// config is one seed's mix. Most seeds leave out most kinds of fault, so that the rest strike often enough to meet.
type config struct {
	Founders        int
	ElectionTimeout time.Duration
	Auth, Strict    bool
	FoundingLevel   command.Level
	// Series is that of etcd in a run that begins at level 0, and else zero.
	Series cluster.Series
	// Restored has the founders start as after a restore that leaves the raise to the first leader.
	Restored        bool
	Encrypt         bool
	ReencryptBytes  uint32
	QuotaBytes      int64
	ScrubInterval   time.Duration
	KeepHistory     time.Duration
	KeepRevisions   int64
	IndexLimit      int64
	OneSmallIndex   bool
	RemoveDeadAfter time.Duration

	SnapshotCount, CatchupEntries uint64
	SegmentBytes                  int
	LogCacheBytes, MemoryBudget   int64
	CollectStep                   int
	MinSavedRecords               int64
	Linger                        bool
	Upkeep                        time.Duration

	Latency, DiskLatency     time.Duration
	LossPercent, LatePercent int
	SkewPercent              int
	// SilentPartitions leave the links looking up.
	SilentPartitions bool
	// Bandwidth is the bytes a second that each direction between two members carries, or 0 for no limit.
	Bandwidth int

	Duration, FaultGap time.Duration
	Faults             []fault
	Clients, Calls     int
	Watchers, Keepers  int
	ValueBytes         int
	Mix                []weighted
}

func (w *world) drawConfig() config {
	const ms = time.Millisecond
	c := config{
		Founders:        pick(w, 1, 2, 3, 3, 3, 3, 3, 3, 3, 5),
		ElectionTimeout: pick(w, 5*heartbeat, 5*heartbeat, 5*heartbeat, 10*heartbeat),
		Auth:            w.chance(30),
		Strict:          w.chance(25),
		FoundingLevel:   w.anyLevel(),
		Restored:        w.chance(20),
		Encrypt:         w.chance(25),
		ReencryptBytes:  pick[uint32](w, 200, 0),
		QuotaBytes:      pick[int64](w, 0, 0, 0, 0, 0, 0, 0, 2000),
		ScrubInterval:   pick(w, 0, 0, time.Hour, 2*time.Second),
		KeepHistory:     pick(w, 0, 0, 0, 0, time.Second),
		KeepRevisions:   pick[int64](w, 0, 0, 0, 0, 0, 1, 5),
		IndexLimit:      pick[int64](w, 0, 0, 0, 0, 0, 0, 0, 2400),
		OneSmallIndex:   w.chance(50),
		RemoveDeadAfter: pick(w, 0, 0, 2*time.Second),

		SnapshotCount:   pick[uint64](w, 3, 10, 10, 25, 25, 10_000),
		CatchupEntries:  pick[uint64](w, 1, 1, 4, 20),
		SegmentBytes:    pick(w, 300, 2000, 2000, 16_000),
		LogCacheBytes:   pick[int64](w, 1, 1000, 0),
		MemoryBudget:    pick[int64](w, 1, 4000, 0),
		CollectStep:     pick(w, 2, 0),
		MinSavedRecords: pick[int64](w, 2, 16, 0),
		Linger:          w.chance(50),
		Upkeep:          pick(w, 100*ms, 300*ms),

		Latency:          pick(w, ms/5, 2*ms, 20*ms),
		DiskLatency:      pick(w, ms/5, 2*ms, 20*ms),
		LossPercent:      pick(w, 0, 0, 1, 10),
		LatePercent:      pick(w, 0, 0, 1, 10),
		SkewPercent:      pick(w, 0, 2, maxSkewPercent),
		SilentPartitions: w.chance(50),

		Duration:   pick[time.Duration](w, 2, 3, 4, 4, 6, 10) * time.Second,
		FaultGap:   pick(w, 200*ms, 500*ms, time.Second),
		Clients:    pick(w, 1, 3, 6),
		Calls:      pick(w, 20, 50, 50, 120),
		Watchers:   pick(w, 0, 1, 3),
		Keepers:    pick(w, 0, 0, 1, 2),
		ValueBytes: pick(w, 0, 0, 40, 600),
	}
	for _, f := range faults {
		if w.chance(f.seedPercent) {
			c.Faults = append(c.Faults, f)
		}
	}
	if c.Encrypt {
		c.Faults = append(c.Faults, fault{name: changeOfKeys, strike: (*node).changeKeys})
	}
	c.Mix = w.drawMix(c.Auth)
	w.drawBandwidth(&c)
	return c
}

func (w *world) olderLevel() command.Level {
	if w.beganMixed() { // no older binary runs at level 0
		return command.MaxLevel
	}
	return command.MinLevel + command.Level(w.rng.IntN(int(command.MaxLevel-command.MinLevel)))
}

func (w *world) anyLevel() command.Level {
	if w.chance(40) {
		return w.olderLevel()
	}
	return command.MaxLevel
}
