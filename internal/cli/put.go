package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/internal/config"
)

type putOptions struct {
	ttl        time.Duration
	lease      clientv3.LeaseID
	ifRevision int64 // negative for no condition
}

type putResult struct {
	Revision int64  `json:"revision"`
	Lease    string `json:"lease,omitempty"`
}

func newPutCommand(app *app) *cobra.Command {
	var opts putOptions
	cmd := &cobra.Command{
		Use:   "put KEY [VALUE]",
		Short: "Set a key",
		Long:  "Set a key to VALUE, or to the exact bytes of standard input.",
		Example: `  quoin put /app/colour green
  quoin put /app/config < config.json
  quoin put /locks/nightly host-1 --ttl 10m --if-revision 0
  quoin put /app/offset -- -5`,
		Args: cobra.RangeArgs(1, 2),
	}
	f := cmd.Flags()
	f.DurationVar(&opts.ttl, "ttl", 0, "delete the key after this long")
	lease := f.String("lease", "", "attach the key to the lease with this hex `ID`")
	f.Int64Var(&opts.ifRevision, "if-revision", 0, "write only if the key last changed at this revision; 0 means only if it is absent")
	cmd.MarkFlagsMutuallyExclusive("ttl", "lease")
	conn := app.connectionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if _, _, err := keySpan(args[:1], false); err != nil {
			return err
		}
		if opts.ttl < 0 || opts.ifRevision < 0 {
			return usageErrorf("--ttl and --if-revision cannot be negative")
		}
		if !f.Changed("if-revision") {
			opts.ifRevision = -1
		}
		if *lease != "" {
			id, err := parseID("lease", *lease)
			if err != nil {
				return err
			}
			opts.lease = clientv3.LeaseID(id)
		}
		value, err := readValue(app, args[1:])
		if err != nil {
			return err
		}
		return runPut(cmd.Context(), app, conn, args[0], value, opts)
	}
	return cmd
}

func readValue(a *app, args []string) (string, error) {
	if len(args) > 0 {
		return args[0], nil
	}
	if _, interactive := terminal(a.stdin); interactive {
		return "", usageErrorf("give the value as an argument, or on standard input")
	}
	value, err := io.ReadAll(io.LimitReader(a.stdin, config.MaxRequestLimit+1))
	switch {
	case err != nil:
		return "", fmt.Errorf("read the value: %w", err)
	case len(value) > config.MaxRequestLimit:
		return "", fmt.Errorf("the value is larger than %s, which no member takes", formatBytes(config.MaxRequestLimit))
	case len(value) == 0:
		// More likely a forgotten argument, or a failed command before the pipe, than a wish to wipe the key.
		return "", usageErrorf(`standard input is empty: give "" as VALUE to store an empty value`)
	}
	return string(value), nil
}

func runPut(ctx context.Context, a *app, conn *connection, key, value string, opts putOptions) error {
	if conn.maxSend == 0 {
		conn.maxSend = 2 * config.MaxRequestLimit // the member knows its own limit
	}
	client, err := conn.dial(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := conn.timeout(ctx)
	defer cancel()
	if opts.ttl > 0 {
		granted, err := client.Grant(ctx, int64((opts.ttl+time.Second-1)/time.Second))
		if err != nil {
			return err
		}
		opts.lease = granted.ID
	}
	var conditions []clientv3.Cmp
	if opts.ifRevision >= 0 {
		conditions = append(conditions, clientv3.Compare(clientv3.ModRevision(key), "=", opts.ifRevision))
	}
	reply, err := client.Txn(ctx).If(conditions...).Then(clientv3.OpPut(key, value, clientv3.WithLease(opts.lease))).Commit()
	if err == nil && !reply.Succeeded && opts.ttl > 0 {
		// A loop that waits for a lock would leave a lease at each try. One that is missed here still expires.
		_, _ = client.Revoke(ctx, opts.lease)
	}
	switch {
	case err != nil:
		return err
	case !reply.Succeeded && opts.ifRevision == 0:
		return fmt.Errorf("nothing was written: %q exists", key)
	case !reply.Succeeded:
		return fmt.Errorf("nothing was written: %q did not last change at revision %d", key, opts.ifRevision)
	}
	return a.printf(putResult{reply.Header.Revision, optionalID(uint64(opts.lease))}, "OK, revision %d\n", reply.Header.Revision)
}
