package flow

import (
	"errors"
	"os"
	"runtime"
	"syscall"
	"time"
)

// yielder lets busy work give way to requests that are still in their sockets. It is safe for concurrent use.
//
// Go looks at the network only when a processor has nothing to run, or else every 10 ms, and runtime.Gosched does not
// make it look. So a goroutine yields by waiting for a pipe that is ready already. The poll that wakes it also wakes
// the readers of all sockets, and comes before any processor goes idle.
type yielder struct {
	in, out *os.File
	polled  syscall.RawConn
}

// newYielder returns a yielder that must be closed.
func newYielder() (*yielder, error) {
	out, in, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	y := &yielder{in: in, out: out}
	y.polled, err = out.SyscallConn()
	// Only a file that is polled takes a deadline.
	if err = errors.Join(err, out.SetReadDeadline(time.Time{})); err != nil {
		y.Close()
		return nil, err
	}
	return y, nil
}

// yield returns once the network has been polled, and the goroutines that this woke have had their turn.
func (y *yielder) yield() {
	var token [1]byte
	sent := false
	// Read lets in one caller at a time, and waits for the poller after each false. A failure only skips the wait.
	_ = y.polled.Read(func(fd uintptr) (done bool) {
		if sent {
			_, _ = syscall.Read(int(fd), token[:])
			return true
		}
		sent = true
		_, err := y.in.Write(token[:])
		return err != nil
	})
	runtime.Gosched() // a poll wakes its goroutines in no useful order
}

// Close makes yield return without a poll.
func (y *yielder) Close() {
	_, _ = y.out.Close(), y.in.Close() // nothing in the pipe matters
}
