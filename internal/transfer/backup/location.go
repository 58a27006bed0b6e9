package backup

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
)

const (
	// headerReaders is how many headers are fetched at once.
	headerReaders = 16
	// clockSlack is how far apart the members' clocks may be before two files seem to be in the wrong order.
	clockSlack = 5 * time.Second
)

// lineage is one branch of a lineage, and the last header in it.
type lineage struct {
	files  Catalog
	header *format.Header
	// older is set on all branches of a fork but the one that was written to last. forked is set on all.
	older, forked bool
}

// Location is the histories in a target, in the order in which their first files were written.
type Location []*History

// List sorts a target's files into histories. It reads one header of each lineage, and those of files that overlap.
func (s Store) List(ctx context.Context) (Location, error) {
	c, err := list(ctx, s.Target)
	if err != nil {
		return nil, err
	}
	all := c.lineages()
	branches := make([][]lineage, len(all))
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(headerReaders)
	for i, files := range all {
		readers.Go(func() (err error) {
			branches[i], err = readLineage(ctx, s, files)
			return err
		})
	}
	if err := readers.Wait(); err != nil {
		return nil, err
	}
	var location Location
	for _, l := range slices.Concat(branches...) {
		location = location.with(l)
	}
	for _, h := range location {
		h.Files = h.Files.sorted()
		h.Parent = location.parentOf(h)
	}
	return location, nil
}

// readLineage returns each branch of a lineage, with its last header that can be read.
func readLineage(ctx context.Context, s Store, files Catalog) ([]lineage, error) {
	branches, err := splitBranches(ctx, s, files)
	if err != nil {
		return nil, err
	}
	lineages := make([]lineage, len(branches))
	for i, branch := range branches {
		lineages[i] = lineage{files: branch, header: &format.Header{}, older: i > 0, forked: len(branches) > 1}
		for _, f := range slices.Backward(branch) {
			if h, err := s.headerIfIntact(ctx, f); err != nil {
				return nil, err
			} else if h != nil {
				h.Marks, lineages[i].header = nil, h
				break
			}
		}
	}
	return lineages, nil
}

// with adds a lineage to the history that it belongs to, or as a new one.
func (location Location) with(l lineage) Location {
	id := l.header.History.GetId()
	h := location.Find(id)
	switch {
	case l.older || h != nil && l.wasRolledBack(h):
		h, id = nil, xxhash.Sum64String(l.files.Last().Name)
	case h == nil && l.header.History.GetCause() != command.History_FORKED:
		for _, earlier := range location {
			if earlier.Header.History.GetId() == 0 && !location.forksFrom(earlier) && l.continues(earlier) {
				h = earlier
			}
		}
	}
	if h == nil {
		h = &History{ID: uint64(l.files[0].Lineage), Header: l.header}
		location = append(location, h)
	}
	h.ID, h.Files, h.lineages = cmp.Or(id, h.ID), append(h.Files, l.files...), append(h.lineages, l)
	if l.header.Index >= h.Header.Index || l.header.History.GetId() != 0 && h.Header.History.GetId() == 0 {
		h.Header = l.header
	}
	return location
}

// forksFrom reports whether some history has left h behind, so that the same directories no longer mean the same past.
func (location Location) forksFrom(h *History) bool {
	return slices.ContainsFunc(location, func(other *History) bool {
		return other.Cause() == command.History_FORKED && h.hasLineage(other.Header.History.GetParent().GetLineage())
	})
}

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

// Find returns the history with an ID, or nil.
func (location Location) Find(id uint64) *History {
	if i := slices.IndexFunc(location, func(h *History) bool { return h.ID == id }); i >= 0 && id != 0 {
		return location[i]
	}
	return nil
}

// behind reports whether the lineage begins short of a file that was written some time before it.
func (l lineage) behind(h *History, slack time.Duration) bool {
	first := l.files[0]
	return slices.ContainsFunc(h.Files, func(f File) bool {
		return !f.Time.After(first.Time.Add(-slack)) && (f.Index > first.Index || f.Revision > first.Revision)
	})
}

// wasRolledBack finds a backup that was saved by hand from a copy of the cluster. A leader checks its own.
func (l lineage) wasRolledBack(h *History) bool {
	return !l.files[0].scheduled() && !l.header.Unconfirmed && l.behind(h, clockSlack)
}

// continues reports whether a lineage belongs to a history with which it has no ID in common: it comes from the same
// data directories, and does not go back.
func (l lineage) continues(h *History) bool {
	first := l.files[0]
	if first.ClusterID != h.Files[0].ClusterID || !sameStart(h.Header.History, l.header.History) {
		return false
	}
	// The first release named only the writer, so two of its files may have no member in common.
	shared := len(l.header.Members) == 0 && len(h.Header.Members) == 0
	for _, other := range h.lineages {
		same, differ := compareDirectories(directoriesOf(l.header), directoriesOf(other.header))
		if shared = shared || same; differ || other.older {
			return false
		}
	}
	if mayBeStale := !first.scheduled() && (l.header.Unconfirmed || l.header.Digest == 0); mayBeStale {
		return shared && (first.Index >= h.Header.Index || first.Revision <= h.Header.Revision)
	}
	if !first.scheduled() {
		return shared && !l.behind(h, clockSlack) // any member may have written it
	}
	return shared && !l.behind(h, 0)
}

// Unshared returns those of a history's files that no other history has.
func (location Location) Unshared(h *History, files Catalog) Catalog {
	shared := map[string]bool{}
	for _, other := range location {
		for _, f := range other.Files {
			shared[f.Name] = shared[f.Name] || other != h
		}
	}
	return files.Where(func(f File) bool { return !shared[f.Name] })
}
