package restore

import (
	"errors"
	"fmt"
	"path"
	"testing"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/sim/simdisk"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

func on(disk *simdisk.Disk, opts Options) Options {
	// With no background work, the nth sync is the same one in each run.
	opts.Storage.FS, opts.Storage.Store.Deterministic = disk, true
	return opts
}

func revisionIn(t *testing.T, opts datadir.Options, images ...imagetest.Image) int64 {
	t.Helper()
	s, err := datadir.Open(opts)
	check(t, err)
	defer s.Close()
	view := s.View()
	defer view.Release()
	for _, m := range images {
		if m.Revision == view.Revision() {
			imagetest.Equal(t, m, image.OfView(view))
			return m.Revision
		}
	}
	t.Fatalf("the directory is at revision %d", view.Revision())
	return 0
}

func TestCrashAtEverySync(t *testing.T) {
	old, fresh := imagetest.Generate(3, 9), imagetest.Generate(6, 9)
	for _, c := range []struct {
		replaces bool
		logDir   string
	}{{false, ""}, {true, ""}, {true, "/wal/a"}} {
		for _, stop := range []simdisk.Stop{{}, {PowerCut: true}, {PowerCut: true, KeepPercent: 50}} {
			t.Run(fmt.Sprint(c, stop), func(t *testing.T) {
				opts, base := options("/var/data", "a"), simdisk.New()
				opts.Storage.LogDir = c.logDir
				if opts.Force = c.replaces; c.replaces {
					_, err := Run(t.Context(), old, on(base, opts))
					check(t, err)
					check(t, durable.MkdirAll(base, "/var/data/member"))
				}
				refusals := 0
				for n := 1; ; n++ {
					disk := base.After(simdisk.Stop{})
					stop.Seed = uint64(n)
					disk.StopAtSync(n, stop)
					_, err := Run(t.Context(), fresh, on(disk, opts))
					check(t, err)
					if disk.Stopped() == nil {
						revisionIn(t, on(disk.After(stop), opts).Storage, fresh)
						break
					}
					if refused := recoverFromCrash(t, on(disk.Stopped(), opts), old, fresh); refused {
						refusals++
					}
				}
				if refusals == 0 {
					t.Error("no crash came while the directory had no data")
				}
			})
		}
	}
}

// recoverFromCrash checks what a start and --if-empty would make of a directory, and then restores it again.
func recoverFromCrash(t *testing.T, opts Options, old, fresh imagetest.Image) (refused bool) {
	hadData, ifEmpty := opts.Force, opts
	ifEmpty.Force = false
	found, err := datadir.Exists(opts.Storage)
	interrupted, refused := errors.AsType[*datadir.InterruptedError](err)
	switch verdict := ifEmpty.Check(); {
	case found:
		revisionIn(t, opts.Storage, old, fresh)
		if !errors.Is(verdict, ErrOccupied) {
			t.Fatalf("a directory with data: %v", verdict)
		}
		return false
	case !refused:
		check(t, err)
		if hadData || exists(opts.Storage.FS, path.Join(opts.Storage.Dir, stagingName, "quoin.new")) {
			t.Fatal("the directory passes for an empty one")
		}
	case hadData:
		if verdict == nil || errors.Is(verdict, ErrOccupied) {
			t.Fatalf("--if-empty would succeed: %v", verdict)
		}
		aside := opts.Storage
		aside.Dir = interrupted.SetAside
		revisionIn(t, aside, old)
	}
	_, err = Run(t.Context(), fresh, opts)
	check(t, err)
	revisionIn(t, opts.Storage, fresh)
	if exists(opts.Storage.FS, path.Join(opts.Storage.Dir, "quoin.restoring")) {
		t.Fatal("the marker has outlasted a whole restore")
	}
	return refused
}

func TestSetAsideIsDurable(t *testing.T) {
	disk := simdisk.New()
	check(t, durable.MkdirAll(disk, "/data/member"))
	aside, err := SetAside(datadir.Options{FS: disk, Dir: "/data"}, "/data/member")
	check(t, err)
	if after := disk.After(simdisk.Stop{PowerCut: true}); exists(after, "/data/member") || !exists(after, aside+"/member") {
		t.Error("a power cut undid the move")
	}
}

func TestFailedRestoreKeepsAnEarlierMark(t *testing.T) {
	opts := options(t.TempDir(), "a")
	_, err := datadir.BeginRestore(opts.Storage, "")
	check(t, err)
	broken := imagetest.Generate(3, 9)
	broken.Leases[0].TTL = 0
	if _, err := Run(t.Context(), broken, opts); err == nil || interruption(opts.Storage) == nil {
		t.Errorf("got %v, and the directory passes for an empty one", err)
	}
}
