package image_test

import (
	"context"
	"errors"
	"testing"

	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

// The second half of the keys is ten times as long as the first, so the records before the limit say little of the rest.
func TestTheAdvisedBudgetWillDo(t *testing.T) {
	source := imagetest.Distinct(8000, func(n int) int { return 100 + n/4000*900 })
	for _, limit := range []int64{100 << 10, 1 << 20, 3 << 20} {
		refusal, ok := errors.AsType[*image.IndexError](image.CheckIndex(t.Context(), source, limit))
		if !ok {
			t.Fatalf("4 MB of names fit in %d bytes", limit)
		}
		if err := image.CheckIndex(t.Context(), source, refusal.BudgetMiB()<<20/2); err != nil || refusal.BudgetMiB() > 32 {
			t.Errorf("after %q: %v", refusal, err)
		}
	}
}

func TestASourceIsReadOnlyIfItMayNotFit(t *testing.T) {
	errRead := errors.New("it was read")
	unreadable := image.SourceFunc(func(context.Context, func(image.Record) error) (image.Summary, error) {
		return image.Summary{}, errRead
	})
	for _, c := range []struct {
		bound, limit int64
		want         error
	}{{99, 100, nil}, {100, 100, errRead}, {0, 100, errRead}, {100, 0, nil}} {
		source := image.WithBound(unreadable, func(context.Context) (int64, error) { return c.bound, nil })
		if err := image.CheckIndex(t.Context(), source, c.limit); !errors.Is(err, c.want) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
