package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/transfer/backup"
)

type deleteResult struct {
	History string   `json:"history"`
	Files   []string `json:"files"`
	Bytes   int64    `json:"bytes"`
	Deleted bool     `json:"deleted"`
}

func newBackupDeleteCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete DIRECTORY|URL --history ID",
		Short: "Delete the backups of a history that is no longer wanted",
		Long: `Delete all backups of one history, those saved by hand too. A cluster prunes only
its own history, so the ones that a restore or a fork has left behind stay until
this is run. Without --yes it only shows what would be deleted. The history that was
written to last, or that "quoin restore" would take, needs --force too.`,
		Example: "  quoin backup delete /var/backups/quoin --history 5f0c2a81d3b7e941\n  quoin backup delete s3://backups/prod --history 5f0c2a81d3b7e941 --yes",
		Args:    cobra.ExactArgs(1),
	}
	id := cmd.Flags().String("history", "", "the history's `ID`, from quoin backup list")
	yes := cmd.Flags().Bool("yes", false, "delete the files")
	force := cmd.Flags().Bool("force", false, "allow deleting the latest history")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !isLocation(args[0]) || *id == "" {
			return usageErrorf("delete needs a directory or a URL, and --history=ID from `quoin backup list`")
		}
		store, histories, err := (&backupReader{app: app}).openLocation(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		h, err := findHistory(histories, *id)
		if err != nil {
			return err
		}
		chosen, _ := store.Choose(cmd.Context(), histories, backup.Point{})
		latest := slices.MaxFunc(histories, func(a, b *backup.History) int { return a.Files.Last().Time.Compare(b.Files.Last().Time) })
		if (h == chosen || h == latest) && !*force {
			return fmt.Errorf("history %s is the latest one here, and may be a running cluster's only backup: if it is not wanted, add --force", formatID(h.ID))
		}
		files := histories.Unshared(h, h.Files)
		result := deleteResult{History: formatID(h.ID), Files: []string{}, Bytes: files.Size(), Deleted: *yes}
		for _, f := range files {
			result.Files = append(result.Files, f.Name)
		}
		outcome := "With --yes, %s (%s) would be deleted."
		if *yes {
			if err := store.Delete(cmd.Context(), files); err != nil {
				return err
			}
			outcome = "Deleted %s (%s)."
		}
		return app.printf(result, "%s, up to revision %d at %s.\n"+outcome+"\n",
			describeHistory(h), h.Last().Revision, formatMoment(h.Last().Time), plural(len(files), "file"), formatBytes(result.Bytes))
	}
	return cmd
}
