package format

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/transfer/image"
)

// Writer writes one file: records first, then Finish.
type Writer struct {
	blocks blockWriter
	item   []byte
}

// NewWriter writes the header. The file is encrypted unless key is nil.
func NewWriter(out io.Writer, h *Header, key Key) (*Writer, error) {
	encoder, err := zstd.NewWriter(nil,
		zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(blockSize))
	if err != nil {
		return nil, err
	}
	w := &Writer{blocks: blockWriter{out: out, encoder: encoder}}
	h = proto.CloneOf(h)
	h.WrappedKey = nil
	fileKey := make([]byte, fileKeySize)
	if key != nil {
		rand.Read(fileKey)
		if h.WrappedKey, err = key.Wrap(fileKey); err != nil {
			return nil, err
		}
	}
	header, err := proto.Marshal(h)
	if err != nil {
		return nil, err
	}
	if len(header) > maxFrameSize {
		return nil, fmt.Errorf("a header of %d bytes is over the limit of %d", len(header), maxFrameSize)
	}
	if key != nil {
		if w.blocks.encrypter, err = newEncrypter(fileKey, header); err != nil {
			return nil, err
		}
	}
	return w, w.blocks.writeFrame(be.AppendUint32([]byte(magic), Version), header)
}

// Add writes a record.
func (w *Writer) Add(r image.Record) error {
	return w.put(&Item_Record{&Record{Revision: r.Revision, Sub: r.Sub, Deleted: r.Deleted, Kv: r.Stored()}})
}

// Finish writes the tables and ends the file.
func (w *Writer) Finish(t Tables) error {
	var items []isItem_Item
	for _, l := range t.Leases {
		items = append(items, &Item_Lease{&Lease{Id: l.ID, Ttl: l.TTL, RemainingMs: l.RemainingMs}})
	}
	for _, id := range t.EndedLeases {
		items = append(items, &Item_EndedLease{id})
	}
	if t.Auth != nil {
		items = append(items, &Item_Auth{&Auth{Enabled: t.Auth.Enabled, Revision: t.Auth.Revision}})
		for _, u := range t.Auth.Users {
			items = append(items, &Item_User{u})
		}
		for _, r := range t.Auth.Roles {
			items = append(items, &Item_Role{r})
		}
	}
	for _, item := range append(items, &Item_End{&End{AllLeases: t.AllLeases, Past: encodePast(t.Past), Quotas: encodeQuotas(t.Quotas)}}) {
		if err := w.put(item); err != nil {
			return err
		}
	}
	return w.blocks.flush()
}

func (w *Writer) put(content isItem_Item) (err error) {
	item := &Item{Item: content}
	size := proto.Size(item)
	if size > maxItemSize {
		return fmt.Errorf("an item of %d bytes is over a backup's limit of %d", size, maxItemSize)
	}
	w.item = protowire.AppendVarint(w.item[:0], uint64(size))
	if w.item, err = (proto.MarshalOptions{}).MarshalAppend(w.item, item); err != nil {
		return err
	}
	_, err = w.blocks.Write(w.item)
	return err
}

// WriteWhole writes a file that holds all of source.
func WriteWhole(ctx context.Context, out io.Writer, h *Header, key Key, source image.Source) error {
	w, err := NewWriter(out, h, key)
	if err != nil {
		return err
	}
	summary, err := source.Read(ctx, w.Add)
	if err != nil {
		return err
	}
	return w.Finish(Whole(summary))
}
