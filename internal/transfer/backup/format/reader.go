package format

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/transfer/image"
)

// itemBufferSize lets all but the largest items be decoded in place, without a copy of their own.
const itemBufferSize = 128 << 10

// Reader reads one file, once.
type Reader struct {
	Header *Header

	header []byte
	blocks blockReader
}

// NewReader reads and checks the header, and no further.
func NewReader(in io.Reader) (*Reader, error) {
	start := make([]byte, HeadSize+4)
	if n, err := io.ReadFull(in, start); err != nil && !errors.Is(truncated(err), ErrDamaged) {
		return nil, err
	} else if !Recognize(start[:n]) {
		return nil, ErrNotBackup
	}
	r := &Reader{Header: &Header{}, blocks: blockReader{in: in, offset: int64(len(start)), sum: crc32.Checksum(start, castagnoli)}}
	header, err := r.blocks.readFrame()
	if err != nil {
		return nil, truncated(err)
	}
	// Every version starts with a frame like this one, so that damage is not taken for a newer version.
	if v := be.Uint32(start[HeadSize:]); v != Version {
		return nil, fmt.Errorf("the backup is in format %d, and this Quoin reads format %d: use a newer one", v, Version)
	}
	r.header = bytes.Clone(header)
	if err := proto.Unmarshal(header, r.Header); err != nil || !r.Header.valid() {
		return nil, damaged("its header cannot be read")
	}
	return r, nil
}

func (h *Header) valid() bool {
	switch h.Kind {
	case Header_FULL, Header_SAVED:
		if h.FromIndex != 0 || h.FromRevision != 0 {
			return false
		}
	case Header_CHANGES:
		if h.FromIndex >= h.Index || h.FromRevision < 1 || h.FromRevision > h.Revision {
			return false
		}
	default:
		return false
	}
	return h.Revision >= 1 && h.Compacted >= image.NeverCompacted && h.Compacted <= h.Revision
}

// IndexBound returns the most index that the state of a whole backup can need, or zero if the file does not tell. The
// writer's pages may have been twice as full as the reader's will be.
func (h *Header) IndexBound() int64 { return 2 * min(max(h.GetIndexBytes(), 0), math.MaxInt64/4) }

// Read calls fn for each record, and returns the tables once the whole file has proved intact. key may be nil if the
// file is not encrypted.
func (r *Reader) Read(ctx context.Context, key Key, fn func(image.Record) error) (Tables, error) {
	if err := r.unlock(key); err != nil {
		return Tables{}, err
	}
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(blockSize))
	if err != nil {
		return Tables{}, err
	}
	defer decoder.Close()
	r.blocks.decoder = decoder

	in := bufio.NewReaderSize(&r.blocks, itemBufferSize)
	b := body{header: r.Header, fn: fn, last: image.Record{Revision: r.Header.FromRevision}}
	for !b.ended {
		if err := ctx.Err(); err != nil {
			return Tables{}, err
		}
		var item Item
		if err := (protodelim.UnmarshalOptions{MaxSize: maxItemSize}).UnmarshalFrom(in, &item); err != nil {
			if r.blocks.err != nil {
				return Tables{}, truncated(r.blocks.err)
			}
			return Tables{}, damaged("an item cannot be read")
		}
		if err := b.take(&item); err != nil {
			return Tables{}, err
		}
	}
	if _, err := in.ReadByte(); err == nil {
		return Tables{}, damaged("it goes on past its end")
	} else if !errors.Is(err, io.EOF) {
		return Tables{}, err
	}
	return b.tables, nil
}

func (r *Reader) unlock(key Key) error {
	if !r.Header.Encrypted() {
		return nil
	}
	if key == nil {
		return ErrEncrypted
	}
	fileKey, err := key.Unwrap(r.Header.WrappedKey)
	if err != nil || len(fileKey) != fileKeySize {
		return ErrWrongKey
	}
	r.blocks.encrypter, err = newEncrypter(fileKey, r.header)
	return err
}

// body checks items against the header and each other.
type body struct {
	header *Header
	fn     func(image.Record) error
	last   image.Record
	tables Tables
	ended  bool
}

func (b *body) take(item *Item) error {
	t := &b.tables
	switch it := item.Item.(type) {
	case *Item_Record:
		return b.record(image.Record{Revision: it.Record.Revision, Sub: it.Record.Sub, Deleted: it.Record.Deleted, KV: it.Record.Kv})
	case *Item_Lease:
		t.Leases = append(t.Leases, image.Lease{ID: it.Lease.Id, TTL: it.Lease.Ttl, RemainingMs: it.Lease.RemainingMs})
	case *Item_EndedLease:
		t.EndedLeases = append(t.EndedLeases, it.EndedLease)
	case *Item_Auth:
		t.Auth = &image.Auth{Enabled: it.Auth.Enabled, Revision: it.Auth.Revision}
	case *Item_User:
		if t.Auth == nil {
			return damaged("a user is out of place")
		}
		t.Auth.Users = append(t.Auth.Users, it.User)
	case *Item_Role:
		if t.Auth == nil {
			return damaged("a role is out of place")
		}
		t.Auth.Roles = append(t.Auth.Roles, it.Role)
	case *Item_End:
		t.AllLeases, t.Past, b.ended = it.End.AllLeases, decodePast(it.End.Past), true
		t.Quotas = decodeQuotas(it.End.Quotas)
		if b.header.Kind != Header_CHANGES && (!t.AllLeases || t.Auth == nil) {
			return damaged("it lacks its leases or its users")
		}
		if b.header.Kind == Header_CHANGES && b.last.Revision != b.header.Revision {
			return damaged("it lacks revision %d", b.last.Revision+1)
		}
	default:
		return damaged("an item is of an unknown kind")
	}
	return nil
}

func (b *body) record(r image.Record) error {
	h := b.header
	if len(r.KV.GetKey()) == 0 || r.Sub < 0 || !r.Follows(b.last) || r.Revision <= h.FromRevision || r.Revision > h.Revision {
		return damaged("a record of revision %d is out of place", r.Revision)
	}
	if h.Kind == Header_CHANGES && r.Revision > b.last.Revision+1 {
		return damaged("it lacks revision %d", b.last.Revision+1)
	}
	b.last = r
	return b.fn(r)
}
