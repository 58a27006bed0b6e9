package backup

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

func inWorld(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) { test(t, newWorld(t, newTarget(t), 1, shipInterval)) })
}

func TestOncePerIntervalWhoeverLeads(t *testing.T) {
	for _, ship := range []time.Duration{0, shipInterval} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, newTarget(t), 1, ship)
			seen := map[string]bool{}
			for i := range uint64(10) {
				w.put("k", 0)
				w.pass(interval / 3)
				w.elect(1 + (i+1)%2)
				for _, f := range w.fulls() {
					seen[f.Name] = true
				}
			}
			fulls := w.fulls()
			if len(seen) != 4 || len(fulls) != 2 {
				t.Fatalf("in 3⅓ intervals %d backups were taken, and %d kept", len(seen), len(fulls))
			}
			if first := w.catalog()[0]; first.Index < fulls[0].Index || first.Index == fulls[0].Index && !first.Whole() {
				t.Errorf("%s was not pruned", first.Name)
			}
			if ship > 0 {
				imagetest.Equal(t, w.now(), w.at(Point{}))
			}
			if s := w.schedulers[1].Status(); !s.Active || !s.LastFull.Equal(fulls[1].Time) || w.schedulers[2].Status().Active {
				t.Errorf("status %+v", s)
			}
			if age, _ := w.metric("quoin_backup_age_seconds"); age != time.Since(fulls[1].Time).Seconds() {
				t.Errorf("age %v", age)
			}
			w.elect(2)
			if _, found := w.metric("quoin_backup_age_seconds"); found {
				t.Error("a follower reports an age")
			}
		})
	}
}

func TestEveryPointIsRestored(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		past := map[time.Time]imagetest.Image{}
		w.apply(&command.Command{Op: &command.Command_LeaseGrant{LeaseGrant: &pb.LeaseGrantRequest{ID: 9, TTL: 99}}})
		w.pass(shipInterval)
		for i := range 30 {
			w.put(fmt.Sprint(i%4), int64(i%2*9))
			if i%5 == 4 {
				w.pass(time.Second)
				w.apply(&command.Command{Op: &command.Command_DeleteRange{DeleteRange: &pb.DeleteRangeRequest{Key: []byte("0"), RangeEnd: []byte("9")}}})
			}
			w.pass(time.Second)
			past[time.Now()] = w.now()
			w.pass(shipInterval / 4)
			switch i {
			case 10:
				w.elect(2)
			case 20:
				w.pass(interval)
			}
		}
		w.pass(shipInterval)
		for when, want := range past {
			imagetest.Equal(t, want, w.at(Point{Time: when}))
			imagetest.Equal(t, want, w.at(Point{Revision: want.Revision}))
		}
		for _, p := range []Point{{Revision: 999}, {Time: time.Now().Add(-24 * time.Hour)}, {Time: time.Now().Add(time.Minute)}} {
			if _, err := w.plan(p); err == nil {
				t.Errorf("%+v has a plan", p)
			}
		}
	})
}

func TestLeasesAndAuthAreShipped(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		before := time.Now()
		w.apply(&command.Command{Op: &command.Command_LeaseGrant{LeaseGrant: &pb.LeaseGrantRequest{ID: 9, TTL: 99}}})
		w.apply(&command.Command{Op: &command.Command_Auth{Auth: &command.AuthChange{
			Change: &command.AuthChange_RoleAdd{RoleAdd: &pb.AuthRoleAddRequest{Name: "r"}},
		}}})
		w.put("held", 9)
		w.pass(shipInterval)
		held := w.now()
		imagetest.Equal(t, held, w.at(Point{}))
		w.apply(&command.Command{Op: &command.Command_LeaseRevoke{LeaseRevoke: &pb.LeaseRevokeRequest{ID: 9}}})
		w.pass(shipInterval)
		imagetest.Equal(t, w.now(), w.at(Point{}))
		imagetest.Equal(t, held, w.at(Point{Revision: held.Revision}))
		if early, err := imagetest.Load(w.at(Point{Time: before.Add(-time.Millisecond)})); err != nil || len(early.Auth.Roles) > 0 {
			t.Errorf("roles from the future: %v, %v", early.Auth.Roles, err)
		}
		files := len(w.catalog())
		if w.pass(10 * shipInterval); len(w.catalog()) != files {
			t.Error("an idle cluster shipped changes")
		}
	})
}

func TestGapIsRefused(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for range 3 {
			w.put("k", 0)
			w.pass(shipInterval)
		}
		check(t, w.target.Delete(t.Context(), w.catalog()[2].Name))
		for _, p := range []Point{{}, {Revision: 3}, {Revision: 4}, {Time: time.Now()}} {
			_, err := w.plan(p)
			if gap, ok := errors.AsType[*GapError](err); !ok || gap.Before.Revision != 2 {
				t.Errorf("%+v: got %v", p, err)
			}
		}
		imagetest.Equal(t, image.Until(w.now(), image.Cut{Revision: 2}), w.at(Point{Revision: 2}))
		w.elect(2) // who finds the gap, and starts afresh
		imagetest.Equal(t, w.now(), w.at(Point{}))
	})
}

func TestTargetDownThenBack(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.target.down.Store(true)
		w.put("k", 0)
		w.pass(2 * interval)
		failures, _ := w.metric("quoin_backup_failures_total")
		if s := w.schedulers[1].Status(); !strings.Contains(s.Error, "no space left") || failures == 0 || len(w.fulls()) != 1 {
			t.Fatalf("status %+v, %v failures", s, failures)
		}
		w.target.down.Store(false)
		w.pass(2 * shipInterval)
		if s := w.schedulers[1].Status(); s.Error != "" || len(w.fulls()) != 2 || len(w.catalog().lineages()) != 1 {
			t.Fatalf("status %+v, files %v", s, w.catalog())
		}
	})
}

func TestBadBackupPrunesNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.pass(interval + shipInterval)
		good := w.fulls()
		w.target.garbles.Store(true)
		w.pass(interval + 5*shipInterval)
		if s := w.schedulers[1].Status(); !slices.Equal(w.fulls(), good) || !strings.Contains(s.Error, "damaged") || !s.LastFull.Equal(good[1].Time) {
			t.Errorf("status %+v, backups %v", s, w.fulls())
		}
	})
}

func TestCompactionOutrunsShipping(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		burst := func() {
			w.put("k", 0)
			w.put("k", 0)
			w.put("k", 0)
			w.compact()
			w.pass(time.Second)
			w.machine.Age()
			w.machine.Age()
			_, err := w.machine.Collect()
			check(t, err)
			w.put("l", 0)
		}
		burst()
		if w.pass(shipInterval); len(w.catalog().lineages()) != 1 {
			t.Fatal("the changes were not shipped while they lingered")
		}
		w.target.down.Store(true)
		burst()
		w.target.down.Store(false)
		w.pass(3 * shipInterval)
		imagetest.Equal(t, w.now(), w.at(Point{}))
		if n := len(w.catalog().lineages()); n != 2 {
			t.Errorf("%d lineages", n)
		}
		w.put("m", 0)
		w.pass(shipInterval)
		check(t, w.target.Delete(t.Context(), w.fulls()[1].Name))
		if _, err := w.plan(Point{}); !errors.As(err, new(*GapError)) {
			t.Errorf("without the new lineage's backup: %v", err)
		}
	})
}

func TestRestoredClusterStartsItsOwnLineage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old := newWorld(t, newTarget(t), 1, shipInterval)
		old.put("old", 0)
		old.pass(shipInterval)
		old.stop()
		old.target.down.Store(true)
		w := newWorld(t, old.target, 2, shipInterval)
		w.put("new", 0)
		w.put("new", 0)
		w.target.down.Store(false)
		w.elect(2) // by now its index and revision are past the old cluster's
		w.pass(shipInterval)
		imagetest.Equal(t, w.now(), w.at(Point{}))
	})
}

func TestPruningSparesWhatIsNotItsOwn(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		view := w.machine.View()
		var saved bytes.Buffer
		check(t, Save(t.Context(), &saved, w.writer(), view, nil, true))
		view.Release()
		r, err := format.NewReader(&saved)
		check(t, err)
		foreign := w.fulls()[0]
		foreign.ClusterID++
		names := []string{Describe(r.Header).Name, foreign.name(), "notes.txt"}
		for _, name := range names {
			check(t, w.target.Put(t.Context(), name, func(io.Writer) error { return nil }))
		}
		w.pass(4 * interval)
		for _, name := range names {
			f, err := w.target.Open(t.Context(), name)
			check(t, err)
			f.Close()
		}
	})
}

func TestFollowPassesADeposedLeadersFile(t *testing.T) {
	changes := func(from, to uint64) File { return File{Kind: format.Header_CHANGES, FromIndex: from, Index: to} }
	base := File{Kind: format.Header_FULL, Index: 10}
	path, gap := Catalog{base, changes(10, 15), changes(10, 17), changes(15, 20)}.Follow(base)
	if gap != nil || !slices.Equal(path, Catalog{base, changes(10, 15), changes(15, 20)}) {
		t.Errorf("got %v, %v", path, gap)
	}
}

func FuzzParseName(f *testing.F) {
	f.Add("20000101T000000.001Z-00000000000000c1-0000abcd-i2-5-r7.changes")
	f.Fuzz(func(t *testing.T, name string) {
		if file, ok := parseName(name); ok && (strings.ContainsAny(name, "/\x1b") || file.FromIndex >= file.Index) {
			t.Errorf("%q was accepted", name)
		}
	})
}

// Otherwise the latest state could be restored only from a plaintext file, or with a key that is to be thrown away.
func TestANewKeyBringsAFullBackup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, newTarget(t), 1, shipInterval)
		for i, key := range []byte{1, 1, 2} {
			file, err := keyring.ParseKeyFile(keyring.FormatKey([keyring.KeyBytes]byte{key}))
			check(t, err)
			before, next := w.fulls().Last(), uint64(2-i%2)
			w.store.Key, w.schedulers[next].env.Store.Key = file, file
			w.put("k", 0)
			w.elect(next)
			if taken, want := w.fulls().Last().Name != before.Name, i != 1; taken != want {
				t.Fatalf("step %d: a full backup was taken: %v, want %v", i, taken, want)
			}
			imagetest.Equal(t, w.now(), w.at(Point{}))
		}
	})
}
