package backup

import (
	"context"
	"slices"

	"github.com/quoinkv/quoin/internal/backup/format"
)

// expired returns the files that are no longer needed once latest has been read back: the cluster's scheduled
// backups beyond the newest retain, and the changes that none of those leads to.
func (c Catalog) expired(latest File, retain int) Catalog {
	ours := c.Where(func(f File) bool { return f.ClusterID == latest.ClusterID && f.Kind != format.Header_SAVED })
	// latest is kept whatever its date, which another member's wrong clock could make look old.
	others := ours.Where(func(f File) bool { return f.Whole() && f.Name != latest.Name })
	kept := append(others[max(0, len(others)-(retain-1)):], latest)
	return ours.Where(func(f File) bool {
		if !f.Whole() && f.Time.After(latest.Time) {
			return false // it may be a new leader's, whose first backup is under way
		}
		return !slices.ContainsFunc(kept, func(k File) bool {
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
