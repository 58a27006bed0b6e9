package cli

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/internal/transfer/keyset"
)

// listPage is how many keys are asked for at a time.
const listPage = 500

type getOptions struct {
	prefix, keysOnly, count, raw, serializable bool
	revision, limit                            int64
	at                                         moment
	viewer                                     *valueViewer
}

type countResult struct {
	Count int64 `json:"count"`
}

func newGetCommand(app *app) *cobra.Command {
	var opts getOptions
	cmd := &cobra.Command{
		Use:   "get KEY [END]",
		Short: "Print a key's value, or list keys",
		Long: `Print the value of one key. With --prefix or END, list keys and their values, one
to a line, all as of one revision. Control characters are escaped and Kubernetes
objects are shown as YAML, except with --raw or --json.

--at reads the past, from the cluster's backups if the store has compacted it.

The exit code is 4 if a single key does not exist.`,
		Example: `  quoin get /app/colour
  quoin get /app/ --prefix
  quoin get /app/colour --rev 12
  quoin get /app/colour --at -10m
  quoin get /certs/ca.der --raw > ca.der`,
		Args: cobra.RangeArgs(1, 2),
	}
	f := cmd.Flags()
	f.BoolVar(&opts.prefix, "prefix", false, "list every key that begins with KEY")
	f.BoolVar(&opts.keysOnly, "keys-only", false, "leave the values out")
	f.BoolVar(&opts.count, "count-only", false, "print only the number of keys")
	f.BoolVar(&opts.raw, "raw", false, "write one key's exact bytes, with no newline")
	f.BoolVar(&opts.serializable, "stale", false, "do a serializable read, which needs no leader and may be out of date")
	f.Int64Var(&opts.revision, "rev", 0, "read as of this revision")
	f.Int64Var(&opts.limit, "limit", 0, "stop after this many keys")
	f.Var(&opts.at, "at", "read as of this revision or time, such as -10m or 2030-01-31T09:14:00Z")
	cmd.MarkFlagsMutuallyExclusive("at", "rev")
	cmd.MarkFlagsMutuallyExclusive("at", "stale")
	conn := app.connectionFlags(cmd)
	opts.viewer = app.valueFlags(cmd).forScriptsToo()
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		key, end, err := keySpan(args, opts.prefix)
		switch {
		case err != nil:
			return err
		case opts.raw && (end != "" || app.json || opts.keysOnly || opts.count):
			return usageErrorf("--raw writes the value of a single key, and nothing else")
		case opts.limit < 0 || opts.revision < 0:
			return usageErrorf("--limit and --rev cannot be negative")
		case opts.at.isSet():
			return getPast(cmd.Context(), app, conn, key, end, opts)
		}
		return runGet(cmd.Context(), app, conn, key, end, opts)
	}
	return cmd
}

func (o getOptions) request(end string, limit int64) []clientv3.OpOption {
	request := []clientv3.OpOption{clientv3.WithRange(end), clientv3.WithRev(o.revision), clientv3.WithLimit(limit)}
	if o.keysOnly {
		request = append(request, clientv3.WithKeysOnly())
	}
	if o.count {
		request = append(request, clientv3.WithCountOnly())
	}
	if o.serializable {
		request = append(request, clientv3.WithSerializable())
	}
	return request
}

func runGet(ctx context.Context, a *app, conn *connection, key, end string, opts getOptions) error {
	client, err := conn.dial(ctx)
	if err != nil {
		return err
	}
	for shown := int64(0); ; {
		limit := int64(listPage)
		if opts.limit > 0 {
			limit = min(limit, opts.limit-shown)
		}
		waiting, cancel := conn.timeout(ctx)
		page, err := client.Get(waiting, key, opts.request(end, limit)...)
		cancel()
		switch {
		case err != nil:
			return err
		case opts.count:
			return a.printf(countResult{page.Count}, "%d\n", page.Count)
		case end == "" && len(page.Kvs) == 0:
			return exitError{exitNotFound, fmt.Errorf("there is no key %q", key)}
		}
		for _, kv := range page.Kvs {
			if err := a.print(newKeyRecord(kv, !opts.keysOnly), func(w io.Writer) { showKey(a, w, kv, end != "", opts) }); err != nil {
				return err
			}
		}
		if shown += int64(len(page.Kvs)); !page.More || shown == opts.limit {
			return nil
		}
		if key = string(page.Kvs[len(page.Kvs)-1].Key) + "\x00"; opts.revision == 0 {
			opts.revision = page.Header.Revision
		}
	}
}

func getPast(ctx context.Context, a *app, conn *connection, key, end string, opts getOptions) error {
	keys, revision, err := (&place{own: conn, at: opts.at}).open(ctx, keyset.Span{Key: []byte(key), End: []byte(end)})
	if err != nil {
		return err
	}
	var count int64
	for kv, err := range keys {
		if count++; err == nil && !opts.count {
			err = a.print(newKeyRecord(kv, !opts.keysOnly), func(w io.Writer) { showKey(a, w, kv, end != "", opts) })
		}
		if err != nil || count == opts.limit && !opts.count {
			return err
		}
	}
	switch {
	case opts.count:
		return a.printf(countResult{count}, "%d\n", count)
	case end == "" && count == 0:
		return exitError{exitNotFound, fmt.Errorf("there was no key %q at revision %d", key, revision)}
	}
	return nil
}

func showKey(a *app, w io.Writer, kv *mvccpb.KeyValue, listed bool, opts getOptions) {
	switch {
	case opts.raw:
		_, _ = w.Write(kv.Value) // print reports it
	case opts.keysOnly:
		fmt.Fprintln(w, escape(string(kv.Key)))
	case listed:
		line, isObject := opts.viewer.line(kv.Key, kv.Value)
		if fmt.Fprintf(w, "%s\t%s\n", a.paint(bold, escape(string(kv.Key))), line); isObject && !opts.viewer.piped {
			fmt.Fprintln(w, "  "+strings.ReplaceAll(opts.viewer.text(kv.Key, kv.Value), "\n", "\n  "))
		}
	default:
		fmt.Fprintln(w, opts.viewer.text(kv.Key, kv.Value))
	}
}
