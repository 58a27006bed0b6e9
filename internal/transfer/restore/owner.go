package restore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
)

// serviceUser is the account that the packages make. Its home is the service's directory, which does not exist until
// the first start.
const serviceUser = "quoin"

// Owner is the user that a service runs as, who could not read what root writes for it. A nil *Owner changes nothing.
type Owner struct {
	uid, gid int
	dataDir  string
	// dirs become the owner's, apart from what is in them.
	dirs []string
}

// FindOwner returns whom a member's files must belong to. It returns nil unless this process is root's and the service
// is somebody else's. Call it before making anything.
func FindOwner(opts datadir.Options) *Owner {
	if os.Geteuid() != 0 || !isReal(opts.Files()) {
		return nil
	}
	account, _ := user.Lookup(serviceUser) // nil where no package is installed
	return findOwner(opts, account)
}

func findOwner(opts datadir.Options, account *user.User) *Owner {
	o := &Owner{dataDir: opts.Dir, dirs: missing(vfs.Default, opts.Dir)}
	nearest := opts.Dir
	if len(o.dirs) > 0 {
		nearest = filepath.Dir(o.dirs[len(o.dirs)-1])
	}
	if opts.LogDir != "" {
		o.dirs = append(o.dirs, missing(vfs.Default, opts.LogDir)...)
	}
	// A volume's top directory is often root's, and only what is in it the service's.
	for _, path := range []string{nearest, datadir.Root(opts), filepath.Join(opts.Dir, etcdfile.MemberDir), opts.LogDir} {
		if found := OwnerOf(path); found != nil {
			o.uid, o.gid = found.uid, found.gid
			return o
		}
	}
	if account == nil || !within(account.HomeDir, opts.Dir) {
		return nil
	}
	uid, errUser := strconv.Atoi(account.Uid)
	gid, errGroup := strconv.Atoi(account.Gid)
	if errUser != nil || errGroup != nil {
		return nil
	}
	o.uid, o.gid, o.dirs = uid, gid, append(o.dirs, opts.Dir)
	return o
}

// OwnerOf returns the owner of a file. It returns nil unless this process is root's and the file is somebody else's.
func OwnerOf(path string) *Owner {
	info, err := os.Stat(path)
	if err != nil || os.Geteuid() != 0 || isRoots(info) {
		return nil
	}
	stat := info.Sys().(*syscall.Stat_t)
	return &Owner{uid: int(stat.Uid), gid: int(stat.Gid)}
}

// GiveEach hands over those of these names in a directory that are root's, but not what is in them.
func (o *Owner) GiveEach(dir string, names ...string) error {
	if o == nil {
		return nil
	}
	parent, err := os.OpenRoot(dir)
	if err != nil {
		return o.explain(dir, err)
	}
	defer parent.Close()
	for _, name := range names {
		if info, failure := parent.Lstat(name); failure == nil && isRoots(info) {
			err = errors.Join(err, o.explain(filepath.Join(dir, name), parent.Lchown(name, o.uid, o.gid)))
		}
	}
	return err
}

func isRoots(info fs.FileInfo) bool { return info.Sys().(*syscall.Stat_t).Uid == 0 }

// within reports whether path is home or lies in it. An account with no home of its own has "/".
func within(home, path string) bool {
	path, err := filepath.Abs(path)
	if err != nil || home == "/" {
		return false
	}
	rel, err := filepath.Rel(home, path)
	return err == nil && filepath.IsLocal(rel)
}

// Give hands over what root has among a member's files and in its log, and the directories that were made for them.
func (o *Owner) Give(opts datadir.Options) error {
	if o == nil {
		return nil
	}
	if err := o.give(datadir.Root(opts)); err != nil || opts.LogDir == "" {
		return err
	}
	log, err := datadir.LogPath(opts)
	if err != nil {
		return err
	}
	return o.explain(log, o.giveTree(opts.LogDir, log))
}

// GiveTree hands over what is root's at and under a path in a directory.
func (o *Owner) GiveTree(dir, path string) error {
	if o == nil {
		return nil
	}
	return o.explain(path, o.giveTree(dir, path))
}

// give hands over what is root's at and under a path in the data directory, and those of dirs that exist by now.
func (o *Owner) give(path string) error {
	if o == nil {
		return nil
	}
	err := o.giveTree(o.dataDir, path)
	for _, dir := range o.dirs {
		if failure := os.Lchown(dir, o.uid, o.gid); !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return o.explain(path, err)
}

func (o *Owner) explain(path string, err error) error {
	if err != nil {
		return fmt.Errorf("give %s to user %d, who owns the service's directory: %w; run this command as that user", path, o.uid, err)
	}
	return nil
}

// giveTree goes through an os.Root, so that no link that the service has made leads it to another's files.
func (o *Owner) giveTree(dir, path string) error {
	path, err := filepath.Rel(dir, path)
	if err != nil {
		return err
	}
	parent, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer parent.Close()
	return fs.WalkDir(parent.FS(), path, func(name string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := parent.Lstat(name)
		if err != nil || !isRoots(info) {
			return err
		}
		return parent.Lchown(name, o.uid, o.gid)
	})
}
