package soak

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"
)

const (
	// warmUp is when all that is bounded has filled, but for the caches. The slowest is the table of tokens in use,
	// which keeps each for its TTL. The Raft log and the backups take about a minute.
	warmUp = 4 * time.Minute
	// A verdict needs a run of leastLength, and leastSamples in each third of it.
	leastLength  = 10 * time.Minute
	leastSamples = 5
	// siteSlack is the slack of what one function has allocated.
	siteSlack = 256 << 10
)

// A measure must stay level after warmUp, to within its slack.
type measure struct {
	name  string
	of    func(sample) float64
	slack float64
}

var measures = []measure{
	{"the heap without its caches, in MiB,", func(s sample) float64 { return s.rest / mib }, 2},
	// This finds what the heap's profile cannot: stacks, and what Pebble takes from malloc.
	{"resident memory without the heap's caches, in MiB,", func(s sample) float64 { return (s.rss - s.profiler - (s.heap - s.rest)) / mib }, 16},
	{"the number of goroutines", func(s sample) float64 { return s.goroutines }, 5},
	{"the number of open files", func(s sample) float64 { return s.files }, 3},
	{"the data directory, in MiB,", func(s sample) float64 { return s.disk / mib }, 4},
	{"the backup location, in MiB,", func(s sample) float64 { return s.backups / mib }, 4},
}

// checkGrowth compares the first and the last third of the time after warmUp. Calls in flight, a term as leader and
// the wait for a compaction all raise a measure for a while, but only a leak keeps it from coming back. So it fails if
// the lowest sample of the last third is above the median of the first.
func checkGrowth(samples []sample) error {
	var problems []error
	for i, c := range caches {
		if at := slices.IndexFunc(samples, func(s sample) bool { return s.cached[i] > c.bound }); at >= 0 {
			problems = append(problems, fmt.Errorf("the cache %q held %.1f MiB at %v, and its bound is %.1f", c.name, samples[at].cached[i]/mib, samples[at].at, c.bound/mib))
		}
	}
	warm := slices.DeleteFunc(slices.Clone(samples), func(s sample) bool { return s.at < warmUp })
	third := len(warm) / 3
	if third < leastSamples {
		return fmt.Errorf("%d samples are too few to judge by", len(warm))
	}
	for _, m := range measures {
		early, late := median(m.sorted(warm[:third])), m.sorted(warm[len(warm)-third:])[0]
		if late > early+m.slack {
			problems = append(problems, fmt.Errorf("%s was about %.1f until %v, and never below %.1f from %v on",
				m.name, early, warm[third-1].at.Round(time.Second), late, warm[len(warm)-third].at.Round(time.Second)))
		}
	}
	return errors.Join(append(problems, checkSites(warm[:third], warm[third:len(warm)-third], warm[len(warm)-third:]))...)
}

// checkSites finds a leak that is too slow to show in the whole heap, and names it. A buffer that is kept for reuse
// may grow once at any time, so a site must have grown in both steps.
func checkSites(first, middle, last []sample) error {
	var problems []error
	for site := range last[0].sites {
		m := measure{of: func(s sample) float64 { return s.sites[site] }}
		early, between, late := m.sorted(first), m.sorted(middle), m.sorted(last)
		if late[0] > slices.Max(early)+siteSlack && median(between) > median(early)+siteSlack/2 && median(late) > median(between)+siteSlack/2 {
			problems = append(problems, fmt.Errorf("what %s allocated grew from %.1f MiB to %.1f, and then to %.1f",
				site, median(early)/mib, median(between)/mib, median(late)/mib))
		}
	}
	return errors.Join(problems...)
}

func median(sorted []float64) float64 { return sorted[len(sorted)/2] }

func (m measure) sorted(samples []sample) (values []float64) {
	for _, s := range samples {
		values = append(values, m.of(s))
	}
	slices.Sort(values)
	return values
}

func TestGrowthCanFail(t *testing.T) {
	for name, test := range map[string]struct {
		at    func(s *sample, minute float64)
		grows bool
	}{
		"a warm-up":                      {func(s *sample, minute float64) { s.rss = min(minute, 4) * 50 * mib }, false},
		"a sawtooth":                     {func(s *sample, minute float64) { s.disk = math.Mod(minute, 13) * 10 * mib }, false},
		"a cache that fills":             {func(s *sample, minute float64) { s.cached[0] = minute * mib / 4 }, false},
		"a cache with no bound":          {func(s *sample, minute float64) { s.cached[0] = minute * mib / 2 }, true},
		"2 kilobytes a second":           {func(s *sample, minute float64) { s.rest = minute * 120_000 }, true},
		"300 bytes a second at one site": {func(s *sample, minute float64) { s.sites["f"] = minute * 18_000 }, true},
		"a buffer that grows once":       {func(s *sample, minute float64) { s.sites["f"] = math.Floor(minute/32) * mib }, false},
		"a goroutine a minute":           {func(s *sample, minute float64) { s.goroutines = minute }, true},
		"a file in five minutes":         {func(s *sample, minute float64) { s.files = minute / 5 }, true},
		"memory off the heap":            {func(s *sample, minute float64) { s.rss = minute * mib }, true},
	} {
		var samples []sample
		for minute := range 60 {
			s := sample{at: time.Duration(minute) * time.Minute, cached: make([]float64, len(caches)), sites: map[string]float64{}}
			test.at(&s, float64(minute))
			s.heap = s.rest + s.cached[0]
			s.rss += s.heap
			samples = append(samples, s)
		}
		if err := checkGrowth(samples); (err != nil) != test.grows {
			t.Errorf("%s: %v", name, err)
		}
	}
}
