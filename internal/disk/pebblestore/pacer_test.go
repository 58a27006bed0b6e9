package pebblestore

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func TestATablePausesOnlyWhileNobodyNeedsItSooner(t *testing.T) {
	const pieces = 8
	for name, test := range map[string]struct {
		beforePiece func(*pacer)
		pauses      time.Duration
	}{
		"no commits":             {func(*pacer) {}, pieces},
		"slow commits":           {func(d *pacer) { d.committed.Add(sstBufferBytes / minWriteLead / 2) }, pieces},
		"fast commits":           {func(d *pacer) { d.committed.Add(sstBufferBytes / minWriteLead) }, 0},
		"a waiter":               {func(d *pacer) { d.hurry() }, 0},
		"a waiter that has gone": {func(d *pacer) { d.hurry()() }, pieces},
		"a deep level 0":         {func(d *pacer) { d.behind.Store(true) }, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			var d pacer
			d.committed.Store(1 << 30)
			began, table := time.Now(), must(pacedFS{vfs.NewMem(), &d}.Create("1.sst", vfs.WriteCategoryUnspecified))
			for range pieces {
				test.beforePiece(&d)
				must(table.Write(make([]byte, sstBufferBytes)))
			}
			check(t, table.Close())
			if pauses := time.Since(began) / sstPause; pauses != test.pauses {
				t.Errorf("with %s it paused %d times, want %d", name, pauses, test.pauses)
			}
		})
	}
}

func TestADeepLevel0EndsThePauses(t *testing.T) {
	s := must(Open(vfs.NewMem(), "", quiet)) // which never compacts by itself
	defer s.Close()
	for flushes := range uint64(maxSublevels + 2) {
		s.AdjustPace()
		if behind := s.pacer.behind.Load(); behind != (flushes > maxSublevels) {
			t.Errorf("after %d flushes, behind = %v", flushes, behind)
		}
		check(t, errors.Join(write(s, 1, 10), s.Flush()))
	}
	check(t, s.Compact(t.Context()))
	if s.AdjustPace(); s.pacer.behind.Load() {
		t.Error("it is still behind after a compaction")
	}
}
