package cli

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
	"github.com/quoinkv/quoin/internal/transfer/backup/target"
	"github.com/quoinkv/quoin/internal/transfer/restore"
)

// A backupReader opens the files and locations that restore and backup are given.
type backupReader struct {
	app           *app
	keyFile       string
	skipHashCheck bool

	bar  *progress
	file *restore.File
}

func backupReaderFlags(a *app, cmd *cobra.Command) *backupReader {
	r := &backupReader{app: a, bar: new(progress)}
	cmd.Flags().StringVar(&r.keyFile, "encryption-key-file", "", "the key `file` that decrypts encrypted backups")
	cmd.Flags().BoolVar(&r.skipHashCheck, "skip-hash-check", false, "accept an etcd database that has no hash, such as a copy of member/snap/db")
	return r
}

// isLocation tells a directory or URL of backups from one file.
func isLocation(source string) bool {
	info, err := os.Stat(source)
	return target.IsURL(source) || err == nil && info.IsDir()
}

func (r *backupReader) key() (format.Key, error) {
	file, err := keyring.LoadKeyFile(r.keyFile)
	return backup.KeyOf(file), err
}

// stage replaces the progress bar.
func (r *backupReader) stage(label string, total int64) io.Writer {
	r.bar.done()
	r.bar = r.app.progress(label, total)
	return r.bar
}

// close wipes the progress bar, and closes the file that was opened.
func (r *backupReader) close() {
	if r.bar.done(); r.file != nil {
		r.file.Close()
		r.file = nil
	}
}

func (r *backupReader) openFile(ctx context.Context, path, spoolNear string) (*restore.File, error) {
	key, err := r.key()
	if err == nil {
		r.file, err = restore.OpenFile(ctx, path, restore.FileOptions{SkipHashCheck: r.skipHashCheck, Key: key, SpoolNear: spoolNear, Progress: r.stage})
	}
	return r.file, err
}

func (r *backupReader) openLocation(ctx context.Context, location string) (store backup.Store, histories backup.Location, err error) {
	if store.Key, err = r.key(); err != nil {
		return store, nil, err
	}
	if store.Target, err = target.Open(location, r.app.getenv); err != nil {
		return store, nil, err
	}
	if histories, err = store.List(ctx); err != nil {
		return store, nil, fmt.Errorf("list %s: %w", target.Redact(location), err)
	}
	return store, histories, nil
}

// meter shows how far the reading of some files has come.
func (r *backupReader) meter(store backup.Store, files backup.Catalog) backup.Store {
	store.Progress = r.stage("Reading", files.Size())
	return store
}

// contentsResult is what a backup or snapshot holds.
type contentsResult struct {
	Revision     int64  `json:"revision"`
	Compacted    int64  `json:"compacted"`
	Records      int64  `json:"records"`
	Leases       int    `json:"leases"`
	Users        int    `json:"users"`
	Roles        int    `json:"roles"`
	AuthEnabled  bool   `json:"auth_enabled"`
	AuthRevision uint64 `json:"auth_revision"`
	Quotas       int    `json:"quotas"`
}

func newContentsResult(c restore.Contents) *contentsResult {
	return &contentsResult{
		Revision: c.Revision, Compacted: c.Compacted, Records: c.Records, Leases: len(c.Leases), Quotas: len(c.Quotas),
		Users: len(c.Auth.Users), Roles: len(c.Auth.Roles), AuthEnabled: c.Auth.Enabled, AuthRevision: c.Auth.Revision,
	}
}

func (c *contentsResult) String() string {
	auth := "off"
	if c.AuthEnabled {
		auth = "on"
	}
	var quotas string
	if c.Quotas > 0 {
		quotas = ", " + plural(c.Quotas, "quota")
	}
	return fmt.Sprintf("%s, %s, %s, %s%s, auth %s",
		plural(c.Records, "record"), plural(c.Leases, "lease"), plural(c.Users, "user"), plural(c.Roles, "role"), quotas, auth)
}
