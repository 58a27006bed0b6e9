package image

import (
	"fmt"
	"math"
)

// maxBumped leaves a store half of all revisions to go on with.
const maxBumped = math.MaxInt64 / 2

// Bump returns s with its revision raised, and compacted there. A client that watches from a revision which
// it saw before is then told that it is compacted, and reads afresh.
func (s Summary) Bump(by int64) (Summary, error) {
	if by > maxBumped-s.Revision {
		return s, fmt.Errorf("revision %d cannot be raised by %d", s.Revision, by)
	}
	s.Revision += by
	s.Compacted = s.Revision
	return s, nil
}
