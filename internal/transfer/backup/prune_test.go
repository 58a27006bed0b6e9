package backup

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/quoinkv/quoin/internal/transfer/backup/format"
)

func TestDeposedLeaderPrunesNothingNewer(t *testing.T) {
	file := func(kind format.Header_Kind, second int64, lineage uint32, index uint64, revision int64) File {
		return Describe(&format.Header{Kind: kind, TimeMs: 1000 * second, Lineage: lineage, Index: index, Revision: revision})
	}
	old, latest := file(format.Header_FULL, 1, 1, 10, 10), file(format.Header_FULL, 5, 1, 20, 20)
	for name, newer := range map[string]Catalog{
		"by time":        {file(format.Header_FULL, 6, 2, 20, 20)},
		"by revision":    {file(format.Header_FULL, 4, 2, 30, 30)},
		"by index":       {file(format.Header_FULL, 4, 1, 21, 20)},
		"by its changes": {file(format.Header_FULL, 3, 2, 20, 20), file(format.Header_CHANGES, 4, 2, 30, 30)},
	} {
		if got := expired(append(Catalog{old, latest}, newer...), latest, 1); !slices.Equal(got, Catalog{old}) {
			t.Errorf("newer %s: %v expired", name, got)
		}
	}
	if got := expired(Catalog{old}, latest, 1); len(got) > 0 {
		t.Errorf("with its own backup gone, %v expired", got)
	}
}

func TestPruningEndsWithTheTerm(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.pass(interval + time.Minute)
		ctx, depose := context.WithCancel(t.Context())
		depose()
		if err := prune(ctx, w.store, w.writer(), w.fulls()[1], 1); !errors.Is(err, context.Canceled) || len(w.fulls()) != 2 {
			t.Errorf("got %v, and %v are left", err, w.fulls())
		}
	})
}
