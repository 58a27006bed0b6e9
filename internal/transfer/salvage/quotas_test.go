package salvage

import (
	"slices"
	"testing"

	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/command"
)

// Rows that are not placed come without their history, so the rest of the log finds room under a quota that was full.
func TestAWriteThatAQuotaRefusedIsListedIfItComesBack(t *testing.T) {
	w := newWorld(t, 1, shape{level: 3, killed: true}, func(w *world) {
		onlyPuts(w)
		if len(w.saved) == 2 {
			w.apply(&command.Command{Op: &command.Command_Quota{Quota: &command.QuotaChange{Prefix: []byte("k"), Bytes: new(int64(60_000))}}})
		}
	})
	disk := w.copyDisk()
	for _, path := range filesOf(t, disk, pebblestore.Quotas) {
		check(t, durable.Remove(disk, path))
	}
	opts := w.options(disk)
	opts.Backups = w.backups(w.saved[2])
	r, err := Run(t.Context(), opts)
	check(t, err)
	if got := w.verify(t, disk, r); len(r.Stale) == 0 || len(got.Quotas) != 1 || !slices.Equal(got.Quotas, w.truth.Quotas) {
		t.Errorf("the quotas are %v, after %+v", got.Quotas, r)
	}
}
