//go:build !linux

package harness

import (
	"net"
	"syscall"
)

// Only Linux tells cheaply which process dialled a connection.
const canPartition = false

func dieWithParent(*syscall.SysProcAttr) {}

func dialerOf(net.Conn, []int) int { return 0 }
