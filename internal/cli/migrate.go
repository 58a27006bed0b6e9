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
		Long: `To move to Quoin, stop etcd on every member, and start Quoin with the same flags.
It converts the data directory by itself, and keeps etcd's files.`,
		Example: "  quoin migrate back --data-dir=/var/lib/etcd --dry-run",
	}
	cmd.AddCommand(newMigrateBackCommand(app))
	return cmd
}

type migrateBackResult struct {
	DataDir string `json:"data_dir"`
	// AlreadyDone means that the directory was etcd's before.
	AlreadyDone  bool     `json:"already_done"`
	Revision     int64    `json:"revision,omitempty"`
	OtherMembers []string `json:"other_members"`
	DryRun       bool     `json:"dry_run"`
	SetAside     string   `json:"set_aside,omitempty"`
}

func newMigrateBackCommand(app *app) *cobra.Command {
	var dryRun bool
	cmd := app.withServerFlags(config.LoadStopped, &cobra.Command{
		Use:   "back [SERVER FLAGS] [flags]",
		Short: "Give a converted data directory back to etcd, unless that would lose writes",
		Long: `Put etcd's files back as they were before the move, and set Quoin's aside.

Stop Quoin on every member first. Run this on each with --dry-run, and then without:
a member knows only of the writes that reached it. It refuses if keys, auth, leases
or the membership have changed. The way back is then "etcdctl snapshot save".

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
	return migrateBackResult{
		DataDir: cfg.DataDir, AlreadyDone: r.AlreadyEtcds, Revision: r.Revision, OtherMembers: orEmpty(r.Others), DryRun: dryRun, SetAside: r.SetAside,
	}, err
}

func (r migrateBackResult) write(w io.Writer) {
	switch {
	case r.AlreadyDone:
		fmt.Fprintf(w, "%s is etcd's already.\n", escape(r.DataDir))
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
