package harness

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// logTailLines is how much of a process's output a failed test shows.
const logTailLines = 40

// Command describes a program to run.
type Command struct {
	Path string
	Args []string
	// Env is added to the test's environment, from which the settings of
	// Quoin, etcd and HTTP proxies have been removed.
	Env   []string
	Dir   string // a temporary directory by default
	Stdin io.Reader
	// User runs the program under another account, which only root may do.
	User *syscall.Credential
	// Timeout bounds Run. It is Patience by default.
	Timeout time.Duration
}

// Result is what a finished command left behind.
type Result struct {
	Stdout, Stderr string
	Code           int // -1 if a signal ended it

	command string
}

// OK fails the test unless the command succeeded, and returns its standard output.
func (r Result) OK(t testing.TB) string {
	t.Helper()
	if r.Code != 0 {
		t.Fatal(r)
	}
	return r.Stdout
}

func (r Result) String() string {
	return fmt.Sprintf("%s: exit code %d\n%s%s", r.command, r.Code, r.Stdout, r.Stderr)
}

// Run runs the command to its end.
func (c Command) Run(t testing.TB) Result {
	t.Helper()
	if c.Timeout == 0 {
		c.Timeout = Patience
	}
	var stdout, stderr bytes.Buffer
	p := c.start(t, &stdout, &stderr)
	finished := p.exitsWithin(c.Timeout)
	p.Kill()
	result := Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: p.code, command: p.cmd.String()}
	if !finished {
		t.Fatalf("still running after %v: %v", c.Timeout, result)
	}
	return result
}

// Start runs the command in the background, until the test ends at the latest.
// The name labels its output.
func (c Command) Start(t testing.TB, name string) *Process {
	t.Helper()
	log, err := os.CreateTemp(t.ArtifactDir(), filepath.Base(name)+"-*.log")
	Check(t, err)
	defer log.Close()

	p := c.start(t, log, log)
	p.name, p.logPath = name, log.Name()
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("output of %s (pid %d):\n%s", name, p.Pid(), tail(p.Log(), logTailLines))
		}
	})
	return p
}

func (c Command) start(t testing.TB, stdout, stderr io.Writer) *Process {
	t.Helper()
	cmd := exec.Command(c.Path, c.Args...)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), isSetting), c.Env...)
	cmd.Dir = c.Dir
	if cmd.Dir == "" {
		cmd.Dir = t.TempDir()
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = c.Stdin, stdout, stderr
	cmd.WaitDelay = time.Second // a grandchild may hold the pipes open
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: c.User}
	dieWithParent(cmd.SysProcAttr)

	p := &Process{t: t, cmd: cmd, done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The "parent" whose death kills the child is the thread that forked it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err != nil {
			return
		}
		_ = cmd.Wait() // the exit code says all that the error does
		p.code = cmd.ProcessState.ExitCode()
		p.killGroup()
		close(p.done)
	}()
	Check(t, <-started)
	return p
}

func isSetting(variable string) bool {
	name, _, _ := strings.Cut(strings.ToUpper(variable), "=")
	return strings.HasPrefix(name, "ETCD") || strings.HasPrefix(name, "QUOIN_") || strings.HasSuffix(name, "_PROXY")
}

// Process is a program running in the background, in a process group of its own.
type Process struct {
	t       testing.TB
	name    string
	cmd     *exec.Cmd
	logPath string
	done    chan struct{}
	code    int // set before done is closed
}

// Pid returns the process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Signal sends the process a signal.
func (p *Process) Signal(signal syscall.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.t.Fatalf("send %s the signal %q: %v", p.name, signal, err)
	}
}

// Pause freezes the process with SIGSTOP.
func (p *Process) Pause() { p.t.Helper(); p.Signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (p *Process) Resume() { p.t.Helper(); p.Signal(syscall.SIGCONT) }

// Kill is kill -9. It returns once the process is gone, which it may be already.
func (p *Process) Kill() {
	if p.Running() {
		p.killGroup()
	}
	<-p.done
}

func (p *Process) killGroup() {
	_ = syscall.Kill(-p.Pid(), syscall.SIGKILL) // fails only if the group is empty
}

// Stop sends SIGTERM and returns the exit code.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Wait returns the exit code, or -1 if a signal ended the process.
func (p *Process) Wait() int {
	p.t.Helper()
	if !p.exitsWithin(Patience) {
		p.t.Fatalf("waited %v for %s to exit", Patience, p.name)
	}
	return p.code
}

func (p *Process) exitsWithin(d time.Duration) bool {
	select {
	case <-p.done:
		return true
	case <-time.After(d):
		return false
	}
}

// Log returns what the process has written so far, to either stream.
func (p *Process) Log() string {
	p.t.Helper()
	text, err := os.ReadFile(p.logPath)
	Check(p.t, err)
	return string(text)
}

// WaitLog waits until the output contains text.
func (p *Process) WaitLog(text string) {
	p.t.Helper()
	Eventually(p.t, fmt.Sprintf("%s to print %q", p.name, text), func(context.Context) error {
		running := p.Running()
		if strings.Contains(p.Log(), text) {
			return nil
		}
		if !running {
			p.t.Fatalf("%s exited with code %d and never printed %q", p.name, p.code, text)
		}
		return fmt.Errorf("not printed")
	})
}

func tail(text string, n int) string {
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
