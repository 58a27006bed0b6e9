package image_test

import (
	"math"
	"slices"
	"testing"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

func TestBump(t *testing.T) {
	source := imagetest.Generate(4, 8)
	got, err := source.Bump(100)
	if err != nil || got.Revision != 105 || got.Compacted != 105 {
		t.Errorf("got revision %d, compacted %d, %v", got.Revision, got.Compacted, err)
	}
	if _, err := source.Bump(math.MaxInt64); err == nil {
		t.Error("a bump that overflows was accepted")
	}
}

// Every backup and restore goes through an image, so a table that it does not carry is lost.
func TestEveryTableIsCarriedOrMadeAnew(t *testing.T) {
	carried := []pebblestore.Table{pebblestore.Auth, pebblestore.Leases, pebblestore.Quotas}
	madeAnew := []pebblestore.Table{pebblestore.Cluster, pebblestore.Keyring, pebblestore.History}
	for _, table := range pebblestore.SmallTables {
		if !slices.Contains(carried, table) && !slices.Contains(madeAnew, table) {
			t.Errorf("add table %c to Summary, Fill and the backup format, or list it here as one that a restore makes anew", table)
		}
	}
}
