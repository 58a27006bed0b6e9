package harness

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

const canPartition = true

// dieWithParent covers the exits that run no cleanup: a timeout, a panic, kill -9.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }

// dialerOf returns which of pids holds the far end of an accepted connection, or 0.
func dialerOf(conn net.Conn, pids []int) int {
	inode, err := socketInode(conn.RemoteAddr().(*net.TCPAddr), conn.LocalAddr().(*net.TCPAddr))
	if err != nil {
		return 0
	}
	socket := fmt.Sprintf("socket:[%d]", inode)
	for _, pid := range pids {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, descriptor := range descriptors {
			if target, _ := os.Readlink(descriptor); target == socket {
				return pid
			}
		}
	}
	return 0
}

// diagRequest is a netlink header and struct inet_diag_req_v2, from sock_diag(7).
type diagRequest struct {
	Header                unix.NlMsghdr
	Family, Protocol      uint8
	_                     [2]byte
	States                uint32
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	_                     uint32
	Cookie                uint64
}

// socketInode asks the kernel about one socket. Reading /proc/net/tcp would
// tell the same, but takes so long on a busy machine that peers give up.
func socketInode(local, remote *net.TCPAddr) (uint32, error) {
	const anyState, noCookie, inodeOffset = 1<<32 - 1, 1<<64 - 1, unix.SizeofNlMsghdr + 68
	request := diagRequest{Family: unix.AF_INET, Protocol: unix.IPPROTO_TCP, States: anyState, Cookie: noCookie}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	binary.BigEndian.PutUint16(request.LocalPort[:], uint16(local.Port))
	binary.BigEndian.PutUint16(request.RemotePort[:], uint16(remote.Port))
	copy(request.Local[:], local.IP.To4())
	copy(request.Remote[:], remote.IP.To4())

	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0, err
	}
	kernel := os.NewFile(uintptr(fd), "sock_diag")
	defer kernel.Close()
	if err := binary.Write(kernel, binary.NativeEndian, request); err != nil {
		return 0, err
	}
	reply := make([]byte, os.Getpagesize())
	if _, err := kernel.Read(reply); err != nil {
		return 0, err
	}
	if binary.NativeEndian.Uint16(reply[4:]) != unix.SOCK_DIAG_BY_FAMILY {
		return 0, os.ErrNotExist
	}
	return binary.NativeEndian.Uint32(reply[inodeOffset:]), nil
}
