package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

func newQuotaCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "quota",
		Short: "Limit what the keys under a prefix may hold",
		Long: `A quota keeps one team from filling the cluster. A write that would pass it is
refused whole. Deletes always work, and other prefixes are not affected.

Bytes count the keys and values of every revision that has not been compacted.
Keys count the live ones.`,
		Example: "  quoin quota set /team-a/ --bytes 1GiB --keys 100000\n  quoin quota list\n  quoin quota remove /team-a/",
	}
	cmd.AddCommand(newQuotaSetCommand(app), newQuotaListCommand(app), newQuotaRemoveCommand(app))
	return cmd
}

func newQuotaSetCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set PREFIX",
		Short: "Make or change a quota",
		Long: `Set the limits on a prefix. A limit that is not given stays as it is. One below
the present use takes effect at once, and deletes nothing. With auth on, this
needs root.`,
		Example: `  quoin quota set /team-a/ --bytes 1GiB --keys 100000
  quoin quota set /team-a/ --bytes 100MiB --dry-run
  quoin quota set /team-a/ --keys none`,
		Args: cobra.ExactArgs(1),
	}
	request := new(quoinpb.SetQuotaRequest)
	f := cmd.Flags()
	f.Func("bytes", "the most `SIZE` of keys and values, history included, or none", limitFlag(&request.LimitBytes, config.ParseSize))
	f.Func("keys", "the most live keys, a number `N`, or none", limitFlag(&request.LimitKeys, config.ParseNumber))
	f.BoolVar(&request.DryRun, "dry-run", false, "show the quota and the prefix's use, and change nothing")
	conn := app.connectionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if request.LimitBytes == nil && request.LimitKeys == nil {
			return usageErrorf("give --bytes, --keys or both")
		}
		request.Prefix = []byte(args[0])
		reply, err := quoinpb.NewQuotaClient(conn).Set(cmd.Context(), request)
		if err != nil {
			return quotaFailure(err)
		}
		return printQuotaChange(app, args[0], reply, request.DryRun)
	}
	return cmd
}

// limitFlag refuses 0, which some take for no limit and others for no writes.
func limitFlag(limit **int64, parse func(string) (int64, error)) func(string) error {
	return func(text string) error {
		if text = strings.TrimSpace(text); strings.EqualFold(text, "none") {
			*limit = new(int64)
			return nil
		}
		n, err := parse(text)
		if err == nil && n < 1 {
			return errors.New("a limit is at least 1; for no limit, write none")
		}
		*limit = &n
		return err
	}
}

func newQuotaRemoveCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "remove PREFIX",
		Short:   "Remove the quota on exactly that prefix, and keep its keys",
		Example: "  quoin quota remove /team-a/\n  quoin quota remove /team-a/ --dry-run",
		Args:    cobra.ExactArgs(1),
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "show the quota, and change nothing")
	conn := app.connectionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		reply, err := quoinpb.NewQuotaClient(conn).Remove(cmd.Context(), &quoinpb.RemoveQuotaRequest{Prefix: []byte(args[0]), DryRun: *dryRun})
		if err != nil {
			return quotaFailure(err)
		}
		return printQuotaChange(app, args[0], reply, *dryRun)
	}
	return cmd
}

func newQuotaListCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "Show the quotas and their use",
		Long: `Show the quotas and their use. With auth on, a user sees those over keys that it
may write, and those whose keys it may all read.`,
		Example: "  quoin quota list\n  quoin quota list --json",
		Args:    cobra.NoArgs,
	}
	conn := app.connectionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		reply, err := quoinpb.NewQuotaClient(conn).List(cmd.Context(), &quoinpb.ListQuotasRequest{})
		if err != nil {
			return quotaFailure(err)
		}
		return app.print(quotaListResult{quotaResults(reply.Quotas)}, func(w io.Writer) {
			if len(reply.Quotas) == 0 {
				fmt.Fprintln(w, "No quotas.")
			} else {
				showQuotas(app, w, reply.Quotas...)
			}
		})
	}
	return cmd
}

func quotaFailure(err error) error {
	if status.Code(err) == codes.Unimplemented {
		return errors.New("the endpoint has no quotas by prefix: it runs etcd or an older Quoin, and every member must run this version")
	}
	return err
}

type quotaListResult struct {
	Quotas []quotaResult `json:"quotas"`
}

// quotaChangeResult is the result of "quoin quota set" and "remove".
type quotaChangeResult struct {
	// Changed is whether the limits differ, or after --dry-run would.
	Changed bool         `json:"changed"`
	DryRun  bool         `json:"dry_run"`
	Before  *quotaResult `json:"before,omitempty"`
	After   *quotaResult `json:"after,omitempty"`
}

type quotaResult struct {
	Prefix         *string `json:"prefix,omitempty"`
	PrefixBase64   []byte  `json:"prefix_base64,omitempty"`
	UsedBytes      int64   `json:"used_bytes"`
	LimitBytes     int64   `json:"limit_bytes,omitempty"`
	UsedKeys       int64   `json:"used_keys"`
	LimitKeys      int64   `json:"limit_keys,omitempty"`
	UsedRevisions  int64   `json:"used_revisions"`
	LimitRevisions int64   `json:"limit_revisions,omitempty"`
}

func newQuotaResult(q *inspectpb.PrefixQuota) *quotaResult {
	if q == nil {
		return nil
	}
	text, other := textOrBytes(q.Prefix)
	return &quotaResult{text, other, q.UsedBytes, q.LimitBytes, q.UsedKeys, q.LimitKeys, q.UsedRevisions, q.LimitRevisions}
}

func quotaResults(quotas []*inspectpb.PrefixQuota) []quotaResult {
	results := make([]quotaResult, len(quotas))
	for i, q := range quotas {
		results[i] = *newQuotaResult(q)
	}
	return results
}

func printQuotaChange(app *app, prefix string, reply *quoinpb.ChangeQuotaResponse, dryRun bool) error {
	before, after := reply.Before, reply.After
	changed := before.GetLimitBytes() != after.GetLimitBytes() || before.GetLimitKeys() != after.GetLimitKeys()
	return app.print(quotaChangeResult{changed, dryRun, newQuotaResult(before), newQuotaResult(after)}, func(w io.Writer) {
		did := func(done, would string) string {
			if dryRun {
				return "Would " + would
			}
			return done
		}
		switch {
		case before == nil && after == nil:
			fmt.Fprintf(w, "There is no quota on %q. `quoin quota list` shows those that exist.\n", prefix)
		case after == nil:
			fmt.Fprintf(w, "%s the quota on %q, of %s.\n", did("Removed", "remove"), prefix, describeLimits(before))
		case !changed:
			fmt.Fprintf(w, "The quota on %q is %s already.\n", prefix, describeLimits(after))
		case before == nil:
			fmt.Fprintf(w, "%s the quota on %q to %s.\n", did("Set", "set"), prefix, describeLimits(after))
		default:
			fmt.Fprintf(w, "%s the quota on %q from %s to %s.\n", did("Changed", "change"), prefix, describeLimits(before), describeLimits(after))
		}
		if after == nil {
			return
		}
		fmt.Fprintln(w)
		showQuotas(app, w, after)
		if r := after.Fullest(); r.Used > r.Limit {
			fmt.Fprintln(w, app.paint(warn, fmt.Sprintf("\nThe prefix is past its limit on %s, so it can add none until it has made room.", r.Name)))
		}
		if after.LimitBytes == 0 {
			fmt.Fprintln(w, app.paint(warn, "\nWithout --bytes, large values and rewrites under it can still fill the store."))
		}
	})
}

func describeLimits(q *inspectpb.PrefixQuota) string {
	var limits []string
	if q.LimitBytes != 0 {
		limits = append(limits, formatBytes(q.LimitBytes))
	}
	if q.LimitKeys != 0 {
		limits = append(limits, plural(q.LimitKeys, "key"))
	}
	return strings.Join(limits, " and ")
}

func showQuotas(app *app, w io.Writer, quotas ...*inspectpb.PrefixQuota) {
	count := func(n int64) string { return fmt.Sprint(n) }
	of := func(used, limit int64, format func(int64) string) string {
		if limit == 0 {
			return format(used)
		}
		return format(used) + " of " + format(limit)
	}
	t := app.table(w, "QUOTA", "USED", "BYTES", "KEYS", "REVISIONS")
	for _, q := range quotas {
		t.row(escape(string(q.Prefix)), fmt.Sprintf("%d%%", int64(q.Fullest().Percent())),
			of(q.UsedBytes, q.LimitBytes, formatBytes), of(q.UsedKeys, q.LimitKeys, count), of(q.UsedRevisions, q.LimitRevisions, count))
	}
	t.flush()
}
