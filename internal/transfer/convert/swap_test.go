package convert

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile/etcdtest"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
	"github.com/quoinkv/quoin/internal/transfer/restore"
)

func other() imagetest.Image { return imagetest.Generate(3, 10) }

func TestASwapSurvivesAKillAtEveryStep(t *testing.T) {
	atEveryStep(t, func(s, dying site) error {
		check(s.t, s.start(true))
		s.swap(restored(s.t, other(), oneMember, 1))
		files := s.etcds()
		err := dying.start(true)
		s.wantNotEmptyToEtcd()
		check(s.t, s.start(true))
		s.wantGuarded()
		s.wantKept(files)
		s.wantState(s.Dir, other())
		old, _ := filepath.Glob(filepath.Join(s.Dir, restore.ReplacedPrefix+"*", "quoin"))
		if len(old) != 1 {
			s.t.Fatalf("the old data is in %q", old)
		}
		s.wantState(filepath.Dir(old[0]), base())
		return err
	})
}

func TestASwapPassesOverTheOldLogInWALDir(t *testing.T) {
	s := newSite(t, true)
	check(t, s.start(false))
	s.swap(restored(t, other(), oneMember, 1))
	check(t, s.start(false))
	s.wantState(s.Dir, other())
}

func TestARestoreThatWasMadeBeforeTheConversion(t *testing.T) {
	s, earlier := site{t: t}, restored(t, other(), oneMember, 1)
	s.Dir = restored(t, base(), oneMember, 1)
	yesterday := time.Now().Add(-24 * time.Hour)
	check(t, os.Chtimes(memberPath(earlier, snapName, "db"), yesterday, yesterday))
	check(t, s.start(false))
	s.swap(earlier)
	check(t, s.start(false))
	s.wantState(s.Dir, other())
}

func TestWhatIsNoRestoreReplacesNothing(t *testing.T) {
	t.Parallel()
	for text, spoil := range map[string]func(s site){
		"etcd has run on": func(s site) { s.swap(newSite(s.t, false).Dir) },
		"not in its place": func(s site) {
			check(s.t, os.Rename(memberPath(restored(s.t, other(), oneMember, 1)), s.member("member")))
		},
		"their database is missing": func(s site) {
			s.swap(restored(s.t, other(), oneMember, 1))
			check(s.t, os.Remove(s.member(snapName, "db")))
		},
		"cannot tell": func(s site) {
			s.swap(restored(s.t, other(), oneMember, 1))
			check(s.t, os.Truncate(s.member(snapName, "db"), 5000))
		},
	} {
		s := newSite(t, false)
		check(t, s.start(true))
		spoil(s)
		s.wantRefused(text, func() error { return s.start(true) })
	}
}

func TestEtcdRanAgainBeforeTheGuard(t *testing.T) {
	s := newSite(t, false)
	check(t, s.start(false))
	etcdtest.Update(t, s.Dir, func(*bbolt.Tx) error { return nil })
	s.wantRefused("etcd has run on", func() error { return s.start(false) })
}

// `etcdutl defrag` rewrites the database, and leaves the log as the restore wrote it.
func TestARewrittenDatabaseIsNotTakenForASwap(t *testing.T) {
	t.Parallel()
	for _, rewrite := range []func(s site){
		func(s site) { etcdtest.Update(t, s.Dir, func(*bbolt.Tx) error { return nil }) },
		func(s site) { check(t, os.Chtimes(s.member(snapName, "db"), time.Time{}, time.Now().Add(time.Second))) },
	} {
		s := site{t: t}
		s.Dir = restored(t, base(), oneMember, 1)
		check(t, s.start(false))
		rewrite(s)
		s.wantRefused("its log has not", func() error { return s.start(false) })
	}
}

// rsync replaces the file member/snap with a directory, and leaves the log's guard.
func TestARestoreThatIsCopiedOverTheGuard(t *testing.T) {
	s := site{t: t}
	s.Dir = restored(t, base(), oneMember, 1)
	check(t, s.start(false))
	check(t, os.RemoveAll(s.member()))
	check(t, s.start(true))
	check(t, os.Remove(s.member(snapName)))
	check(t, os.CopyFS(s.member(), os.DirFS(memberPath(restored(t, other(), oneMember, 1)))))
	check(t, s.start(true))
	s.wantGuarded()
	s.wantState(s.Dir, other())
}

func TestACopyOfTheDirectoryIsNotTakenForASwap(t *testing.T) {
	s := site{t: t}
	s.Dir = restored(t, base(), oneMember, 1)
	check(t, s.start(false))
	before := s.etcds()
	check(t, s.start(false))
	if old, _ := filepath.Glob(filepath.Join(s.Dir, restore.ReplacedPrefix+"*")); len(old) > 0 {
		t.Fatalf("a restart set aside %q", old)
	}
	s.wantKept(before)

	// As `cp -r` leaves it, if it comes to member/ last.
	later := time.Now().Add(time.Second)
	copied := t.TempDir()
	check(t, os.CopyFS(copied, os.DirFS(s.Dir)))
	s.Dir = copied
	check(t, os.Chtimes(s.member(snapName, "db"), later, later))
	s.wantRefused("would fit a copy", func() error { return s.start(false) })
}

func TestAConversionBeginsAHistory(t *testing.T) {
	nodes, members := newNodes(t)
	for _, n := range nodes[1:] {
		n.converter.Store(New(Options{})) // it runs Quoin, and has no data
	}
	for size, raises := range map[int]bool{1: false, 3: true} {
		nodes[0].dir = etcdtest.DataDir(t, base(), 1, members[:size], logOf(1))
		nodes[0].start(Options{Alone: true})
		check(t, <-nodes[0].done)
		files, err := datadir.Open(datadir.Options{Dir: nodes[0].dir})
		check(t, err)
		if h := files.History(); h.GetCause() != command.History_CONVERTED || h.GetStart() == 0 || h.GetRaises() != raises {
			t.Errorf("forced out of %d members: %v", size, h)
		}
		check(t, files.Close())
	}
}

func TestForceIsRefusedBesideAQuorumAndAfterARestore(t *testing.T) {
	nodes, members := newNodes(t) // the others answer as etcd does
	for text, dir := range map[string]string{
		"the quorum is not lost":    etcdtest.DataDir(t, base(), 1, members, logOf(1)),
		"as one of several members": restored(t, base(), members, 1),
	} {
		s := site{t: t}
		s.Dir, nodes[0].dir = dir, dir
		s.wantRefused(text, func() error {
			nodes[0].start(Options{Alone: true})
			return <-nodes[0].done
		})
	}
}

type runningMember struct{ *datadir.Dir }

func (runningMember) Introduce(map[uint64][]string) {}

// The others have been replaced or restored since the move, and this member still has etcd's files.
func TestForceIsRefusedBesideMembersThatWereNotConverted(t *testing.T) {
	nodes, members := newNodes(t)
	s := site{t: t}
	s.Dir = etcdtest.DataDir(t, base(), 1, members, logOf(1))
	data, err := s.openEtcd()
	check(t, err)
	data.Close()
	force := func(othersCluster uint64) error {
		for i, n := range nodes[1:] {
			files := datadir.Options{Dir: t.TempDir()}
			check(t, datadir.Create(files, datadir.Identity{ClusterID: othersCluster, MemberID: uint64(i + 7), Incarnation: 1}, nil))
			n.converter.Store(New(Options{Storage: files}))
			check(t, n.converter.Load().Serve(runningMember{}))
		}
		nodes[0].dir = s.Dir
		nodes[0].start(Options{Alone: true})
		return <-nodes[0].done
	}
	s.wantRefused("the quorum is not lost", func() error { return force(data.WAL.ClusterID) })
	check(t, force(data.WAL.ClusterID+1))
}
