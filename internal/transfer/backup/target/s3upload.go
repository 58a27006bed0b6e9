package target

import (
	"bytes"
	"context"
	"crypto/md5"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"

	"github.com/minio/minio-go/v7"
)

const (
	// A file of up to partSize goes in one request. A larger one goes in parts, one of which is held in memory. All but
	// the last have the same size, as R2 demands. With S3's limit on their number, a backup can have 312 GiB.
	partSize = 32 << 20
	maxParts = 10_000
	// Past smallFile the buffer takes a part's size at once, which leaves less garbage than growing to it.
	smallFile = 1 << 20
)

// upload is the writer of one file. Each of its requests has a known length, a plain body, and both digests: the one
// form that every service takes. Google Cloud Storage refuses chunked signatures, and Object Lock demands the MD5.
type upload struct {
	ctx    context.Context
	bucket *bucket
	key    string
	buffer []byte
	id     string
	parts  []minio.CompletePart
	// err is kept, so that a writer which ignores it cannot store a file with a hole.
	err error
}

func (u *upload) Write(p []byte) (n int, err error) {
	if u.err == nil {
		u.err = u.ctx.Err()
	}
	size := u.bucket.partSize
	for n < len(p) && u.err == nil {
		if len(u.buffer) == size {
			u.err = u.sendPart()
			continue
		}
		chunk := p[n:min(len(p), n+size-len(u.buffer))]
		if need := len(u.buffer) + len(chunk); need > smallFile && need > cap(u.buffer) {
			u.buffer = append(make([]byte, 0, size), u.buffer...)
		}
		u.buffer = append(u.buffer, chunk...)
		n += len(chunk)
	}
	return n, u.err
}

func digests(content []byte) (md5Base64, sha256Hex string) {
	m, s := md5.Sum(content), sha256.Sum256(content)
	return base64.StdEncoding.EncodeToString(m[:]), hex.EncodeToString(s[:])
}

func (u *upload) sendPart() (err error) {
	b, content, number := u.bucket, u.buffer, len(u.parts)+1
	if number > b.maxParts {
		return b.failure("upload", u.key, fmt.Errorf("a file can have at most %d parts of %d MiB", b.maxParts, b.partSize>>20))
	}
	if number == 1 {
		u.id, err = await(u.ctx, b.guard, func(ctx context.Context) (string, error) {
			id, err := b.client.NewMultipartUpload(ctx, b.name, u.key, minio.PutObjectOptions{ServerSideEncryption: b.encryption})
			return id, b.failure("begin the upload of", u.key, err)
		})
		if err != nil {
			return err
		}
	}
	part, err := await(u.ctx, b.guard, func(ctx context.Context) (minio.ObjectPart, error) {
		// DisableContentSha256 turns off only the chunked form of the signature.
		options := minio.PutObjectPartOptions{DisableContentSha256: true}
		options.Md5Base64, options.Sha256Hex = digests(content)
		part, err := b.client.PutObjectPart(ctx, b.name, u.key, u.id, number, bytes.NewReader(content), int64(len(content)), options)
		return part, b.failure("upload a part of", u.key, err)
	})
	if err != nil {
		return err
	}
	u.parts, u.buffer = append(u.parts, minio.CompletePart{PartNumber: number, ETag: part.ETag}), u.buffer[:0]
	return nil
}

func (u *upload) finish() error {
	b := u.bucket
	if u.err != nil {
		return u.err
	}
	if len(u.parts) == 0 {
		return b.guard.do(u.ctx, func(ctx context.Context) error {
			md5Base64, sha256Hex := digests(u.buffer)
			_, err := b.client.PutObject(ctx, b.name, u.key, bytes.NewReader(u.buffer), int64(len(u.buffer)), md5Base64, sha256Hex,
				minio.PutObjectOptions{ServerSideEncryption: b.encryption, DisableContentSha256: true})
			return b.failure("upload", u.key, err)
		})
	}
	if err := u.sendPart(); err != nil {
		return err
	}
	return b.guard.do(u.ctx, func(ctx context.Context) error {
		_, err := b.client.CompleteMultipartUpload(ctx, b.name, u.key, u.id, u.parts, minio.PutObjectOptions{ContentType: "application/xml"})
		return b.failure("complete the upload of", u.key, err)
	})
}

// abort frees the parts that were sent. If it cannot, RemoveUnfinished will.
func (u *upload) abort() {
	if u.id != "" {
		_ = u.bucket.guard.cleanUp(u.ctx, func(ctx context.Context) error { return u.bucket.abort(ctx, u.key, u.id) })
	}
}
