package target

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quoinkv/quoin/internal/disk/durable"
)

const (
	unfinishedPrefix = ".quoin-unfinished-"
	// syncEvery keeps each sync short. One of a whole file would look like a hang, and holds up a log on the same disk.
	syncEvery = 8 << 20
)

type directory struct {
	root  string
	guard *guard
}

func newDirectory(root string) *directory { return &directory{root, newGuard("the directory " + root)} }

func (d *directory) path(name string) string { return filepath.Join(d.root, name) }

func (d *directory) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	f, err := await(ctx, d.guard, d.createUnfinished)
	if err != nil {
		return err
	}
	w := &fileWriter{ctx: ctx, guard: d.guard, file: f}
	if err = write(w); err == nil {
		err = w.finish(d.path(name))
	}
	if err != nil {
		// RemoveUnfinished removes the file if this does not.
		_ = d.guard.cleanUp(ctx, func(context.Context) error { return errors.Join(f.Close(), os.Remove(f.Name())) })
	}
	return err
}

func (d *directory) createUnfinished(context.Context) (f *os.File, err error) {
	if err = durable.MkdirAll(vfs.Default, d.root); err == nil {
		// The name is random because several members may share the directory.
		f, err = os.CreateTemp(d.root, unfinishedPrefix+"*")
	}
	if errors.Is(err, syscall.ENOTDIR) {
		return nil, fmt.Errorf("%s cannot hold backups: it, or a part of its path, is a file and not a directory", d.root)
	}
	return f, err
}

// fileWriter writes through a buffer of its own, which a Write that was given up on may yet read.
type fileWriter struct {
	ctx      context.Context
	guard    *guard
	file     *os.File
	buffer   []byte
	unsynced int
	err      error
}

func (w *fileWriter) Write(p []byte) (n int, err error) {
	for n < len(p) && w.err == nil {
		w.buffer = append(w.buffer[:0], p[n:min(len(p), n+maxChunk)]...)
		if w.err = w.guard.do(w.ctx, w.flush); w.err == nil {
			n += len(w.buffer)
		}
	}
	return n, w.err
}

func (w *fileWriter) flush(context.Context) error {
	n, err := w.file.Write(w.buffer)
	if w.unsynced += n; err != nil || w.unsynced < syncEvery {
		return err
	}
	w.unsynced = 0
	return w.file.Sync()
}

func (w *fileWriter) finish(path string) error {
	if w.err != nil {
		return w.err
	}
	return w.guard.do(w.ctx, func(ctx context.Context) error {
		if err := errors.Join(w.file.Sync(), w.file.Close(), ctx.Err()); err != nil {
			return err
		}
		return durable.Rename(vfs.Default, w.file.Name(), path)
	})
}

func (d *directory) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	f, err := await(ctx, d.guard, func(context.Context) (*os.File, error) { return os.Open(d.path(name)) })
	if durable.Absent(err) {
		return nil, &fs.PathError{Op: "open", Path: d.path(name), Err: syscall.ENOENT}
	}
	if err != nil {
		return nil, err
	}
	return &guardedReader{ctx: ctx, guard: d.guard, source: f}, nil
}

func (d *directory) List(ctx context.Context) ([]File, error) {
	infos, err := await(ctx, d.guard, d.regularFiles)
	var files []File
	for _, info := range infos {
		if !strings.HasPrefix(info.Name(), unfinishedPrefix) {
			files = append(files, File{Name: info.Name(), Size: info.Size()})
		}
	}
	return files, err
}

func (d *directory) Delete(ctx context.Context, name string) error {
	if err := d.guard.do(ctx, func(context.Context) error { return os.Remove(d.path(name)) }); !durable.Absent(err) {
		return err
	}
	return nil
}

func (d *directory) RemoveUnfinished(ctx context.Context, _ func(string) bool) error {
	infos, err := await(ctx, d.guard, d.regularFiles)
	for _, info := range infos {
		if strings.HasPrefix(info.Name(), unfinishedPrefix) && time.Since(info.ModTime()) > abandonedAfter {
			if err := d.Delete(ctx, info.Name()); err != nil {
				return err
			}
		}
	}
	return err
}

// regularFiles finds none where there is no directory.
func (d *directory) regularFiles(ctx context.Context) ([]fs.FileInfo, error) {
	entries, err := os.ReadDir(d.root)
	if err != nil && !durable.Absent(err) {
		return nil, err
	}
	var infos []fs.FileInfo
	for _, e := range entries {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		info, err := os.Stat(d.path(e.Name()))
		if err != nil && !durable.Absent(err) {
			return nil, err
		}
		if err == nil && info.Mode().IsRegular() {
			infos = append(infos, info)
		}
	}
	return infos, nil
}
