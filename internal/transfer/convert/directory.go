package convert

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
)

const (
	snapName = "snap"
	walName  = "wal"
	// logPrefix starts the name of Quoin's log under --wal-dir.
	logPrefix = "quoin-log-"
)

// directory knows where etcd's files lie beside Quoin's. It makes every change through Files, so that a test can
// interrupt it at any step.
type directory struct{ datadir.Options }

func (d directory) root() string { return datadir.Root(d.Options) }

func (d directory) member(names ...string) string { return memberPath(d.Dir, names...) }

func memberPath(dataDir string, names ...string) string {
	return filepath.Join(dataDir, etcdfile.MemberDir, filepath.Join(names...))
}

// walDirs returns member/wal, and then --wal-dir if that is another directory.
func (d directory) walDirs() []string {
	inside := d.member(walName)
	a, _ := os.Stat(inside)
	b, _ := os.Stat(d.LogDir)
	if d.LogDir == "" || os.SameFile(a, b) {
		return []string{inside}
	}
	return []string{inside, d.LogDir}
}

// statDB returns nil if member/ has no database.
func (d directory) statDB() (fs.FileInfo, error) {
	info, err := os.Stat(d.member(snapName, "db"))
	if durable.Absent(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the data directory: %w", err)
	}
	return info, nil
}

// openEtcd reads the files in member/.
func (d directory) openEtcd() (*etcdfile.DataDir, error) { return openFiles(d.Dir, d.LogDir) }

func openFiles(dataDir, walDir string) (*etcdfile.DataDir, error) {
	// A restore puts its log in member/wal unless it too is given --wal-dir. Any log in walDir is then an older one.
	if walDir != "" && hasSegments(memberPath(dataDir, walName)) {
		if data, err := etcdfile.OpenDataDir(dataDir, ""); err == nil {
			if data.Restored() {
				return data, nil
			}
			data.Close()
		}
	}
	return etcdfile.OpenDataDir(dataDir, walDir)
}

// strays returns what member/ holds beside the guard, Quoin's own log and what has been set aside there.
func (d directory) strays() (paths []string, err error) {
	for _, dir := range []string{d.member(), d.member(snapName), d.member(walName)} {
		entries, err := list(dir)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			if name := e.Name(); isWALFile(name) && !strings.HasSuffix(name, ".tmp") || name == etcdfile.MemberDir || dir == d.member(snapName) {
				paths = append(paths, filepath.Join(dir, name))
			}
		}
	}
	return paths, nil
}

// isWALFile reports whether etcd keeps a file of that name in its log's directory.
func isWALFile(name string) bool {
	return !strings.HasPrefix(name, guardName) && slices.Contains([]string{".wal", ".tmp", ".broken"}, filepath.Ext(name))
}

func isSegment(e fs.DirEntry) bool { return isWALFile(e.Name()) && filepath.Ext(e.Name()) == ".wal" }

func hasSegments(dir string) bool {
	entries, _ := list(dir)
	return slices.ContainsFunc(entries, isSegment)
}

// list returns nothing for what is not a directory.
func list(dir string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(dir)
	if durable.Absent(err) {
		return nil, nil
	}
	return entries, err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !durable.Absent(err)
}
