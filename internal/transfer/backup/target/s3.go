package target

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/encrypt"
)

// maxAttempts is low because the caller retries too, and reports in between.
const maxAttempts = 3

type bucket struct {
	client       minio.Core
	name, prefix string
	encryption   encrypt.ServerSide
	guard        *guard
	// partSize and maxParts are fields so that tests can reach them with small files.
	partSize, maxParts int
}

func newBucket(s s3Settings) (*bucket, error) {
	client, err := minio.NewCore(s.endpoint.Host, &minio.Options{
		Creds:        s.credentials.cached(),
		Secure:       s.endpoint.Scheme == "https",
		Transport:    listingCheck{s.transport},
		Region:       s.region,
		BucketLookup: s.addressing,
		MaxRetries:   maxAttempts,
	})
	if err != nil {
		return nil, err
	}
	client.SetS3EnableDualstack(s.dualStack)
	return &bucket{
		client: *client, name: s.bucket, prefix: s.prefix, encryption: s.encryption,
		guard: newGuard("the S3 server"), partSize: partSize, maxParts: maxParts,
	}, nil
}

func (b *bucket) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	u := &upload{ctx: ctx, bucket: b, key: b.prefix + name}
	err := write(u)
	if err == nil {
		err = u.finish()
	}
	if err != nil {
		u.abort()
	}
	return err
}

func (b *bucket) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	d, err := await(ctx, b.guard, func(ctx context.Context) (*download, error) { return b.fetchStart(ctx, b.prefix+name) })
	if err != nil {
		return nil, err
	}
	d.ctx, d.cancel = context.WithCancel(ctx)
	return &guardedReader{ctx: ctx, guard: b.guard, source: d}, nil
}

func (b *bucket) List(ctx context.Context) ([]File, error) {
	return await(ctx, b.guard, func(ctx context.Context) ([]File, error) {
		var files []File
		for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix, FetchOwner: new(false)}) {
			if object.Err != nil {
				return nil, b.failure("list", b.prefix, object.Err)
			}
			if name, ok := b.fileName(object.Key); ok {
				files = append(files, File{Name: name, Size: object.Size})
			}
		}
		// A listing ends early, and without an error, when its context does.
		return files, ctx.Err()
	})
}

// fileName returns the name of a key that lies directly under the prefix.
func (b *bucket) fileName(key string) (string, bool) {
	name, ok := strings.CutPrefix(key, b.prefix)
	return name, ok && name != "" && !strings.Contains(name, "/")
}

func (b *bucket) Delete(ctx context.Context, name string) error {
	return b.guard.do(ctx, func(ctx context.Context) error {
		err := b.client.RemoveObject(ctx, b.name, b.prefix+name, minio.RemoveObjectOptions{})
		// Google Cloud Storage says so where AWS succeeds.
		if serverSaid(err, minio.NoSuchKey) {
			return nil
		}
		return b.failure("delete", b.prefix+name, err)
	})
}

func (b *bucket) RemoveUnfinished(ctx context.Context, ours func(name string) bool) error {
	uploads, err := await(ctx, b.guard, b.unfinishedUploads)
	for _, u := range uploads {
		if name, ok := b.fileName(u.Key); ok && ours(name) && !u.Initiated.IsZero() && time.Since(u.Initiated) > abandonedAfter {
			if err := b.guard.do(ctx, func(ctx context.Context) error { return b.abort(ctx, u.Key, u.UploadID) }); err != nil {
				return err
			}
		}
	}
	return err
}

func (b *bucket) unfinishedUploads(ctx context.Context) ([]minio.ObjectMultipartInfo, error) {
	var uploads []minio.ObjectMultipartInfo
	for key, id := "", ""; ; {
		page, err := b.client.ListMultipartUploads(ctx, b.name, b.prefix, key, id, "", 0)
		if err == nil && page.IsTruncated && page.NextKeyMarker == key && page.NextUploadIDMarker == id {
			err = errors.New("the server's listing does not advance")
		}
		if err != nil {
			return nil, b.failure("list the unfinished uploads in", b.prefix, err)
		}
		if uploads = append(uploads, page.Uploads...); !page.IsTruncated {
			return uploads, nil
		}
		key, id = page.NextKeyMarker, page.NextUploadIDMarker
	}
}

func (b *bucket) abort(ctx context.Context, key, uploadID string) error {
	err := b.client.AbortMultipartUpload(ctx, b.name, key, uploadID)
	if serverSaid(err, minio.NoSuchUpload) {
		return nil
	}
	return b.failure("abort the upload of", key, err)
}
