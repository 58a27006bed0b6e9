package image

import (
	"context"
	"fmt"
	"math"
)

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
