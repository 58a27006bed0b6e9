package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

func newWatchCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "watch KEY [END]",
		Short: "Print changes as they happen",
		Long:  "Print each change on a line: its revision, put or delete, the key and the value.",
		Example: `  quoin watch /app/ --prefix
  quoin watch /app/ --prefix --rev 100 --json
  quoin watch /jobs/42/done --count 1`,
		Args: cobra.RangeArgs(1, 2),
	}
	prefix := cmd.Flags().Bool("prefix", false, "watch every key that begins with KEY")
	from := cmd.Flags().Int64("rev", 0, "begin at this revision, not now")
	count := cmd.Flags().UintP("count", "n", 0, "stop after this many changes")
	conn := app.connectionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		key, end, err := keySpan(args, *prefix)
		if err != nil {
			return err
		}
		if *from < 0 {
			return usageErrorf("--rev cannot be negative")
		}
		return runWatch(cmd.Context(), app, conn, key, end, *from, *count)
	}
	return cmd
}

var errWatchEnded = errors.New("the server ended the watch")

func runWatch(ctx context.Context, a *app, conn *connection, key, end string, from int64, count uint) error {
	client, err := conn.dial(ctx)
	if err != nil {
		return err
	}
	shown := uint(0)
	for reply := range client.Watch(ctx, key, clientv3.WithRange(end), clientv3.WithRev(from)) {
		if reply.CompactRevision != 0 {
			return fmt.Errorf("the changes before revision %d have been compacted: begin there with --rev", reply.CompactRevision)
		}
		if err := reply.Err(); err != nil && ctx.Err() == nil {
			return err
		}
		for _, e := range reply.Events {
			if err := a.print(newEventRecord(e), func(w io.Writer) { showEvent(a, w, e) }); err != nil {
				return err
			}
			if shown++; shown == count {
				return nil
			}
		}
	}
	if ctx.Err() != nil {
		return nil // an interrupt is how it is meant to end
	}
	return errWatchEnded
}

func showEvent(a *app, w io.Writer, e *clientv3.Event) {
	revision, key := a.paint(dim, fmt.Sprint(e.Kv.ModRevision)), a.paint(bold, escape(string(e.Kv.Key)))
	if e.Type == mvccpb.DELETE {
		fmt.Fprintf(w, "%s\t%s\t%s\n", revision, a.paint(bad, "delete"), key)
		return
	}
	fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", revision, a.paint(good, "put"), key, escape(string(e.Kv.Value)))
}
