package cli

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"go.etcd.io/etcd/api/v3/mvccpb"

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

// checkNewFile refuses a path that a finished file must not be renamed to.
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
		result.Keys, err = writeExport(out, mustHaveKeys(keys, from, prefix), revision, bar)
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

func writeExport(to io.Writer, keys keyset.Keys, revision int64, bar *progress) (int64, error) {
	var line bytes.Buffer
	var lines int64
	out, encoder := bufio.NewWriter(to), json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	count, err := keyset.Export(keys, revision, func(l keyset.Line) error {
		line.Reset()
		bar.set(lines)
		if lines++; encoder.Encode(l) != nil {
			return fmt.Errorf("line %d cannot be encoded", lines)
		}
		_, err := fmt.Fprintln(out, escapeJSON(strings.TrimSuffix(line.String(), "\n")))
		return err
	})
	if err != nil {
		return count, err
	}
	return count, out.Flush()
}

// mustHaveKeys fails where a source is empty, which is more likely a mistyped prefix than a wish.
func mustHaveKeys(keys keyset.Keys, from *place, prefix string) keyset.Keys {
	return func(yield func(*mvccpb.KeyValue, error) bool) {
		found := false
		for kv, err := range keys {
			if found = true; !yield(kv, err) {
				return
			}
		}
		if !found {
			yield(nil, exitError{exitNotFound, fmt.Errorf("%s has no key that begins with %q", from, prefix)})
		}
	}
}
