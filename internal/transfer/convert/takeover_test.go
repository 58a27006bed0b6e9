package convert

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile/etcdtest"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

func (s site) takeOver() error {
	return New(Options{Storage: s.Options, Rolling: true, Dialer: peerhttp.NewDialer(nil)}).Run(s.t.Context())
}

// withPromises has etcd's files hold a version, a vote, and an entry that is not committed.
func (s site) withPromises() site {
	etcdtest.Update(s.t, s.Dir, func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte("cluster")).Put([]byte("clusterVersion"), []byte("3.6.0"))
	})
	dirs := s.walDirs()
	for i, segment := range logOf(1).Cut().Requests(2, 2, asRoot(put("tail"))).HardState(3, 1, 1).Segments {
		check(s.t, os.WriteFile(filepath.Join(dirs[len(dirs)-1], etcdtest.SegmentName(i)), segment, 0o600))
	}
	return s
}

// wantPromisesBack goes back to etcd, and requires files with all that withPromises wrote.
func (s site) wantPromisesBack() {
	s.t.Helper()
	_, err := s.back(false)
	check(s.t, err)
	if hasQuoin, err := datadir.Exists(s.Options); hasQuoin || err != nil {
		s.t.Fatalf("Quoin's files are still there: %v", err)
	}
	data, err := etcdfile.OpenDataDir(s.Dir, s.LogDir)
	check(s.t, err)
	defer data.Close()
	if wal := data.WAL; wal.Term != 3 || wal.Vote != 1 || wal.Commit != 1 || wal.Last() != (etcdfile.Position{Index: 2, Term: 2}) || len(data.Members) != 1 {
		s.t.Errorf("etcd has term %d, vote %d, commit %d, last entry %v and members %v", wal.Term, wal.Vote, wal.Commit, wal.Last(), data.Members)
	}
	got, err := imagetest.Load(data.DB)
	check(s.t, err)
	imagetest.Equal(s.t, base(), got)
}

func TestAKilledTakeoverGoesOn(t *testing.T) {
	atEveryStep(t, func(s, dying site) error {
		files := s.withPromises().etcds()
		err := dying.takeOver()
		s.wantNotEmptyToEtcd()
		check(s.t, s.takeOver())
		s.wantGuarded()
		s.wantKept(files)
		s.wantPromisesBack()
		return err
	})
}

func TestAKilledTakeoverGoesBack(t *testing.T) {
	atEveryStep(t, func(s, dying site) error {
		s.withPromises()
		err := dying.takeOver()
		// Where etcd can still start, what it then writes must stay.
		ranAgain := s.hashes()[s.member(snapName, "db")] != ""
		if ranAgain {
			etcdtest.Update(s.t, s.Dir, func(*bbolt.Tx) error { return nil })
		}
		db := s.hashes()[s.member(snapName, "db")]
		if s.wantPromisesBack(); ranAgain && s.hashes()[s.member(snapName, "db")] != db {
			s.t.Error("etcd's later database was replaced")
		}
		return err
	})
}

func TestAKilledHandBackGoesEitherWay(t *testing.T) {
	for _, quoinAgain := range []bool{false, true} {
		t.Run(fmt.Sprint("Quoin again ", quoinAgain), func(t *testing.T) {
			atEveryStep(t, func(s, dying site) error {
				check(s.t, s.withPromises().takeOver())
				_, err := dying.back(false)
				if s.wantNotEmptyToEtcd(); quoinAgain {
					check(s.t, s.takeOver())
					s.wantGuarded()
				}
				s.wantPromisesBack()
				return err
			})
		})
	}
}

func TestAPledgedMemberDoesNotGoBack(t *testing.T) {
	s := newSite(t, false).withPromises()
	check(t, s.takeOver())
	files, err := datadir.Open(s.Options)
	check(t, err)
	check(t, errors.Join(files.Pledge(), files.Close()))
	for range 2 {
		s.wantRefused("quoin upgrade finalize", func() error { _, err := s.back(false); return err })
		check(t, os.WriteFile(filepath.Join(s.root(), "local", "pledge"), []byte("damaged"), 0o600))
	}
}

func TestARestoreInMidMoveIsKeptForEtcd(t *testing.T) {
	s := newSite(t, false).withPromises()
	check(t, s.takeOver())
	s.swap(restored(t, base(), oneMember, 1))
	files := s.etcds()
	s.wantRefused("quoin migrate back", s.takeOver)
	_, err := s.back(false)
	if check(t, err); exists(s.root()) || !maps.Equal(files, s.etcds()) {
		t.Errorf("the restore is not as it was, or not alone: %v", s.hashes())
	}
}

func TestAPreparedDirectoryIsNotConvertedInPlace(t *testing.T) {
	s := newSite(t, false)
	check(t, os.Mkdir(s.prepared(), 0o700))
	s.wantRefused("add --migrate=rolling", func() error { return s.start(false) })
}
