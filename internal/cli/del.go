package cli

import (
	"fmt"

	"github.com/spf13/cobra"
	clientv3 "go.etcd.io/etcd/client/v3"
)

type delResult struct {
	Deleted  int64 `json:"deleted"`
	Revision int64 `json:"revision"`
	DryRun   bool  `json:"dry_run"`
}

func newDelCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "del KEY [END]",
		Short: "Delete a key, or many",
		Long: `Delete one key, or with --prefix or END many at once. Deleting what does not
exist is no error. Until the next compaction, quoin history shows what was there.`,
		Example: `  quoin del /app/colour
  quoin del /cache/ --prefix --dry-run
  quoin del /cache/ --prefix`,
		Args: cobra.RangeArgs(1, 2),
	}
	prefix := cmd.Flags().Bool("prefix", false, "delete every key that begins with KEY")
	dryRun := cmd.Flags().Bool("dry-run", false, "count the keys, and delete none")
	force := cmd.Flags().Bool("force", false, "allow an empty prefix, which is every key")
	conn := app.connectionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		key, end, err := keySpan(args, *prefix)
		if err != nil {
			return err
		}
		if args[0] == "" && !*force && !*dryRun {
			return usageErrorf("an empty prefix is every key: add --force if that is meant")
		}
		client, err := conn.dial(cmd.Context())
		if err != nil {
			return err
		}
		ctx, cancel := conn.timeout(cmd.Context())
		defer cancel()
		if *dryRun {
			reply, err := client.Get(ctx, key, clientv3.WithRange(end), clientv3.WithCountOnly())
			if err != nil {
				return err
			}
			return app.printf(delResult{reply.Count, reply.Header.Revision, true}, "Would delete %s, revision %d\n", plural(reply.Count, "key"), reply.Header.Revision)
		}
		reply, err := client.Delete(ctx, key, clientv3.WithRange(end))
		if err != nil {
			return err
		}
		if _, onScreen := terminal(app.stderr); onScreen && *prefix && reply.Deleted > 1 && !app.json {
			defer fmt.Fprintf(app.stderr, "To take this back: %s\n", undoLine(cmd, args[0], reply.Header.Revision-1, reply.Header.Revision))
		}
		return app.printf(delResult{reply.Deleted, reply.Header.Revision, false}, "Deleted %s, revision %d\n", plural(reply.Deleted, "key"), reply.Header.Revision)
	}
	return cmd
}
