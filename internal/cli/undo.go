package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/disk/spool"
	"github.com/quoinkv/quoin/internal/transfer/keyset"
	"github.com/quoinkv/quoin/internal/transfer/timeline/timelinepb"
)

type undoCommand struct {
	*editor
	conn      *connection
	prefix    *prefixFlag
	to, until [2]moment // by time, and by revision
}

func newUndoCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "undo",
		Short: "Put a prefix back as it was, on the live cluster",
		Long: `Put the keys under a prefix back as they were, by new writes that watchers see.
It reads the store's history, or the cluster's backups where that is compacted,
shows its plan, and asks. quoin changes finds the revision to go back to.

With --until-time or --until-revision it takes back only that window, and lists
the keys that it leaves alone because they were written after it. A key whose
lease has ended is left alone too.

Each write is guarded by a compare. A key that somebody writes meanwhile is
listed and not overwritten, and the exit code is 3. After an interruption, run
the same command again.`,
		Example: `  quoin undo --prefix /app/ --to-time -10m
  quoin undo --prefix /app/ --to-revision 1041 --until-revision 1042 --dry-run
  quoin undo --prefix /registry/deployments/shop/ --to-time 2030-01-31T09:14:00Z --yes`,
		Args: noArgsBut("--prefix"),
	}
	c := &undoCommand{editor: editorFlags(app, cmd), conn: app.connectionFlags(cmd), prefix: newPrefixFlag(cmd, "the keys to put back").required()}
	c.to, c.until = [2]moment{{only: "time"}, {only: "revision"}}, [2]moment{{only: "time"}, {only: "revision"}}
	f := cmd.Flags()
	f.Var(&c.to[0], "to-time", "go back to this time, such as -10m or 2030-01-31T09:14:00Z")
	f.Var(&c.to[1], "to-revision", "go back to this revision: the last good one")
	f.Var(&c.until[0], "until-time", "take back nothing that was written after this time")
	f.Var(&c.until[1], "until-revision", "take back nothing that was written after this revision")
	cmd.MarkFlagsOneRequired("to-time", "to-revision")
	cmd.MarkFlagsMutuallyExclusive("to-time", "to-revision")
	cmd.MarkFlagsMutuallyExclusive("until-time", "until-revision")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) }
	return cmd
}

// noArgsBut refuses an argument, and names the flag that was probably meant.
func noArgsBut(flag string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) > 0 {
			return fmt.Errorf("unexpected argument %q: did you mean %s %[1]q?", args[0], flag)
		}
		return nil
	}
}

func given(flags *[2]moment) *moment {
	if flags[0].isSet() {
		return &flags[0]
	}
	return &flags[1]
}

func (c *undoCommand) run(ctx context.Context) error {
	prefix := c.prefix.text
	if err := c.checkPrefix(prefix); err != nil {
		return err
	}
	cluster, err := c.conn.cluster(ctx)
	if err != nil {
		return err
	}
	now, err := c.conn.locate(ctx, &moment{})
	if err != nil {
		return err
	}
	to, until, err := c.window(ctx, now)
	if err != nil {
		return err
	}
	c.result.SourceRevision, c.result.UntilRevision = to.Revision, until.Revision
	c.note("Taking %s back to %s, by undoing the changes up to %s.", describePrefix(prefix), describePoint(to), describePoint(until))

	plan := keyset.NewPlan(spool.Place{})
	defer plan.Close()
	if err := c.conn.whereKnown(ctx, func(one *connection) error { return c.makePlan(ctx, one, plan) }); err != nil {
		return err
	}
	if agreed, err := c.agree(plan, true); !agreed {
		return err
	}
	if err := c.write(ctx, cluster, plan, false, c.undoLine(prefix, to.Revision, until.Revision)); err != nil { // the member has tried each key
		return err
	}
	return c.finish(&prefix)
}

func (c *undoCommand) window(ctx context.Context, now *timelinepb.Point) (to, until *timelinepb.Point, err error) {
	from, upTo := given(&c.to), given(&c.until)
	if c.resume(now.History, formatID(now.ClusterId), c.prefix.text, from.text, upTo.text) {
		from, upTo = &moment{revision: c.kept.Source}, &moment{revision: c.kept.Until}
	}
	if to, err = c.conn.locate(ctx, from); err == nil {
		until, err = c.conn.locate(ctx, upTo)
	}
	if err == nil && to.Revision > until.Revision {
		err = usageErrorf("the window starts at revision %d, which is after its end at %d", to.Revision, until.Revision)
	}
	return to, until, err
}

func (c *undoCommand) makePlan(ctx context.Context, conn *connection, plan *keyset.Plan) error {
	bar := c.app.progress("Keys compared:", 0)
	defer bar.done()
	span := spanOf(c.prefix.text)
	stream, err := timelinepb.NewTimelineClient(conn).PlanUndo(ctx, &timelinepb.UndoRequest{
		Key: span.Key, RangeEnd: span.End, ToRevision: c.result.SourceRevision, UntilRevision: c.result.UntilRevision, DropEndedLeases: c.dropEndedLeases,
	}, keyset.AnySize)
	for count := int64(0); err == nil; bar.set(count) {
		var part *timelinepb.UndoResponse
		if part, err = stream.Recv(); errors.Is(err, io.EOF) {
			return nil
		}
		for _, edit := range part.GetEdits() {
			if count++; err == nil {
				err = plan.Add(edit)
			}
		}
	}
	return err
}
