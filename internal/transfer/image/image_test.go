package image_test

import (
	"math"
	"testing"

	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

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
