package image_test

import (
	"math"
	"testing"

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
