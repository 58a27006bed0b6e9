package config

import (
	"io/fs"
	"path"
	"strconv"
	"strings"
)

// assumedMemory stands for the machine's memory where /proc does not tell it.
const assumedMemory = 8 << 30

// defaultMemoryBudget takes most of a cgroup's limit, which was set for this
// process, and otherwise a modest share of a machine that it may not have to itself.
func defaultMemoryBudget(root fs.FS) int64 {
	machine := machineMemory(root)
	budget := machine / 4
	if limit := cgroupLimit(root, machine); limit < machine {
		budget = limit / 4 * 3
	}
	return max(minMemoryBudget, budget>>20<<20)
}

func machineMemory(root fs.FS) int64 {
	info, _ := fs.ReadFile(root, "proc/meminfo") // absent outside Linux
	if f := strings.Fields(string(info)); len(f) > 1 && f[0] == "MemTotal:" {
		if kib, err := strconv.ParseInt(f[1], 10, 64); err == nil {
			return kib << 10
		}
	}
	return assumedMemory
}

// cgroupLimit returns the lowest of limit and the memory limits of this
// process's cgroup and its ancestors.
func cgroupLimit(root fs.FS, limit int64) int64 {
	groups, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		f := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(f) != 3 || f[1] != "" && !strings.Contains(f[1], "memory") {
			continue
		}
		mount, file := "sys/fs/cgroup", "memory.max"
		if f[1] != "" {
			mount, file = "sys/fs/cgroup/memory", "memory.limit_in_bytes" // cgroup v1
		}
		for dir := path.Clean("/" + f[2]); ; dir = path.Dir(dir) {
			content, _ := fs.ReadFile(root, path.Join(mount, dir, file))
			if n, err := strconv.ParseInt(strings.TrimSpace(string(content)), 10, 64); err == nil {
				limit = min(limit, n)
			}
			if dir == "/" {
				break
			}
		}
	}
	return limit
}
