package backup

import (
	"context"
	"io"
	"math/rand/v2"
	"time"

	"github.com/quoinkv/quoin/internal/backup/format"
	"github.com/quoinkv/quoin/internal/image"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// KeyOf returns the key that seals backups, which is nil if there is no key file.
func KeyOf(file *keyring.KeyFile) format.Key {
	if file == nil {
		return nil
	}
	return file
}

// Save writes a whole backup of a member's view, in a lineage of its own. It is sealed unless key is nil.
func Save(ctx context.Context, out io.Writer, self member.Status, view *state.View, key format.Key) error {
	return format.WriteWhole(ctx, out, newHeader(format.Header_SAVED, rand.Uint32(), self, view), key, image.OfView(view))
}

func newHeader(kind format.Header_Kind, lineage uint32, self member.Status, view *state.View) *format.Header {
	writer, _ := view.Cluster().Member(self.ID)
	return &format.Header{
		Kind: kind, ClusterId: self.ClusterID, Lineage: lineage, TimeMs: nowMs(),
		Index: view.Index(), Revision: view.Revision(), Compacted: view.Compacted(),
		Member: self.ID, Incarnation: writer.Incarnation,
	}
}

// nowMs rounds up, so that whatever has happened did so by the time that it returns.
func nowMs() int64 { return time.Now().UnixMilli() + 1 }

// writeChanges writes the file that h describes.
func writeChanges(ctx context.Context, out io.Writer, h *format.Header, key format.Key, view *state.View, tables format.Tables) error {
	w, err := format.NewWriter(out, h, key)
	if err != nil {
		return err
	}
	if h.Revision > h.FromRevision {
		var failure error
		err := view.Changes(h.FromRevision+1, h.Revision, func(c kv.Change) bool {
			r := image.Record{Revision: c.Revision(), Sub: c.Sub(), Deleted: c.Deleted()}
			if r.KV, failure = c.KeyValue(); failure == nil {
				failure = w.Add(r)
			}
			return failure == nil && ctx.Err() == nil
		})
		for _, err := range []error{err, failure, ctx.Err()} {
			if err != nil {
				return err
			}
		}
	}
	return w.Finish(tables)
}
