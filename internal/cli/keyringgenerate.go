package cli

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

type generateResult struct {
	Path        string `json:"path"`
	Fingerprint string `json:"fingerprint"`
}

func newKeyringGenerateCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "generate FILE",
		Short: "Write a new key-encryption key to a new file",
		Long: `Give a copy of the file to every member, as --encryption-key-file, and keep one
somewhere else: without it, neither the data nor its backups can be read.

To change the key, name the present file with --keep. The new file then holds the
new key and, after it, the old ones. Restart the members with it, one by one.`,
		Example: "  quoin keyring generate /etc/quoin/key\n  quoin keyring generate /etc/quoin/key.new --keep=/etc/quoin/key",
		Args:    cobra.ExactArgs(1),
	}
	keep := cmd.Flags().String("keep", "", "a key `file` whose keys follow the new one")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		fingerprint, err := generateKeyFile(args[0], *keep)
		if err != nil {
			return err
		}
		return app.printf(generateResult{args[0], fingerprint.String()},
			"Wrote key %v to %s. Keep a copy: without it, the data cannot be read.\n", fingerprint, escape(args[0]))
	}
	return cmd
}

func generateKeyFile(path, keep string) (keyring.Fingerprint, error) {
	var key [keyring.KeyBytes]byte
	_, _ = rand.Read(key[:]) // it never fails
	text := keyring.FormatKey(key)
	if keep != "" {
		if _, err := keyring.LoadKeyFile(keep); err != nil {
			return 0, err
		}
		old, err := os.ReadFile(keep)
		if err != nil {
			return 0, err
		}
		text += strings.TrimPrefix(string(old), "\uFEFF")
	}
	file, err := keyring.ParseKeyFile(text)
	if err != nil {
		return 0, fmt.Errorf("with the keys of %s, the new file %w", keep, err)
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return 0, fmt.Errorf("%s exists, and may hold the only key to some data; choose another name", path)
	}
	if err != nil {
		return 0, err
	}
	_, err = f.WriteString(text)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return 0, errors.Join(err, os.Remove(path))
	}
	return file.Fingerprints()[0], durable.SyncDir(vfs.Default, filepath.Dir(path))
}
