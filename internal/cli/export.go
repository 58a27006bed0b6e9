package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/transfer/backup/target"
	"github.com/quoinkv/quoin/internal/transfer/keyset"
)

type exportResult struct {
	Path     string `json:"path"`
	Keys     int64  `json:"keys"`
	Revision int64  `json:"revision,omitempty"`
}

func newExportCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export [FILE]",
		Short: "Write the keys under a prefix as JSON lines",
		Long: `Write the keys under a prefix, all as of one revision, to FILE or standard output.
Each is one line of JSON with its exact bytes, Kubernetes Secrets included, and
is not encrypted. The exit code is 4 if there is no such key.

` + placeHelp,
		Example: `  quoin export --prefix /app/ app.jsonl
  quoin export --prefix /app/ --at -1h | grep feature-flags
  quoin export --prefix /app/ --from s3://backups/prod --at 2030-01-31T09:14:00Z app.jsonl`,
		Args: cobra.MaximumNArgs(1),
	}
	prefix := newPrefixFlag(cmd, `the keys to export; "" is all`).required()
	force := cmd.Flags().Bool("force", false, "replace FILE if it exists")
	from := placeFlags(cmd, "from", "read from this `PLACE`, not from the cluster", app.connectionFlags(cmd), backupReaderFlags(app, cmd)).pastFlags(cmd, "")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		result := exportResult{Path: "-"}
		if len(args) > 0 && args[0] != "-" {
			result.Path = args[0]
			if err := checkNewFile(result.Path, *force); err != nil {
				return err
			}
		}
		if err := from.check(cmd); err != nil {
			return err
		}
		defer from.close()
		return runExport(cmd.Context(), app, from, prefix.text, result)
	}
	return cmd
}

// checkNewFile refuses a path that a finished file must not be renamed to: a device, or without force any file.
func checkNewFile(path string, force bool) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", path)
	} else if err == nil && !force {
		return fmt.Errorf("%s exists: choose another name, or replace it with --force", path)
	}
	return nil
}

func runExport(ctx context.Context, a *app, from *place, prefix string, result exportResult) error {
	keys, revision, err := from.open(ctx, spanOf(prefix))
	if err != nil {
		return err
	}
	result.Revision = revision
	bar := new(progress)
	if _, onScreen := terminal(a.stdout); result.Path != "-" || !onScreen {
		bar = a.progress("Keys exported:", 0)
	}
	defer bar.done()
	write := func(out io.Writer) (err error) {
		result.Keys, err = keyset.Export(out, bar.counting(keyset.NotEmpty(keys, from.String(), []byte(prefix))), revision)
		return err
	}
	if result.Path == "-" {
		return write(a.stdout)
	}
	dir, err := target.Open(filepath.Dir(result.Path), a.getenv)
	if err == nil {
		err = dir.Put(ctx, filepath.Base(result.Path), write)
	}
	if bar.done(); err != nil {
		return err
	}
	return a.printf(result, "Exported %s to %s.\n", plural(result.Keys, "key"), escape(result.Path))
}
