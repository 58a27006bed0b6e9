// Package soak runs one cluster for a long time, with every feature on, under a steady load and one fault after
// another. It checks each answer as it comes, in bounded memory, and fails if a member keeps growing.
//
//	CGO_ENABLED=0 go test ./soak -v -run TestSoak -length 1h -timeout 0
package soak

import (
	"flag"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/quoinkv/quoin/e2e/harness"
)

var (
	length = flag.Duration("length", 0, "how long to go on; by default each fault strikes once, briefly")
	seed   = flag.Uint64("seed", 1, "fixes the order of the faults, but not their timing")
)

// pace is what differs between a soak and its short form.
type pace struct {
	// A fault lasts up to hold, and the next one comes after rest.
	hold, rest time.Duration
	// logEntries is both the entries between compactions of the Raft log, and those that one keeps.
	logEntries int
	// period is the history that compaction keeps, and the time between scrubs and between full backups.
	period time.Duration
}

var (
	shortPace = pace{hold: time.Second, logEntries: 50, period: 3 * time.Second}
	// The log outlasts any pause, so that the survivor needs no snapshot, which would replace its state in memory.
	longPace = pace{hold: 3 * time.Second, rest: 3 * time.Second, logEntries: 1500, period: 20 * time.Second}
)

func TestSoak(t *testing.T) {
	harness.SkipOnEtcd(t)
	p := shortPace
	if *length > 0 {
		p = longPace
	}
	c := startCluster(t, p, rand.New(rand.NewPCG(*seed, 0)))
	load := startLoad(c)
	usage := newUsage(c)
	defer usage.print()

	struck := map[string]int{}
	for over := false; !over; {
		for _, i := range c.random.Perm(len(faults)) {
			if over = len(struck) == len(faults) && c.elapsed() >= *length; over {
				break
			}
			faults[i].strike(c)
			struck[faults[i].name]++
			load.awaitWrites()
			time.Sleep(p.rest)
			c.checkHealth()
			usage.sampleIfDue()
		}
		load.awaitEveryActivity()
	}
	load.stop()
	t.Logf("faults: %v", struck)
	c.checkHealth()
	usage.judge()
	c.checkUpkeep()
	c.checkRestore()
}
