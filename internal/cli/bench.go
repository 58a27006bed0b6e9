package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/cli/bench"
	"github.com/quoinkv/quoin/internal/net/poll"
)

const maxBenchConnections = 1000

type benchCommand struct {
	app         *app
	conn        *connection
	options     bench.Options
	connections int
}

func newBenchCommand(app *app) *cobra.Command {
	b := &benchCommand{app: app}
	var list strings.Builder
	var names []cobra.Completion
	for _, w := range bench.Workloads() {
		names = append(names, cobra.CompletionWithDesc(w.Name, w.Summary))
		fmt.Fprintf(&list, "  %-11s %s\n  %11s (--ops=%d --clients=%d --keys=%d --value-bytes=%d)\n",
			w.Name, w.Summary, "", w.Ops, w.Clients, w.Keys, w.ValueBytes)
	}
	cmd := &cobra.Command{
		Use:   "bench WORKLOAD...",
		Short: "Measure a cluster, Quoin's or etcd's",
		Long: `Bench puts a cluster under full load, and prints rates and latencies.

It writes only under a new prefix of its own, and deletes its keys at the end.
Their history counts towards the quota until the next compaction.

Workloads:
` + list.String(),
		Example: `  quoin bench put get
  quoin bench kubernetes --endpoints=10.0.0.1:2379,10.0.0.2:2379,10.0.0.3:2379
  quoin bench put --clients=1 --ops=2000 --json`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp),
		RunE:              func(cmd *cobra.Command, names []string) error { return b.run(cmd.Context(), names) },
	}
	b.conn = app.connectionFlags(cmd)
	f := cmd.Flags()
	f.IntVar(&b.options.Ops, "ops", 0, "how many operations to measure")
	f.IntVar(&b.options.Clients, "clients", 0, "how many operations are in flight at once")
	f.IntVar(&b.options.Keys, "keys", 0, "how many keys to spread them over")
	f.IntVar(&b.options.ValueBytes, "value-bytes", 0, "size of each value")
	f.IntVar(&b.connections, "connections", 9, "how many connections to spread over the endpoints")
	f.StringVar(&b.options.Prefix, "prefix", bench.DefaultPrefix, "make the run's own prefix under this one")
	f.BoolVar(&b.options.MayCompact, "allow-compaction", false, "let a workload compact, which discards the history of ALL keys")
	return cmd
}

func (b *benchCommand) run(ctx context.Context, names []string) error {
	workloads, err := b.choose(names)
	if err != nil {
		return err
	}
	cfg, err := b.conn.config()
	if err != nil {
		return err
	}
	// The connections outlast an interrupt, because the keys must still be deleted.
	lasting, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	connected := context.AfterFunc(ctx, hangUp)
	b.options.Members = len(cfg.Endpoints)
	for i := range b.connections {
		client, err := b.conn.to(cfg.Endpoints[i%len(cfg.Endpoints)]).dial(lasting)
		if err != nil {
			return err
		}
		b.options.Conns = append(b.options.Conns, client.ActiveConnection())
	}
	connected()

	var results []bench.Result
	for _, w := range workloads {
		var result bench.Result
		if result, err = b.measure(ctx, w); err != nil {
			err = fmt.Errorf("%s: %w", w.Name, err)
			break
		}
		results = append(results, result)
	}
	if len(results) == 0 {
		return err
	}
	return errors.Join(err, printEach(b.app, results, func(w io.Writer) { printBenchResults(w, results) }))
}

// choose refuses all that it can before any load is sent.
func (b *benchCommand) choose(names []string) (workloads []bench.Workload, err error) {
	if b.connections < 1 || b.connections > maxBenchConnections {
		return nil, usageErrorf("--connections must be from 1 to %d", maxBenchConnections)
	}
	for _, name := range names {
		w, ok := bench.Find(name)
		if !ok {
			return nil, usageErrorf("there is no workload %q", name)
		}
		if _, err := w.Check(b.options); errors.Is(err, bench.ErrNeedsCompaction) {
			return nil, usageErrorf("%s: %w: give --allow-compaction if it may", name, err)
		} else if err != nil {
			return nil, usageErrorf("%s: %w", name, err)
		}
		workloads = append(workloads, w)
	}
	return workloads, nil
}

func (b *benchCommand) measure(ctx context.Context, w bench.Workload) (result bench.Result, err error) {
	run, err := bench.New(w, b.options)
	if err != nil {
		return result, err
	}
	defer func() {
		if left := run.Close(context.WithoutCancel(ctx)); left != nil {
			err = errors.Join(err, fmt.Errorf("keys may be left under %q: %w", run.Prefix(), left))
		}
	}()
	if err := run.Prepare(ctx); err != nil {
		return result, err
	}
	_, total := run.Progress()
	bar := b.app.progress(w.Name, total)
	defer bar.done()
	measuring, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		for poll.Pause(measuring, progressInterval) == nil {
			done, _ := run.Progress()
			bar.set(done)
		}
	}()
	return run.Measure(ctx)
}

func printBenchResults(w io.Writer, results []bench.Result) {
	fmt.Fprintf(w, "%-11s %9s %8s %9s %9s %9s %9s %9s\n", "WORKLOAD", "OPS", "CLIENTS", "OPS/S", "P50 MS", "P90 MS", "P99 MS", "MAX MS")
	for _, r := range results {
		fmt.Fprintf(w, "%-11s %9d %8d %9.1f %9.2f %9.2f %9.2f %9.2f\n",
			r.Workload, r.Ops, r.Clients, r.PerSecond, r.Latency.P50, r.Latency.P90, r.Latency.P99, r.Latency.Max)
	}
}
