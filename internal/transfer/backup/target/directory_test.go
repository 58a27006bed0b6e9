package target

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestDirectory(t *testing.T) {
	ctx, dir := t.Context(), filepath.Join(t.TempDir(), "new", "dir")
	d, err := Open("file://"+dir, env())
	check(t, err)
	check(t, d.Put(ctx, "a", text("whole", nil)))
	if d.Put(ctx, "a", text("half", io.ErrShortWrite)) == nil {
		t.Error("a failed write was stored")
	}
	old, fresh := filepath.Join(dir, unfinishedPrefix+"1"), filepath.Join(dir, unfinishedPrefix+"2")
	check(t, errors.Join(os.WriteFile(old, nil, 0o600), os.WriteFile(fresh, nil, 0o600)))
	check(t, os.Chtimes(old, time.Time{}, time.Now().Add(-2*abandonedAfter)))
	if files, err := d.List(ctx); err != nil || !slices.Equal(files, []File{{"a", 5}}) {
		t.Errorf("listed %v, %v", files, err)
	}
	check(t, errors.Join(d.RemoveUnfinished(ctx, nil), d.Delete(ctx, "a"), d.Delete(ctx, "a")))
	if left, _ := filepath.Glob(filepath.Join(dir, "*")); !slices.Equal(left, []string{fresh}) {
		t.Errorf("left %v", left)
	}
}

func TestDirectoryThatIsNotThere(t *testing.T) {
	ctx, file := t.Context(), writeFile(t, filepath.Join(t.TempDir(), "file"), "x")
	for _, path := range []string{file, filepath.Join(file, "below", "it"), file + "-missing"} {
		d := newDirectory(path)
		if files, err := d.List(ctx); err != nil || len(files) > 0 {
			t.Errorf("%s lists %v, %v", path, files, err)
		}
		if _, err := d.Open(ctx, "a"); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s opens with %v", path, err)
		}
		check(t, errors.Join(d.Delete(ctx, "a"), d.RemoveUnfinished(ctx, nil)))
	}
	for _, path := range []string{file, filepath.Join(file, "below", "it")} {
		wantFailure(t, newDirectory(path).Put(ctx, "a", text("x", nil)), "is a file and not a directory")
	}
}

func TestDirectoryKeepsLargeWritesWhole(t *testing.T) {
	d, content := newDirectory(t.TempDir()), strings.Repeat("0123456", maxChunk/3)
	check(t, d.Put(t.Context(), "a", text(content, nil)))
	if got, err := readAll(t.Context(), d, "a"); err != nil || got != content {
		t.Errorf("read %d of %d bytes, %v", len(got), len(content), err)
	}
}

func TestDirectoryStoresNothingOnceTheContextHasEnded(t *testing.T) {
	d := newDirectory(t.TempDir())
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := d.Put(ctx, "a", func(w io.Writer) error {
		cancel()
		if _, err := w.Write([]byte("x")); err == nil {
			t.Error("a write succeeded")
		}
		return nil
	})
	if files, _ := d.List(t.Context()); !errors.Is(err, context.Canceled) || len(files) > 0 {
		t.Errorf("got %v, and stored %v", err, files)
	}
}

// Calls that never return, as on a hung mount, take up a bounded number of threads and hold up no caller.
func TestDirectoryOnAHungMount(t *testing.T) {
	d, mount := newDirectory(t.TempDir()), make(chan struct{})
	check(t, d.Put(t.Context(), "a", text("x", nil)))
	for range maxCalls {
		stuck := make(chan struct{})
		wantPromptEnd(t, stuck, func(ctx context.Context) error {
			return d.guard.do(ctx, func(context.Context) error {
				close(stuck)
				<-mount
				return nil
			})
		})
	}
	d.guard.timeout = time.Millisecond
	for _, call := range everyCall(d) {
		wantFailure(t, call(t.Context()), "no progress")
	}
	close(mount)
	d.guard.timeout = callTimeout
	if got, err := readAll(t.Context(), d, "a"); err != nil || got != "x" {
		t.Errorf("with the mount back: %q, %v", got, err)
	}
}
