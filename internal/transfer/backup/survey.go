package backup

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
)

const (
	// surveyReaders is how many headers are fetched at once.
	surveyReaders = 16
	// clockSlack is how far apart the members' clocks may be before two files seem to be in the wrong order.
	clockSlack = 5 * time.Second
)

// History is the files of one unbroken run of a cluster's writes.
type History struct {
	// ID is the cluster's own for it. Where the files have none, or have forked under one, it is made from them.
	ID uint64
	// Files are in order of time. Those from before a fork are in both its branches.
	Files Catalog
	// Header is that of the last file that can be read, without its marks. It is empty if there is none.
	Header *format.Header
	// Parent is the history that it came from, if the location has that.
	Parent *History

	lineages []lineage
}

// lineage is one branch of a lineage, and the last header in it.
type lineage struct {
	files  Catalog
	header *format.Header
	// rival is set on all branches of a fork but the one that was written to last. forked is set on all.
	rival, forked bool
}

// Location is the histories in a target, in the order in which their first files were written.
type Location []*History

// Survey sorts a target's files into histories. It reads one header of each lineage, and those of files that overlap.
func (s Store) Survey(ctx context.Context) (Location, error) {
	c, err := List(ctx, s.Target)
	if err != nil {
		return nil, err
	}
	all := c.Lineages()
	branches := make([][]lineage, len(all))
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(surveyReaders)
	for i, files := range all {
		readers.Go(func() (err error) {
			branches[i], err = s.describe(ctx, files)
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

func (s Store) describe(ctx context.Context, files Catalog) ([]lineage, error) {
	branches, err := s.branches(ctx, files)
	if err != nil {
		return nil, err
	}
	lineages := make([]lineage, len(branches))
	for i, branch := range branches {
		lineages[i] = lineage{files: branch, header: &format.Header{}, rival: i > 0, forked: len(branches) > 1}
		for _, f := range slices.Backward(branch) {
			if h, err := s.headerIfSound(ctx, f); err != nil {
				return nil, err
			} else if h != nil {
				h.Marks, lineages[i].header = nil, h
				break
			}
		}
	}
	return lineages, nil
}

// headerIfSound returns nil for a file that has been pruned, or is damaged: that shows when the file is needed. So it
// does for one that another user has saved by hand, which must not hide the rest.
func (s Store) headerIfSound(ctx context.Context, f File) (*format.Header, error) {
	h, err := s.Header(ctx, f)
	if isDamage(err) || errors.Is(err, fs.ErrNotExist) || !f.scheduled() && errors.Is(err, fs.ErrPermission) {
		return nil, nil
	}
	return h, err
}

func (location Location) with(l lineage) Location {
	id := l.header.History.GetId()
	h := location.Find(id)
	switch {
	case l.rival || h != nil && l.wasRolledBack(h):
		h, id = nil, xxhash.Sum64String(l.files.last().Name)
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

func (h *History) hasLineage(id uint32) bool {
	return slices.ContainsFunc(h.lineages, func(l lineage) bool { return l.files[0].Lineage == id })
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

// continues judges files that have no history ID in common: by their data directories, and by going forward only.
func (l lineage) continues(h *History) bool {
	first := l.files[0]
	if first.ClusterID != h.Files[0].ClusterID || !sameStart(h.Header.History, l.header.History) {
		return false
	}
	// The first release named only the writer, so two of its files may have no member in common.
	shared := len(l.header.Members) == 0 && len(h.Header.Members) == 0
	for _, other := range h.lineages {
		same, differ := compareDirectories(directoriesOf(l.header), directoriesOf(other.header))
		if shared = shared || same; differ || other.rival {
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

// sameStart reports whether later may be the same history as earlier. A forced one keeps its directories and indexes.
func sameStart(earlier, later *command.History) bool {
	return earlier.GetStart() == later.GetStart() || later.GetStart() == 0 ||
		earlier.GetStart() == 0 && later.GetCause() != command.History_FORCED
}

// directoriesOf returns the incarnation of each member that a header names.
func directoriesOf(h *format.Header) map[uint64]uint64 {
	directories := map[uint64]uint64{h.Member: h.Incarnation}
	for _, m := range h.Members {
		directories[m.Id] = m.Incarnation
	}
	return directories
}

func compareDirectories(a, b map[uint64]uint64) (same, differ bool) {
	for id, incarnation := range a {
		if incarnation != 0 && b[id] != 0 {
			same, differ = same || incarnation == b[id], differ || incarnation != b[id]
		}
	}
	return same, differ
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

// trusted returns the files without the full backups of a member that was then fenced.
func (h *History) trusted() Catalog {
	distrusted := h.distrusted()
	return h.Files.Where(func(f File) bool { return !slices.Contains(distrusted, f.Name) })
}

func (h *History) distrusted() (names []string) {
	for _, l := range h.lineages {
		names = append(names, l.header.Distrusted...)
	}
	return names
}
