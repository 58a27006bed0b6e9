package bench

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"github.com/quoinkv/quoin/e2e/harness"
	"github.com/quoinkv/quoin/internal/cli/bench"
)

var (
	rounds  = flag.Int("rounds", 0, "how often to measure each server; 0 is one tiny round of Quoin alone")
	only    = flag.String("only", "", "measure only the scenarios whose names match this")
	shrink  = flag.Int("shrink", 1, "divide the number of operations by this")
	variant = flag.String("variant", "", `"tls" turns on TLS and auth for both servers, "encryption" Quoin's keyring`)
	servers = flag.String("servers", "", `"quoin" or "etcd" measures that one alone`)
)

// tiny is the shrink of a round that only shows the runner to work.
const tiny = 200

type scenario struct {
	name    string
	members int
	run     func(*trial)
}

func scenarios(shrink int) []scenario {
	some := func(n int) int { return max(n/shrink, 1) }
	calls := func(workload string, ops, clients int) func(*trial) {
		return func(tr *trial) {
			_, result, perOp := tr.run(workload, bench.Sizes{Ops: some(ops), Clients: clients})
			tr.note(cpu, perOp)
			tr.note(rate, result.PerSecond)
			if clients == 1 {
				tr.note(p50, result.Latency.P50)
			}
			tr.note(p99, result.Latency.P99)
		}
	}
	return []scenario{
		{"put-1", 1, calls("put", 100_000, 0)},
		{"put-3", 3, calls("put", 60_000, 0)},
		{"put-3-one-client", 3, calls("put", 3_000, 1)},
		{"quiet-1", 1, besideQuiet(some(100_000))},
		{"quiet-3", 3, besideQuiet(some(60_000))},
		{"get-1", 1, calls("get", 100_000, 0)},
		{"get-3", 3, calls("get", 100_000, 0)},
		{"get-3-one-client", 3, calls("get", 5_000, 1)},
		{"kubernetes-3", 3, calls("kubernetes", 20_000, 0)},
		{"overwrite-1", 1, calls("overwrite", 100_000, 0)},
		{"watch-1", 1, calls("watch", 1_000, 0)},
		// The watches and clients of watch-1, those of kubernetes-3, and a lone client.
		{"delay-watch-1", 1, watchDelay{streams: 10, watchesPerStream: 100, clients: 8, puts: some(1_000), valueBytes: 256}.run},
		{"delay-kubernetes-3", 3, watchDelay{streams: 3, watchesPerStream: 1, clients: 128, puts: some(20_000), valueBytes: 2048}.run},
		{"delay-3-one-client", 3, watchDelay{streams: 3, watchesPerStream: 1, clients: 1, puts: some(2_000), valueBytes: 256}.run},
		{"list-1", 1, func(tr *trial) {
			_, result, perOp := tr.run("list", bench.Sizes{Ops: 2, Keys: some(100_000)})
			tr.note(measure{name: "CPU", unit: "ms"}, perOp/1000)
			tr.note(measure{name: "time", unit: "ms"}, 1000/result.PerSecond)
		}},
		{"failover-3", 3, func(tr *trial) {
			leader := tr.Leader()
			write := tr.writer(tr.Except(leader)...)
			write()
			start := time.Now()
			leader.Kill()
			write()
			tr.note(measure{name: "time", unit: "ms"}, time.Since(start).Seconds()*1000)
		}},
		{"load-1", 1, func(tr *trial) {
			_, result, perOp := tr.run("load", bench.Sizes{Ops: some(10_000)})
			tr.note(measure{name: "CPU", unit: "s"}, perOp*float64(result.Ops)/1e6)
			tr.note(measure{name: "time", unit: "s"}, result.Seconds)
			tr.note(memory, peakMemory(tr.t, tr.Members[0]))
			tr.note(measure{name: "restart", unit: "s"}, tr.restart().Seconds())
		}},
	}
}

func TestSideBySide(t *testing.T) {
	chosen, err := regexp.Compile(*only)
	harness.Check(t, err)
	if !slices.Contains([]string{"", "tls", "encryption"}, *variant) || *shrink < 1 {
		t.Fatal(`-variant must be "tls" or "encryption", and -shrink at least 1`)
	}
	programs, by := []harness.Program{harness.Etcd, harness.Quoin}, *shrink
	if *servers != "" {
		programs = []harness.Program{harness.Program(*servers)}
	}
	if *rounds == 0 {
		by, programs = tiny, []harness.Program{harness.Quoin}
	}
	var results report
	var profiles []*profile.Profile
	for _, s := range scenarios(by) {
		if !chosen.MatchString(s.name) {
			continue
		}
		for round := range max(*rounds, 1) {
			for _, server := range programs {
				t.Run(fmt.Sprintf("%s/%s/%d", s.name, server, round+1), func(t *testing.T) {
					var flags []string
					if s.name == "load-1" && server == harness.Etcd {
						flags = []string{"--quota-backend-bytes=8589934592"} // a million keys come close to its default
					}
					tr := startTrial(t, server, s.members, flags...)
					s.run(tr)
					results.add(s.name, server, tr.figures)
					profiles = append(profiles, tr.profiles...)
				})
			}
			slices.Reverse(programs) // so that neither always runs on a machine that the other has just warmed
		}
	}
	results.print(os.Stdout)
	writeProfile(t, profiles)
}
