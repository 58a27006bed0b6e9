package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
	"github.com/quoinkv/quoin/internal/transfer/backup/target"
)

type verifyResult struct {
	Files    int      `json:"files"`
	Problems []string `json:"problems"`
}

func newBackupVerifyCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify FILE|DIRECTORY|URL",
		Short: "Read backups to the end, and look for damage and gaps",
		Long: `Read a backup or an etcd snapshot to the end, or all the backups in a location,
and look for damage, for gaps in the shipped changes, and for a cluster with
several histories that restore could not choose between. It exits with 3 if it
finds any.`,
		Example: "  quoin backup verify prod.backup\n  quoin backup verify s3://backups/prod --encryption-key-file /etc/quoin/key",
		Args:    cobra.ExactArgs(1),
	}
	reader := backupReaderFlags(app, cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		verify := reader.verifyFile
		if isLocation(args[0]) {
			verify = reader.verifyLocation
		}
		result := verifyResult{Problems: []string{}}
		err := verify(cmd.Context(), args[0], &result)
		reader.close()
		if err != nil {
			return err
		}
		return app.printVerdict(len(result.Problems) == 0, result, func(w io.Writer) {
			for _, p := range result.Problems {
				fmt.Fprintln(w, app.paint(bad, escape(p)))
			}
			fmt.Fprintf(w, "Read %s, and found %s.\n", plural(result.Files, "file"), plural(len(result.Problems), "problem"))
		})
	}
	return cmd
}

// record notes what is wrong with a file. It returns the errors that say nothing about the file's content.
func (r *verifyResult) record(ctx context.Context, err error) error {
	if ctx.Err() != nil || errors.Is(err, format.ErrEncrypted) || target.Unreadable(err) {
		return err
	}
	if r.Files++; err != nil {
		r.Problems = append(r.Problems, err.Error())
	}
	return nil
}

func (r *backupReader) verifyFile(ctx context.Context, path string, result *verifyResult) error {
	file, err := r.openFile(ctx, path, "")
	if err == nil {
		_, err = file.Inspect(ctx)
	}
	return result.record(ctx, err)
}

func (r *backupReader) verifyLocation(ctx context.Context, location string, result *verifyResult) error {
	store, histories, err := r.openLocation(ctx, location)
	if err != nil {
		return err
	}
	var files backup.Catalog
	for _, h := range histories {
		files = append(files, h.Files...)
	}
	metered, read := r.meter(store, files), map[string]bool{}
	for _, f := range files {
		if read[f.Name] {
			continue // the branches of a fork share their first files
		}
		read[f.Name] = true
		// A file that has gone since the listing was pruned.
		if err := metered.Verify(ctx, f); !errors.Is(err, fs.ErrNotExist) {
			if err := result.record(ctx, err); err != nil {
				return err
			}
		}
	}
	if !slices.ContainsFunc(files, backup.File.Whole) {
		result.Problems = append(result.Problems, fmt.Sprintf("%s: %v", target.Redact(location), backup.ErrNoBackup))
		return nil
	}
	for _, h := range histories {
		if err := result.checkHistory(ctx, store, h); err != nil {
			return err
		}
	}
	// Several clusters may share a location, and --cluster-id tells them apart. Each should have one current history.
	for _, id := range clustersOf(histories) {
		_, err := store.Choose(ctx, ofCluster(histories, id), backup.Point{})
		if ambiguous, ok := errors.AsType[*backup.AmbiguousError](err); ok {
			result.Problems = append(result.Problems, fmt.Sprintf("cluster %s has the histories %s, and `quoin restore` would ask which one is meant: "+
				"`quoin backup list` shows them, and `quoin backup delete` removes one that is not wanted", formatID(id), historyIDs(ambiguous.Candidates)))
		}
	}
	return ctx.Err()
}

func (r *verifyResult) checkHistory(ctx context.Context, store backup.Store, h *backup.History) error {
	for _, l := range listHistory(h) {
		if l.Gap != "" && !slices.Contains(r.Problems, l.Gap) {
			r.Problems = append(r.Problems, l.Gap)
		}
	}
	// Changes whose full backup is missing are in no listing.
	plan, err := store.Plan(ctx, h, backup.Point{})
	if err == nil {
		err = store.CheckLinks(ctx, plan)
	}
	if target.Unreadable(err) && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err != nil && !slices.Contains(r.Problems, err.Error()) {
		r.Problems = append(r.Problems, fmt.Sprintf("the latest state of history %s of cluster %s cannot be restored: %v",
			formatID(h.ID), formatID(h.Last().ClusterID), err))
	}
	return nil
}
