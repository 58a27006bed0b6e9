package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/transfer/convert"
)

type migratePrepareResult struct {
	Member   string `json:"member"`
	Path     string `json:"path"`
	Revision int64  `json:"revision"`
	Keys     int64  `json:"keys"`
}

func newMigratePrepareCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prepare --data-dir=DIRECTORY",
		Short: "Build most of a member's state while etcd still runs",
		Long: `Take a snapshot from the etcd member on this machine, and build Quoin's state from
it beside etcd's files. A start with --migrate=rolling then needs only etcd's log
since, so the member is away for less long. If the log no longer goes back that far,
or etcd has restarted, or the members have changed, that start converts everything.

Give it that member's endpoint alone. It needs the root role.`,
		Example: "  quoin migrate prepare --data-dir=/var/lib/etcd --endpoints=127.0.0.1:2379",
		Args:    cobra.NoArgs,
	}
	conn, local := app.connectionFlags(cmd), addLocalFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if local.dataDir == "" {
			return usageErrorf("give the --data-dir of the etcd member on this machine")
		}
		cfg, err := local.config()
		if err != nil {
			return err
		}
		r, err := runMigratePrepare(cmd.Context(), conn, cfg)
		if err != nil {
			return err
		}
		return app.printf(r, "Prepared %s at revision %d in %s.\nNow stop etcd on this member, and start Quoin with --migrate=rolling.\n", plural(r.Keys, "key"), r.Revision, escape(r.Path))
	}
	return cmd
}

func runMigratePrepare(ctx context.Context, conn *connection, cfg config.Config) (r migratePrepareResult, err error) {
	client, err := conn.dial(ctx)
	if err != nil {
		return r, err
	}
	if len(client.Endpoints()) != 1 {
		return r, usageErrorf("--endpoints must name only the member whose data directory that is")
	}
	reply, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
	if err != nil {
		return r, err
	}
	// A start that uses the prepared state takes no time to compare it.
	members, err := askEachMember(ctx, conn)
	if err != nil {
		return r, err
	}
	for _, check := range (&migrateChecker{conn: conn, all: members, cfg: cfg}).run(ctx).Checks {
		if check.Result == checkFailed {
			return r, fmt.Errorf("the move would not be safe, so nothing was prepared: %s", check.Detail)
		}
	}
	files, err := storageOptions(cfg)
	if err != nil {
		return r, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	prepared, err := convert.Prepare(ctx, convert.PrepareOptions{
		Storage: files, IndexLimit: member.IndexLimit(cfg.MemoryBudget), ClusterID: reply.Header.GetClusterId(), MemberID: reply.Header.GetMemberId(),
		Snapshot: func() (io.ReadCloser, error) {
			snapshot, err := client.SnapshotWithVersion(ctx)
			if err != nil {
				return nil, err
			}
			return snapshot.Snapshot, nil
		},
	})
	return migratePrepareResult{formatID(reply.Header.GetMemberId()), prepared.Path, prepared.Revision, prepared.Keys}, err
}
