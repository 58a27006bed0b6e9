package cli

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quoinkv/quoin/internal/api/quoinpb"
	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
	"github.com/quoinkv/quoin/internal/transfer/backup/target"
	"github.com/quoinkv/quoin/internal/transfer/restore"
)

type saveResult struct {
	Path        string `json:"path"`
	Revision    int64  `json:"revision"`
	Bytes       int64  `json:"bytes"`
	Encrypted   bool   `json:"sealed"`
	Unconfirmed bool   `json:"unconfirmed,omitempty"`
}

// saveBlockBytes is large because each call to a target costs a goroutine and a timer.
const saveBlockBytes = 1 << 20

const unconfirmedText = "No quorum confirmed this backup when it was taken, so it may lack the latest writes."

func newBackupSaveCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "save FILE|DIRECTORY|URL",
		Short: "Take a backup now",
		Long: `Take a backup of a running cluster, and read it back. It is encrypted if the server
has a key file. In a directory or at a URL it gets a generated name, and is
never pruned. With auth on it needs the root role.

Without a quorum it saves what the endpoint that is furthest ahead has, and says so.

For a file that etcd can restore, use "etcdctl snapshot save".`,
		Example: "  quoin backup save prod.backup\n  quoin backup save s3://backups/prod --endpoints https://10.0.0.1:2379 --user root",
		Args:    cobra.ExactArgs(1),
	}
	conn := app.connectionFlags(cmd)
	force := cmd.Flags().Bool("force", false, "replace the file if it exists")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, location, name := cmd.Context(), args[0], ""
		if !isLocation(location) && !strings.HasSuffix(location, "/") {
			if err := checkNewFile(location, *force); err != nil {
				return err
			}
			location, name = filepath.Dir(location), filepath.Base(location)
		}
		to, err := target.Open(location, app.getenv)
		if err != nil {
			return err
		}
		member, err := conn.bestMember(ctx)
		if err != nil {
			return err
		}
		stream, err := quoinpb.NewBackupClient(member).Save(ctx, &quoinpb.SaveRequest{})
		if err != nil {
			return err
		}
		bar := app.progress("Bytes saved:", 0)
		result, err := saveBackup(ctx, io.TeeReader(&saveStream{stream: stream}, bar), to, name)
		bar.done()
		if dir := strings.TrimPrefix(location, "file://"); err == nil && name == "" && !target.IsURL(dir) {
			err = restore.OwnerOf(dir).GiveEach(dir, result.Path) // a cluster reads all that lies in its location
		}
		if err != nil {
			return err
		}
		result.Path = strings.TrimPrefix(strings.TrimSuffix(target.Redact(location), "/")+"/", "./") + result.Path
		return app.print(result, func(w io.Writer) {
			fmt.Fprintf(w, "Saved revision %d to %s (%s).\n", result.Revision, escape(result.Path), formatBytes(result.Bytes))
			if result.Unconfirmed {
				fmt.Fprintln(w, app.paint(warn, unconfirmedText))
			}
		})
	}
	return cmd
}

// saveBackup stores a backup under name, or if that is empty under the one that its header gives.
func saveBackup(ctx context.Context, in io.Reader, to target.Target, name string) (saveResult, error) {
	var head bytes.Buffer
	r, err := format.NewReader(io.TeeReader(in, &head))
	if err != nil {
		return saveResult{}, err
	}
	if name == "" {
		name = backup.Describe(r.Header).Name
	}
	result := saveResult{Path: name, Revision: r.Header.Revision, Encrypted: r.Header.Encrypted(), Unconfirmed: r.Header.Unconfirmed}
	// Comparing hashes checks an encrypted file too, for which the client has no key.
	sent, stored := sha256.New(), sha256.New()
	err = to.Put(ctx, name, func(out io.Writer) (err error) {
		blocks := bufio.NewWriterSize(out, saveBlockBytes)
		if result.Bytes, err = io.Copy(io.MultiWriter(blocks, sent), io.MultiReader(&head, in)); err != nil {
			return err
		}
		return blocks.Flush()
	})
	if err != nil {
		return result, err
	}
	back, err := to.Open(ctx, name)
	if err == nil {
		defer back.Close()
		_, err = io.CopyBuffer(stored, back, make([]byte, saveBlockBytes))
	}
	if err == nil && !bytes.Equal(sent.Sum(nil), stored.Sum(nil)) {
		err = errors.New("it differs from what was written")
	}
	if err != nil {
		return result, fmt.Errorf("read %s back: %w", name, err)
	}
	return result, nil
}

// saveStream is the reply to Save as a reader. It ends with io.EOF only if the server has sent all.
type saveStream struct {
	stream quoinpb.Backup_SaveClient
	unread []byte
}

func (s *saveStream) Read(p []byte) (int, error) {
	for len(s.unread) == 0 {
		reply, err := s.stream.Recv()
		if err != nil {
			return 0, err
		}
		s.unread = reply.Data
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}
