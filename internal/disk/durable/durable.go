// Package durable has the few file operations whose order decides what survives a power cut.
package durable

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// TempSuffix ends the name of a file that WriteFile has not finished.
const TempSuffix = ".tmp"

// SyncDir makes the names in a directory durable.
func SyncDir(fsys vfs.FS, dir string) error {
	d, err := fsys.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

// MkdirAll makes a directory, and its missing parents, for its owner alone.
func MkdirAll(fsys vfs.FS, dir string) error {
	parent := fsys.PathDir(dir)
	_, err := fsys.Stat(dir)
	if err == nil {
		// Whoever made it may not have synced its name. The parent need not be ours to open.
		_ = SyncDir(fsys, parent)
	}
	if parent == dir || !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MkdirAll(fsys, parent); err != nil {
		return err
	}
	if err := fsys.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return SyncDir(fsys, parent)
}

// WriteFile replaces a file. After a crash it has its old content or all of the new.
func WriteFile(fsys vfs.FS, path string, data []byte) error {
	temp := path + TempSuffix
	f, err := fsys.Create(temp, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	// A vfs.File may scribble on what it is given.
	if _, err = f.Write(bytes.Clone(data)); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		_ = fsys.Remove(temp) // the next WriteFile replaces it anyway
		return err
	}
	return Rename(fsys, temp, path)
}

// Rename moves a file or directory within one file system. After a power cut it has only its new name.
func Rename(fsys vfs.FS, from, to string) error {
	if err := fsys.Rename(from, to); err != nil {
		return err
	}
	// The new name first, so that no crash leaves it with none.
	if err := SyncDir(fsys, fsys.PathDir(to)); err != nil || fsys.PathDir(from) == fsys.PathDir(to) {
		return err
	}
	return SyncDir(fsys, fsys.PathDir(from))
}

// Remove deletes a file or an empty directory, if there is one. No power cut brings it back.
func Remove(fsys vfs.FS, path string) error {
	if err := fsys.Remove(path); Absent(err) {
		return nil
	} else if err != nil {
		return err
	}
	return SyncDir(fsys, fsys.PathDir(path))
}

// Absent reports whether an error says that a path leads to nothing.
func Absent(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) }

// Full reports whether an error comes of a disk, or a quota on it, with no room.
func Full(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// ReadFile returns the content of a file of at most maxBytes.
func ReadFile(fsys vfs.FS, path string, maxBytes int64) ([]byte, error) {
	f, err := fsys.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() > maxBytes {
		return nil, fmt.Errorf("%s has %d bytes, where at most %d belong", path, info.Size(), maxBytes)
	}
	data := make([]byte, info.Size())
	if _, err := io.ReadFull(f, data); err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return data, nil
}
