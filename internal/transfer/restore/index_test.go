package restore

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile/etcdtest"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

func TestAnIndexThatWillNotFitIsRefusedFirst(t *testing.T) {
	m := imagetest.Distinct(1000, func(int) int { return 500 })
	for _, content := range [][]byte{etcdtest.Snapshot(t, m), gzipped(t, etcdtest.Snapshot(t, m)), backupOf(t, m, nil)} {
		parent := t.TempDir()
		opts := options(filepath.Join(parent, "data"), "a")
		opts.Force = true
		refused := func(dir string, entries int) (budgetMiB int64) {
			t.Helper()
			opts.IndexLimit = 400_000
			for _, opts.DryRun = range []bool{true, false} {
				err := restoreFile(t, content, FileOptions{}, opts)
				refusal, ok := errors.AsType[*image.IndexError](err)
				if left, _ := os.ReadDir(dir); !ok || len(left) != entries {
					t.Fatalf("got %v, and %s has %v", err, dir, left)
				}
				budgetMiB = refusal.BudgetMiB()
			}
			return budgetMiB
		}
		limit := refused(parent, 0) << 20 / 2
		opts.IndexLimit = limit
		check(t, restoreFile(t, content, FileOptions{}, opts))
		refused(opts.Storage.Dir, 1)
		if index := open(t, opts.Storage.Dir).IndexBytes(); index >= limit*4/5 { // where doctor warns
			t.Errorf("the advice was a limit of %d, and the index takes %d", limit, index)
		}
	}
}

// The shortest keys, and leases, take the most index for their size in a file.
func TestTheBoundOfADatabaseHolds(t *testing.T) {
	short, leased, leases := imagetest.Distinct(3000, func(int) int { return 4 }), imagetest.Distinct(1000, func(int) int { return 900 }), imagetest.Distinct(0, nil)
	for id := range int64(3000) {
		leases.Leases = append(leases.Leases, image.Lease{ID: id + 1, TTL: 9})
	}
	for _, m := range []*imagetest.Image{&short, &leased} {
		m.Leases = leases.Leases[:1]
		for _, r := range m.Records {
			r.KV.Lease = 1
		}
	}
	for i, m := range []imagetest.Image{short, leased, leases} {
		content, dir := etcdtest.Snapshot(t, m), t.TempDir()
		check(t, restoreFile(t, content, FileOptions{}, options(dir, "a")))
		index := open(t, dir).IndexBytes()
		if bound := etcdfile.IndexBound(int64(len(content)), int64(len(m.Leases))); bound < index {
			t.Errorf("case %d: the index takes %d, and its bound is %d", i, index, bound)
		}
		if len(m.Records) == 0 && image.CheckIndex(t.Context(), m, index-index/50) == nil {
			t.Errorf("the leases were measured at less than the %d that they take", index)
		}
	}
}
