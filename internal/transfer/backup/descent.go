package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
)

// Cause returns why the history began.
func (h *History) Cause() command.History_Cause { return h.Header.History.GetCause() }

// Began returns when the history began, or else when its first file was written.
func (h *History) Began() time.Time {
	if ms := h.Header.History.GetTimeMs(); ms != 0 && ms < h.Files[0].Time.UnixMilli() {
		return time.UnixMilli(ms).UTC()
	}
	return h.Files[0].Time
}

// Last returns the file that reaches furthest.
func (h *History) Last() File { return h.Files.furthest() }

func (location Location) parentOf(h *History) *History {
	parent := h.Header.History.GetParent()
	for _, other := range location {
		// Only an earlier history can be a parent, so there is no cycle.
		if other.Began().Before(h.Began()) && parent != nil && (other.ID == parent.Id || parent.Id == 0 && other.hasLineage(parent.Lineage)) {
			return other
		}
	}
	return nil
}

func (h *History) descendsFrom(ancestor *History) bool {
	return h.Parent != nil && (h.Parent == ancestor || h.Parent.descendsFrom(ancestor))
}

// outlasts reports whether an operator began h, and other has taken no backup since.
func (h *History) outlasts(other *History) bool {
	return admission.Chosen(h.Header.History) && h != other && !slices.ContainsFunc(other.Files, func(f File) bool { return f.scheduled() && f.Time.After(h.Began()) })
}

// inPlaceOf reports whether h has another history's cluster ID, or one of its URLs. If not, it may be a rehearsal.
func (h *History) inPlaceOf(other *History) bool {
	return h.Files[0].ClusterID == other.Files[0].ClusterID ||
		slices.ContainsFunc(other.Header.Members, func(m *format.Member) bool { return h.lists(m.Slots) })
}

// AmbiguousError says that a location has several histories of which none replaces the others.
type AmbiguousError struct{ Candidates Location }

func (e *AmbiguousError) Error() string {
	return fmt.Sprintf("%d histories could be meant, and none of them replaces the others", len(e.Candidates))
}

// Choose returns the history that a point is in. It follows a line of descent, and otherwise fails with an
// *AmbiguousError.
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
		return slices.ContainsFunc(all, func(other *History) bool { return other.precedes(h, p) })
	})
	if len(candidates) > 1 {
		return nil, &AmbiguousError{candidates}
	}
	return candidates[0], nil
}

// precedes reports whether h is to be taken before other, when both may hold a point.
func (h *History) precedes(other *History, p Point) bool {
	if p.Revision != 0 {
		// A revision from before a fork is the same change in both. After it, each has its own.
		return other.Parent == h && p.Revision <= other.Header.History.GetParent().GetRevision()
	}
	then := &History{Files: other.Files.Where(p.past)}
	return h.descendsFrom(other) && h.outlasts(then) && h.inPlaceOf(other)
}
