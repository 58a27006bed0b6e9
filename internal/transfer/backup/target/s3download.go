package target

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"

	"github.com/minio/minio-go/v7"
)

// startSize is how much of a file Open asks for. Callers often want only a header, and walking away from a request
// for the whole would cost the connection, and all that the server had sent by then.
const startSize = 32 << 10

// span is the body of a reply, and where it lies in the file. total is the size of the whole.
type span struct {
	body          io.ReadCloser
	etag          string
	offset, total int64
}

func (b *bucket) get(ctx context.Context, key, byteRange string) (span, error) {
	var options minio.GetObjectOptions
	if byteRange != "" {
		options.Set("Range", "bytes="+byteRange)
	}
	body, info, header, err := b.client.GetObject(ctx, b.name, key, options)
	if err != nil {
		return span{}, err
	}
	s := span{body: body, etag: info.ETag, total: info.Size}
	// A server may ignore the range, and send all.
	if sent := header.Get("Content-Range"); sent != "" {
		var last int64
		if _, err := fmt.Sscanf(sent, "bytes %d-%d/%d", &s.offset, &last, &s.total); err != nil {
			s.total = -1
		}
	}
	if s.total < 0 {
		body.Close()
		return span{}, errors.New("the server did not give the file's size, so a transfer that breaks off would go unseen")
	}
	return s, nil
}

// fetchStart returns a download that has yet to be given its context.
func (b *bucket) fetchStart(ctx context.Context, key string) (*download, error) {
	s, err := b.get(ctx, key, fmt.Sprint("0-", startSize-1))
	if minio.ToErrorResponse(err).StatusCode == http.StatusRequestedRangeNotSatisfiable {
		// An empty file has no first byte. Callers take that for damage, so it is seen and not inferred.
		s, err = b.get(ctx, key, "")
	}
	if serverSaid(err, minio.NoSuchKey) {
		return nil, &fs.PathError{Op: "open", Path: "s3://" + b.name + "/" + key, Err: fs.ErrNotExist}
	}
	if err != nil {
		return nil, b.failure("read", key, err)
	}
	defer s.body.Close()
	d := &download{bucket: b, key: key, etag: s.etag, size: s.total, start: make([]byte, min(s.total, startSize))}
	if err = s.skipTo(0); err == nil {
		_, err = io.ReadFull(s.body, d.start)
	}
	return d, b.failure("read", key, brokeOff(err))
}

func (s span) skipTo(offset int64) error {
	if s.offset > offset {
		return errors.New("the server sent another range than was asked for")
	}
	_, err := io.CopyN(io.Discard, s.body, offset-s.offset)
	return err
}

func brokeOff(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the transfer broke off")
	}
	return err
}

// download reads a file's start from memory, and asks for the rest once that is wanted. It ends at the size that the
// server gave, and not where a reply does. Close may be called during a Read.
type download struct {
	ctx       context.Context
	cancel    context.CancelFunc
	bucket    *bucket
	key, etag string
	size      int64
	start     []byte
	offset    int64
	rest      io.Reader
}

func (d *download) Read(p []byte) (n int, err error) {
	switch {
	case d.offset == d.size:
		return 0, io.EOF
	case d.offset < int64(len(d.start)):
		n = copy(p, d.start[d.offset:])
	default:
		n, err = d.readRest(p[:min(int64(len(p)), d.size-d.offset)])
	}
	if d.offset += int64(n); d.offset == d.size {
		return n, nil
	}
	return n, d.bucket.failure("read", d.key, brokeOff(err))
}

func (d *download) readRest(p []byte) (int, error) {
	if d.rest == nil {
		s, err := d.bucket.get(d.ctx, d.key, fmt.Sprint(d.offset, "-"))
		if err != nil {
			return 0, err
		}
		context.AfterFunc(d.ctx, func() { s.body.Close() })
		if s.etag != d.etag || s.total != d.size {
			return 0, errors.New("the file was replaced while it was being read")
		}
		if err := s.skipTo(d.offset); err != nil {
			return 0, err
		}
		d.rest = s.body
	}
	return d.rest.Read(p)
}

func (d *download) Close() error {
	d.cancel()
	return nil
}
