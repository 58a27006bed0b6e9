package setup

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quoinkv/quoin/internal/disk/durable"
)

// A folder is the content of files, by their paths within it.
type folder map[string][]byte

func (f folder) add(dir string, other folder) {
	for name, content := range other {
		f[filepath.Join(dir, name)] = content
	}
}

// A Plan is what a command is to write, in order.
type Plan struct {
	// Changes are the certificates and their keys among it.
	Changes []Change
	// Skipped has the reasons for what was asked for, and is left out.
	Skipped []error
	steps   []func() error
}

// A Change is a certificate file that a Plan writes, or a key file with the date of its certificate.
type Change struct {
	Path     string
	Action   Action
	NotAfter time.Time
}

// An Action is why a file is written.
type Action string

// The actions.
const (
	Issued  Action = "issued"
	Renewed Action = "renewed"
	// Updated is for a file of authorities that is brought up to date.
	Updated Action = "updated"
	// Replaced is for a key that is overwritten with a new one.
	Replaced Action = "replaced"
	// Kept is for the copy of a file that is overwritten, and that Quoin could not make again. It has no date.
	Kept Action = "kept"
)

// Empty reports whether all is as it should be already.
func (p *Plan) Empty() bool { return len(p.steps) == 0 }

// Apply carries the plan out.
func (p *Plan) Apply() error {
	for _, step := range p.steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (p *Plan) note(path string, action Action, notAfter time.Time) {
	p.Changes = append(p.Changes, Change{path, action, notAfter})
}

func (p *Plan) create(path string, files folder) {
	p.steps = append(p.steps, func() error { return createFolder(path, files) })
}

func (p *Plan) replace(path string, content []byte) {
	p.steps = append(p.steps, func() error { return replaceFile(path, content) })
}

// put writes a file that may be missing. It takes the place of a link, which may lead to another member's file.
func (p *Plan) put(path string, content []byte) {
	p.steps = append(p.steps, func() error {
		owner, err := os.Lstat(path)
		mode := modeOf(path)
		if err == nil && owner.Mode().IsRegular() {
			mode |= owner.Mode().Perm() & 0o040 // the member may read it by its group
		} else if owner, err = os.Stat(filepath.Dir(path)); err != nil {
			return err
		}
		return install(path, content, mode, owner)
	})
}

// keep copies a file, if it is there, to a name that nothing reads.
func (p *Plan) keep(path string) error {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(content) == 0 {
		return nil
	}
	kept := path + ".old-" + rand.Text()[:6]
	p.put(kept, content)
	p.note(kept, Kept, time.Time{})
	return err
}

// unfinished is in the name of what has yet to be renamed into place.
const unfinished = ".unfinished-"

func stagingPath(path string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+unfinished+rand.Text())
}

// removeUnfinished deletes what an interrupted run left for path. It renames that first, so that a run which is still
// writing there fails, and does not put half a folder in place.
func removeUnfinished(path string) {
	entries, _ := os.ReadDir(filepath.Dir(path)) // what is left does no harm
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), "."+filepath.Base(path)+unfinished) {
			continue
		}
		if taken := stagingPath(path); os.Rename(filepath.Join(filepath.Dir(path), entry.Name()), taken) == nil {
			_ = os.RemoveAll(taken)
		}
	}
}

// createFolder makes path, which must be missing or empty.
func createFolder(path string, files folder) error {
	if err := durable.MkdirAll(vfs.Default, filepath.Dir(path)); err != nil {
		return err
	}
	removeUnfinished(path)
	staging := stagingPath(path)
	defer os.RemoveAll(staging)
	dirs := map[string]bool{".": true}
	for name := range files {
		for dir := filepath.Dir(name); !dirs[dir]; dir = filepath.Dir(dir) {
			dirs[dir] = true
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(dirs)) {
		if err := os.Mkdir(filepath.Join(staging, dir), 0o700); err != nil {
			return fmt.Errorf("%s is made beside its place, and then renamed: %w", path, err)
		}
	}
	for name, content := range files {
		if err := writeNew(filepath.Join(staging, name), content, modeOf(name)); err != nil {
			return err
		}
	}
	for dir := range dirs {
		if err := durable.SyncDir(vfs.Default, filepath.Join(staging, dir)); err != nil {
			return err
		}
	}
	// Unlike os.Rename this takes the place of an empty directory, and it too of no other.
	if err := syscall.Rename(staging, path); err != nil {
		return fmt.Errorf("cannot put %s in place, so nothing was written: %w; name a directory that does not exist yet", path, err)
	}
	return durable.SyncDir(vfs.Default, filepath.Dir(path))
}

// modeOf keeps all but certificates to their owner. Even a config file may hold a bucket's secret.
func modeOf(name string) fs.FileMode {
	if filepath.Ext(name) == certSuffix {
		return 0o644
	}
	return 0o600
}

func writeNew(path string, content []byte, mode fs.FileMode) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	return errors.Join(err, f.Chmod(mode), f.Sync(), f.Close())
}

// replaceFile writes where a link leads. The file keeps its mode and its owner, who may be a member's account.
func replaceFile(path string, content []byte) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	old, err := os.Stat(path)
	if err != nil {
		return err
	}
	return install(path, content, old.Mode().Perm(), old)
}

// install puts a file in place in one step, with the owner of old.
func install(path string, content []byte, mode fs.FileMode, old fs.FileInfo) error {
	removeUnfinished(path)
	staging := stagingPath(path)
	defer os.Remove(staging)
	if err := writeNew(staging, content, mode); err != nil {
		return err
	}
	if owner, ok := old.Sys().(*syscall.Stat_t); ok {
		if err := os.Chown(staging, int(owner.Uid), int(owner.Gid)); err != nil {
			return fmt.Errorf("%s would lose its owner, so run this as that owner or as root: %w", path, err)
		}
	}
	return durable.Rename(vfs.Default, staging, path)
}

// vacant reports whether a folder can be made at path.
func vacant(path string) (bool, error) {
	entries, err := os.ReadDir(path)
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	}
	return len(entries) == 0, err
}
