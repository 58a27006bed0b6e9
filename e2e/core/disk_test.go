package core

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/e2e/harness"
)

func TestSpaceReturnsAfterCompaction(t *testing.T) {
	t.Parallel()
	harness.SkipOnEtcd(t)
	const writes, valueBytes = 2000, 100_000
	m := harness.Start(t, harness.Options{}).Members[0]
	value := make([]byte, valueBytes)
	rand.Read(value)
	putMany(t, m, writes, value)
	full := m.Status()
	if full.DbSize < writes*valueBytes {
		t.Fatalf("dbSize is only %d", full.DbSize)
	}

	_, err := m.Stubs().KV.Compact(harness.Context(t), &pb.CompactionRequest{Revision: full.Header.Revision})
	harness.Check(t, err)
	start := time.Now()
	if size := m.Status().DbSize; size > full.DbSize/3 {
		t.Errorf("dbSize fell from %d only to %d", full.DbSize, size)
	}
	harness.Eventually(t, "the files to shrink", func(context.Context) error {
		if size := diskBytes(t, m.DataDir); size > full.DbSize/3 {
			return fmt.Errorf("they hold %d bytes, %d of them in the log", size, diskBytes(t, filepath.Join(m.DataDir, "quoin", "log")))
		}
		return nil
	})
	t.Logf("the files shrank within %v", time.Since(start))
}

func diskBytes(t *testing.T, dir string) (total int64) {
	for _, path := range files(t, dir) {
		if info, err := os.Stat(path); err == nil { // a running member may have deleted it
			total += info.Size()
		}
	}
	return total
}

func files(t *testing.T, dir string) (paths []string) {
	t.Helper()
	harness.Check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err == nil && !entry.IsDir() {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

func checksums(t *testing.T, dir string) map[string]string {
	sums := map[string]string{}
	for _, path := range files(t, dir) {
		content, err := os.ReadFile(path)
		harness.Check(t, err)
		sums[path] = fmt.Sprintf("%x", sha256.Sum256(content))
	}
	return sums
}

// refused requires a start to fail in one line that mentions the cause, and to change no file.
func refused(t *testing.T, m *harness.Member, cause string) {
	t.Helper()
	before := checksums(t, m.DataDir)
	result := m.Command().Run(t)
	t.Log(result.Stderr)
	if result.Code <= 0 || strings.Count(result.Stdout+result.Stderr, "\n") != 1 || !strings.Contains(result.Stderr, cause) {
		t.Errorf("want a failure in one line that says %q, got %v", cause, result)
	}
	if diff := cmp.Diff(before, checksums(t, m.DataDir)); diff != "" {
		t.Errorf("files changed:\n%s", diff)
	}
}

func TestRefusalsAtStart(t *testing.T) {
	t.Parallel()
	harness.SkipOnEtcd(t)
	marker := []byte("a value in the middle of the log")
	used := func(t *testing.T) (*harness.Cluster, *harness.Member) {
		t.Parallel()
		c := harness.Start(t, harness.Options{})
		c.WaitFounded()
		m := c.Members[0]
		putMany(t, m, 1, marker)
		putMany(t, m, 50, nil)
		return c, m
	}

	t.Run("a second process", func(t *testing.T) {
		c, m := used(t)
		m.Pause() // so that only the second could change a file
		second := c.NewMember()
		second.DataDir = m.DataDir
		second.SetFlag("data-dir", m.DataDir)
		refused(t, second, "in use")
	})

	t.Run("an unknown format", func(t *testing.T) {
		_, m := used(t)
		m.Stop()
		harness.Check(t, os.WriteFile(filepath.Join(m.DataDir, "quoin", "IDENTITY"), []byte("quoin data directory, format 99\n"), 0o600))
		refused(t, m, "format")
	})

	t.Run("damage in the middle of the log", func(t *testing.T) {
		_, m := used(t)
		m.Kill()
		for _, path := range files(t, filepath.Join(m.DataDir, "quoin", "log")) {
			content, err := os.ReadFile(path)
			harness.Check(t, err)
			harness.Check(t, os.WriteFile(path, bytes.Replace(content, marker, bytes.ToUpper(marker), 1), 0o600))
		}
		refused(t, m, "damaged")
	})

	t.Run("a port in use", func(t *testing.T) {
		_, m := used(t)
		m.Kill()
		address := strings.TrimPrefix(m.ClientURL, "http://")
		squatter, err := net.Listen("tcp", address)
		harness.Check(t, err)
		defer squatter.Close()
		refused(t, m, address)

		m.DataDir = filepath.Join(t.TempDir(), "new")
		m.SetFlag("data-dir", m.DataDir)
		refused(t, m, address)
	})
}
