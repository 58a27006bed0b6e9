package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/restore"
)

type restoreCommand struct {
	app    *app
	reader *backupReader
	opts   restore.Options
	member restoreMember

	markCompacted, ifEmpty, approximate bool
	toTime, clusterID, history          string
	point                               backup.Point
}

func newRestoreCommand(app *app) *cobra.Command {
	c := &restoreCommand{app: app}
	cmd := &cobra.Command{
		Use:   "restore FILE|DIRECTORY|URL",
		Short: "Make a data directory from a backup or an etcd snapshot",
		Long: `Make the data directory of one member of a new cluster.

The source is a Quoin backup or a snapshot from etcd 3.4 to 3.7, gzipped or not,
or the directory or s3:// URL that a cluster backed itself up to. For several
members, run it once for each, with the same source and --initial-cluster.
Where a location has several histories it takes the one that has replaced the
others. If none has, it lists them and asks for --history.

The member's settings come from --config-file or the ETCD_ and QUOIN_ variables,
as the server's do, and from /etc/default/quoin if that names the same data
directory. Flags win over them. With a key file the new data is encrypted. Run
as root, it gives the files to the owner of the service's directory.

By default the revision is raised and marked compacted, so that no client goes
on from a revision that the restore has undone. The revision that is printed is
the least that the cluster starts at: its first leader raises it further, by the
clock. A --bump-revision is exact. To move from etcd with nothing lost,
--bump-revision=0 keeps revisions and history as they are.`,
		Example: `  quoin restore snapshot.db --data-dir /var/lib/quoin --bump-revision=0
  quoin restore /var/backups/quoin --data-dir /var/lib/quoin --force
  quoin restore /var/backups/quoin --config-file /etc/quoin/quoin.yaml
  quoin restore s3://backups/prod --to-time 2030-01-31T09:14:00Z --dry-run
  quoin restore prod.backup --data-dir /var/lib/quoin --name a --initial-cluster-token second \
    --initial-cluster a=http://10.0.0.1:2380,b=http://10.0.0.2:2380,c=http://10.0.0.3:2380`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := c.configure(cmd); err != nil {
				return exitError{exitUsage, err}
			}
			return c.run(cmd.Context(), args[0])
		},
	}
	c.reader = app.backupReaderFlags(cmd)
	flags := cmd.Flags()
	flags.Lookup("encryption-key-file").Usage = "the server's key `file`, which opens encrypted backups and encrypts the new data"
	for _, f := range restoreMemberFlags {
		flags.String(f[0], "", f[1])
	}
	flags.Int64Var(&c.opts.Bump, "bump-revision", 0, "raise the revision by exactly this; 0 keeps it, and the history (default by the clock)")
	flags.BoolVar(&c.markCompacted, "mark-compacted", true, "compact at the raised revision, which is always done")
	flags.Int64Var(&c.point.Revision, "to-revision", 0, "go back to this revision")
	flags.StringVar(&c.toTime, "to-time", "", "go back to this time, such as 2030-01-31T09:14:00Z")
	flags.StringVar(&c.clusterID, "cluster-id", "", "whose backups to take, if the location has several clusters'")
	flags.StringVar(&c.history, "history", "", "the `ID` of the history to take, from quoin backup list")
	flags.BoolVar(&c.approximate, "approximate", false, "go back even where the source cannot tell the users or leases of then; never grants more")
	flags.BoolVar(&c.opts.DryRun, "dry-run", false, "read and check everything, and write nothing")
	flags.BoolVar(&c.opts.Force, "force", false, "set aside the data that is in the data directory")
	flags.BoolVar(&c.ifEmpty, "if-empty", false, "succeed without doing anything if the data directory has data")
	flags.Uint64("initial-memory-map-size", 0, "accepted for etcdutl's sake, and ignored")
	flags.Lookup("initial-memory-map-size").Hidden = true
	return cmd
}

func (c *restoreCommand) configure(cmd *cobra.Command) (err error) {
	switch {
	case c.opts.Force && c.ifEmpty:
		return errors.New("give --force or --if-empty, and not both")
	case cmd.Flags().Changed("to-revision") && cmd.Flags().Changed("to-time"):
		return errors.New("give --to-revision or --to-time, and not both")
	case cmd.Flags().Changed("history") && c.history == "":
		return errors.New("--history is empty: give an ID from `quoin backup list`")
	case c.opts.Bump < 0:
		return errors.New("--bump-revision must not be negative")
	case (c.opts.Bump > 0 || !cmd.Flags().Changed("bump-revision")) && !c.markCompacted:
		return errors.New("a raised revision must be marked compacted: give --bump-revision=0, or leave --mark-compacted out")
	case c.point.Revision < 1 && cmd.Flags().Changed("to-revision"):
		return errors.New("--to-revision must be 1 or more")
	case cmd.Flags().Changed("to-time"):
		if c.point.Time, err = time.Parse(time.RFC3339, c.toTime); err != nil || c.point.Time.IsZero() {
			return fmt.Errorf("--to-time=%q must have a date, a time and a zone, as in 2030-01-31T09:14:00Z", c.toTime)
		}
	}
	c.opts.DefaultBump = !cmd.Flags().Changed("bump-revision")
	return c.loadMember(cmd)
}

type restoreReport struct {
	DataDir string `json:"data_dir"`
	// Restored is false after --dry-run, and when --if-empty found data.
	Restored bool `json:"restored"`
	DryRun   bool `json:"dry_run"`
	// Files are those that were read, and Time is when the last of them was taken, if it says.
	Files         []string        `json:"files,omitempty"`
	Time          time.Time       `json:"time,omitzero"`
	Contents      *contentsReport `json:"contents,omitempty"`
	StartRevision int64           `json:"start_revision,omitempty"`
	ClusterID     string          `json:"cluster_id,omitempty"`
	MemberID      string          `json:"member_id,omitempty"`
	Replaces      bool            `json:"replaces,omitempty"`
	SetAside      string          `json:"set_aside,omitempty"`
	// Raises says that StartRevision is the least: the first leader raises it by the clock.
	Raises    bool             `json:"raises,omitempty"`
	Encrypted bool             `json:"encrypted,omitempty"`
	Members   []restoredMember `json:"members,omitempty"`
	// Settings are the variables and the lines of files that described the member.
	Settings []string `json:"settings,omitempty"`
	// Refusal is what would stop the restore, after a dry run that named no member.
	Refusal string `json:"refusal,omitempty"`
	// History is the one that the source belongs to, if it says.
	History     string `json:"history,omitempty"`
	Unconfirmed bool   `json:"unconfirmed,omitempty"`
	// Notes are the ways in which the result may differ from what was asked for.
	Notes []string `json:"notes,omitempty"`
}

func (c *restoreCommand) run(ctx context.Context, from string) error {
	report := restoreReport{DataDir: c.opts.Storage.Dir, DryRun: c.opts.DryRun}
	if err := c.checkMember(&report); c.ifEmpty && errors.Is(err, restore.ErrOccupied) {
		return c.app.print(report, func(w io.Writer) { fmt.Fprintf(w, "%s has data, so nothing was restored.\n", escape(report.DataDir)) })
	} else if err != nil {
		return err
	}
	defer c.reader.done()
	var source image.Source
	var err error
	if isLocation(from) {
		source, err = c.planFrom(ctx, from, &report)
	} else {
		var file *restore.File
		if file, source, err = c.openFile(ctx, from, &report); err == nil {
			defer file.Close()
		}
	}
	if err != nil {
		return err
	}
	result, err := restore.Run(ctx, source, c.opts)
	if err != nil {
		return err
	}
	c.reader.done()
	report.Restored, report.Contents, report.StartRevision = !c.opts.DryRun, reportContents(result.Contents), result.NewRevision
	report.ClusterID, report.MemberID = formatID(result.ClusterID), formatID(result.MemberID)
	report.Replaces, report.SetAside = result.Replaces, result.SetAside
	if report.Restored && os.Geteuid() == 0 && restore.FindOwner(c.opts.Storage) == nil {
		report.Notes = append(report.Notes, "The files are root's. If the service runs as another user, chown them.")
	}
	report.Raises, report.Encrypted, report.Members = c.opts.DefaultBump, result.Encrypted, reportMembers(result.Members)
	return c.app.print(report, func(w io.Writer) {
		report.describe(w)
		for _, note := range report.Notes {
			fmt.Fprintln(w, c.app.paint(warn, note))
		}
	})
}

func (r restoreReport) describe(w io.Writer) {
	verb := "Restored"
	if !r.Restored {
		verb = "Would restore"
	}
	fmt.Fprintf(w, "%s revision %d into %s: %v.\n", verb, r.Contents.Revision, escape(r.DataDir), r.Contents)
	from := escape(r.Files[0])
	if len(r.Files) > 1 {
		from += " and " + plural(len(r.Files)-1, "file") + " of changes"
	}
	if !r.Time.IsZero() {
		from += ", taken " + formatMoment(r.Time)
	}
	if r.History != "" {
		from += ", of history " + r.History
	}
	fmt.Fprintf(w, "From %s.\nMember %s of cluster %s starts ", from, r.MemberID, r.ClusterID)
	if r.Raises {
		fmt.Fprintf(w, "at a revision that its first leader takes from the clock, and at %d or above.\n", r.StartRevision)
	} else {
		fmt.Fprintf(w, "at revision %d.\n", r.StartRevision)
	}
	r.describeMember(w)
	if r.SetAside != "" {
		fmt.Fprintf(w, "The data that was there is in %s.\n", escape(r.SetAside))
	} else if r.Replaces {
		fmt.Fprintln(w, "The data that is there would be set aside.")
	}
}
