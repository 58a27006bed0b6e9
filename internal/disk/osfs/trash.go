package osfs

import (
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quoinkv/quoin/internal/disk/durable"
)

const (
	shrinkStepBytes = 1 << 20
	// Past maxTrashFiles, a file is freed at once, so that the trash keeps up with any rate of writing.
	maxTrashFiles = 4
)

// Trash is a file system that frees the blocks of a large removed file a little at a time. Freed at once, they can hold
// up every fsync on the disk: 16 MiB took 11 ms where ext4 was mounted with discard.
type Trash struct {
	vfs.FS
	// rest gives the disk a pause after a step that took so long.
	rest func(time.Duration)

	// mu keeps a send on files from meeting its close.
	mu      sync.Mutex
	files   chan *os.File
	closed  atomic.Bool
	emptied sync.WaitGroup
}

// NewTrash wraps the operating system's file system. The Trash must be closed.
func NewTrash(fs vfs.FS) *Trash {
	t := &Trash{FS: fs, rest: time.Sleep, files: make(chan *os.File, maxTrashFiles)}
	t.emptied.Go(func() {
		for file := range t.files {
			t.shrink(file)
			_ = file.Close() // frees whatever is left
		}
	})
	return t
}

// Remove implements vfs.FS. The name is gone when it returns.
func (t *Trash) Remove(path string) error {
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() || info.Size() <= shrinkStepBytes {
		return t.FS.Remove(path)
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return t.FS.Remove(path)
	}
	if err = t.FS.Remove(path); err != nil || !t.take(file) {
		_ = file.Close() // nothing was written
	}
	return err
}

func (t *Trash) take(file *os.File) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed.Load() || len(t.files) == cap(t.files) {
		return false
	}
	t.files <- file
	return true
}

// shrink does nothing unless nobody can read the file any more, even after a power cut.
func (t *Trash) shrink(file *os.File) {
	info, err := file.Stat()
	if err != nil || durable.SyncDir(t.FS, filepath.Dir(file.Name())) != nil || !unreferenced(file, info) {
		return
	}
	for size := info.Size() - shrinkStepBytes; size > 0 && !t.closed.Load(); size -= shrinkStepBytes {
		began := time.Now()
		if file.Truncate(size) != nil {
			return
		}
		t.rest(time.Since(began))
	}
}

// Unwrap implements vfs.FS.
func (t *Trash) Unwrap() vfs.FS { return t.FS }

// Close frees at once what is left, and whatever is removed later.
func (t *Trash) Close() {
	t.mu.Lock()
	t.closed.Store(true)
	close(t.files)
	t.mu.Unlock()
	t.emptied.Wait()
}
