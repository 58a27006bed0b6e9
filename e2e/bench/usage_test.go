package bench

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/quoinkv/quoin/e2e/harness"
)

// clockTick is the unit of the times in /proc, on every architecture that Go runs Linux on.
const clockTick = 10 * time.Millisecond

func procFile(t testing.TB, m *harness.Member, name string) string {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", m.Pid(), name))
	harness.Check(t, err)
	return string(text)
}

func number(t testing.TB, text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	harness.Check(t, err)
	return n
}

// cpuTime returns the user and system time of all running members.
func cpuTime(t testing.TB, c *harness.Cluster) (total time.Duration) {
	for _, m := range c.Running() {
		stat := procFile(t, m, "stat")
		fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
		total += time.Duration(number(t, fields[11])+number(t, fields[12])) * clockTick
	}
	return total
}

// peakMemory returns the most that a member has had resident, in MB.
func peakMemory(t testing.TB, m *harness.Member) float64 {
	_, rest, _ := strings.Cut(procFile(t, m, "status"), "VmHWM:")
	return float64(number(t, strings.Fields(rest)[0])) * 1024 / 1e6
}
