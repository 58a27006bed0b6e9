package osfs

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

var largeContent = bytes.Repeat([]byte("x"), 3*shrinkStepBytes+1)

func largeFile(t *testing.T, path string) string {
	t.Helper()
	if err := os.WriteFile(path, largeContent, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// stepsToRemove returns in how many steps a file was shrunk.
func stepsToRemove(t *testing.T, disk vfs.FS, path string) (steps int) {
	t.Helper()
	trash := NewTrash(disk)
	trash.rest = func(time.Duration) { steps++ }
	err := trash.Remove(path)
	if _, gone := os.Stat(path); err != nil || !errors.Is(gone, fs.ErrNotExist) {
		t.Errorf("Remove gave %v, and then Stat %v", err, gone)
	}
	close(trash.files) // Close would cut the steps short
	trash.emptied.Wait()
	return steps
}

func TestALargeFileIsFreedInSteps(t *testing.T) {
	probe, err := os.CreateTemp(t.TempDir(), "")
	if err != nil {
		t.Fatal(err)
	}
	defer probe.Close()
	if !openOnlyHere(probe) {
		t.Skip("this file system grants no leases")
	}
	if steps := stepsToRemove(t, vfs.Default, largeFile(t, filepath.Join(t.TempDir(), "file"))); steps != 3 {
		t.Errorf("it took %d steps", steps)
	}
}

func TestAFileThatCanStillBeReachedStaysWhole(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	expectWhole := func(how string, content []byte, err error) {
		t.Helper()
		if err != nil || !bytes.Equal(content, largeContent) {
			t.Errorf("%s, %d bytes are left: %v", how, len(content), err)
		}
	}

	if err := os.Link(largeFile(t, path), path+".link"); err != nil {
		t.Fatal(err)
	}
	stepsToRemove(t, vfs.Default, path)
	content, err := os.ReadFile(path + ".link")
	expectWhole("under another name", content, err)

	if err := os.Symlink(path+".link", path); err != nil {
		t.Fatal(err)
	}
	stepsToRemove(t, vfs.Default, path)
	content, err = os.ReadFile(path + ".link")
	expectWhole("behind a symbolic link", content, err)

	reader, err := os.Open(largeFile(t, path))
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	stepsToRemove(t, vfs.Default, path)
	content, err = io.ReadAll(reader)
	expectWhole("to a reader", content, err)

	neverSyncs := errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSync {
			return errorfs.ErrInjected
		}
		return nil
	}))
	if steps := stepsToRemove(t, neverSyncs, largeFile(t, path)); steps != 0 {
		t.Errorf("a file whose name could come back after a power cut was shrunk %d times", steps)
	}
}

func TestAFullOrClosedTrashHoldsNobodyUp(t *testing.T) {
	dir, stalled := t.TempDir(), make(chan struct{})
	trash := NewTrash(vfs.Default)
	trash.rest = func(time.Duration) { <-stalled }
	remove := func(i int) {
		if err := trash.Remove(largeFile(t, filepath.Join(dir, strconv.Itoa(i)))); err != nil {
			t.Error(err)
		}
	}
	for i := range maxTrashFiles + 3 {
		remove(i)
	}
	close(stalled)
	trash.Close()
	remove(0)
	if left, err := os.ReadDir(dir); err != nil || len(left) != 0 {
		t.Errorf("%d files are left: %v", len(left), err)
	}
}
