package salvage

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/sim/simdisk"
)

// segments returns the paths of the log's files, newest first.
func (w *world) segments(t *testing.T, disk *simdisk.Disk) (paths []string) {
	dir, err := datadir.LogPath(w.storage(disk))
	check(t, err)
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(filesIn(t, disk, dir)))) {
		if strings.HasSuffix(name, ".log") {
			paths = append(paths, dir+"/"+name)
		}
	}
	return paths
}

func TestALogThatHasLostEntries(t *testing.T) {
	t.Parallel()
	for _, founded := range []bool{false, true} {
		step := 0
		w := newWorld(t, 1, shape{level: 3, auth: true, encrypted: !founded, founded: founded, killed: true}, func(w *world) {
			if step++; step > 210 && step%7 == 0 {
				w.permit(step/7%10, false)
			}
			w.putAsRoot(w.put())
		})
		for logName, spoilLog := range map[string]func(*simdisk.Disk){
			"a gap": func(disk *simdisk.Disk) { check(t, durable.Remove(disk, w.segments(t, disk)[2])) },
			"its end": func(disk *simdisk.Disk) {
				edit(t, disk, w.segments(t, disk)[0], func(b []byte) []byte { return b[:100] })
			},
		} {
			for stateName, spoilState := range map[string]func(*simdisk.Disk){
				"a sound state": func(*simdisk.Disk) {},
				"a bad block":   func(disk *simdisk.Disk) { edit(t, disk, filesOf(t, disk, pebblestore.Values)[1], flipAt(9000)) },
				"no state":      func(disk *simdisk.Disk) { check(t, disk.RemoveAll(stateDir)) },
			} {
				base := w.copyDisk()
				spoilLog(base)
				spoilState(base)
				t.Run(logName+" and "+stateName, func(t *testing.T) {
					disk := base.After(simdisk.Stop{})
					opts, logDir := w.options(disk), strings.TrimRight(w.segments(t, disk)[0], "0123456789abcdef.log")
					opts.AcceptLoss = false
					before := filesIn(t, disk, logDir)
					if _, err := Run(t.Context(), opts); !errors.Is(err, ErrNotAccepted) || !reflect.DeepEqual(filesIn(t, disk, logDir), before) {
						t.Fatalf("the log was changed, or the error is %v", err)
					}
					r, err := Run(t.Context(), w.options(disk))
					check(t, err)
					got := w.verify(t, disk, r)
					report, err := durable.ReadFile(disk, r.Report, 1<<20)
					if check(t, err); !strings.Contains(string(report), "The Raft log is damaged") || len(r.Unknown) == 0 {
						t.Errorf("the report is %s", report)
					}
					// Only the lost entries' keys lack their last values.
					differing := 0
					for key, record := range w.truth.keys {
						if found := got.keys[key]; found == nil || string(found.Value) != string(record.Value) {
							differing++
						}
					}
					if (founded || stateName == "a sound state") && differing > 20 {
						t.Errorf("%d keys differ", differing)
					}

					disk = base.After(simdisk.Stop{})
					opts = w.options(disk)
					opts.Backups = w.backups(w.saved[3])
					r, err = Run(t.Context(), opts)
					check(t, err)
					if got := w.verify(t, disk, r); len(r.Lost)+len(r.Stale)+len(r.Unknown) > 0 || len(got.Auth.Users) != 2 {
						t.Errorf("the backups had everything, and the result is %+v", r)
					}
				})
			}
		}
	}
}

func TestNoCrashHidesLostEntries(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1, shape{level: 3, killed: true}, onlyPuts)
	base := w.copyDisk()
	check(t, durable.Remove(base, w.segments(t, base)[2]))
	for n := 1; ; n++ {
		disk := base.After(simdisk.Stop{})
		disk.StopAtSync(n, simdisk.Stop{PowerCut: n%2 > 0, Seed: uint64(n)})
		want, err := Run(t.Context(), w.options(disk))
		check(t, err)
		if disk = disk.Stopped(); disk == nil {
			break
		}
		if w.start(t, disk.After(simdisk.Stop{})) != nil {
			w.verify(t, disk.After(simdisk.Stop{}), want)
		}
		r, err := Run(t.Context(), w.options(disk))
		check(t, err)
		w.verify(t, disk, want)
		if report, err := durable.ReadFile(disk, r.Report, 1<<20); err != nil || !strings.Contains(string(report), want.Notes[0]) {
			t.Fatalf("after sync %d the report is %s: %v", n, report, err)
		}
	}
}

func TestAnyDamageToTheLogToo(t *testing.T) {
	t.Parallel()
	for seed := range *worlds / 4 {
		s := shape{level: 3, auth: seed%2 == 0, encrypted: seed%3 == 0, founded: seed%6 == 2, killed: seed%4 != 3, catchup: 1 + seed%3*60}
		w := newWorld(t, seed, s, anything)
		for trial := range uint64(12) {
			t.Run(fmt.Sprint(seed, "-", trial), func(t *testing.T) {
				disk, rng := w.copyDisk(), rand.New(rand.NewPCG(seed, trial))
				for range 1 + trial%2 {
					segments := w.segments(t, disk)
					edit(t, disk, segments[rng.IntN(min(len(segments), 5))], func(b []byte) []byte { return flipAt(rng.IntN(len(b)))(b) })
				}
				if trial%3 > 0 {
					t.Log(damage(t, disk, rng))
				}
				opts := w.options(disk)
				if saved := rng.IntN(2 * len(w.saved)); saved < len(w.saved) {
					opts.Backups = w.backups(w.saved[saved])
				}
				r, err := Run(t.Context(), opts)
				check(t, err)
				w.verify(t, disk, r)
			})
		}
	}
}
