package backup

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

func (w *world) status() Status { return w.schedulers[w.leader].Status() }

func TestTheLastChangesAreShippedAtShutdown(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.put("k", 0)
		want, own := w.now(), w.writer()
		w.stop()
		plan, err := w.store.Plan(t.Context(), w.survey().own(own), Point{})
		check(t, err)
		imagetest.Equal(t, want, w.store.Source(plan, image.Cut{}))
	})
}

func TestAFailedReadBackDeletesNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.target.breaksOff.Store(true)
		written := &job{env: w.schedulers[1].env, own: w.writer(), file: w.fulls()[0], header: &format.Header{}}
		if o := written.readBack(t.Context()); !o.stored || o.verified || len(w.fulls()) != 1 {
			t.Errorf("got %+v, and %v are left", o, w.fulls())
		}
		w.target.breaksOff.Store(false)
	})
}

func TestAnEmptiedLocationIsReportedAndFilled(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.put("k", 0)
		w.pass(shipInterval)
		check(t, w.store.Delete(t.Context(), w.catalog()))
		w.target.down.Store(true)
		w.pass(shipInterval)
		if s := w.status(); !s.LastFull.IsZero() || !strings.Contains(s.Notice, "has gone") {
			t.Errorf("status %+v", s)
		}
		w.target.down.Store(false)
		w.pass(3 * shipInterval)
		imagetest.Equal(t, w.now(), w.at(Point{}))
		if s := w.status(); s.LastFull.IsZero() || s.Notice == "" || s.Error != "" {
			t.Errorf("status %+v", s)
		}
	})
}

func TestPruningIsNotTakenForALoss(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.put("k", 0)
		w.pass(5 * interval)
		if failures, _ := w.metric("quoin_backup_failures_total"); failures != 0 {
			t.Errorf("%v failures on an idle cluster: %+v", failures, w.status())
		}
	})
}

func TestADisputedStateIsNotBackedUp(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		want := w.now()
		w.disputed.Store(true)
		w.put("only this member has it", 0)
		w.pass(interval + 5*shipInterval)
		if imagetest.Equal(t, want, w.at(Point{})); !strings.Contains(w.status().Error, "no quorum has confirmed") {
			t.Errorf("status %+v", w.status())
		}
		files := w.catalog()
		if w.stop(); !slices.Equal(files, w.catalog()) {
			t.Errorf("the shutdown shipped it: %v", w.catalog())
		}
	})
}

func TestAFencedMembersFullBackupIsNotRestored(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.put("k", 0)
		w.pass(time.Second)
		then, want, suspect := time.Now(), w.now(), w.fulls()[0]
		w.put("l", 0)
		w.pass(shipInterval)
		w.fenced.Store(1)
		w.elect(2)
		for _, p := range []Point{{}, {Revision: want.Revision}, {Time: then}} {
			if plan, err := w.plan(p); err == nil && plan.Files[0] == suspect || err != nil && p.Time.IsZero() {
				t.Errorf("%+v: got %v, %v", p, plan.Files, err)
			}
		}
		imagetest.Equal(t, want, w.at(Point{Revision: want.Revision}))
	})
}

// Two worlds with one past are a running machine and its copy, which continue the same lineage.
func TestCopiesOfARunningMemberAreNeverSpliced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, newTarget(t), 1, shipInterval)
		w.pass(shipInterval)
		clone := newWorld(t, newTarget(t), 1, shipInterval)
		base, err := w.store.Header(t.Context(), w.catalog().Last())
		check(t, err)
		// The clone's changes are written by hand into the first world's lineage, at the same indexes and revisions.
		tip := base
		for range 2 {
			w.put("k", 0)
			clone.put("other", 0)
			w.pass(shipInterval)
			view := clone.machine.View()
			h := clone.writer().header(format.Header_CHANGES, base.Lineage, view)
			h.FromIndex, h.FromRevision, h.FromDigest = tip.Index, tip.Revision, tip.Digest
			tip = h
			check(t, w.target.Put(t.Context(), Describe(h).Name, func(out io.Writer) error {
				return writeChanges(t.Context(), out, h, nil, view, format.Tables{})
			}))
			view.Release()
		}
		location := w.survey()
		if _, err := w.store.Choose(t.Context(), location, Point{}); len(location) != 2 || !errors.As(err, new(*AmbiguousError)) {
			t.Fatalf("%d histories, and %v", len(location), err)
		}
		for i, want := range []imagetest.Image{clone.now(), w.now()} {
			plan, err := w.store.Plan(t.Context(), location[i], Point{})
			check(t, err)
			imagetest.Equal(t, want, w.store.Source(plan, image.Cut{}))
		}

		before, files := w.now().Revision, w.catalog()
		w.pass(3 * interval)
		if w.writer().History.GetCause() != command.History_FORKED || w.now().Revision <= before || !strings.Contains(w.status().Notice, "lacks") {
			t.Errorf("history %v at revision %d, status %+v", w.writer().History, w.now().Revision, w.status())
		}
		if left := w.catalog(); slices.ContainsFunc(files, func(f File) bool { return !slices.Contains(left, f) }) {
			t.Errorf("of %v, only these are left: %v", files, left)
		}
	})
}

func TestAFileOfAnotherHistoryBreaksTheChain(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.put("k", 0)
		view := w.machine.View()
		defer view.Release()
		base := w.fulls()[0]
		h := w.writer().header(format.Header_CHANGES, base.Lineage, view)
		h.FromIndex, h.FromRevision, h.FromDigest = base.Index, base.Revision, 1
		check(t, w.target.Put(t.Context(), Describe(h).Name, func(out io.Writer) error {
			return writeChanges(t.Context(), out, h, nil, view, format.Tables{})
		}))
		plan, err := w.plan(Point{})
		check(t, err)
		_, err = imagetest.Load(w.store.Source(plan, image.Cut{}))
		if proof := w.store.CheckLinks(t.Context(), plan); !errors.Is(err, format.ErrDamaged) || !errors.Is(proof, format.ErrDamaged) {
			t.Errorf("the restore gives %v, and the proof %v", err, proof)
		}
	})
}

// These headers are as the first release wrote them: with no history, digest or list of members.
func TestFilesWithNoHistoryAreToldApart(t *testing.T) {
	type full struct {
		kind                format.Header_Kind
		member, incarnation uint64
		index               uint64
		revision            int64
	}
	const scheduled, saved = format.Header_FULL, format.Header_SAVED
	first := full{scheduled, 1, 11, 50, 40}
	for name, c := range map[string]struct {
		second    full
		histories int
	}{
		"the same leader, later":       {full{scheduled, 1, 11, 60, 45}, 1},
		"another leader":               {full{scheduled, 2, 22, 60, 45}, 1},
		"saved from a stale member":    {full{saved, 2, 22, 30, 20}, 1},
		"founded on an empty disk":     {full{scheduled, 1, 12, 3, 1}, 2},
		"founded anew, and further on": {full{scheduled, 1, 12, 60, 45}, 2},
		"restored":                     {full{scheduled, 2, 23, 3, 1e9 + 40}, 2},
		"saved after a restore":        {full{saved, 2, 23, 3, 1e9 + 40}, 2},
		"rolled back":                  {full{scheduled, 1, 11, 45, 35}, 2},
	} {
		store := Store{Target: newTarget(t)}
		for i, f := range []full{first, c.second} {
			h := &format.Header{
				Kind: f.kind, ClusterId: 0xc1, Lineage: uint32(i + 1), TimeMs: 1e12 + int64(i)*1e6,
				Index: f.index, Revision: f.revision, Compacted: -1, Member: f.member, Incarnation: f.incarnation,
			}
			check(t, store.Target.Put(t.Context(), Describe(h).Name, func(out io.Writer) error {
				return format.WriteWhole(t.Context(), out, h, nil, imagetest.Image{})
			}))
		}
		location, err := store.List(t.Context())
		check(t, err)
		if _, err := store.Choose(t.Context(), location, Point{}); len(location) != c.histories || (err == nil) != (c.histories == 1) {
			t.Errorf("%s: %d histories, and %v", name, len(location), err)
		}
	}
}

func TestManyEntriesShareMarks(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		var middle time.Time
		var revision int64
		for i := range 2 * maxMarks {
			w.put("k", 0)
			if time.Sleep(100 * time.Microsecond); i == maxMarks {
				middle, revision = time.Now(), w.now().Revision
			}
		}
		w.pass(shipInterval)
		h, err := w.store.Header(t.Context(), w.catalog().Last())
		check(t, err)
		plan, err := w.plan(Point{Time: middle})
		if err != nil || len(h.Marks) > maxMarks || plan.Revision < revision || plan.Revision > revision+10 {
			t.Errorf("with %d marks, revision %d came out as %d: %v", len(h.Marks), revision, plan.Revision, err)
		}
	})
}

func TestATimeIsByTheLeadersClock(t *testing.T) {
	for _, skew := range []time.Duration{-30 * time.Second, 30 * time.Second} {
		inWorld(t, func(t *testing.T, w *world) {
			w.pass(40 * time.Second)
			w.skew = skew
			w.put("before", 0)
			w.pass(time.Second)
			then, want := time.Now(), w.now()
			w.pass(time.Second)
			w.put("the mistake", 0)
			w.pass(shipInterval)
			imagetest.Equal(t, want, w.at(Point{Time: then}))
		})
	}
}

func TestWhichHistoryFollowsARestore(t *testing.T) {
	for name, c := range map[string]struct {
		clusterID, slot uint64
		follows         bool
	}{
		"with the same ID":            {0xc1, 7, true},
		"with another, at an old URL": {0xc2, 5, true},
		"as a rehearsal elsewhere":    {0xc2, 7, false},
	} {
		store := Store{Target: newTarget(t)}
		for i, h := range []*format.Header{
			{ClusterId: 0xc1, History: &command.History{Id: 1}, Members: []*format.Member{{Id: 1, Slots: []uint64{5}}}},
			{ClusterId: c.clusterID, Members: []*format.Member{{Id: 1, Slots: []uint64{c.slot}}}, History: &command.History{
				Id: 2, Cause: command.History_RESTORED, Parent: &command.History_Parent{Id: 1},
			}},
		} {
			h.Kind, h.Lineage, h.TimeMs, h.Index, h.Revision = format.Header_FULL, uint32(i+1), 1e12+int64(i)*1e6, 5, 1
			check(t, store.Target.Put(t.Context(), Describe(h).Name, func(out io.Writer) error {
				return format.WriteWhole(t.Context(), out, h, nil, imagetest.Image{})
			}))
		}
		location, err := store.List(t.Context())
		check(t, err)
		if h, err := store.Choose(t.Context(), location, Point{}); c.follows && (err != nil || h.ID != 2) || !c.follows && !errors.As(err, new(*AmbiguousError)) {
			t.Errorf("%s: got %v, %v", name, h, err)
		}
	}
}

func TestACopyThatForksAwayLeavesTheOriginalAlone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		view, own := w.machine.View(), w.writer()
		defer view.Release()
		h := own.header(format.Header_FULL, 99, view)
		h.History = &command.History{Id: 99, Cause: command.History_FORKED, Parent: &command.History_Parent{Id: own.History.Id}}
		check(t, w.target.Put(t.Context(), Describe(h).Name, func(out io.Writer) error { return writeWhole(t.Context(), out, h, nil, view) }))
		if w.pass(interval); w.writer().History.Id != own.History.Id || w.status().Notice != "" {
			t.Errorf("history %v, status %+v", w.writer().History, w.status())
		}
	})
}

func TestAnUnreadableSavedFileHidesNoOther(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		view := w.machine.View()
		defer view.Release()
		saved := Describe(w.writer().header(format.Header_SAVED, 99, view))
		check(t, w.target.Put(t.Context(), saved.Name, func(io.Writer) error { return nil }))
		w.put("k", 0)
		w.elect(2)
		w.pass(shipInterval)
		if imagetest.Equal(t, w.now(), w.at(Point{})); w.status().Error != "" {
			t.Errorf("status %+v", w.status())
		}
	})
}

// Below level 3 a fork keeps its directories, and once its first files are pruned it is no longer behind the other branch.
func TestNothingContinuesABranchThatAForkHasLeft(t *testing.T) {
	store := Store{Target: newTarget(t)}
	forked := &command.History{Id: 2, Cause: command.History_FORKED, Parent: &command.History_Parent{Lineage: 1}}
	for i, history := range []*command.History{nil, forked, {Id: 3}} {
		h := &format.Header{
			Kind: format.Header_FULL, ClusterId: 0xc1, Lineage: uint32(i + 1), TimeMs: 1e12 + int64(i)*1e6,
			Index: uint64(i + 5), Revision: int64(i + 5), Member: 1, Incarnation: 11, History: history,
		}
		check(t, store.Target.Put(t.Context(), Describe(h).Name, func(out io.Writer) error {
			return format.WriteWhole(t.Context(), out, h, nil, imagetest.Image{})
		}))
	}
	if location, err := store.List(t.Context()); err != nil || len(location[0].Files) != 1 {
		t.Errorf("the branch that was left has %v, %v", location[0].Files, err)
	}
}
