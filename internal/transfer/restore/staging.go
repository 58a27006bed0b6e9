package restore

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/state"
)

const (
	stagingName = "quoin.staging"
	// buildMemory is for each of a state's caches while it is built, which reads nothing twice.
	buildMemory = 16 << 20
)

// Staging is where a restore or a conversion builds a member's files, within the data directory, before one rename
// puts them in place.
type Staging struct {
	fs            vfs.FS
	final, staged datadir.Options
	lock          vfs.File
	// made lists the directories that did not exist before, innermost first.
	made []string
}

// Stage makes the data directory if need be, and clears what an earlier attempt left. The caller must Close it.
func Stage(opts datadir.Options) (_ *Staging, err error) {
	fsys := opts.Files()
	s := &Staging{fs: fsys, final: opts, staged: opts, made: missing(fsys, opts.Dir)}
	s.staged.Dir = fsys.PathJoin(opts.Dir, stagingName)
	s.staged.State.MemoryBudget = buildMemory
	s.staged.Store.CacheBytes, s.staged.Store.MemTableBytes = buildMemory, buildMemory
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	if err := durable.MkdirAll(fsys, opts.Dir); err != nil {
		return nil, err
	}
	lock, err := fsys.OpenDir(opts.Dir)
	if err != nil {
		return nil, err
	}
	// Some network file systems cannot lock a directory. Only a lock that is held is a reason to stop.
	if isReal(fsys) && errors.Is(syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK) {
		lock.Close()
		return nil, fmt.Errorf("another process is restoring or converting %s", opts.Dir)
	}
	s.lock = lock
	if err := fsys.RemoveAll(s.staged.Dir); err != nil {
		return nil, err
	}
	return s, durable.MkdirAll(fsys, s.staged.Dir)
}

// Scratch returns the path for a file or directory that Close removes.
func (s *Staging) Scratch(name string) string { return s.fs.PathJoin(s.staged.Dir, "scratch-"+name) }

// Build makes the member's files, and returns the directory that they are in. With no fill its state is empty.
func (s *Staging) Build(clusterID, memberID uint64, fill func(*state.Builder) error) (root string, err error) {
	return datadir.Root(s.staged), datadir.Create(s.staged, newIdentity(clusterID, memberID), fill)
}

// BuildMixed is Build for a member at level 0, as datadir.CreateMixed does it.
func (s *Staging) BuildMixed(clusterID, memberID uint64, keys string, log datadir.Log) (root string, err error) {
	return datadir.Root(s.staged), datadir.CreateMixed(s.staged, newIdentity(clusterID, memberID), keys, log)
}

func newIdentity(clusterID, memberID uint64) datadir.Identity {
	return datadir.Identity{ClusterID: clusterID, MemberID: memberID, Incarnation: rand.Uint64() | 1}
}

// Commit puts what Build made in place.
func (s *Staging) Commit() error {
	return durable.Rename(s.fs, datadir.Root(s.staged), datadir.Root(s.final))
}

// Close removes all that was not committed.
func (s *Staging) Close() {
	if s.lock != nil {
		_ = s.fs.RemoveAll(s.staged.Dir) // the next Stage tries again
		s.lock.Close()
	}
	for _, dir := range s.made {
		_ = s.fs.Remove(dir) // fails, as it should, unless it is empty
	}
}

// ReplacedPrefix starts the names of the directories that SetAside makes.
const ReplacedPrefix = "replaced-"

// SetAside moves files, in order, into a new directory within the data directory, and returns its path.
func SetAside(opts datadir.Options, paths ...string) (string, error) {
	fsys, now := opts.Files(), time.Now().UTC().Format("20060102T150405Z")
	names, err := fsys.List(opts.Dir)
	if err != nil {
		return "", err
	}
	for n := 1; ; n++ {
		if name := fmt.Sprintf("%s%s-%d", ReplacedPrefix, now, n); !slices.Contains(names, name) {
			dir := fsys.PathJoin(opts.Dir, name)
			if err := durable.MkdirAll(fsys, dir); err != nil {
				return "", err
			}
			return dir, moveInto(fsys, dir, paths)
		}
	}
}

func moveInto(fsys vfs.FS, dir string, paths []string) error {
	for _, path := range paths {
		if err := durable.Rename(fsys, path, fsys.PathJoin(dir, fsys.PathBase(path))); err != nil {
			return err
		}
	}
	return nil
}

// isReal reports whether other processes, and other users, share a file system.
func isReal(fsys vfs.FS) bool { return vfs.Root(fsys) == vfs.Default }

func exists(fsys vfs.FS, path string) bool {
	_, err := fsys.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// missing returns those of dir and its parents that do not exist, innermost first.
func missing(fsys vfs.FS, dir string) (dirs []string) {
	for dir = filepath.Clean(dir); !exists(fsys, dir) && !isLink(fsys, dir) && dir != fsys.PathDir(dir); dir = fsys.PathDir(dir) {
		dirs = append(dirs, dir)
	}
	return dirs
}

// isLink finds a symbolic link even if it leads nowhere, as one to a disk that is not mounted does.
func isLink(fsys vfs.FS, path string) bool {
	if !isReal(fsys) {
		return false
	}
	_, err := os.Readlink(path)
	return err == nil
}
