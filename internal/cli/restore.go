package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/restore"
)

// restoreCommand finds out which member to make (restoremember.go), opens the source at the point that is asked for
// (restoresource.go), and gives both to restore.Run.
type restoreCommand struct {
	app    *app
	member restoreMember
	source restoreSource
	opts   restore.Options

	markCompacted, ifEmpty bool
	toTime                 string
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
as root, it gives the files to the owner of the service's directory. It refuses,
before it writes anything, a source whose key index needs a larger --memory-budget.

By default the revision is raised and marked compacted, so that no client resumes
from a revision that the restore has undone. The printed revision is a minimum:
the first leader raises it further, to a number taken from the clock. With
--bump-revision it is exact. To move from etcd with nothing lost,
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
	c.source.reader = backupReaderFlags(app, cmd)
	flags := cmd.Flags()
	flags.Lookup("encryption-key-file").Usage = "the server's key `file`, which decrypts encrypted backups and encrypts the new data"
	for _, f := range restoreMemberFlags {
		flags.String(f[0], "", f[1])
	}
	flags.Int64Var(&c.opts.Bump, "bump-revision", 0, "raise the revision by exactly this; 0 keeps revisions and history as they are (default from the clock)")
	flags.BoolVar(&c.markCompacted, "mark-compacted", true, "compact at the raised revision, which is always done")
	flags.Int64Var(&c.source.point.Revision, "to-revision", 0, "restore the state as of this revision")
	flags.StringVar(&c.toTime, "to-time", "", "restore the state as of this time, such as 2030-01-31T09:14:00Z")
	flags.StringVar(&c.source.clusterID, "cluster-id", "", "restore this cluster's backups, if the location has several clusters")
	flags.StringVar(&c.source.history, "history", "", "the `ID` of the history to restore, from quoin backup list")
	flags.BoolVar(&c.source.approximate, "approximate", false, "restore even if the users or leases at that point are unknown; it never grants extra permissions")
	flags.BoolVar(&c.opts.DryRun, "dry-run", false, "read and check everything, and write nothing")
	flags.BoolVar(&c.opts.Force, "force", false, "replace existing data in the data directory, and keep it under another name")
	flags.BoolVar(&c.ifEmpty, "if-empty", false, "succeed without doing anything if the data directory has data")
	flags.Uint64("initial-memory-map-size", 0, "accepted for compatibility with etcdutl, and ignored")
	flags.Lookup("initial-memory-map-size").Hidden = true
	return cmd
}

func (c *restoreCommand) configure(cmd *cobra.Command) (err error) {
	switch {
	case c.opts.Force && c.ifEmpty:
		return errors.New("give --force or --if-empty, and not both")
	case cmd.Flags().Changed("to-revision") && cmd.Flags().Changed("to-time"):
		return errors.New("give --to-revision or --to-time, and not both")
	case cmd.Flags().Changed("history") && c.source.history == "":
		return errors.New("--history is empty: give an ID from `quoin backup list`")
	case c.opts.Bump < 0:
		return errors.New("--bump-revision must not be negative")
	case (c.opts.Bump > 0 || !cmd.Flags().Changed("bump-revision")) && !c.markCompacted:
		return errors.New("a raised revision must be marked compacted: give --bump-revision=0, or leave --mark-compacted out")
	case c.source.point.Revision < 1 && cmd.Flags().Changed("to-revision"):
		return errors.New("--to-revision must be 1 or more")
	case cmd.Flags().Changed("to-time"):
		if c.source.point.Time, err = time.Parse(time.RFC3339, c.toTime); err != nil || c.source.point.Time.IsZero() {
			return fmt.Errorf("--to-time=%q must have a date, a time and a zone, as in 2030-01-31T09:14:00Z", c.toTime)
		}
	}
	c.opts.DefaultBump = !cmd.Flags().Changed("bump-revision")
	if err := c.member.load(cmd.Flags(), c.app.environ, &c.opts); err != nil {
		return err
	}
	c.source.reader.keyFile = c.member.Config.EncryptionKeyFile
	return nil
}

func (c *restoreCommand) run(ctx context.Context, from string) error {
	result := restoreResult{DataDir: c.opts.Storage.Dir, DryRun: c.opts.DryRun}
	if err := c.member.check(&c.opts, c.ifEmpty, &result); c.ifEmpty && errors.Is(err, restore.ErrOccupied) {
		return c.app.printf(result, "%s has data, so nothing was restored.\n", escape(result.DataDir))
	} else if err != nil {
		return err
	}
	defer c.source.reader.close()
	open := c.source.openFile
	if isLocation(from) {
		open = c.source.openLocation
	}
	source, err := open(ctx, from, &c.opts, &result)
	if err != nil {
		return err
	}
	defer collectSooner()()
	done, err := restore.Run(ctx, source, c.opts)
	if _, tooLarge := errors.AsType[*image.IndexError](err); tooLarge {
		if err = fmt.Errorf("%w, here and for the server", err); c.opts.DryRun && !c.member.named {
			// This asks what the source holds, perhaps on another machine than the member's.
			result.Refusal, err = strings.TrimPrefix(result.Refusal+"; "+err.Error(), "; "), nil
		}
	}
	if err != nil {
		return err
	}
	c.source.reader.close()
	result.add(done)
	result.Raises = c.opts.DefaultBump
	if result.Restored && os.Geteuid() == 0 && restore.FindOwner(c.opts.Storage) == nil {
		result.note("The files are owned by root. If the service runs as another user, chown them.")
	}
	return c.app.print(result, func(w io.Writer) {
		result.describe(w)
		for _, note := range result.Notes {
			fmt.Fprintln(w, c.app.paint(warn, note))
		}
	})
}
