package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/backup"
)

func newBackupCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup",
		Short: "Take, list, check and delete backups",
		Long: `Take, list, check and delete backups. A server started with --backup-url takes them by
itself, and "quoin restore" makes a cluster from them.`,
		Example: "  quoin backup save prod.backup\n  quoin backup verify /var/backups/quoin",
	}
	cmd.AddCommand(newBackupSaveCommand(app), newBackupListCommand(app), newBackupVerifyCommand(app), newBackupInspectCommand(app),
		newBackupDeleteCommand(app))
	return cmd
}

// beginning says how and when a history began.
func beginning(h *backup.History) string {
	how := "first backed up"
	if cause := h.Cause(); cause != command.History_UNKNOWN {
		how = strings.ToLower(cause.String())
	}
	return how + " " + formatMoment(h.Began())
}

func describeHistory(h *backup.History) string {
	text := fmt.Sprintf("History %s of cluster %s, %s", formatID(h.ID), formatID(h.Last().ClusterID), beginning(h))
	if h.Parent != nil {
		text += " from history " + formatID(h.Parent.ID)
	}
	if revision := h.Header.History.GetParent().GetRevision(); revision != 0 {
		text += fmt.Sprintf(" at revision %d", revision)
	}
	return text
}

func historyIDs(histories backup.Location) string {
	var ids []string
	for _, h := range histories {
		ids = append(ids, formatID(h.ID))
	}
	return strings.Join(ids, ", ")
}

func clustersOf(histories backup.Location) (ids []uint64) {
	for _, h := range histories {
		ids = append(ids, h.Last().ClusterID)
	}
	return slices.Compact(slices.Sorted(slices.Values(ids)))
}

func ofCluster(histories backup.Location, id uint64) backup.Location {
	return slices.DeleteFunc(slices.Clone(histories), func(h *backup.History) bool { return h.Last().ClusterID != id })
}

// findHistory returns the history that --history names.
func findHistory(histories backup.Location, text string) (*backup.History, error) {
	id, err := parseID("history", text)
	if err != nil {
		return nil, fmt.Errorf("%w, as `quoin backup list` shows", err)
	}
	if h := histories.Find(id); h != nil {
		return h, nil
	}
	return nil, fmt.Errorf("there is no history %s, only: %s", formatID(id), cmp.Or(historyIDs(histories), "none"))
}
