package cli

import (
	"os"
	"os/signal"
	"runtime/debug"
	"runtime/metrics"
	"syscall"
	"time"

	"github.com/quoinkv/quoin/internal/config"
)

// Go lets the heap double between collections. That collects a small heap many times a second, and wastes much memory
// on a large one, which here is mostly pages and values that the collector need not look into. So the heap may grow by a fixed
// room while it is small, and by half once it is large. Many watches and leases make each collection dear, and earn more room.
const (
	garbageRoom        = 96 << 20
	minGCPercent       = 50
	roomPerScannedByte = 6
	// minHeap is where Go's own floor on the heap, which the percentage scales too, takes over.
	minHeap      = 4 << 20
	paceInterval = 50 * time.Millisecond
	// binaryBytes is about how much of the program is resident.
	binaryBytes = 40 << 20
)

// tuneProcess sets what belongs to the whole process, which an embedded member must leave alone.
func tuneProcess(cfg config.Config) {
	signal.Ignore(syscall.SIGPIPE) // or a reader of the log that goes away would take the member with it
	if os.Getenv("GOMEMLIMIT") == "" {
		// The limit is soft, and leaves out the binary.
		debug.SetMemoryLimit(max(cfg.MemoryBudget-cfg.MemoryBudget/16-binaryBytes, cfg.MemoryBudget/2))
	}
	if os.Getenv("GOGC") == "" {
		go paceCollector(cfg.MemoryBudget)
	}
}

// collectSooner lets the heap grow by only half, until undo is called. It is for a command that builds a state within a
// member's budget.
func collectSooner() (undo func()) {
	if os.Getenv("GOGC") != "" {
		return func() {}
	}
	before := debug.SetGCPercent(minGCPercent)
	return func() { debug.SetGCPercent(before) }
}

// paceCollector keeps the collector's percentage in step with the heap. A cleanup would tell of each collection, but
// under load only once the heap has grown far past its room.
func paceCollector(budget int64) {
	sample := []metrics.Sample{{Name: "/gc/cycles/total:gc-cycles"}, {Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/heap:bytes"}}
	paced := ^uint64(0)
	for range time.Tick(paceInterval) {
		// The scannable bytes include new garbage, so they count only just after a collection.
		if metrics.Read(sample); sample[0].Value.Uint64() != paced {
			paced = sample[0].Value.Uint64()
			debug.SetGCPercent(gcPercent(budget, int64(sample[1].Value.Uint64()), int64(sample[2].Value.Uint64())))
		}
	}
}

func gcPercent(budget, live, scanned int64) int {
	room := min(max(garbageRoom, roomPerScannedByte*scanned), budget/8)
	return int(max(100*room/max(live, minHeap), minGCPercent))
}
