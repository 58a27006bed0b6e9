package soak

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/google/pprof/profile"

	"github.com/quoinkv/quoin/e2e/harness"
)

const (
	mib = 1 << 20
	// profileRate is the bytes allocated for each sample of a heap profile. It measures 10 MiB to within about 3%.
	profileRate = 8 << 10

	samplesPerRun = 60
	rowsPrinted   = 12
)

// A cache is a bounded part of the heap that takes longer than warmUp to fill, or empties and fills again. It is found
// in the heap profile by the functions that allocate it. It is held to its bound, and left out of what must stay level.
type cache struct {
	name      string
	functions *regexp.Regexp
	bound     float64
}

var caches = []cache{
	// 2^18 steps and 2^16 lease changes of 40 bytes each, and a quarter for append's slack.
	{"journal", regexp.MustCompile(`/state\.\(\*Journal\)\.add(Step|Lease)$`), 16 * mib},
	// Two periods of history, about 4 MiB at the full rate of writes, and the records of the last 16 MiB of replaced
	// values, about 2 MiB. Both depend on how many writes the machine lets through.
	{"keys", regexp.MustCompile(`/state/kv\.\(\*(Keyspace|valueCache|recordLog|record)\)\.`), 8 * mib},
	// 2^16 marks of 16 bytes.
	{"digests", regexp.MustCompile(`/agreement\.\(\*ledger\)\.record$`), 1.5 * mib},
	// The journal's earlier users and roles, 16 MiB, and the tokens whose signatures have been checked, 8 MiB.
	{"auth", regexp.MustCompile(`/state/auth\.|\(\*Journal\)\.addAuth$|/token\.\(\*Authority\)\.(prove|remember)`), 24 * mib},
	// The block cache and two memtables, 16 MiB each, and one more memtable while the disk is behind. With cgo they are outside the heap.
	{"pebble", regexp.MustCompile(`/pebble/v2/internal/(manual|cache)\.`), 64 * mib},
}

// sample is what one member uses at one time. Sizes are in bytes.
type sample struct {
	at time.Duration
	// heap is live after a collection. It is the sum of cached, which is by cache, and rest.
	rss, heap, rest         float64
	cached                  []float64
	goroutines, files, disk float64
	// sites is rest, by the function that allocated it.
	sites map[string]float64
	// profiler is the memory of the heap profile itself, which is outside the heap.
	profiler float64
	// backups is the size of the location, which the members share.
	backups float64
}

// usage is the samples of the members that the cluster began with.
type usage struct {
	*cluster
	samples map[*harness.Member][]sample
	due     time.Duration
}

func newUsage(c *cluster) *usage { return &usage{cluster: c, samples: map[*harness.Member][]sample{}} }

func (u *usage) sampleIfDue() {
	if u.elapsed() < u.due {
		return
	}
	u.due += max(*length/samplesPerRun, 10*time.Second)
	for _, m := range u.Members {
		u.samples[m] = append(u.samples[m], u.sample(m))
	}
}

func (u *usage) sample(m *harness.Member) sample {
	metrics := m.Metrics()
	s := sample{
		at:         u.elapsed(),
		rss:        valueOf(u.t, metrics, "process_resident_memory_bytes"),
		goroutines: valueOf(u.t, metrics, "go_goroutines"),
		files:      valueOf(u.t, metrics, "process_open_fds"),
		profiler:   valueOf(u.t, metrics, "go_memstats_buck_hash_sys_bytes"),
		disk:       sizeOf(m.DataDir),
		backups:    sizeOf(u.backups),
		cached:     make([]float64, len(caches)),
		sites:      map[string]float64{},
	}
	// What is in a sync.Pool outlives one collection.
	m.Get("/debug/pprof/heap?gc=1")
	_, data := m.Get("/debug/pprof/heap?gc=1")
	heap, err := profile.ParseData([]byte(data))
	harness.Check(u.t, err)
	if m == u.survivor {
		name := fmt.Sprintf("heap-%05.0fs.pprof", s.at.Seconds())
		harness.Check(u.t, os.WriteFile(filepath.Join(u.t.ArtifactDir(), name), []byte(data), 0o644))
	}
	inUse, err := heap.SampleIndexByName("inuse_space")
	harness.Check(u.t, err)
	for _, site := range heap.Sample {
		size := float64(site.Value[inUse])
		if size == 0 {
			continue
		}
		s.heap += size
		functions := stack(site)
		if i := slices.IndexFunc(caches, func(c cache) bool { return slices.ContainsFunc(functions, c.functions.MatchString) }); i >= 0 {
			s.cached[i] += size
		} else {
			s.rest += size
			s.sites[siteName(functions)] += size
		}
	}
	return s
}

// stack returns the functions of a sample, the innermost first.
func stack(site *profile.Sample) (functions []string) {
	for _, location := range site.Location {
		for _, line := range location.Line {
			functions = append(functions, line.Function.Name)
		}
	}
	return functions
}

// siteName returns Quoin's innermost function, or else the innermost of all.
func siteName(functions []string) string {
	if len(functions) == 0 {
		return "the runtime"
	}
	return functions[max(0, slices.IndexFunc(functions, func(f string) bool { return strings.Contains(f, "quoinkv/quoin") }))]
}

// sizeOf adds up a directory's files, but for those that are deleted meanwhile.
func sizeOf(dir string) (size float64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			size += float64(info.Size())
		}
		return nil
	})
	return size
}

// print logs some of each member's samples, evenly spaced and with the last.
func (u *usage) print() {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(table, "member\ttime\tRSS\theap\t")
	for _, c := range caches {
		fmt.Fprint(table, c.name, "\t")
	}
	fmt.Fprintln(table, "rest\tgoroutines\tfiles\tdisk\tbackups\t")
	for _, m := range u.Members {
		samples, rows := u.samples[m], rowsPrinted
		if m != u.survivor {
			rows /= 3
		}
		rows = min(rows, len(samples))
		for row := range rows {
			s := samples[row*(len(samples)-1)/max(rows-1, 1)]
			fmt.Fprintf(table, "%s\t%v\t%.0f\t%.1f\t", m.Name, s.at.Round(time.Second), s.rss/mib, s.heap/mib)
			for _, size := range s.cached {
				fmt.Fprintf(table, "%.1f\t", size/mib)
			}
			fmt.Fprintf(table, "%.1f\t%.0f\t%.0f\t%.1f\t%.1f\t\n", s.rest/mib, s.goroutines, s.files, s.disk/mib, s.backups/mib)
		}
	}
	table.Flush()
	u.t.Logf("sizes in MiB; only %s was never restarted:\n%s", u.survivor.Name, &text)
}

func (u *usage) judge() {
	if *length < leastLength {
		u.t.Logf("growth is judged only in a run of %v or more", leastLength)
		return
	}
	u.t.Logf("%s has taken in %v snapshots", u.survivor.Name, u.survivor.Metric("etcd_network_snapshot_receive_success"))
	for m, samples := range u.samples {
		if err := checkGrowth(samples); err != nil {
			u.t.Errorf("%s: %v", m.Name, err)
		}
	}
}
