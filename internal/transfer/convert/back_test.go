package convert

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func (s site) refusesBack(text string) {
	s.t.Helper()
	s.wantRefused(text, func() error { _, err := s.back(false); return err })
}

func TestGoingBackCanBeRunAgainAfterAKill(t *testing.T) {
	atEveryStep(t, func(s, dying site) error {
		files := s.hashes()
		check(s.t, s.start(true))
		_, err := dying.back(false)
		s.wantNotEmptyToEtcd()
		_, again := s.back(false)
		check(s.t, again)
		now := s.hashes()
		for path, hash := range files {
			if now[path] != hash {
				s.t.Errorf("%s is not as etcd left it", path)
			}
		}
		if exists(s.root()) || s.logGuarded() || s.databaseGuarded() {
			s.t.Errorf("it is still Quoin's: %v", now)
		}
		return err
	})
}

func TestQuoinStartsAfterGoingBackWasKilled(t *testing.T) {
	atEveryStep(t, func(s, dying site) error {
		files := s.etcds()
		check(s.t, s.start(true))
		_, err := dying.back(false)
		check(s.t, s.start(true))
		s.wantGuarded()
		s.wantKept(files)
		s.wantState(s.Dir, base())
		return err
	})
}

func TestADryRunOfGoingBackChangesNothing(t *testing.T) {
	s := newSite(t, false)
	check(t, s.start(true))
	s.wantState(s.Dir, base())
	before := s.hashes()
	if result, err := s.back(true); err != nil || result.Revision != base().Revision || !maps.Equal(before, s.hashes()) {
		t.Errorf("got %+v, %v, and the files %v", result, err, s.hashes())
	}
}

func TestGoingBackNeedsEtcdsOwnFiles(t *testing.T) {
	s := site{t: t}
	s.Dir = t.TempDir()
	s.refusesBack("neither Quoin's data nor etcd's")

	s = newSite(t, false)
	check(t, s.start(true))
	s.wantState(s.Dir, base())
	aside, err := Leftovers(s.Options)
	check(t, err)
	check(t, os.RemoveAll(aside[0]))
	s.refusesBack("etcd's files are gone")
	s.swap(restored(t, other(), oneMember, 1))
	s.refusesBack("holds a snapshot that etcdutl restored")
	check(t, os.Remove(filepath.Join(s.root(), markName)))
	s.refusesBack("was not converted")
}

func TestRootLeavesEtcdsFilesToTheService(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	const service = 12345
	s := newSite(t, false)
	check(t, s.start(true))
	check(t, os.RemoveAll(s.member()))
	check(t, filepath.WalkDir(s.Dir, func(path string, _ fs.DirEntry, _ error) error { return os.Lchown(path, service, service) }))
	_, err := s.back(false)
	check(t, err)
	check(t, filepath.Walk(s.member(), func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Sys().(*syscall.Stat_t).Uid != service {
			t.Errorf("%s is root's", path)
		}
		return err
	}))
}
