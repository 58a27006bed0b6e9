package sim

import (
	"flag"
	"io"
	"os"
	"runtime/debug"
	"strings"
	"testing"
	"testing/cryptotest"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed to run")
	seedCount = flag.Uint64("seeds", 0, "how many seeds to run (default: one if -seed is given, and else a fixed set)")
	fullTrace = flag.Bool("events", false, "print every event and message")
	keepGoing = flag.Bool("keep-going", false, "go on after a seed has failed")
)

const (
	fixedSeeds = 400
	shortSeeds = 15
	// A run of this many seeds must reach every rare path.
	thoroughSeeds = 5000
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(800)       // the heap is tiny, and each store that opens allocates a lot
	debug.SetMemoryLimit(2 << 30) // a store that fails to open stays in memory
	os.Exit(m.Run())
}

func traceOutput() io.Writer {
	if *fullTrace {
		return os.Stdout
	}
	return nil
}

func runSeed(t *testing.T, seed uint64) Result {
	cryptotest.SetGlobalRandom(t, seed)
	return Run(seed, traceOutput())
}

func seedsToRun() uint64 {
	count := uint64(fixedSeeds)
	if testing.Short() {
		count = shortSeeds
	}
	flag.Visit(func(f *flag.Flag) {
		if f.Name == "seed" {
			count = 1
		}
	})
	if *seedCount > 0 {
		return *seedCount
	}
	return count
}

func TestSimulation(t *testing.T) {
	count, reached := seedsToRun(), map[Path]int{}
	for seed := *firstSeed; seed < *firstSeed+count; seed++ {
		result := runSeed(t, seed)
		t.Logf("seed %d trace %016x", seed, result.Trace)
		if result.Failure != nil {
			t.Errorf("the last events:\n%s\nseed %d failed: %v\nreplay it with: go test ./internal/sim -run TestSimulation -seed %d -seeds 1 -v -events",
				strings.Join(result.Tail, "\n"), seed, result.Failure, seed)
			if !*keepGoing {
				return
			}
		}
		for path := range result.Reached {
			reached[path]++
		}
	}
	for _, path := range Paths {
		t.Logf("%6d seeds: %s", reached[path], path)
		if reached[path] == 0 && count >= thoroughSeeds {
			t.Errorf("no seed reached this: %s", path)
		}
	}
}

func TestASeedReplays(t *testing.T) {
	traces := map[uint64]bool{}
	for seed := range max(*seedCount, shortSeeds) {
		first, second := runSeed(t, seed), runSeed(t, seed)
		if first.Trace != second.Trace || traces[first.Trace] {
			t.Errorf("seed %d gave the traces %016x and %016x; seen for another seed: %v", seed, first.Trace, second.Trace, traces[first.Trace])
		}
		traces[first.Trace] = true
	}
}
