package backup

import (
	"context"
	"slices"
)

// expired returns the files of one history that are no longer needed once latest has been read back: the scheduled
// backups beyond the newest retain, and the changes that none of those leads to. The caller may have been deposed
// without knowing it, so whatever may be a later leader's work is kept.
func expired(c Catalog, latest File, retain int) Catalog {
	ours := c.Where(File.scheduled)
	if !ours.contains(latest.Name) {
		return nil
	}
	// The time alone does not tell, because clocks differ.
	newer := func(f File) bool {
		return f.Time.After(latest.Time) || f.Revision > latest.Revision || f.Lineage == latest.Lineage && f.Index > latest.Index
	}
	older := ours.Where(func(f File) bool { return f.Whole() && f.Name != latest.Name && !newer(f) })
	kept := append(older[max(0, len(older)-(retain-1)):], latest)
	for _, lineage := range ours.lineages() {
		// Newer changes are of no use without their full backup.
		fulls := lineage.Where(File.Whole)
		if len(fulls) > 0 && fulls[0].Lineage != latest.Lineage && slices.ContainsFunc(lineage, newer) {
			kept = append(kept, fulls[len(fulls)-1])
		}
	}
	return ours.Where(func(f File) bool {
		return !newer(f) && !slices.ContainsFunc(kept, func(k File) bool {
			return k.Name == f.Name || f.isChanges() && k.Lineage == f.Lineage && k.Index < f.Index
		})
	})
}

// prune deletes only what is proved to be of the writer's history, and is no part of another.
func prune(ctx context.Context, s Store, own Writer, latest File, retain int) error {
	location, err := s.List(ctx)
	if err != nil {
		return err
	}
	for _, h := range location {
		if h.Files.contains(latest.Name) {
			return s.Delete(ctx, location.Unshared(h, expired(h.filesOf(own), latest, retain)))
		}
	}
	return nil
}
