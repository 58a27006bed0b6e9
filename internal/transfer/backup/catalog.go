// Package backup takes a cluster's backups on schedule, ships its changes between them, and finds the files that
// lead to a point in its past.
//
// A location holds the files of one history or of several. Within a history, a Raft index is a place: a full backup
// stands at one, and a file of changes leads from one to a later one. Files that follow on from each other are a
// lineage, and each has the digest at both its ends to prove that they do. Two leaders may write at once, so several
// files may start at one index. If their digests agree, any path through them gives the same state; if not, the
// history has forked, and each branch counts as a history of its own.
//
// The location is the only record of what has been backed up.
package backup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quoinkv/quoin/internal/transfer/backup/format"
	"github.com/quoinkv/quoin/internal/transfer/backup/target"
)

// File is a backup in a target, as its name describes it.
type File struct {
	Name             string
	Size             int64
	Kind             format.Header_Kind
	Time             time.Time
	ClusterID        uint64
	Lineage          uint32
	FromIndex, Index uint64
	Revision         int64
}

// Names start with the time, so that any listing of them is in order.
const (
	timeLayout = "20060102T150405.000Z"
	nameLayout = "-%016x-%08x-i%d-%d-r%d.%s"
)

// KindName returns the word for a kind of file, which also ends its name.
func KindName(k format.Header_Kind) string { return strings.ToLower(k.String()) }

// Describe returns the File that has this header, without its size.
func Describe(h *format.Header) File {
	f := File{
		Kind: h.Kind, Time: h.Time(), ClusterID: h.ClusterId, Lineage: h.Lineage,
		FromIndex: h.FromIndex, Index: h.Index, Revision: h.Revision,
	}
	f.Name = f.name()
	return f
}

func (f File) name() string {
	return f.Time.Format(timeLayout) + fmt.Sprintf(nameLayout, f.ClusterID, f.Lineage, f.FromIndex, f.Index, f.Revision, KindName(f.Kind))
}

func parseName(name string) (File, bool) {
	if len(name) < len(timeLayout) {
		return File{}, false
	}
	f := File{Name: name}
	var kind string
	var err error
	if f.Time, err = time.Parse(timeLayout, name[:len(timeLayout)]); err != nil {
		return File{}, false
	}
	if _, err := fmt.Sscanf(name[len(timeLayout):], nameLayout, &f.ClusterID, &f.Lineage, &f.FromIndex, &f.Index, &f.Revision, &kind); err != nil {
		return File{}, false
	}
	f.Kind = format.Header_Kind(format.Header_Kind_value[strings.ToUpper(kind)])
	return f, f.Kind != format.Header_UNSPECIFIED && f.FromIndex < f.Index && f.name() == name
}

// Whole reports whether the file can be restored by itself.
func (f File) Whole() bool { return f.Kind != format.Header_CHANGES }

func (f File) scheduled() bool { return f.Kind != format.Header_SAVED }

// Catalog is the backups in a target, oldest first.
type Catalog []File

// List returns the backups in a target. It passes over files with other names.
func List(ctx context.Context, t target.Target) (Catalog, error) {
	listing, err := t.List(ctx)
	if err != nil {
		return nil, err
	}
	var c Catalog
	for _, entry := range listing {
		if f, ok := parseName(entry.Name); ok {
			f.Size = entry.Size
			c = append(c, f)
		}
	}
	return c.sorted(), nil
}

// Where returns the files that pass a test.
func (c Catalog) Where(test func(File) bool) Catalog {
	return slices.DeleteFunc(slices.Clone(c), func(f File) bool { return !test(f) })
}

// furthest returns the file with the highest index, and of several the last.
func (c Catalog) furthest() File {
	return slices.MaxFunc(c, func(a, b File) int { return cmp.Or(cmp.Compare(a.Index, b.Index), cmp.Compare(a.Name, b.Name)) })
}

func (c Catalog) last() File { return c[len(c)-1] }

func (c Catalog) sorted() Catalog {
	return slices.Compact(slices.SortedFunc(slices.Values(c), func(a, b File) int { return cmp.Compare(a.Name, b.Name) }))
}

// Lineages splits the catalog. The lineage that was begun first comes first.
func (c Catalog) Lineages() []Catalog {
	type id struct {
		cluster uint64
		lineage uint32
	}
	place := map[id]int{}
	var lineages []Catalog
	for _, f := range c {
		i, ok := place[id{f.ClusterID, f.Lineage}]
		if !ok {
			i, place[id{f.ClusterID, f.Lineage}] = len(lineages), len(lineages)
			lineages = append(lineages, nil)
		}
		lineages[i] = append(lineages[i], f)
	}
	return lineages
}

// Follow returns the files of changes that lead from base as far as possible, within base's lineage. If there are
// later ones that no path reaches, it also returns the gap before them.
func (c Catalog) Follow(base File) (path Catalog, gap *GapError) {
	later := c.Where(func(f File) bool {
		return f.ClusterID == base.ClusterID && f.Lineage == base.Lineage && !f.Whole() && f.Index > base.Index
	})
	slices.SortStableFunc(later, func(a, b File) int { return cmp.Compare(a.FromIndex, b.FromIndex) })
	reachedBy := map[uint64]File{base.Index: base}
	end := base
	for _, f := range later {
		if _, ok := reachedBy[f.FromIndex]; ok {
			reachedBy[f.Index] = f
			if f.Index > end.Index {
				end = f
			}
		}
	}
	for f := end; !f.Whole(); f = reachedBy[f.FromIndex] {
		path = append(path, f)
	}
	slices.Reverse(path)
	if i := slices.IndexFunc(later, func(f File) bool { return f.Index > end.Index }); i >= 0 {
		gap = &GapError{Before: end, After: later[i]}
	}
	return path, gap
}

// GapError says that shipped changes are missing between two files.
type GapError struct{ Before, After File }

func (e *GapError) Error() string {
	return fmt.Sprintf("there is a gap in the shipped changes, between %s and %s: --to-revision=%d restores the last revision before it",
		e.Before.Name, e.After.Name, e.Before.Revision)
}
