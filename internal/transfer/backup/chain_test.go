package backup

import (
	"errors"
	"io"
	"testing"
)

func TestOwnPlan(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.put("k", 0)
		w.pass(shipInterval)
		early := w.index()
		w.put("k", 0)
		w.pass(interval)
		w.put("k", 0)
		w.pass(shipInterval)
		fulls, location := w.fulls(), w.survey()
		startsAt := func(index uint64, want File) {
			t.Helper()
			plan, err := w.store.OwnPlan(t.Context(), location, w.writer(), index)
			check(t, err)
			if plan.Files[0].Name != want.Name || plan.Index != w.index() {
				t.Errorf("for index %d: %+v", index, plan)
			}
		}
		startsAt(early, fulls[0])
		startsAt(w.index(), fulls[1])

		check(t, w.target.Put(t.Context(), fulls[1].Name, func(out io.Writer) error {
			_, err := io.WriteString(out, "rot")
			return err
		}))
		startsAt(w.index(), fulls[0])

		if _, err := w.store.OwnPlan(t.Context(), location, Writer{ClusterID: w.writer().ClusterID}, early); !errors.Is(err, ErrNoBackup) {
			t.Errorf("a stranger got %v", err)
		}
	})
}
