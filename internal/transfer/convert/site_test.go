package convert

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile/etcdtest"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

var oneMember = []etcdfile.Member{{ID: 1, Name: "a", PeerURLs: []string{"http://127.0.0.1:0"}}}

// restored returns a data directory as etcdutl writes it.
func restored(t *testing.T, content imagetest.Image, members []etcdfile.Member, id uint64) string {
	return etcdtest.DataDir(t, content, 1, members, logOf(id).Snapshot(1, 1))
}

// site is a lone member's directories.
type site struct {
	directory
	t *testing.T
}

// newSite returns one that etcd has run on, with a log of two segments.
func newSite(t *testing.T, walApart bool) site {
	s := site{t: t}
	s.Dir = etcdtest.DataDir(t, base(), 1, oneMember, logOf(1).Cut().Entry(2, 2, nil))
	if walApart {
		s.LogDir = filepath.Join(t.TempDir(), "wal")
		check(t, os.Rename(s.member(walName), s.LogDir))
	}
	return s
}

// start does what a server does, below the level of the guard or at it.
func (s site) start(guard bool) error {
	c := New(Options{Storage: s.Options})
	if err := c.Run(s.t.Context()); err != nil || !guard {
		return err
	}
	return c.guard()
}

func (s site) back(dryRun bool) (BackResult, error) {
	return Back(s.t.Context(), BackOptions{Storage: s.Options, Dialer: peerhttp.NewDialer(nil), DryRun: dryRun})
}

// swap puts another directory's member/ in the place of this one's.
func (s site) swap(from string) {
	check(s.t, os.RemoveAll(s.member()))
	check(s.t, os.Rename(memberPath(from), s.member()))
}

func (s site) wantState(dir string, want imagetest.Image) {
	s.t.Helper()
	files, err := datadir.Open(datadir.Options{Dir: dir, LogDir: s.LogDir})
	check(s.t, err)
	defer files.Close()
	view := files.View()
	defer view.Release()
	got, err := imagetest.Load(image.OfView(view))
	check(s.t, err)
	imagetest.Equal(s.t, want, got)
}

// hashes returns the hash of each file, by its path.
func (s site) hashes() map[string]string {
	all := map[string]string{}
	for _, dir := range slices.DeleteFunc([]string{s.Dir, s.LogDir}, func(dir string) bool { return dir == "" }) {
		check(s.t, filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
			if err != nil || e.IsDir() {
				return err
			}
			data, err := os.ReadFile(path)
			all[path] = fmt.Sprintf("%x", sha256.Sum256(data))
			return err
		}))
	}
	return all
}

// etcds returns the hashes of every database and segment, wherever it lies.
func (s site) etcds() map[string]string {
	all := s.hashes()
	maps.DeleteFunc(all, func(path, _ string) bool {
		return filepath.Base(path) != "db" && (filepath.Ext(path) != ".wal" || filepath.Base(path) == guardName)
	})
	return all
}

func (s site) wantKept(files map[string]string) {
	s.t.Helper()
	now := slices.Collect(maps.Values(s.etcds()))
	for path, hash := range files {
		if !slices.Contains(now, hash) {
			s.t.Errorf("%s is lost", path)
		}
	}
}

func (s site) wantGuarded() {
	s.t.Helper()
	strays, err := s.strays()
	if !s.logGuarded() || !s.databaseGuarded() || len(strays) > 0 || err != nil || hasSegments(s.LogDir) {
		s.t.Errorf("it is not guarded: %v, %v", s.hashes(), err)
	}
}

// wantRefused checks an error's text, and that act changed no file.
func (s site) wantRefused(text string, act func() error) {
	s.t.Helper()
	before := s.hashes()
	if err := act(); err == nil || !strings.Contains(err.Error(), text) {
		s.t.Errorf("got %v, want %q", err, text)
	}
	if !maps.Equal(before, s.hashes()) {
		s.t.Errorf("the refusal changed files:\n%v\n%v", before, s.hashes())
	}
}

var errKilled = errors.New("killed")

// dyingFS makes so many changes outside the staging directory, and then no more.
type dyingFS struct {
	vfs.FS
	left int
}

func (d *dyingFS) change(path string, do func() error) error {
	if !strings.Contains(path, ".staging") {
		if d.left--; d.left < 0 {
			return errKilled
		}
	}
	return do()
}

func (d *dyingFS) Create(path string, category vfs.DiskWriteCategory) (f vfs.File, err error) {
	err = d.change(path, func() error { f, err = d.FS.Create(path, category); return err })
	return f, err
}

func (d *dyingFS) Rename(from, to string) error {
	return d.change(to, func() error { return d.FS.Rename(from, to) })
}

func (d *dyingFS) Remove(path string) error {
	return d.change(path, func() error { return d.FS.Remove(path) })
}

func (d *dyingFS) MkdirAll(dir string, perm os.FileMode) error {
	return d.change(dir, func() error { return d.FS.MkdirAll(dir, perm) })
}

// atEveryStep runs a case once for each change that it can be killed before, with the log in member/ and apart. The
// case returns what its act on the dying site came to.
func atEveryStep(t *testing.T, run func(s, dying site) error) {
	t.Parallel()
	for _, walApart := range []bool{false, true} {
		t.Run(fmt.Sprint("wal-dir ", walApart), func(t *testing.T) {
			t.Parallel()
			for steps := 0; !t.Failed(); steps++ {
				s := newSite(t, walApart)
				dying := s
				dying.FS = &dyingFS{vfs.Default, steps}
				err := run(s, dying)
				if t.Failed() || err != nil && !errors.Is(err, errKilled) || err == nil && steps < 8 {
					t.Fatalf("after %d steps: %v", steps, err)
				} else if err == nil {
					return
				}
			}
		})
	}
}

// wantNotEmptyToEtcd checks that etcd would find a log, and so found no cluster.
func (s site) wantNotEmptyToEtcd() {
	s.t.Helper()
	dirs := s.walDirs()
	if logs, _ := filepath.Glob(filepath.Join(dirs[len(dirs)-1], "*.wal")); len(logs) == 0 {
		s.t.Error("etcd would take the directory for a new one")
	}
}
