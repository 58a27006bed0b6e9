package backup

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

// save puts a backup of view in the target, as by hand, and releases it.
func (w *world) save(view *state.View) {
	defer view.Release()
	var saved bytes.Buffer
	check(w.t, Save(w.t.Context(), &saved, w.writer(), view, nil, view.Index() == w.index()))
	r, err := format.NewReader(bytes.NewReader(saved.Bytes()))
	check(w.t, err)
	check(w.t, w.target.Put(w.t.Context(), Describe(r.Header).Name, func(out io.Writer) error {
		_, err := saved.WriteTo(out)
		return err
	}))
	w.pass(time.Second)
}

func (w *world) index() uint64 {
	view := w.machine.View()
	defer view.Release()
	return view.Index()
}

func (w *world) addRole(name string) {
	w.apply(&command.Command{Op: &command.Command_Auth{Auth: &command.AuthChange{
		Change: &command.AuthChange_RoleAdd{RoleAdd: &pb.AuthRoleAddRequest{Name: name}},
	}}})
}

func TestRevisionIsNotTakenFromALaterSavedBackup(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.put("k", 0)
		w.pass(shipInterval)
		want := w.now()
		w.put("mistake", 0)
		w.addRole("mistake")
		w.save(w.machine.View())
		imagetest.Equal(t, want, w.at(Point{Revision: want.Revision}))

		check(t, w.target.Delete(t.Context(), w.catalog()[1].Name))
		if got, err := imagetest.Load(w.at(Point{Revision: want.Revision})); err != nil || got.Revision != want.Revision {
			t.Errorf("with only the saved backup to hold it: revision %d, %v", got.Revision, err)
		}
	})
}

func TestStaleSavedBackupIsPassedOver(t *testing.T) {
	for name, change := range map[string]func(*world){
		"key":  func(w *world) { w.put("k", 0) },
		"auth": func(w *world) { w.addRole("r") },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				stale := w.machine.View()
				change(w)
				w.pass(shipInterval)
				w.save(stale)
				imagetest.Equal(t, w.now(), w.at(Point{}))
				imagetest.Equal(t, w.now(), w.at(Point{Time: time.Now()}))

				w.put("not shipped yet", 0)
				w.save(w.machine.View())
				want, then := w.now(), time.Now()
				imagetest.Equal(t, want, w.at(Point{}))
				w.pass(time.Second)
				w.put("later", 0)
				w.pass(shipInterval)
				imagetest.Equal(t, want, w.at(Point{Time: then}))
			})
		})
	}
}

func TestTimeBetweenLineagesIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, newTarget(t), 1, 0) // with no shipping, each backup is a lineage
		idle := time.Now()
		w.pass(interval + time.Minute)
		before := w.now()
		imagetest.Equal(t, before, w.at(Point{Time: idle}))

		w.put("k", 0)
		w.pass(time.Minute)
		hole := time.Now()
		w.pass(interval)
		_, err := w.plan(Point{Time: hole})
		if err == nil || !strings.Contains(err.Error(), "--to-revision=1 is from before then, and --to-revision=2 ") {
			t.Errorf("got %v", err)
		}
		imagetest.Equal(t, before, w.at(Point{Revision: 1}))
		imagetest.Equal(t, w.now(), w.at(Point{Time: time.Now()}))
	})
}

func TestIndexBoundCountsChangesThatWereCompacted(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.put("k", 0)
		w.pass(interval)
		const changes = 50
		for range changes {
			w.put("k", 0)
		}
		w.pass(shipInterval)
		w.compact()
		w.pass(shipInterval)
		plan, err := w.plan(Point{})
		check(t, err)
		bound, err := w.store.IndexBound(t.Context(), plan)
		check(t, err)
		if least := image.IndexBound(changes, changes, 0); len(plan.Files) < 2 || bound <= least {
			t.Errorf("the bound of %d files is %d, and their changes alone may take %d", len(plan.Files), bound, least)
		}
	})
}
