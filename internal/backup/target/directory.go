package target

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quoinkv/quoin/internal/durable"
)

const unfinishedPrefix = ".quoin-unfinished-"

type directory string

func (d directory) path(name string) string { return filepath.Join(string(d), name) }

func (d directory) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	if err := durable.MkdirAll(vfs.Default, string(d)); err != nil {
		return err
	}
	// The name is random because several members may share the directory.
	f, err := os.CreateTemp(string(d), unfinishedPrefix+"*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	if err = write(f); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return durable.Rename(vfs.Default, f.Name(), d.path(name))
}

func (d directory) Open(_ context.Context, name string) (io.ReadCloser, error) {
	return os.Open(d.path(name))
}

func (d directory) List(context.Context) ([]File, error) {
	var files []File
	err := d.each(func(info fs.FileInfo) error {
		if !strings.HasPrefix(info.Name(), unfinishedPrefix) {
			files = append(files, File{Name: info.Name(), Size: info.Size()})
		}
		return nil
	})
	return files, err
}

func (d directory) Delete(_ context.Context, name string) error {
	if err := os.Remove(d.path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (d directory) Tidy(ctx context.Context, _ func(string) bool) error {
	return d.each(func(info fs.FileInfo) error {
		if strings.HasPrefix(info.Name(), unfinishedPrefix) && time.Since(info.ModTime()) > abandonedAfter {
			return d.Delete(ctx, info.Name())
		}
		return nil
	})
}

// each visits the regular files. A directory that has yet to be made has none.
func (d directory) each(fn func(fs.FileInfo) error) error {
	entries, err := os.ReadDir(string(d))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, e := range entries {
		info, err := os.Stat(d.path(e.Name()))
		if err == nil && info.Mode().IsRegular() {
			err = fn(info)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
