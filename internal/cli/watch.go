package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

type watchOptions struct {
	from   int64
	since  moment
	count  uint
	times  bool
	viewer *valueViewer
}

func newWatchCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "watch KEY [END]",
		Short: "Print changes as they happen",
		Long: `Print each change on a line: its revision, put or delete, the key and the value.
On a terminal, or with --times, the time and the user follow the revision. For a
Kubernetes object it prints the kind, and then the fields that changed.`,
		Example: `  quoin watch /app/ --prefix
  quoin watch /app/ --prefix --rev 100 --json
  quoin watch /app/ --prefix --since 10m
  quoin watch /jobs/42/done --count 1`,
		Args: cobra.RangeArgs(1, 2),
	}
	opts := watchOptions{viewer: app.valueFlags(cmd).forScriptsToo()}
	f := cmd.Flags()
	prefix := f.Bool("prefix", false, "watch every key that begins with KEY")
	f.Int64Var(&opts.from, "rev", 0, "begin at this revision, not now")
	f.Var(&opts.since, "since", "begin after this revision or time, such as 10m")
	f.UintVarP(&opts.count, "count", "n", 0, "stop after this many changes")
	f.BoolVar(&opts.times, "times", false, "show when each change was made, and by whom")
	cmd.MarkFlagsMutuallyExclusive("rev", "since")
	conn := app.connectionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		key, end, err := keySpan(args, *prefix)
		if err != nil {
			return err
		}
		if opts.from < 0 {
			return usageErrorf("--rev cannot be negative")
		}
		if !f.Changed("times") {
			opts.times = !opts.viewer.piped
		}
		if opts.since.isSet() {
			after, err := conn.revisionAt(cmd.Context(), &opts.since)
			if opts.from = after + 1; err != nil {
				return err
			}
		}
		return runWatch(cmd.Context(), app, conn, key, end, opts)
	}
	return cmd
}

var errWatchEnded = errors.New("the server ended the watch")

func runWatch(ctx context.Context, a *app, conn *connection, key, end string, opts watchOptions) error {
	client, err := conn.dial(ctx)
	if err != nil {
		return err
	}
	request := []clientv3.OpOption{clientv3.WithRange(end), clientv3.WithRev(opts.from)}
	if !a.json {
		request = append(request, clientv3.WithPrevKV())
	}
	stamper := stamper{conn: conn, none: !a.json && !opts.times}
	shown := uint(0)
	for reply := range client.Watch(ctx, key, request...) {
		if reply.CompactRevision != 0 {
			return fmt.Errorf("the changes before revision %d have been compacted: begin there with --rev", reply.CompactRevision)
		}
		if err := reply.Err(); err != nil && ctx.Err() == nil {
			return err
		}
		stamps := stamper.of(ctx, reply.Events)
		for _, e := range reply.Events {
			stamp := stamps[e.Kv.ModRevision]
			if err := a.print(newEventRecord(e, stamp), func(w io.Writer) { showEvent(a, w, e, stamp, opts) }); err != nil {
				return err
			}
			if shown++; shown == opts.count {
				return nil
			}
		}
	}
	if ctx.Err() != nil {
		return nil // an interrupt is how it is meant to end
	}
	return errWatchEnded
}

func showEvent(a *app, w io.Writer, e *clientv3.Event, stamp stampRecord, opts watchOptions) {
	head, key := fmt.Sprint(e.Kv.ModRevision), a.paint(bold, escape(string(e.Kv.Key)))
	if opts.times {
		head += "\t" + stamp.when() + "\t" + stamp.who()
	}
	if e.Type == mvccpb.DELETE {
		fmt.Fprintf(w, "%s\t%s\t%s\n", a.paint(dim, head), a.paint(bad, "delete"), key)
		return
	}
	value, _ := opts.viewer.line(e.Kv.Key, e.Kv.Value)
	fields, _ := opts.viewer.fields(e.Kv.Key, e.PrevKv.GetValue(), e.Kv.Value)
	separator := "\n  "
	if opts.viewer.piped {
		separator = "; "
	}
	fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", a.paint(dim, head), a.paint(good, "put"), key, strings.Join(append([]string{value}, fields...), separator))
}
