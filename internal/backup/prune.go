package backup

import (
	"context"
	"slices"
)

// expired returns the files that are no longer needed once latest has been read back: the cluster's scheduled
// backups beyond the newest retain, and the changes that none of those leads to. The caller may have been deposed
// without knowing it, so whatever may be a later leader's work is kept.
func (c Catalog) expired(latest File, retain int) Catalog {
	ours := c.Where(func(f File) bool { return f.ClusterID == latest.ClusterID && f.scheduled() })
	if !slices.ContainsFunc(ours, func(f File) bool { return f.Name == latest.Name }) {
		return nil
	}
	// The time alone does not tell, because clocks differ.
	newer := func(f File) bool {
		return f.Time.After(latest.Time) || f.Revision > latest.Revision || f.Lineage == latest.Lineage && f.Index > latest.Index
	}
	older := ours.Where(func(f File) bool { return f.Whole() && f.Name != latest.Name && !newer(f) })
	kept := append(older[max(0, len(older)-(retain-1)):], latest)
	for _, lineage := range ours.Lineages() {
		// Newer changes are of no use without their full backup.
		fulls := lineage.Where(File.Whole)
		if len(fulls) > 0 && fulls[0].Lineage != latest.Lineage && slices.ContainsFunc(lineage, newer) {
			kept = append(kept, fulls[len(fulls)-1])
		}
	}
	return ours.Where(func(f File) bool {
		return !newer(f) && !slices.ContainsFunc(kept, func(k File) bool {
			return k.Name == f.Name || !f.Whole() && k.Lineage == f.Lineage && k.Index < f.Index
		})
	})
}

// prune deletes full backups before their changes, so that being cut short leaves no gap.
func (s Store) prune(ctx context.Context, latest File, retain int) error {
	c, err := List(ctx, s.Target)
	if err != nil {
		return err
	}
	expired := c.expired(latest, retain)
	for _, f := range append(expired.Where(File.Whole), expired.Where(func(f File) bool { return !f.Whole() })...) {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := s.Target.Delete(ctx, f.Name); err != nil {
			return err
		}
	}
	return nil
}

// tidy removes uploads of ours that were never finished.
func (s Store) tidy(ctx context.Context) error {
	return s.Target.Tidy(ctx, func(name string) bool {
		_, ours := parseName(name)
		return ours
	})
}
