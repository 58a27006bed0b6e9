package backup

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/quoinkv/quoin/internal/transfer/backup/format"
)

// A checkpoint identifies the state at an index: by its digest, or if that is zero by its revision alone.
type checkpoint struct {
	digest   uint64
	revision int64
}

func (c checkpoint) differs(other checkpoint) bool {
	return c.revision != other.revision || c.digest != 0 && other.digest != 0 && c.digest != other.digest
}

// checkpoints are those that some files give, by index.
type checkpoints map[uint64]checkpoint

func checkpointsOf(h *format.Header) checkpoints {
	c := checkpoints{h.Index: {h.Digest, h.Revision}}
	if h.FromIndex != 0 {
		c[h.FromIndex] = checkpoint{h.FromDigest, h.FromRevision}
	}
	for _, m := range h.Marks {
		if m.Index != 0 {
			c[m.Index] = checkpoint{m.Digest, m.Revision}
		}
	}
	return c
}

func (c checkpoints) contradict(other checkpoints) bool {
	for index, theirs := range other {
		if own, known := c[index]; known && own.differs(theirs) {
			return true
		}
	}
	return false
}

// overlapping returns the files of a lineage whose indexes another file of changes covers too.
func overlapping(c Catalog) Catalog {
	changes := c.Where(File.isChanges)
	slices.SortFunc(changes, func(a, b File) int { return cmp.Compare(a.FromIndex, b.FromIndex) })
	var found Catalog
	var reached uint64
	for i, f := range changes {
		if f.FromIndex < reached || i+1 < len(changes) && changes[i+1].FromIndex < f.Index {
			found = append(found, f)
		}
		reached = max(reached, f.Index)
	}
	return append(found, c.Where(func(whole File) bool {
		return whole.Whole() && slices.ContainsFunc(found, func(f File) bool { return f.Index == whole.Index })
	})...)
}

// splitBranches splits a lineage where its files contradict each other, as when a running member was copied or rolled
// back. The branch that was written to last comes first.
func splitBranches(ctx context.Context, s Store, files Catalog) ([]Catalog, error) {
	byFile, all, forked := map[string]checkpoints{}, checkpoints{}, false
	for _, f := range overlapping(files) {
		h, err := s.headerIfIntact(ctx, f)
		if err != nil {
			return nil, err
		}
		if h != nil {
			byFile[f.Name] = checkpointsOf(h)
			forked = forked || all.contradict(byFile[f.Name])
			maps.Copy(all, byFile[f.Name])
		}
	}
	if !forked {
		return []Catalog{files}, nil
	}
	var branches []Catalog
	var byBranch []checkpoints
	placed := map[string]bool{}
	for _, end := range slices.Backward(files) {
		if placed[end.Name] {
			continue
		}
		chain, points := leadingTo(files, end, byFile)
		i := slices.IndexFunc(byBranch, func(other checkpoints) bool { return !other.contradict(points) })
		if i < 0 {
			i, branches, byBranch = len(branches), append(branches, nil), append(byBranch, checkpoints{})
		}
		branches[i] = append(branches[i], chain...).sorted()
		maps.Copy(byBranch[i], points)
		for _, f := range chain {
			placed[f.Name] = true
		}
	}
	return branches, nil
}

// leadingTo returns end and every file on a path to it, with their checkpoints.
func leadingTo(c Catalog, end File, byFile map[string]checkpoints) (Catalog, checkpoints) {
	chain, points := Catalog{end}, checkpoints{}
	maps.Copy(points, byFile[end.Name])
	wanted := map[uint64]bool{end.FromIndex: true, end.Index: true}
	byIndex := slices.SortedFunc(slices.Values(c), func(a, b File) int { return cmp.Compare(b.Index, a.Index) })
	for _, f := range byIndex {
		if f != end && wanted[f.Index] && !points.contradict(byFile[f.Name]) {
			chain, wanted[f.FromIndex] = append(chain, f), true
			maps.Copy(points, byFile[f.Name])
		}
	}
	return chain, points
}
