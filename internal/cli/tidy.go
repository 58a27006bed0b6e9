package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/transfer/restore"
)

type tidyResult struct {
	Paths  []string `json:"paths"`
	DryRun bool     `json:"dry_run"`
}

func newTidyCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tidy DATA-DIRECTORY",
		Short: "Delete the old data that restores have set aside",
		Long: `Delete each replaced-TIME-N in a member's data directory. The member may be
running. They may hold the only copy of writes that a restore has undone, so it
lists them and asks. It is for containers, which have no rm.`,
		Example: "  quoin tidy /var/lib/quoin --dry-run\n  kubectl exec quoin-0 -- quoin tidy /var/lib/quoin --yes",
		Args:    cobra.ExactArgs(1),
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "say what would be deleted, and delete nothing")
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		paths, err := replacedData(args[0])
		if err != nil {
			return err
		}
		verb := "Would delete"
		if len(paths) > 0 && !*dryRun {
			if err := app.confirm(*yes, strings.Join(paths, "\n")+"\nDelete this old data for good?"); err != nil {
				return err
			}
			for _, path := range paths {
				if err := os.RemoveAll(path); err != nil {
					return err
				}
			}
			verb = "Deleted"
		}
		return app.print(tidyResult{orEmpty(paths), *dryRun}, func(w io.Writer) {
			if len(paths) == 0 {
				fmt.Fprintf(w, "%s has no %sTIME-N.\n", escape(args[0]), restore.ReplacedPrefix)
			}
			for _, path := range paths {
				fmt.Fprintln(w, verb, escape(path))
			}
		})
	}
	return cmd
}

// replacedData fails unless other data has taken its place, which after an interrupted restore it has not.
func replacedData(dir string) (paths []string, _ error) {
	if has, err := datadir.Exists(datadir.Options{Dir: dir}); !has {
		return nil, cmp.Or(err, fmt.Errorf("%s has no member's data, so nothing in it was deleted", dir))
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if matches, _ := filepath.Match(restore.ReplacedPrefix+"????????T??????Z-*", entry.Name()); matches && entry.IsDir() {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, err
}
