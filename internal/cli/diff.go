package cli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quoinkv/quoin/internal/transfer/keyset"
)

// A diffRecord is a key that differs, in --json.
type diffRecord struct {
	// Type is added, removed or changed.
	Type            string  `json:"type"`
	Key             *string `json:"key,omitempty"`
	KeyBase64       []byte  `json:"key_base64,omitempty"`
	FromValue       *string `json:"from_value,omitempty"`
	FromValueBase64 []byte  `json:"from_value_base64,omitempty"`
	ToValue         *string `json:"to_value,omitempty"`
	ToValueBase64   []byte  `json:"to_value_base64,omitempty"`
	// Masked says that the values are left out, as a Secret's.
	Masked bool `json:"masked,omitempty"`
}

type diffCommand struct {
	app              *app
	viewer           *valueViewer
	from, to         *place
	prefix, toPrefix string
	keysOnly         bool
	counts           map[string]int64
}

func newDiffCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff",
		Short: "Compare a prefix between clusters, backups, exports and points in time",
		Long: `Show how the keys under a prefix differ, from one side to the other. Each side is the
cluster as it is now, unless a flag says otherwise. Values are compared, and leases
and revisions are not. The exit code is 3 if anything differs.

` + placeHelp,
		Example: `  quoin diff --prefix /app/ --at -10m
  quoin diff --prefix /app/ --at 1041 --to-at 1042
  quoin diff --prefix /app/ --from https://etcd.example.com:2379 --keys-only
  quoin diff --prefix /app/ --to app.jsonl
  quoin diff --prefix /staging/ --to-prefix /prod/`,
		Args: noArgsBut("--prefix"),
	}
	c := &diffCommand{app: app, viewer: app.valueFlags(cmd), counts: map[string]int64{}}
	prefix := newPrefixFlag(cmd, `the keys to compare; "" is all`).required()
	cmd.Flags().StringVar(&c.toPrefix, "to-prefix", "", "on the other side, the keys lie under this prefix")
	cmd.Flags().BoolVar(&c.keysOnly, "keys-only", false, "leave the values out")
	conn, reader := app.connectionFlags(cmd), backupReaderFlags(app, cmd)
	c.from = placeFlags(cmd, "from", "the `PLACE` of the old side", conn, reader).pastFlags(cmd, "")
	c.to = placeFlags(cmd, "to", "the `PLACE` of the new side", conn, reader).pastFlags(cmd, "to-")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if c.prefix = prefix.text; !cmd.Flags().Changed("to-prefix") {
			c.toPrefix = c.prefix
		}
		if err := cmp.Or(c.from.check(cmd), c.to.check(cmd)); err != nil {
			return err
		}
		if c.from.name == c.to.name && !c.from.at.isSet() && !c.to.at.isSet() && c.prefix == c.toPrefix {
			return usageErrorf("that compares the keys with themselves: give --at, --from, --to or --to-prefix")
		}
		return c.run(cmd.Context())
	}
	return cmd
}

func (c *diffCommand) run(ctx context.Context) error {
	defer c.from.close()
	defer c.to.close()
	before, fromRevision, err := c.from.open(ctx, spanOf(c.prefix))
	if err != nil {
		return err
	}
	after, toRevision, err := c.to.open(ctx, spanOf(c.toPrefix))
	if err != nil {
		return err
	}
	if err := keyset.Join(keyset.Rename(before, []byte(c.prefix), []byte(c.toPrefix)), after, c.compare); err != nil {
		return err
	}
	if !c.app.json {
		fmt.Fprintf(c.app.stderr, "From %s to %s: %d added, %d removed, %d changed, %d the same.\n", c.from.describe(fromRevision), c.to.describe(toRevision),
			c.counts["added"], c.counts["removed"], c.counts["changed"], c.counts[""])
	}
	if delete(c.counts, ""); len(c.counts) > 0 {
		return exitError{code: exitUnhealthy}
	}
	return nil
}

func (c *diffCommand) compare(before, after *mvccpb.KeyValue) error {
	var record diffRecord
	key, was, is := cmp.Or(after, before).Key, before.GetValue(), after.GetValue()
	switch {
	case before == nil:
		record.Type = "added"
	case after == nil:
		record.Type = "removed"
	case !bytes.Equal(was, is):
		record.Type = "changed"
	}
	if c.counts[record.Type]++; record.Type == "" {
		return nil
	}
	record.Key, record.KeyBase64 = textOrBytes(key)
	if c.app.json && !c.keysOnly {
		if record.Masked = c.viewer.masks(key, was) || c.viewer.masks(key, is); !record.Masked && before != nil {
			record.FromValue, record.FromValueBase64 = textOrBytes(was)
		}
		if !record.Masked && after != nil {
			record.ToValue, record.ToValueBase64 = textOrBytes(is)
		}
	}
	return c.app.print(record, func(w io.Writer) {
		if fmt.Fprintln(w, c.app.paint(bold, record.Type+" "+escape(string(key)))); !c.keysOnly {
			c.viewer.showDiff(w, key, was, is)
		}
	})
}
