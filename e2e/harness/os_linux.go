package harness

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const canPartition = true

// dieWithParent covers the exits that run no cleanup: a timeout, a panic, kill -9.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }

// dialerOf returns which of pids holds the far end of an accepted connection, or 0.
func dialerOf(conn net.Conn, pids []int) int {
	table, err := os.ReadFile("/proc/net/tcp")
	if err != nil {
		return 0
	}
	from := fmt.Sprintf(":%04X", conn.RemoteAddr().(*net.TCPAddr).Port)
	to := fmt.Sprintf(":%04X", conn.LocalAddr().(*net.TCPAddr).Port)
	const localColumn, remoteColumn, inodeColumn = 1, 2, 9
	for line := range strings.Lines(string(table)) {
		row := strings.Fields(line)
		if len(row) <= inodeColumn || !strings.HasSuffix(row[localColumn], from) || !strings.HasSuffix(row[remoteColumn], to) {
			continue
		}
		for _, pid := range pids {
			if holdsSocket(pid, row[inodeColumn]) {
				return pid
			}
		}
	}
	return 0
}

func holdsSocket(pid int, inode string) bool {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, descriptor := range descriptors {
		if target, _ := os.Readlink(descriptor); target == "socket:["+inode+"]" {
			return true
		}
	}
	return false
}
