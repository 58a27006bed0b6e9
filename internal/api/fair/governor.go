package fair

import (
	"math"
	"time"
)

const (
	lookEvery = 10 * time.Millisecond
	// At each look the rate changes by a part of its error. It falls faster than it rises, so a load that comes in
	// bursts, which is what delays calls, is held lower than an even one.
	fallGain, riseGain = 0.25, 0.1
)

// governor finds the rate at which a client may work, so that the process keeps to a target load. Loads are in
// processors. So are rates, but by the guessed cost of the work: the governor makes up for what the guesses get wrong.
type governor struct {
	cpu         func() time.Duration
	target      float64
	least, most float64

	rate     float64
	lookedAt time.Time
	used     time.Duration
}

// newGovernor keeps the square root of the processors free. With that much to spare, a new task is about as likely to
// find one of them idle on a large machine as on a small one.
func newGovernor(processors int, cpu func() time.Duration) governor {
	n := float64(processors)
	target := max(n-math.Sqrt(n), 0.5)
	return governor{cpu: cpu, target: target, least: target / 8, most: target, rate: target / 2}
}

func (g *governor) rateAt(now time.Time) float64 {
	passed := now.Sub(g.lookedAt)
	if passed < lookEvery {
		return g.rate
	}
	used := g.cpu()
	if passed < lately {
		load, gain := float64(used-g.used)/float64(passed), riseGain
		if load > g.target {
			gain = fallGain
		}
		g.rate = min(max(g.rate*math.Exp(gain*(1-load/g.target)), g.least), g.most)
	}
	g.lookedAt, g.used = now, used
	return g.rate
}
