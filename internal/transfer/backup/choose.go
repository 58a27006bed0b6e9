package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// AmbiguousError says that a location has several histories of which none replaces the others.
type AmbiguousError struct{ Candidates Location }

func (e *AmbiguousError) Error() string {
	return fmt.Sprintf("%d histories could be meant, and none of them replaces the others", len(e.Candidates))
}

// Choose returns the history that a point is in. Of several it takes the one that has replaced the others, or
// else fails with an *AmbiguousError.
func (s Store) Choose(ctx context.Context, location Location, p Point) (*History, error) {
	if len(location) == 0 {
		return nil, ErrNoBackup
	}
	candidates := slices.DeleteFunc(slices.Clone(location), func(h *History) bool {
		if p.Revision != 0 {
			_, err := s.Plan(ctx, h, p)
			return errors.Is(err, errNotHeld)
		}
		return !p.Time.IsZero() && h.Began().After(p.Time)
	})
	if len(candidates) == 0 {
		return location[0], nil // whose plan says what is missing
	}
	all := slices.Clone(candidates)
	candidates = slices.DeleteFunc(candidates, func(h *History) bool {
		return slices.ContainsFunc(all, func(other *History) bool { return isPreferred(other, h, p) })
	})
	if len(candidates) > 1 {
		return nil, &AmbiguousError{candidates}
	}
	return candidates[0], nil
}

// isPreferred reports whether h is to be restored rather than other, when both may hold a point.
func isPreferred(h, other *History, p Point) bool {
	if p.Revision != 0 {
		// A revision from before a fork is the same change in both. After it, each has its own.
		return other.Parent == h && p.Revision <= other.Header.History.GetParent().GetRevision()
	}
	return h.descendsFrom(other) && h.supersedes(other.Files.Where(p.past)) && h.sharesIdentity(other.Files[0].ClusterID, other.slots())
}
