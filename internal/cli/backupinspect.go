package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
)

type inspectResult struct {
	// Kind is full, saved, changes or etcd.
	Kind         string    `json:"kind"`
	EtcdVersion  string    `json:"etcd_version,omitempty"`
	ClusterID    string    `json:"cluster_id,omitempty"`
	Time         time.Time `json:"time,omitzero"`
	FromRevision int64     `json:"from_revision,omitempty"`
	Revision     int64     `json:"revision"`
	Encrypted    bool      `json:"sealed"`
	History      string    `json:"history,omitempty"`
	Unconfirmed  bool      `json:"unconfirmed,omitempty"`
	// Contents is absent for an encrypted file whose key was not given.
	Contents *contentsResult `json:"contents,omitempty"`
}

func newBackupInspectCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "inspect FILE",
		Short:   "Show what a backup or an etcd snapshot holds",
		Example: "  quoin backup inspect prod.backup\n  quoin backup inspect snapshot.db --json",
		Args:    cobra.ExactArgs(1),
	}
	reader := backupReaderFlags(app, cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if isLocation(args[0]) {
			return usageErrorf("inspect takes one file; `quoin backup list` shows a directory or a URL")
		}
		result, err := reader.inspect(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		return app.print(result, func(w io.Writer) { result.describe(app.table(w)) })
	}
	return cmd
}

func (r *backupReader) inspect(ctx context.Context, path string) (inspectResult, error) {
	defer r.close()
	file, err := r.openFile(ctx, path, "")
	if err != nil {
		return inspectResult{}, err
	}
	result := inspectResult{Kind: "etcd", EtcdVersion: file.EtcdVersion}
	if h := file.Header; h != nil {
		result = inspectResult{
			Kind: backup.KindName(h.Kind), ClusterID: formatID(h.ClusterId), Time: h.Time(), History: optionalID(h.History.GetId()),
			FromRevision: h.FromRevision, Revision: h.Revision, Encrypted: h.Encrypted(), Unconfirmed: h.Unconfirmed,
		}
	}
	contents, err := file.Inspect(ctx)
	if errors.Is(err, format.ErrEncrypted) {
		return result, nil
	}
	result.Revision, result.Contents = contents.Revision, newContentsResult(contents)
	return result, err
}

func (r inspectResult) describe(t *table) {
	defer t.flush()
	if r.ClusterID == "" {
		t.row("Kind", "etcd snapshot "+r.EtcdVersion)
	} else {
		t.row("Kind", "Quoin backup, "+r.Kind)
		t.row("Cluster", r.ClusterID)
		if r.History != "" {
			t.row("History", r.History)
		}
		if r.Unconfirmed {
			t.row("Warning", unconfirmedText)
		}
		t.row("Taken", formatMoment(r.Time))
		t.row("Encrypted", fmt.Sprint(r.Encrypted))
	}
	t.row("Revision", fmt.Sprint(r.Revision))
	switch {
	case r.Contents == nil:
		t.row("Holds", "unknown without --encryption-key-file")
	case r.FromRevision != 0:
		t.row("Holds", fmt.Sprintf("%s, after revision %d", plural(r.Contents.Records, "record"), r.FromRevision))
	default:
		t.row("Revisions from", fmt.Sprint(max(1, r.Contents.Compacted)))
		t.row("Holds", r.Contents.String())
	}
}
