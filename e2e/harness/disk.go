package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// Disk is a small file system that outlives the members on it.
type Disk struct {
	t testing.TB
	// Path is its root.
	Path string
}

// NewDisk mounts a disk in memory, in a namespace of its own. It reports false where the system does not allow that.
func NewDisk(t testing.TB, megabytes int) (*Disk, bool) {
	t.Helper()
	dir := t.TempDir()
	private := []string{"--user", "--map-root-user", "--mount", "sh", "-c"}
	mount := fmt.Sprintf("mount -t tmpfs -o size=%dm disk '%s'", megabytes, dir)
	if output, err := exec.CommandContext(t.Context(), "unshare", append(private, mount)...).CombinedOutput(); err != nil {
		t.Logf("this system gives a process no small disk of its own: %v %s", err, output)
		return nil, false
	}
	holder := Command{Path: "unshare", Args: append(private, mount+" && echo mounted && exec sleep 86400")}.Start(t, "disk")
	holder.WaitLog("mounted")
	return &Disk{t, fmt.Sprintf("/proc/%d/root%s", holder.Pid(), dir)}, true
}

// Hold puts a member's data directory on the disk, before its first start.
func (d *Disk) Hold(m *Member) {
	m.DataDir = filepath.Join(d.Path, m.Name)
	m.SetFlag("data-dir", m.DataDir)
}

// Free returns the bytes that are left.
func (d *Disk) Free() int64 {
	var stat syscall.Statfs_t
	Check(d.t, syscall.Statfs(d.Path, &stat))
	return int64(stat.Bavail) * int64(stat.Bsize) //nolint:unconvert // its type differs between systems
}

// Fill has another program's file take all but so many bytes.
func (d *Disk) Fill(leave int64) {
	d.t.Helper()
	f, err := os.OpenFile(filepath.Join(d.Path, "filler"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	Check(d.t, err)
	defer f.Close()
	block := make([]byte, 1<<20)
	for free := d.Free(); free > leave && err == nil; free = d.Free() {
		_, err = f.Write(block[:min(free-leave, int64(len(block)))])
	}
	if !errors.Is(err, syscall.ENOSPC) {
		Check(d.t, err)
	}
}

// Release gives back so many of the bytes that Fill took.
func (d *Disk) Release(bytes int64) {
	d.t.Helper()
	info, err := os.Stat(filepath.Join(d.Path, "filler"))
	Check(d.t, err)
	Check(d.t, os.Truncate(filepath.Join(d.Path, "filler"), info.Size()-bytes))
}

// Clear deletes what Fill wrote.
func (d *Disk) Clear() { Check(d.t, os.Remove(filepath.Join(d.Path, "filler"))) }

// Segments returns the files of a Quoin member's Raft log, oldest first.
func (m *Member) Segments() []string {
	segments, err := filepath.Glob(filepath.Join(m.DataDir, "quoin", "log", "*.log"))
	Check(m.cluster.t, err)
	return segments
}

// Damage changes the records in a segment, without the zeros that follow them.
func Damage(t testing.TB, segment string, change func(records []byte) []byte) {
	t.Helper()
	data, err := os.ReadFile(segment)
	Check(t, err)
	Check(t, os.WriteFile(segment, change(bytes.TrimRight(data, "\x00")), 0o600))
}

// ZeroTail is a change for Damage that zeroes the last 64 KiB.
func ZeroTail(records []byte) []byte {
	clear(records[max(len(records)-64<<10, 0):])
	return records
}

// CutTail is a change for Damage that cuts off the last 64 KiB.
func CutTail(records []byte) []byte { return records[:max(len(records)-64<<10, 0)] }

// FlipMiddle is a change for Damage that flips one bit.
func FlipMiddle(records []byte) []byte {
	records[len(records)/2] ^= 4
	return records
}

// WaitFounded waits for the entry that ends a Quoin cluster's founding. That flushes the state, which would then cover
// damage to the log of any earlier write.
func (c *Cluster) WaitFounded() {
	c.t.Helper()
	Eventually(c.t, "the cluster's history to begin", func(context.Context) error {
		var status struct{ History string }
		result := Quoin.Run(c.t, "status", "--json", "--endpoints="+c.Members[0].ClientURL)
		if json.Unmarshal([]byte(result.Stdout), &status) != nil || status.History == "" {
			return fmt.Errorf("%v", result)
		}
		return nil
	})
}
