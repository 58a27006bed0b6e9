//go:build unix

package target

import (
	"context"
	"io"
	"os"
	"syscall"
	"testing"
)

// A named pipe blocks in the kernel, as a file on a hung mount does.
func TestDirectoryFileThatBlocks(t *testing.T) {
	d := newDirectory(t.TempDir())
	check(t, syscall.Mkfifo(d.path("a"), 0o600))
	otherEnd, err := os.OpenFile(d.path("a"), os.O_RDWR, 0)
	check(t, err)
	defer otherEnd.Close()

	t.Run("read", func(t *testing.T) {
		stuck := make(chan struct{})
		wantPromptEnd(t, stuck, func(ctx context.Context) error {
			in, err := d.Open(ctx, "a")
			if err != nil {
				return err
			}
			defer in.Close()
			close(stuck)
			_, err = io.ReadAll(in)
			return err
		})
	})
	t.Run("write", func(t *testing.T) {
		r, w, err := os.Pipe()
		check(t, err)
		defer r.Close()
		defer w.Close()
		stuck := make(chan struct{})
		go func() {
			defer close(stuck)
			_, _ = r.Read(make([]byte, 1))
		}()
		wantPromptEnd(t, stuck, func(ctx context.Context) error {
			_, err := (&fileWriter{ctx: ctx, guard: d.guard, file: w}).Write(make([]byte, 2*maxChunk))
			return err
		})
	})
}
