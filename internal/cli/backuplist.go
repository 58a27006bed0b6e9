package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/transfer/backup"
)

// backupListing is one whole backup, and how far the shipped changes lead on from it.
type backupListing struct {
	Name          string    `json:"name"`
	Kind          string    `json:"kind"`
	ClusterID     string    `json:"cluster_id"`
	Time          time.Time `json:"time"`
	Revision      int64     `json:"revision"`
	Bytes         int64     `json:"bytes"`
	UntilTime     time.Time `json:"until_time"`
	UntilRevision int64     `json:"until_revision"`
	Gap           string    `json:"gap,omitempty"`
	History       string    `json:"history"`
	// Began is how the history began: founded, restored, forced, converted, forked or unknown.
	Began         string `json:"history_began"`
	ParentHistory string `json:"parent_history,omitempty"`
}

func listHistory(h *backup.History) []backupListing {
	var listings []backupListing
	for _, reach := range h.Reaches() {
		f, end := reach.From, reach.Until
		l := backupListing{
			Name: f.Name, Kind: backup.KindName(f.Kind), ClusterID: formatID(f.ClusterID), Time: f.Time, Revision: f.Revision,
			Bytes: f.Size, UntilTime: end.Time, UntilRevision: end.Revision, History: formatID(h.ID), Began: strings.ToLower(h.Cause().String()),
			Gap: reach.Gap,
		}
		if h.Parent != nil {
			l.ParentHistory = formatID(h.Parent.ID)
		}
		listings = append(listings, l)
	}
	return listings
}

func newBackupListCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:     "list DIRECTORY|URL",
		Short:   "List the histories in a location, their backups, and how far the shipped changes go",
		Example: "  quoin backup list /var/backups/quoin\n  quoin backup list s3://backups/prod --json",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !isLocation(args[0]) {
				return fmt.Errorf("%s is neither a directory nor a URL", args[0])
			}
			store, histories, err := (&backupReader{app: app}).openLocation(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			var listings []backupListing
			for _, h := range histories {
				listings = append(listings, listHistory(h)...)
			}
			slices.SortStableFunc(listings, func(a, b backupListing) int { return cmp.Compare(a.Name, b.Name) })
			return printEach(app, listings, func(w io.Writer) {
				if len(histories) == 0 {
					fmt.Fprintln(w, "There are no backups.")
					return
				}
				for _, h := range histories {
					fmt.Fprintln(w, app.paint(bold, describeHistory(h)))
					showBackups(app, w, listHistory(h))
					fmt.Fprintln(w)
				}
				if len(histories) == 1 {
					return
				}
				if h, err := store.Choose(cmd.Context(), histories, backup.Point{}); err == nil {
					fmt.Fprintf(w, "`quoin restore` takes history %s, which has replaced the others.\n", formatID(h.ID))
				} else {
					fmt.Fprintln(w, "No history replaces all the others, so `quoin restore` needs --history=ID.")
				}
			})
		},
	}
}

func showBackups(a *app, w io.Writer, listings []backupListing) {
	t := a.table(w, "TAKEN", "KIND", "REVISION", "SIZE", "CHANGES UP TO")
	defer t.flush()
	if len(listings) == 0 {
		t.row("-", "-", "-", "-", a.paint(bad, "there are only changes, and no full backup for them to follow"))
	}
	for _, l := range listings {
		until := "-"
		if !l.UntilTime.Equal(l.Time) {
			until = fmt.Sprintf("revision %d, %s", l.UntilRevision, formatMoment(l.UntilTime))
		}
		if l.Gap != "" {
			until += a.paint(bad, " (then a gap)")
		}
		t.row(formatMoment(l.Time), l.Kind, fmt.Sprint(l.Revision), formatBytes(l.Bytes), until)
	}
}
