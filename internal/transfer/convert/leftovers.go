package convert

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
	"github.com/quoinkv/quoin/internal/transfer/restore"
)

// Leftovers returns the paths in a member's directories that hold data which the member does not use, and so never
// encrypts or purges: etcd's files, and whatever was set aside, kept or half built.
func Leftovers(opts datadir.Options) (paths []string, err error) {
	d := directory{opts}
	scan := func(dir string, holdsData func(name, path string) bool) {
		entries, failure := list(dir)
		err = errors.Join(err, failure)
		for _, e := range entries {
			if path := filepath.Join(dir, e.Name()); holdsData(e.Name(), path) {
				paths = append(paths, path)
			}
		}
	}
	setAside := func(name, path string) bool { return strings.HasPrefix(name, restore.ReplacedPrefix) && hasFiles(path) }
	scan(d.Dir, func(name, path string) bool {
		// Such as quoin.staging, or quoin.old.
		sibling := strings.HasPrefix(name, filepath.Base(d.root())+".") && isDir(path) && hasFiles(path)
		return sibling || setAside(name, path) ||
			slices.ContainsFunc([]string{path, filepath.Join(path, snapName, "db"), memberPath(path, snapName, "db")}, isDatabase)
	})
	scan(d.root(), func(name, _ string) bool { return strings.HasPrefix(name, "kept-") })
	scan(d.member(), setAside)
	for _, dir := range d.walDirs() {
		covered := dir == d.member(walName) && slices.Contains(paths, d.member())
		scan(dir, func(name, path string) bool {
			return !covered && (setAside(name, path) || isWALFile(name) && filepath.Ext(name) != ".tmp")
		})
	}
	if d.LogDir != "" { // it may hold the logs of the members that this one has replaced
		own, failure := datadir.LogPath(opts)
		if err = errors.Join(err, failure); failure == nil {
			scan(d.LogDir, func(name, _ string) bool { return strings.HasPrefix(name, logPrefix) && name != filepath.Base(own) })
		}
	}
	for i, path := range paths {
		if whole, err := filepath.Abs(path); err == nil {
			path = whole
		}
		paths[i] = strings.ToValidUTF8(path, "?") // they travel as protobuf strings
	}
	return paths, err
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// hasFiles takes a directory that cannot be read to have some: root may have made it.
func hasFiles(dir string) (found bool) {
	_ = filepath.WalkDir(dir, func(_ string, e fs.DirEntry, err error) error {
		if found = err != nil && !durable.Absent(err) || err == nil && !e.IsDir(); found {
			return fs.SkipAll
		}
		return nil
	})
	return found
}

// isDatabase reports whether a file is etcd's database, or a snapshot of it.
func isDatabase(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return filepath.Ext(path) == ".db" || filepath.Base(path) == "db"
	}
	defer file.Close()
	head := make([]byte, etcdfile.HeadSize)
	n, _ := io.ReadFull(file, head)
	return etcdfile.Recognize(head[:n])
}
