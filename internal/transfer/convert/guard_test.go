package convert

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestGuardingSurvivesAKillAtEveryStep(t *testing.T) {
	atEveryStep(t, func(s, dying site) error {
		files := s.etcds()
		err := dying.start(true)
		s.wantNotEmptyToEtcd()
		check(s.t, s.start(true))
		s.wantGuarded()
		s.wantKept(files)
		s.wantState(s.Dir, base())
		return err
	})
}

func TestTheGuardSparesFilesThatArrivedWhileTheMemberRan(t *testing.T) {
	s := newSite(t, false)
	c := New(Options{Storage: s.Options})
	check(t, c.Run(t.Context()))
	s.swap(restored(t, other(), oneMember, 1))
	s.wantRefused("restart it", c.guard)
	check(t, s.start(true))
	s.wantState(s.Dir, other())
}

func TestAGuardWithoutDataFoundsNoCluster(t *testing.T) {
	s := newSite(t, false)
	check(t, s.start(true))
	check(t, os.RemoveAll(s.root()))
	s.wantRefused("holds none of its data", func() error { return s.start(true) })
	check(t, New(Options{Storage: s.Options, Joins: true}).Run(t.Context()))
}

// The data directory is on a disk that is lost, or not mounted.
func TestALogWithoutDataFoundsNoCluster(t *testing.T) {
	for _, converted := range []bool{false, true} {
		s := newSite(t, true)
		if converted {
			check(t, s.start(true))
		}
		s.Dir = t.TempDir()
		s.wantRefused(s.LogDir+" shows that a member has run here", func() error { return s.start(true) })
		check(t, New(Options{Storage: s.Options, Joins: true}).Run(t.Context()))
		check(t, os.RemoveAll(s.LogDir))
		check(t, s.start(false))
	}
}

func TestLeftovers(t *testing.T) {
	for _, walApart := range []bool{false, true} {
		s := newSite(t, walApart)
		list := func() []string {
			paths, err := Leftovers(s.Options)
			check(t, err)
			return paths
		}
		wantCovered := func() {
			t.Helper()
			for file := range s.etcds() {
				if !slices.ContainsFunc(list(), func(path string) bool {
					rel, err := filepath.Rel(path, file)
					return err == nil && filepath.IsLocal(rel)
				}) {
					t.Errorf("%s is not among %q", file, list())
				}
			}
		}
		check(t, s.start(false))
		wantCovered()
		check(t, s.start(true))
		wantCovered()
		check(t, os.Rename(memberPath(restored(t, base(), oneMember, 1)), s.member()+".bak"))
		check(t, os.Rename(restored(t, base(), oneMember, 1), filepath.Join(s.Dir, "restore")))
		wantCovered()

		for _, path := range list() {
			check(t, os.RemoveAll(path))
		}
		if left := list(); len(left) > 0 {
			t.Errorf("%q are left", left)
		}
		s.wantGuarded()
		s.wantState(s.Dir, base())
	}
}
