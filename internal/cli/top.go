package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/inspect/traffic"
)

const (
	clearScreen = "\x1b[H\x1b[2J"
	// measureAllowance is time for a member to add up many millions of keys.
	measureAllowance = 30 * time.Second
)

type topOptions struct {
	depth, limit uint32
	interval     time.Duration
	rounds       int
	order        string
}

func newTopCommand(app *app) *cobra.Command {
	var opts topOptions
	cmd := &cobra.Command{
		Use:   "top [PREFIX]",
		Short: "Show size and traffic by key prefix and by client",
		Long: `Show stored size and traffic over all members, refreshed every interval, and the
use of the quotas. SIZE is the current keys and values. HISTORY is the old values
and deleted keys, which fill the store too until they are compacted.

A request counts under the first key that it names, and an event under its own
key, once for each watch that gets it. A client is a user, or an address if
it has not logged in. With auth on, this needs root.`,
		Example: `  quoin top
  quoin top /registry/ --depth 1 --sort size
  quoin top --count 1 --interval 10s --json`,
		Args: cobra.MaximumNArgs(1),
	}
	f := cmd.Flags()
	f.Uint32Var(&opts.depth, "depth", 2, "group keys by this many slash-separated parts after PREFIX")
	f.Uint32Var(&opts.limit, "limit", 15, "rows in each table")
	f.DurationVar(&opts.interval, "interval", 2*time.Second, "length of each sample")
	f.IntVarP(&opts.rounds, "count", "n", 0, "stop after this many samples (default: never on a terminal, else 1)")
	f.StringVar(&opts.order, "sort", "activity", "order prefixes by activity (requests and events) or by size, history included")
	_ = cmd.RegisterFlagCompletionFunc("sort", cobra.FixedCompletions([]string{"activity", "size"}, cobra.ShellCompDirectiveNoFileComp))
	conn := app.connectionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case opts.order != "activity" && opts.order != "size":
			return usageErrorf("--sort is activity or size, not %q", opts.order)
		case opts.interval < time.Millisecond || opts.interval > time.Minute:
			return usageErrorf("--interval is from 1ms to 1m, not %v", opts.interval)
		case opts.limit < 1 || opts.limit > traffic.KeptRows:
			return usageErrorf("--limit is from 1 to %d, not %d", traffic.KeptRows, opts.limit)
		}
		return runTop(cmd.Context(), app, conn, strings.Join(args, ""), opts)
	}
	return cmd
}

func runTop(ctx context.Context, a *app, conn *connection, prefix string, opts topOptions) error {
	client, err := conn.dial(ctx)
	if err != nil {
		return err
	}
	_, live := terminal(a.stdout)
	if opts.rounds == 0 && !live {
		opts.rounds = 1
	}
	request := &inspectpb.TopRequest{Prefix: []byte(prefix), Depth: opts.depth, Limit: opts.limit, IntervalMs: uint32(opts.interval.Milliseconds())}
	for round := 0; round < opts.rounds || opts.rounds == 0; round++ {
		waiting, cancel := context.WithTimeout(ctx, opts.interval+conn.commandTimeout+measureAllowance)
		top, err := inspectpb.NewInspectClient(client.ActiveConnection()).Top(waiting, request)
		cancel()
		if ctx.Err() != nil {
			return nil // an interrupt is how it is meant to end
		} else if err != nil {
			return err
		}
		result := newTopResult(top, opts)
		if err := a.print(result, func(w io.Writer) {
			if live && opts.rounds != 1 {
				fmt.Fprint(w, clearScreen)
			}
			showTop(a, w, result)
			showFullestQuotas(a, w, top.Quotas, int(opts.limit))
		}); err != nil {
			return err
		}
	}
	return nil
}

type topResult struct {
	Seconds  float64       `json:"seconds"`
	Total    topFigures    `json:"total"`
	Prefixes []topPrefix   `json:"prefixes"`
	Clients  []topClient   `json:"clients"`
	Missing  []string      `json:"missing"`
	Quotas   []quotaResult `json:"quotas"`
}

type topTraffic struct {
	Reads        uint64 `json:"reads"`
	Writes       uint64 `json:"writes"`
	Events       uint64 `json:"events"`
	TrafficBytes uint64 `json:"traffic_bytes"`
}

type topFigures struct {
	Keys             uint64 `json:"keys"`
	SizeBytes        uint64 `json:"size_bytes"`
	HistoryBytes     uint64 `json:"history_bytes"`
	HistoryRevisions uint64 `json:"history_revisions"`
	topTraffic
}

type topPrefix struct {
	Prefix       *string `json:"prefix,omitempty"`
	PrefixBase64 []byte  `json:"prefix_base64,omitempty"`
	topFigures

	raw string
}

type topClient struct {
	Name string `json:"name"`
	topTraffic
}

func figuresOf(r *traffic.Row) topFigures {
	return topFigures{r.GetKeys(), r.GetSizeBytes(), r.GetHistoryBytes(), r.GetHistoryRevisions(), topTraffic{r.GetReads(), r.GetWrites(), r.GetEvents(), r.GetTrafficBytes()}}
}

func newTopResult(top *inspectpb.TopResponse, opts topOptions) topResult {
	if opts.order == "size" {
		slices.SortStableFunc(top.Prefixes, traffic.BySize)
	}
	p := topResult{top.Seconds, figuresOf(top.Total), []topPrefix{}, []topClient{}, orEmpty(top.Missing), quotaResults(top.Quotas)}
	for _, r := range top.Prefixes[:min(len(top.Prefixes), int(opts.limit))] {
		text, other := textOrBytes(r.Name)
		p.Prefixes = append(p.Prefixes, topPrefix{text, other, figuresOf(r), string(r.Name)})
	}
	for _, r := range top.Clients {
		p.Clients = append(p.Clients, topClient{string(r.Name), figuresOf(r).topTraffic})
	}
	return p
}

func showTop(a *app, w io.Writer, p topResult) {
	row := func(t *table, r topTraffic, first ...string) {
		rate := func(n uint64) string { return fmt.Sprintf("%.1f", float64(n)/p.Seconds) }
		t.row(append(first, rate(r.Reads), rate(r.Writes), rate(r.Events), formatBytes(int64(float64(r.TrafficBytes)/p.Seconds))+"/s")...)
	}
	prefixes := a.table(w, "PREFIX", "KEYS", "SIZE", "HISTORY", "OLD REVISIONS", "READS/S", "WRITES/S", "EVENTS/S", "TRAFFIC")
	prefixRow := func(name string, r topFigures) {
		row(prefixes, r.topTraffic, name, fmt.Sprint(r.Keys), formatBytes(int64(r.SizeBytes)), formatBytes(int64(r.HistoryBytes)), fmt.Sprint(r.HistoryRevisions))
	}
	for _, r := range p.Prefixes {
		prefixRow(cmp.Or(escape(r.raw), a.paint(dim, "(no slash)")), r.topFigures)
	}
	prefixRow(a.paint(bold, "total"), p.Total)
	prefixes.flush()
	fmt.Fprintln(w)

	if len(p.Clients) == 0 {
		fmt.Fprintf(w, "No traffic in %gs.\n", p.Seconds)
	} else {
		clients := a.table(w, "CLIENT", "READS/S", "WRITES/S", "EVENTS/S", "TRAFFIC")
		for _, r := range p.Clients {
			row(clients, r.topTraffic, escape(r.Name))
		}
		clients.flush()
	}
	if len(p.Missing) > 0 {
		fmt.Fprintln(w, a.paint(warn, "Not counted, because they did not answer: "+escape(strings.Join(p.Missing, ", "))))
	}
}

func showFullestQuotas(a *app, w io.Writer, quotas []*inspectpb.PrefixQuota, limit int) {
	if len(quotas) == 0 {
		return
	}
	slices.SortStableFunc(quotas, func(a, b *inspectpb.PrefixQuota) int {
		return cmp.Compare(b.Fullest().Percent(), a.Fullest().Percent())
	})
	fmt.Fprintln(w)
	showQuotas(a, w, quotas[:min(len(quotas), limit)]...)
	if len(quotas) > limit {
		fmt.Fprintf(w, "and %d more, which `quoin quota list` shows\n", len(quotas)-limit)
	}
}
