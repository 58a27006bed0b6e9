package image

import (
	"context"
	"fmt"

	"github.com/quoinkv/quoin/internal/state/kv"
)

// bytesPerLease is what state.View.IndexBytes counts.
const bytesPerLease = 256

// IndexBound returns the most index that so many records and leases can take, if the records' keys have keyBytes in
// all. A key with a lease counts twice.
func IndexBound(records, keyBytes, leases int64) int64 {
	return records*(2*kv.BytesPerKey+kv.BytesPerRecord) + 2*keyBytes + leases*bytesPerLease
}

// IndexError says that the key index of a source does not fit in half of a member's memory budget.
type IndexError struct{ Bytes, Limit int64 }

// BudgetMiB returns a --memory-budget under which the index takes two thirds of its limit, so that it can grow before doctor warns.
func (e *IndexError) BudgetMiB() int64 { return 3*e.Bytes>>20 + 1 }

func (e *IndexError) Error() string {
	return fmt.Sprintf("the key index would take about %d MiB, and may take %d MiB, which is half of the memory budget: give --memory-budget=%dMiB or more",
		e.Bytes>>20+1, e.Limit>>20, e.BudgetMiB())
}

// CheckIndexBytes returns an *IndexError if an index of that size has reached the limit. A limit of zero means none.
func CheckIndexBytes(bytes, limit int64) error {
	if limit > 0 && bytes >= limit {
		return &IndexError{Bytes: bytes, Limit: limit}
	}
	return nil
}

// A Bounded source may know how much index it needs at most, for less work than it takes to read it.
type Bounded interface {
	Source
	// IndexBound returns zero if it cannot tell.
	IndexBound(ctx context.Context) (int64, error)
}

// WithBound returns a source that is Bounded by a function.
func WithBound(source Source, bound func(context.Context) (int64, error)) Bounded {
	return boundedSource{source, bound}
}

type boundedSource struct {
	Source
	bound func(context.Context) (int64, error)
}

func (s boundedSource) IndexBound(ctx context.Context) (int64, error) { return s.bound(ctx) }

// SureToFit reports whether source is Bounded below the limit, or there is none.
func SureToFit(ctx context.Context, source Source, limit int64) (bool, error) {
	b, ok := source.(Bounded)
	if limit == 0 || !ok {
		return limit == 0, nil
	}
	bound, err := b.IndexBound(ctx)
	return err == nil && 0 < bound && bound < limit, err
}

// CheckIndex returns an *IndexError if the index of source would reach the limit. It reads source once, unless that
// is SureToFit. Compacted records count, because a member loads them before it deletes them.
func CheckIndex(ctx context.Context, source Source, limit int64) error {
	if fits, err := SureToFit(ctx, source, limit); fits || err != nil {
		return err
	}
	bytes, err := measureIndex(ctx, source, limit)
	if err != nil {
		return err
	}
	return CheckIndexBytes(bytes, limit)
}

// measureIndex reads source, and returns the size of its index. It holds no index beyond the limit: one that is larger
// is measured in parts. Parts share no names, so their sum errs on the high side, as advice should.
func measureIndex(ctx context.Context, source Source, limit int64) (int64, error) {
	var earlier int64
	sizer, room := kv.NewSizer(), limit
	s, err := source.Read(ctx, func(r Record) error {
		sizer.Add(kv.Record{KV: r.KV, Revision: r.Revision, Sub: r.Sub, Tombstone: r.Deleted})
		if room -= IndexBound(1, int64(len(r.KV.GetKey())), 0); room > 0 {
			return nil
		}
		if room = limit - sizer.Bytes(); room <= 0 {
			earlier += sizer.Bytes()
			sizer, room = kv.NewSizer(), limit
		}
		return nil
	})
	return earlier + sizer.Bytes() + int64(len(s.Leases))*bytesPerLease, err
}
