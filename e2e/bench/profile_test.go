package bench

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/google/pprof/profile"
	"golang.org/x/sync/errgroup"

	"github.com/quoinkv/quoin/e2e/harness"
)

var profileFile = flag.String("profile", "", "write a CPU profile of Quoin's measured work here, with equal weight for each trial")

func (tr *trial) profiled() bool { return *profileFile != "" && tr.server == harness.Quoin }

// profile records each member until stop is called. A profile's length is fixed when it starts, so it takes short ones.
func (tr *trial) profile() (stop func()) {
	if !tr.profiled() {
		return func() {}
	}
	var stopped atomic.Bool
	var group errgroup.Group
	taken := make([][]*profile.Profile, len(tr.Members))
	for i, m := range tr.Members {
		group.Go(func() error {
			for !stopped.Load() {
				code, body, err := m.Fetch(tr.t.Context(), http.MethodGet, "/debug/pprof/profile?seconds=2", "")
				p, unreadable := profile.ParseData([]byte(body))
				if err := cmp.Or(err, unreadable); err != nil {
					return fmt.Errorf("profile of %s, with status %d: %w", m.Name, code, err)
				}
				taken[i] = append(taken[i], p)
			}
			return nil
		})
	}
	return func() {
		stopped.Store(true)
		harness.Check(tr.t, group.Wait())
		whole, err := profile.Merge(slices.Concat(taken...))
		harness.Check(tr.t, err)
		const samplesPerTrial = 100_000
		var samples int64
		for _, s := range whole.Sample {
			samples += s.Value[0]
		}
		whole.Scale(samplesPerTrial / float64(max(samples, 1)))
		tr.profiles = append(tr.profiles, whole)
	}
}

// writeProfile keeps only functions and lines, which is what the compiler reads, and so no path of this machine.
func writeProfile(t *testing.T, profiles []*profile.Profile) {
	if len(profiles) == 0 {
		return
	}
	for _, p := range profiles {
		p.Mapping = nil
		for _, l := range p.Location {
			l.Mapping, l.Address = nil, 0
		}
		for _, f := range p.Function {
			f.Filename = ""
		}
		for _, s := range p.Sample {
			s.Label = nil
		}
	}
	whole, err := profile.Merge(profiles)
	harness.Check(t, err)
	file, err := os.Create(*profileFile)
	harness.Check(t, err)
	harness.Check(t, errors.Join(whole.Write(file), file.Close()))
}
