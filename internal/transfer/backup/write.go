package backup

import (
	"cmp"
	"context"
	"io"
	"math/rand/v2"
	"time"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

// KeyOf returns the key that encrypts backups, which is nil if there is no key file.
func KeyOf(file *keyring.KeyFile) format.Key {
	if file == nil {
		return nil
	}
	return file
}

// Save writes a whole backup of a member's view, in a lineage of its own. It is encrypted unless key is nil. confirmed
// says that a quorum has confirmed the view.
func Save(ctx context.Context, out io.Writer, w Writer, view *state.View, key format.Key, confirmed bool) error {
	h := w.header(format.Header_SAVED, rand.Uint32(), view)
	h.Unconfirmed = !confirmed
	return writeWhole(ctx, out, h, key, view)
}

func (w Writer) header(kind format.Header_Kind, lineage uint32, view *state.View) *format.Header {
	self, _ := view.Cluster().Member(w.MemberID)
	h := &format.Header{
		Kind: kind, ClusterId: w.ClusterID, Lineage: lineage, TimeMs: nowMs(),
		Index: view.Index(), Revision: view.Revision(), Compacted: view.Compacted(), Digest: state.Conceal(view.Digest()),
		Member: w.MemberID, Incarnation: self.Incarnation, History: cmp.Or(view.Cluster().History(), w.History),
		Keys: int64(view.KeyCount()), AuthRevision: view.Auth().Revision(), AuthEnabled: view.Auth().Enabled(),
		IndexBytes: view.IndexBytes(),
	}
	for _, m := range view.Cluster().Members() {
		h.Members = append(h.Members, &format.Member{Id: m.ID, Incarnation: m.Incarnation, Slots: slots(m.PeerURLs, w.Token)})
	}
	return h
}

// nowMs rounds up, so that whatever has happened did so by the time that it returns.
func nowMs() int64 { return time.Now().UnixMilli() + 1 }

func writeWhole(ctx context.Context, out io.Writer, h *format.Header, key format.Key, view *state.View) error {
	return format.WriteWhole(ctx, out, h, key, image.SourceFunc(func(ctx context.Context, fn func(image.Record) error) (image.Summary, error) {
		s, err := image.OfView(view).Read(ctx, fn)
		s.Past = image.PastOf(view, 0, view.Compacted())
		return s, err
	}))
}

// writeChanges writes the file that h describes.
func writeChanges(ctx context.Context, out io.Writer, h *format.Header, key format.Key, view *state.View, tables format.Tables) error {
	w, err := format.NewWriter(out, h, key)
	if err != nil {
		return err
	}
	if err := eachChange(ctx, view, h.FromRevision+1, h.Revision, w.Add); err != nil {
		return err
	}
	return w.Finish(tables)
}

func eachChange(ctx context.Context, view *state.View, from, to int64, fn func(image.Record) error) error {
	if from > to {
		return nil
	}
	var failure error
	err := view.Changes(from, to, func(c kv.Change) bool {
		r := image.Record{Revision: c.Revision(), Sub: c.Sub(), Deleted: c.Deleted()}
		if r.KV, failure = c.KeyValue(); failure == nil {
			failure = fn(r)
		}
		return failure == nil && ctx.Err() == nil
	})
	return cmp.Or(err, failure, ctx.Err())
}
