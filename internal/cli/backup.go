package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/backup"
	"github.com/quoinkv/quoin/internal/backup/format"
	"github.com/quoinkv/quoin/internal/backup/target"
)

func newBackupCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup",
		Short: "Take, list and check backups",
		Long: `Take, list and check backups. A server started with --backup-url takes them by
itself, and "quoin restore" makes a cluster from them.`,
		Example: "  quoin backup save prod.backup\n  quoin backup verify /var/backups/quoin",
	}
	cmd.AddCommand(newBackupSaveCommand(app), newBackupListCommand(app), newBackupVerifyCommand(app), newBackupInspectCommand(app))
	return cmd
}

// backupListing is one whole backup, and how far the shipped changes lead on from it.
type backupListing struct {
	Name          string    `json:"name"`
	Kind          string    `json:"kind"`
	ClusterID     string    `json:"cluster_id"`
	Time          time.Time `json:"time"`
	Revision      int64     `json:"revision"`
	Bytes         int64     `json:"bytes"`
	UntilTime     time.Time `json:"until_time"`
	UntilRevision int64     `json:"until_revision"`
	Gap           string    `json:"gap,omitempty"`
}

func listBackups(c backup.Catalog) []backupListing {
	var listings []backupListing
	for _, f := range c.Where(backup.File.Whole) {
		path, gap := c.Follow(f)
		end := f
		if len(path) > 0 {
			end = path[len(path)-1]
		}
		l := backupListing{
			Name: f.Name, Kind: backup.KindName(f.Kind), ClusterID: formatID(f.ClusterID), Time: f.Time, Revision: f.Revision,
			Bytes: f.Size, UntilTime: end.Time, UntilRevision: end.Revision,
		}
		if gap != nil {
			l.Gap = gap.Error()
		}
		listings = append(listings, l)
	}
	return listings
}

func newBackupListCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:     "list DIRECTORY|URL",
		Short:   "List the backups in a location, and how far their shipped changes go",
		Example: "  quoin backup list /var/backups/quoin\n  quoin backup list s3://backups/prod --json",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !isLocation(args[0]) {
				return fmt.Errorf("%s is neither a directory nor a URL", args[0])
			}
			_, catalog, err := (&backupReader{app: app}).openLocation(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			listings := listBackups(catalog)
			return printEach(app, listings, func(w io.Writer) {
				if len(listings) == 0 {
					fmt.Fprintln(w, "There are no backups.")
					return
				}
				t := app.table("TAKEN", "KIND", "CLUSTER", "REVISION", "SIZE", "CHANGES UP TO")
				for _, l := range listings {
					until := "-"
					if !l.UntilTime.Equal(l.Time) {
						until = fmt.Sprintf("revision %d, %s", l.UntilRevision, formatMoment(l.UntilTime))
					}
					if l.Gap != "" {
						until += app.paint(bad, " (then a gap)")
					}
					t.row(formatMoment(l.Time), l.Kind, l.ClusterID, fmt.Sprint(l.Revision), formatBytes(l.Bytes), until)
				}
				t.flush()
			})
		},
	}
}

type verifyReport struct {
	Files    int      `json:"files"`
	Problems []string `json:"problems"`
}

func newBackupVerifyCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify FILE|DIRECTORY|URL",
		Short: "Read backups to the end, and look for damage and gaps",
		Long: `Read a backup or an etcd snapshot to the end, or all the backups in a location,
and look for damage and for gaps in the shipped changes. It exits with 3 if it
finds any.`,
		Example: "  quoin backup verify prod.backup\n  quoin backup verify s3://backups/prod --encryption-key-file /etc/quoin/key",
		Args:    cobra.ExactArgs(1),
	}
	reader := app.backupReaderFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		verify := reader.verifyFile
		if isLocation(args[0]) {
			verify = reader.verifyLocation
		}
		report := verifyReport{Problems: []string{}}
		err := verify(cmd.Context(), args[0], &report)
		reader.done()
		if err != nil {
			return err
		}
		err = app.print(report, func(w io.Writer) {
			for _, p := range report.Problems {
				fmt.Fprintln(w, app.paint(bad, escape(p)))
			}
			fmt.Fprintf(w, "Read %s, and found %s.\n", plural(report.Files, "file"), plural(len(report.Problems), "problem"))
		})
		if err == nil && len(report.Problems) > 0 {
			return exitError{code: exitUnhealthy}
		}
		return err
	}
	return cmd
}

// note records what is wrong with a file. It returns the errors that say nothing about the file's content.
func (r *verifyReport) note(ctx context.Context, err error) error {
	_, unreadable := errors.AsType[*fs.PathError](err)
	if ctx.Err() != nil || errors.Is(err, format.ErrSealed) || unreadable {
		return err
	}
	if r.Files++; err != nil {
		r.Problems = append(r.Problems, err.Error())
	}
	return nil
}

func (r *backupReader) verifyFile(ctx context.Context, path string, report *verifyReport) error {
	file, err := r.openFile(ctx, path, "")
	if err == nil {
		defer file.Close()
		_, err = file.Inspect(ctx)
	}
	return report.note(ctx, err)
}

func (r *backupReader) verifyLocation(ctx context.Context, location string, report *verifyReport) error {
	store, catalog, err := r.openLocation(ctx, location)
	if err != nil {
		return err
	}
	store = r.meter(store, catalog)
	for _, f := range catalog {
		// A file that has gone since the listing was pruned.
		if err := store.Verify(ctx, f); !errors.Is(err, fs.ErrNotExist) {
			if err := report.note(ctx, err); err != nil {
				return err
			}
		}
	}
	listings, seen := listBackups(catalog), map[string]bool{"": true}
	if len(listings) == 0 {
		report.Problems = append(report.Problems, fmt.Sprintf("%s: %v", target.Redact(location), backup.ErrNoBackup))
		return nil
	}
	for _, l := range listings {
		if !seen[l.Gap] {
			seen[l.Gap], report.Problems = true, append(report.Problems, l.Gap)
		}
	}
	// Changes whose full backup is missing are in no listing.
	for _, id := range catalog.Clusters() {
		_, err := store.Plan(ctx, catalog.Where(func(f backup.File) bool { return f.ClusterID == id }), backup.Point{})
		if err != nil && !seen[err.Error()] {
			report.Problems = append(report.Problems, fmt.Sprintf("the latest state of cluster %s cannot be restored: %v", formatID(id), err))
		}
	}
	return nil
}

type inspectReport struct {
	// Kind is full, saved, changes or etcd.
	Kind         string    `json:"kind"`
	EtcdVersion  string    `json:"etcd_version,omitempty"`
	ClusterID    string    `json:"cluster_id,omitempty"`
	Time         time.Time `json:"time,omitzero"`
	FromRevision int64     `json:"from_revision,omitempty"`
	Revision     int64     `json:"revision"`
	Sealed       bool      `json:"sealed"`
	// Contents is absent for a sealed file whose key was not given.
	Contents *contentsReport `json:"contents,omitempty"`
}

func newBackupInspectCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "inspect FILE",
		Short:   "Show what a backup or an etcd snapshot holds",
		Example: "  quoin backup inspect prod.backup\n  quoin backup inspect snapshot.db --json",
		Args:    cobra.ExactArgs(1),
	}
	reader := app.backupReaderFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if isLocation(args[0]) {
			return usageErrorf("inspect takes one file; `quoin backup list` shows a directory or a URL")
		}
		report, err := reader.inspect(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		return app.print(report, func(io.Writer) { report.describe(app.table()) })
	}
	return cmd
}

func (r *backupReader) inspect(ctx context.Context, path string) (inspectReport, error) {
	defer r.done()
	file, err := r.openFile(ctx, path, "")
	if err != nil {
		return inspectReport{}, err
	}
	defer file.Close()
	report := inspectReport{Kind: "etcd", EtcdVersion: file.EtcdVersion}
	if h := file.Header; h != nil {
		report = inspectReport{
			Kind: backup.KindName(h.Kind), ClusterID: formatID(h.ClusterId), Time: h.Time(),
			FromRevision: h.FromRevision, Revision: h.Revision, Sealed: h.Sealed(),
		}
	}
	contents, err := file.Inspect(ctx)
	if errors.Is(err, format.ErrSealed) {
		return report, nil
	}
	report.Revision, report.Contents = contents.Revision, reportContents(contents)
	return report, err
}

func (r inspectReport) describe(t *table) {
	defer t.flush()
	if r.ClusterID == "" {
		t.row("Kind", "etcd snapshot "+r.EtcdVersion)
	} else {
		t.row("Kind", "Quoin backup, "+r.Kind)
		t.row("Cluster", r.ClusterID)
		t.row("Taken", formatMoment(r.Time))
		t.row("Sealed", fmt.Sprint(r.Sealed))
	}
	t.row("Revision", fmt.Sprint(r.Revision))
	switch {
	case r.Contents == nil:
		t.row("Holds", "unknown without --encryption-key-file")
	case r.FromRevision != 0:
		t.row("Holds", fmt.Sprintf("%s, after revision %d", plural(r.Contents.Records, "record"), r.FromRevision))
	default:
		t.row("History from", fmt.Sprint(max(1, r.Contents.Compacted)))
		t.row("Holds", r.Contents.String())
	}
}
