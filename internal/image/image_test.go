package image_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quoinkv/quoin/internal/image"
	"github.com/quoinkv/quoin/internal/image/imagetest"
)

func TestUntilGivesEndedLeasesAStandIn(t *testing.T) {
	put := func(revision int64, key string, lease int64) image.Record {
		return image.Record{Revision: revision, KV: &mvccpb.KeyValue{Key: []byte(key), Lease: lease}}
	}
	records := []image.Record{put(2, "a", 1), put(3, "b", 2), put(4, "b", 0), put(5, "c", 3), put(6, "d", 4)}
	source := imagetest.Image{Records: records, Summary: image.Summary{Revision: 6, Compacted: 3, Leases: []image.Lease{{ID: 3, TTL: 5}}}}
	got, err := imagetest.Load(image.Until(source, 5))
	if err != nil {
		t.Fatal(err)
	}
	want := []image.Lease{{ID: 3, TTL: 5}, {ID: 1, TTL: image.StandInTTL}}
	if got.Revision != 5 || len(got.Records) != 4 || !slices.Equal(got.Leases, want) {
		t.Errorf("got revision %d, %d records and leases %v", got.Revision, len(got.Records), got.Leases)
	}
	for revision, want := range map[int64]string{2: "starts at revision 3", 7: "ends at revision 6"} {
		if _, err := imagetest.Load(image.Until(source, revision)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("until %d: got %v, want %q", revision, err, want)
		}
	}
}

func TestBump(t *testing.T) {
	source := imagetest.Generate(4, 8)
	got, err := imagetest.Load(image.Bump(source, 100))
	if err != nil || got.Revision != 105 || got.Compacted != 105 {
		t.Errorf("got revision %d, compacted %d, %v", got.Revision, got.Compacted, err)
	}
	if _, err := imagetest.Load(image.Bump(source, math.MaxInt64)); err == nil {
		t.Error("a bump that overflows was accepted")
	}
}
