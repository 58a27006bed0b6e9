package image

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
)

// SourceFunc is a function that is a Source.
type SourceFunc func(ctx context.Context, fn func(Record) error) (Summary, error)

// Read implements Source.
func (f SourceFunc) Read(ctx context.Context, fn func(Record) error) (Summary, error) {
	return f(ctx, fn)
}

// StandInTTL is the time, in seconds, that Until gives a lease of which only the ID is known.
const StandInTTL = 60

// Until returns source as it was at a revision. Leases and auth have no history, and stay as source has them, but
// a key whose lease has ended since gets a stand-in, so that it expires as it was meant to.
func Until(source Source, revision int64) Source {
	return SourceFunc(func(ctx context.Context, fn func(Record) error) (Summary, error) {
		leased := map[string]int64{}
		s, err := source.Read(ctx, func(r Record) error {
			if r.Revision > revision {
				return nil
			}
			if id := r.Stored().Lease; id != 0 {
				leased[string(r.KV.Key)] = id
			} else {
				delete(leased, string(r.KV.Key))
			}
			return fn(r)
		})
		switch {
		case err != nil:
			return s, err
		case revision > s.Revision:
			return s, fmt.Errorf("it ends at revision %d, before %d", s.Revision, revision)
		case revision < s.Compacted:
			return s, fmt.Errorf("its history starts at revision %d, after %d", s.Compacted, revision)
		}
		missing := map[int64]bool{}
		for _, id := range leased {
			missing[id] = true
		}
		for _, l := range s.Leases {
			delete(missing, l.ID)
		}
		s.Revision, s.Leases = revision, slices.Clip(s.Leases)
		for _, id := range slices.Sorted(maps.Keys(missing)) {
			s.Leases = append(s.Leases, Lease{ID: id, TTL: StandInTTL})
		}
		return s, nil
	})
}

// maxBumped leaves a store half of all revisions to go on with.
const maxBumped = math.MaxInt64 / 2

// Bump returns source with its revision raised, and compacted there. A client that watches from a revision which
// it saw before is then told that it is compacted, and reads afresh.
func Bump(source Source, by int64) Source {
	return SourceFunc(func(ctx context.Context, fn func(Record) error) (Summary, error) {
		s, err := source.Read(ctx, fn)
		if err != nil {
			return s, err
		}
		if by > maxBumped-s.Revision {
			return s, fmt.Errorf("revision %d cannot be raised by %d", s.Revision, by)
		}
		s.Revision += by
		s.Compacted = s.Revision
		return s, nil
	})
}
