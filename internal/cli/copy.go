package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/disk/spool"
	"github.com/quoinkv/quoin/internal/transfer/keyset"
)

const copyHelp = `It shows its plan, and asks if a key would be overwritten or deleted. Each write is
guarded by a compare: a key that somebody writes meanwhile is listed and not
overwritten, and the exit code is 3. A key is left out if the cluster does not have
its lease. After an interruption, run the same command again.`

// copyCommand is quoin copy, and quoin import, which copies from a file.
type copyCommand struct {
	*editor
	from, to *place
	prefix   *prefixFlag
	toPrefix string
	prune    bool
}

func copyFlags(a *app, cmd *cobra.Command, prefix *prefixFlag) *copyCommand {
	c := &copyCommand{editor: editorFlags(a, cmd), prefix: prefix}
	cmd.Flags().StringVar(&c.toPrefix, "to-prefix", "", "write the keys under this prefix, in place of --prefix")
	cmd.Flags().BoolVar(&c.prune, "prune", false, "also delete the keys under the prefix that the source does not have")
	return c
}

func newCopyCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "copy",
		Short: "Copy a prefix between clusters, prefixes, backups and points in time",
		Long: `Copy the keys under a prefix, all as of one revision. It reads from the cluster and
writes to it, unless --from or --to names another.

` + copyHelp + "\n\n" + placeHelp,
		Example: `  quoin copy --prefix /app/ --from https://etcd.example.com:2379 --from-cacert ca.pem
  quoin copy --prefix /app/ --to http://127.0.0.1:22379 --prune
  quoin copy --prefix /app/ --at -1h --to-prefix /app-an-hour-ago/
  quoin copy --prefix /app/ --from prod.backup --dry-run`,
		Args: noArgsBut("--prefix"),
	}
	c := copyFlags(app, cmd, newPrefixFlag(cmd, `the keys to copy; "" is all`).required())
	conn, reader := app.connectionFlags(cmd), backupReaderFlags(app, cmd)
	c.from = placeFlags(cmd, "from", "read from this `PLACE`", conn, reader).pastFlags(cmd, "")
	c.to = placeFlags(cmd, "to", "write to the cluster with these `endpoints`", conn, reader)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := cmp.Or(c.from.check(cmd), c.to.check(cmd)); err != nil {
			return err
		}
		switch {
		case !c.to.isCluster():
			return usageErrorf("--to must be a cluster's endpoints; quoin export writes a file")
		case c.from.name == c.to.name && !c.from.at.isSet() && !cmd.Flags().Changed("to-prefix"):
			return usageErrorf("that copies the keys onto themselves: give --from, --at, --to or --to-prefix")
		}
		return c.run(cmd)
	}
	return cmd
}

func newImportCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Write the keys of an export to the cluster",
		Long: `Write the keys of a file from quoin export, or of standard input if FILE is "-".
The whole file is checked first. A bad line is named, and nothing is written.

` + copyHelp,
		Example: `  quoin import app.jsonl --dry-run
  quoin import app.jsonl --prefix /app/ --to-prefix /staging/app/
  quoin import app.jsonl --prefix /app/ --prune --yes`,
		Args: cobra.ExactArgs(1),
	}
	c := copyFlags(app, cmd, newPrefixFlag(cmd, "import only the keys that begin with this"))
	conn, reader := app.connectionFlags(cmd), backupReaderFlags(app, cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c.from, c.to = &place{name: args[0], own: conn, reader: reader}, &place{own: conn}
		switch {
		case c.from.isCluster():
			return usageErrorf("%q is not a file; quoin copy --from reads a cluster", args[0])
		case !c.prefix.given() && (c.prune || cmd.Flags().Changed("to-prefix")):
			return usageErrorf("--prune and --to-prefix need --prefix")
		}
		return c.run(cmd)
	}
	return cmd
}

func (c *copyCommand) run(cmd *cobra.Command) error {
	ctx := cmd.Context()
	if !cmd.Flags().Changed("to-prefix") {
		c.toPrefix = c.prefix.text
	}
	if err := c.checkPrefix(c.toPrefix); err != nil && (c.prune || c.toPrefix != c.prefix.text) {
		return err
	}
	from, to := c.prefix.text, c.toPrefix
	if c.from.name == c.to.name && from != to && (strings.HasPrefix(from, to) || strings.HasPrefix(to, from)) && (c.prune || !c.from.at.isSet()) {
		return usageErrorf("one of %q and %q lies within the other, so the copy would change its own source: give --at, and leave --prune out", from, to)
	}
	conn, err := c.to.connection(ctx)
	if err != nil {
		return err
	}
	cluster, _ := conn.cluster(ctx) // it is connected
	relative := c.from.at.ago != 0
	if c.resume(0, strings.Join(conn.endpoints, ","), c.from.name, c.from.at.text, from, to) && relative {
		c.from.at = moment{text: c.from.at.text, revision: c.kept.Source}
	}
	defer c.from.close()
	source, revision, err := c.from.open(ctx, spanOf(c.prefix.text))
	if err != nil {
		return err
	}
	c.result.SourceRevision = revision
	plan := keyset.NewPlan(spool.Place{})
	defer plan.Close()
	source = keyset.Rename(keyset.NotEmpty(source, c.from.String(), []byte(c.prefix.text)), []byte(c.prefix.text), []byte(c.toPrefix))
	if err := c.makePlan(ctx, source, cluster, plan); err != nil {
		return err
	}
	if agreed, err := c.agree(plan, plan.Writes() > plan.Created); !agreed {
		return err
	}
	if !c.prefix.given() {
		to = plan.Prefix()
	}
	c.kept.Prefix = cmp.Or(c.kept.Prefix, new(to))
	var pinned string
	if relative {
		pinned = fmt.Sprintf("the command with --at %d", revision)
	}
	if err := c.write(ctx, cluster, plan, conn.user != "" || conn.cert != "" || conn.token != "", pinned); err != nil {
		return err
	}
	if c.to.name != "" {
		return c.finish(nil) // an undo there would need other flags, or be etcd's
	}
	if !c.prefix.given() {
		to = *c.kept.Prefix
	}
	return c.finish(&to)
}

func (c *copyCommand) makePlan(ctx context.Context, source keyset.Keys, cluster keyset.Cluster, plan *keyset.Plan) (err error) {
	current := cluster.Matching(ctx, source)
	if c.prefix.given() {
		if current, _, err = c.to.open(ctx, spanOf(c.toPrefix)); err != nil {
			return err
		}
	}
	bar := c.app.progress("Keys compared:", 0)
	defer bar.done()
	return keyset.Copy(bar.counting(source), current, keyset.Leases{Exists: cluster.LeaseExists(ctx), DropEnded: c.dropEndedLeases}, c.prune, plan.Add)
}
