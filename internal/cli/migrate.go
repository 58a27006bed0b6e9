package cli

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/transfer/convert"
)

func newMigrateCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Move a member between etcd and Quoin",
		Long: `To move a running cluster, run "quoin migrate check". Then, one member at a time,
stop etcd and start Quoin with the same flags and --migrate=rolling. Any member can
go back until "quoin upgrade finalize".

Without that flag, all members stop and convert together.`,
		Example: "  quoin migrate check\n  quoin migrate status\n  quoin migrate back --data-dir=/var/lib/etcd --dry-run",
	}
	cmd.AddCommand(newMigrateCheckCommand(app), newMigratePrepareCommand(app), newMigrateStatusCommand(app), newMigrateBackCommand(app))
	return cmd
}

type migrateBackResult struct {
	DataDir string `json:"data_dir"`
	// AlreadyDone means that the directory was etcd's before.
	AlreadyDone bool `json:"already_done"`
	// EtcdVersion is set at level 0, where the member goes back alone.
	EtcdVersion  string   `json:"etcd_version,omitempty"`
	Revision     int64    `json:"revision,omitempty"`
	OtherMembers []string `json:"other_members"`
	DryRun       bool     `json:"dry_run"`
	SetAside     string   `json:"set_aside,omitempty"`
	LogLeft      string   `json:"log_left,omitempty"`
}

func newMigrateBackCommand(app *app) *cobra.Command {
	var dryRun bool
	cmd := app.withServerFlags(config.LoadStopped, &cobra.Command{
		Use:   "back [SERVER FLAGS] [flags]",
		Short: "Give a converted data directory back to etcd, unless that would lose writes",
		Long: `Give a stopped member's directory to etcd, and set Quoin's files aside.

In a rolling move, stop this member alone. etcd gets all that it has, and the others
run on. That works until "quoin upgrade finalize".

If all members converted together, stop them all. Run this on each with --dry-run,
and then without: a member knows only of the writes that reached it. etcd's files are
put back as they were, so it refuses if keys, auth, leases, quotas or the membership
have changed. The way back is then "etcdctl snapshot save".

Give it the flags, variables or --config-file that the member runs with: it needs
the data directory, any --wal-dir and key file, and the peer certificates.`,
		Example: `  quoin migrate back --data-dir=/var/lib/etcd --dry-run
  quoin migrate back --data-dir=/var/lib/etcd
  quoin migrate back --config-file=/etc/etcd/etcd.yaml --json`,
	}, func(cmd *cobra.Command, loaded *config.Loaded) error {
		result, err := runMigrateBack(cmd.Context(), loaded.Config, dryRun)
		if err != nil {
			return err
		}
		return app.print(result, result.write)
	})
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "check that nothing would be lost, and change nothing")
	return cmd
}

func runMigrateBack(ctx context.Context, cfg config.Config, dryRun bool) (migrateBackResult, error) {
	files, err := storageOptions(cfg)
	if err != nil {
		return migrateBackResult{}, err
	}
	dialer, _, err := peerDialer(cfg)
	if err != nil {
		return migrateBackResult{}, err
	}
	r, err := convert.Back(ctx, convert.BackOptions{Storage: files, Dialer: dialer, DryRun: dryRun})
	result := migrateBackResult{
		DataDir: cfg.DataDir, AlreadyDone: r.AlreadyEtcds, Revision: r.Revision, OtherMembers: orEmpty(r.Others), DryRun: dryRun, SetAside: r.SetAside, LogLeft: r.LogLeft,
	}
	if r.Series != 0 {
		result.EtcdVersion = r.Series.String()
	}
	return result, err
}

func (r migrateBackResult) write(w io.Writer) {
	switch {
	case r.AlreadyDone:
		fmt.Fprintf(w, "%s is etcd's already.\n", escape(r.DataDir))
	case r.EtcdVersion != "" && r.DryRun:
		fmt.Fprintf(w, "Would give %s to etcd %s, with all that this member has. Nothing was changed.\n", escape(r.DataDir), r.EtcdVersion)
	case r.EtcdVersion != "":
		fmt.Fprintf(w, "%s is etcd's again. Start etcd %s on it, without --migrate.\nQuoin's files are in %s. They must never be put back, so delete them once etcd runs.\n",
			escape(r.DataDir), r.EtcdVersion, escape(strings.TrimSuffix(r.SetAside+" and "+r.LogLeft, " and ")))
	case r.DryRun:
		fmt.Fprintf(w, "Would give %s back to etcd: this member knows of no write after revision %d. Nothing was changed.\n", escape(r.DataDir), r.Revision)
	default:
		fmt.Fprintf(w, "%s is etcd's again, at revision %d. Quoin's files are kept in %s.\n", escape(r.DataDir), r.Revision, escape(r.SetAside))
	}
	if len(r.OtherMembers) > 0 {
		fmt.Fprintf(w, "Do the same on %s. Start etcd only if none of them refuses: they may have writes that this member missed.\n",
			escape(strings.Join(r.OtherMembers, ", ")))
		if r.SetAside != "" {
			fmt.Fprintf(w, "If one does, undo this with: mv %s/quoin %s/\n", escape(r.SetAside), escape(r.DataDir))
		}
	}
}
