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

func isBackupName(name string) bool {
	_, ok := parseName(name)
	return ok
}

// Whole reports whether the file can be restored by itself.
func (f File) Whole() bool { return f.Kind != format.Header_CHANGES }

func (f File) isChanges() bool { return !f.Whole() }

type lineageID struct {
	cluster uint64
	lineage uint32
}

func (f File) lineageID() lineageID { return lineageID{f.ClusterID, f.Lineage} }

// scheduled is false for a backup that was saved by hand.
func (f File) scheduled() bool { return f.Kind != format.Header_SAVED }

// Catalog is the backups in a target, oldest first.
type Catalog []File

// list returns the backups in a target. It skips files with other names.
func list(ctx context.Context, t target.Target) (Catalog, error) {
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

// Last returns the last file of a catalog that is not empty.
func (c Catalog) Last() File { return c[len(c)-1] }

// Size returns the bytes in all the files.
func (c Catalog) Size() (total int64) {
	for _, f := range c {
		total += f.Size
	}
	return total
}

func (c Catalog) sorted() Catalog {
	return slices.Compact(slices.SortedFunc(slices.Values(c), func(a, b File) int { return cmp.Compare(a.Name, b.Name) }))
}

func (c Catalog) contains(name string) bool {
	return slices.ContainsFunc(c, func(f File) bool { return f.Name == name })
}

// lineages splits the catalog. The lineage that was begun first comes first.
func (c Catalog) lineages() (lineages []Catalog) {
	position := map[lineageID]int{}
	for _, f := range c {
		i, ok := position[f.lineageID()]
		if !ok {
			i, position[f.lineageID()] = len(lineages), len(lineages)
			lineages = append(lineages, nil)
		}
		lineages[i] = append(lineages[i], f)
	}
	return lineages
}

// Follow returns base, and the files of changes that lead from it as far as possible within its lineage. If there are
// later ones that no path reaches, it also returns the gap before them.
func (c Catalog) Follow(base File) (path Catalog, gap *GapError) {
	later := c.Where(func(f File) bool { return f.lineageID() == base.lineageID() && f.isChanges() && f.Index > base.Index })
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
	for path = (Catalog{end}); path.Last().isChanges(); {
		path = append(path, reachedBy[path.Last().FromIndex])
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
