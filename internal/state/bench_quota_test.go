package state

import (
	"fmt"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/quota"
)

// withQuotas raises the level and sets n quotas, which between them are over most keys of scatteredPuts.
func (f *fixture) withQuotas(n int) {
	f.do(fmt.Sprintf(`set_level {level: %d}`, command.QuotaLevel))
	for i := range n {
		prefix := fmt.Sprintf("/registry/pods/default/%03x", i*4)
		if i == 0 {
			prefix = "/registry/"
		}
		f.do(fmt.Sprintf(`quota {prefix: %q bytes: 1000000000000}`, prefix))
	}
}

var benchmarkQuotas = []int{0, 1, quota.MaxCount}

func BenchmarkHundredPutsUnderQuotas(b *testing.B) {
	for _, n := range benchmarkQuotas {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			f, value := onDisk(b), make([]byte, 256)
			f.withQuotas(n)
			for b.Loop() {
				b.StopTimer()
				entries := f.scatteredPuts(f.position.Index+1, value)
				b.StartTimer()
				must(f.Apply(entries))
			}
		})
	}
}

// BenchmarkStallOnMillionKeys times the two commands whose apply grows with the keys: a new quota over all of them, and
// a compaction that frees a revision of each. It takes the thread's own time, which other programs change little.
func BenchmarkStallOnMillionKeys(b *testing.B) {
	for _, n := range []int{0, 10, quota.MaxCount - 1} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			f := onDisk(b)
			f.withQuotas(n)
			writeAll := func() {
				for i := range uint64(1_000_000 / benchmarkBatch) {
					entries := f.scatteredPuts(i, nil)
					entries[0].Index = new(f.position.Index + 1)
					must(f.Apply(entries))
				}
			}
			timed := func(text string) float64 {
				runtime.GC()
				runtime.LockOSThread()
				defer runtime.UnlockOSThread()
				var began, ended unix.Timespec
				check(b, unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &began))
				f.do(text)
				check(b, unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &ended))
				return float64(ended.Nano()-began.Nano()) / 1e6
			}
			writeAll()
			for b.Loop() {
				f.do(fmt.Sprintf("compact {revision: %d}", f.keys.Revision()-1))
				writeAll()
				b.ReportMetric(timed(fmt.Sprintf("compact {revision: %d}", f.keys.Revision()-2)), "ms/compaction")
				count := prototext.Format(f.keys.Count([]byte("/")))
				for range 100 { // as on a busy cluster, while the proposer counted
					must(f.Apply(f.scatteredPuts(f.position.Index+1, nil)))
				}
				b.ReportMetric(timed(`quota {prefix: "/" keys: 1 count {`+count+`}}`), "ms/set")
				f.do(`quota {prefix: "/" keys: 0}`)
				b.ReportMetric(timed(`quota {prefix: "/" keys: 1}`), "ms/recount")
				f.do(`quota {prefix: "/" keys: 0}`)
			}
		})
	}
}
