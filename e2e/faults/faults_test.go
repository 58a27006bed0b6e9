// Package faults kills, pauses and partitions real members under clientv3
// load, and then checks that the history is linearizable and that every watch
// saw it exactly. For more rounds, each on a new cluster:
//
//	go test ./faults -soak 1h -timeout 0
package faults

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/quoinkv/quoin/e2e/harness"
	"github.com/quoinkv/quoin/e2e/workload"
)

var (
	soak      = flag.Duration("soak", 0, "keep starting new rounds for this long")
	firstSeed = flag.Uint64("seed", 1, "the first round's seed, which fixes its faults but not their timing")
)

// fault breaks something around the victim, and returns what undoes it.
type fault struct {
	name  string
	cause func(c *harness.Cluster, victim *harness.Member) (undo func())
}

var faults = []fault{
	{"kill -9", func(_ *harness.Cluster, m *harness.Member) func() {
		m.Kill()
		return m.Start
	}},
	{"SIGTERM", func(_ *harness.Cluster, m *harness.Member) func() {
		m.Stop()
		return m.Start
	}},
	{"SIGSTOP", func(_ *harness.Cluster, m *harness.Member) func() {
		m.Pause()
		return m.Resume
	}},
	{"kill -9 of all, with", func(c *harness.Cluster, _ *harness.Member) func() {
		c.Kill()
		return c.Start
	}},
	{"a minority around", func(c *harness.Cluster, m *harness.Member) func() {
		c.Isolate(append(c.Except(m)[:len(c.Members)/2-1], m)...)
		return c.Heal
	}},
	{"nothing reaches", func(c *harness.Cluster, m *harness.Member) func() {
		for _, other := range c.Except(m) {
			c.Cut(other, m)
		}
		return c.Heal
	}},
	{"one broken link at", func(c *harness.Cluster, m *harness.Member) func() {
		other := c.Except(m)[0]
		c.Cut(m, other)
		c.Cut(other, m)
		return c.Heal
	}},
}

func TestFaults(t *testing.T) {
	const leastRounds = 2
	start := time.Now()
	for seed := *firstSeed; !t.Failed() && (seed < *firstSeed+leastRounds || time.Since(start) < *soak); seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { round(t, seed) })
	}
}

// round puts a new cluster through every fault once.
func round(t *testing.T, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	c := harness.Start(t, harness.Options{
		Size:  5 - 2*int(seed%2),
		Proxy: true,
		// A short log, so that members catch up by snapshot too.
		Flags: []string{
			"--heartbeat-interval=50", "--election-timeout=500", "--snapshot-count=100", "--snapshot-catchup-entries=20",
			"--watch-progress-notify-interval=200ms",
		},
	})
	load := workload.Start(t, c, seed)

	for _, i := range random.Perm(len(faults)) {
		load.AwaitWrites()
		victim, role := c.Members[random.IntN(len(c.Members))], "member"
		if random.IntN(3) > 0 {
			victim, role = c.Leader(), "leader"
		}
		lasts := 300*time.Millisecond + time.Duration(random.Int64N(int64(2*time.Second)))
		t.Logf("%v: %s the %s %s, for %v", load.Elapsed(), faults[i].name, role, victim.Name, lasts.Round(time.Millisecond))
		undo := faults[i].cause(c, victim)
		time.Sleep(lasts)
		undo()
	}
	load.Finish()
}
