package backup

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/quoinkv/quoin/internal/transfer/backup/format"
)

// trail is the digest, or else the revision, at each index where some files tell it.
type trail map[uint64]place

type place struct {
	digest   uint64
	revision int64
}

func (p place) differs(other place) bool {
	return p.revision != other.revision || p.digest != 0 && other.digest != 0 && p.digest != other.digest
}

func trailOf(h *format.Header) trail {
	t := trail{h.Index: {h.Digest, h.Revision}}
	if h.FromIndex != 0 {
		t[h.FromIndex] = place{h.FromDigest, h.FromRevision}
	}
	for _, m := range h.Marks {
		if m.Index != 0 {
			t[m.Index] = place{m.Digest, m.Revision}
		}
	}
	return t
}

func (t trail) contradicts(other trail) bool {
	for index, p := range other {
		if own, known := t[index]; known && own.differs(p) {
			return true
		}
	}
	return false
}

// overlapping returns the files of a lineage whose indexes another file of changes covers too.
func (c Catalog) overlapping() Catalog {
	changes := c.Where(func(f File) bool { return !f.Whole() })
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

// branches splits a lineage where its files contradict each other, as when a running member was copied or rolled
// back. The branch that was written to last comes first.
func (s Store) branches(ctx context.Context, files Catalog) ([]Catalog, error) {
	trails, all, forked := map[string]trail{}, trail{}, false
	for _, f := range files.overlapping() {
		h, err := s.headerIfSound(ctx, f)
		if err != nil {
			return nil, err
		}
		if h != nil {
			trails[f.Name] = trailOf(h)
			forked = forked || all.contradicts(trails[f.Name])
			maps.Copy(all, trails[f.Name])
		}
	}
	if !forked {
		return []Catalog{files}, nil
	}
	var branches []Catalog
	var branchTrails []trail
	placed := map[string]bool{}
	for _, end := range slices.Backward(files) {
		if placed[end.Name] {
			continue
		}
		chain, t := files.leadingTo(end, trails)
		i := slices.IndexFunc(branchTrails, func(other trail) bool { return !other.contradicts(t) })
		if i < 0 {
			i, branches, branchTrails = len(branches), append(branches, nil), append(branchTrails, trail{})
		}
		branches[i] = append(branches[i], chain...).sorted()
		maps.Copy(branchTrails[i], t)
		for _, f := range chain {
			placed[f.Name] = true
		}
	}
	return branches, nil
}

// leadingTo returns end and every file on a path to it, with their trail.
func (c Catalog) leadingTo(end File, trails map[string]trail) (Catalog, trail) {
	chain, t := Catalog{end}, maps.Clone(trails[end.Name])
	if t == nil {
		t = trail{}
	}
	wanted := map[uint64]bool{end.FromIndex: true, end.Index: true}
	byIndex := slices.SortedFunc(slices.Values(c), func(a, b File) int { return cmp.Compare(b.Index, a.Index) })
	for _, f := range byIndex {
		if f != end && wanted[f.Index] && !t.contradicts(trails[f.Name]) {
			chain, wanted[f.FromIndex] = append(chain, f), true
			maps.Copy(t, trails[f.Name])
		}
	}
	return chain, t
}
