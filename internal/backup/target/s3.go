package target

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
)

const (
	// A file of up to smallFile goes in one request. A larger one goes in parts, one of which is held in memory.
	// S3 takes 10,000 parts, so a backup can have 312 GiB.
	smallFile = 4 << 20
	partSize  = 32 << 20
	// maxAttempts is low because the caller retries too, and reports in between.
	maxAttempts = 3
	// patience is how long a call may go without progress. A whole part must fit in it.
	patience = 5 * time.Minute
)

type bucket struct {
	client       *minio.Client
	name, prefix string
	patience     time.Duration
}

// watchdog ends its context when it has not been fed for a while.
type watchdog struct {
	ctx      context.Context
	cancel   context.CancelCauseFunc
	timer    *time.Timer
	patience time.Duration
}

func (b *bucket) watch(ctx context.Context) *watchdog {
	w := &watchdog{patience: b.patience}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.timer = time.AfterFunc(b.patience, func() { w.cancel(fmt.Errorf("the S3 server made no progress for %v", b.patience)) })
	return w
}

func (w *watchdog) feed() { w.timer.Reset(w.patience) }

func (w *watchdog) stop() {
	w.timer.Stop()
	w.cancel(nil)
}

// explain replaces an error that only says that the context ended with the reason.
func (w *watchdog) explain(err error) error {
	if err != nil && w.ctx.Err() != nil {
		return context.Cause(w.ctx)
	}
	return err
}

type watchedReader struct {
	io.ReadCloser
	dog *watchdog
}

func (r watchedReader) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	r.dog.feed()
	if errors.Is(err, io.ErrUnexpectedEOF) {
		// Readers take that error to mean that the file itself is short.
		err = errors.New("the transfer broke off")
	}
	return n, r.dog.explain(err)
}

func (r watchedReader) Close() error {
	defer r.dog.stop()
	return r.ReadCloser.Close()
}

func (b *bucket) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	dog := b.watch(ctx)
	defer dog.stop()
	pr, pw := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		// minio-go takes an error that wraps an EOF for the end of the content, and would store half a file.
		if err := write(pw); err != nil {
			pw.CloseWithError(errors.New(err.Error()))
		}
		pw.Close()
	}()
	err := b.upload(dog.ctx, name, watchedReader{pr, dog})
	pr.Close()
	<-done
	return dog.explain(err)
}

func (b *bucket) upload(ctx context.Context, name string, content io.Reader) error {
	start, err := io.ReadAll(io.LimitReader(content, smallFile))
	if err != nil {
		return err
	}
	var body io.Reader = bytes.NewReader(start)
	size := int64(len(start))
	if size == smallFile {
		body, size = io.MultiReader(body, content), -1
	}
	_, err = b.client.PutObject(ctx, b.name, b.prefix+name, body, size, minio.PutObjectOptions{PartSize: partSize, SendContentMd5: true})
	return err
}

func (b *bucket) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	dog := b.watch(ctx)
	body, _, _, err := minio.Core{Client: b.client}.GetObject(dog.ctx, b.name, b.prefix+name, minio.GetObjectOptions{})
	if err != nil {
		defer dog.stop()
		if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
			return nil, fs.ErrNotExist
		}
		return nil, dog.explain(err)
	}
	return watchedReader{body, dog}, nil
}

func (b *bucket) List(ctx context.Context) ([]File, error) {
	dog := b.watch(ctx)
	defer dog.stop()
	var files []File
	for object := range b.client.ListObjectsIter(dog.ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix}) {
		if object.Err != nil {
			return nil, dog.explain(object.Err)
		}
		dog.feed()
		if name := strings.TrimPrefix(object.Key, b.prefix); name != "" && !strings.Contains(name, "/") {
			files = append(files, File{Name: name, Size: object.Size})
		}
	}
	// A listing ends without an error when its context does.
	return files, dog.explain(dog.ctx.Err())
}

func (b *bucket) Delete(ctx context.Context, name string) error {
	dog := b.watch(ctx)
	defer dog.stop()
	return dog.explain(b.client.RemoveObject(dog.ctx, b.name, b.prefix+name, minio.RemoveObjectOptions{}))
}

func (b *bucket) Tidy(ctx context.Context, ours func(name string) bool) error {
	dog := b.watch(ctx)
	defer dog.stop()
	var failure error
	// The channel is drained whatever happens, because its goroutine ends only then.
	for upload := range b.client.ListIncompleteUploads(dog.ctx, b.name, b.prefix, true) {
		err := upload.Err
		if err == nil && ours(strings.TrimPrefix(upload.Key, b.prefix)) && time.Since(upload.Initiated) > abandonedAfter && !upload.Initiated.IsZero() {
			err = minio.Core{Client: b.client}.AbortMultipartUpload(dog.ctx, b.name, upload.Key, upload.UploadID)
		}
		if failure == nil {
			failure = err
		}
	}
	return dog.explain(failure)
}
