package restore

import (
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/quoinkv/quoin/internal/disk/spool"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

const gzipMagic = "\x1f\x8b"

// FileOptions say how a file is read.
type FileOptions struct {
	// SkipHashCheck takes an etcd database whose hash is missing or wrong.
	SkipHashCheck bool
	// Key opens an encrypted backup. It may be nil.
	Key format.Key
	// SpoolNear is a path on the disk where a gzipped file is unpacked. Empty means the temporary directory.
	SpoolNear string
	// Progress, unless it is nil, is told of each stage and its size, and returns a writer for the bytes that it reads.
	Progress func(stage string, total int64) io.Writer
}

// File is an etcd snapshot or a Quoin backup, gzipped or not. It is an image.Source.
type File struct {
	// Header is nil for an etcd snapshot, and EtcdVersion empty for a backup or when the snapshot does not say.
	Header      *format.Header
	EtcdVersion string

	path string
	opts FileOptions
	data meter
	size int64
	db   *etcdfile.DB
}

type readerAtCloser interface {
	io.ReaderAt
	io.Closer
}

// meter reports the bytes that are read from a file, and stops reading when its context ends.
type meter struct {
	file     readerAtCloser
	ctx      context.Context
	progress io.Writer
}

func (m *meter) ReadAt(p []byte, offset int64) (int, error) {
	if err := m.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := m.file.ReadAt(p, offset)
	_, _ = m.progress.Write(p[:n]) // it only counts
	return n, err
}

// OpenFile tells what kind of file path is, and checks an etcd snapshot's hash. The caller must Close it.
func OpenFile(ctx context.Context, path string, opts FileOptions) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	f := &File{path: path, opts: opts, data: meter{file: file}}
	if err := f.open(ctx, file); err != nil {
		f.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return f, nil
}

// Close releases the file.
func (f *File) Close() { f.data.file.Close() }

// stage returns a reader of the whole file, whose progress is reported under a name.
func (f *File) stage(ctx context.Context, name string) *bufio.Reader {
	f.data.ctx, f.data.progress = ctx, io.Discard
	if f.opts.Progress != nil && name != "" {
		f.data.progress = f.opts.Progress(name, f.size)
	}
	return bufio.NewReaderSize(io.NewSectionReader(&f.data, 0, f.size), 256<<10)
}

// ErrForeign means that a file is of no kind that OpenFile reads.
var ErrForeign = errors.New("it is neither an etcd snapshot nor a Quoin backup")

func peek(in *bufio.Reader) ([]byte, error) {
	head, err := in.Peek(max(etcdfile.HeadSize, format.HeadSize))
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case len(head) == 0:
		return nil, errors.New("it is empty")
	}
	return head, nil
}

func (f *File) open(ctx context.Context, file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return errors.New("it is not a regular file")
	}
	f.size = info.Size()
	head, err := peek(f.stage(ctx, ""))
	if err == nil && strings.HasPrefix(string(head), gzipMagic) {
		if head, err = f.unpack(ctx); err != nil {
			return fmt.Errorf("unpack it: %w", err)
		}
	}
	switch {
	case err != nil:
		return err
	case format.Recognize(head):
		r, err := format.NewReader(f.stage(ctx, ""))
		if err == nil {
			f.Header = r.Header
		}
		return err
	case etcdfile.Recognize(head):
		return f.openEtcd(ctx)
	}
	return ErrForeign
}

// unpack replaces the file by a nameless copy of its content, because a database cannot be read in one sweep.
func (f *File) unpack(ctx context.Context) (head []byte, err error) {
	packed, err := gzip.NewReader(f.stage(ctx, "Unpacking"))
	if err != nil {
		return nil, err
	}
	in := bufio.NewReader(packed)
	if head, err = peek(in); err != nil {
		return nil, err
	}
	if !format.Recognize(head) && !etcdfile.Recognize(head) {
		return nil, ErrForeign
	}
	head = append([]byte(nil), head...)
	unpacked, err := spool.Place{Near: f.opts.SpoolNear}.Create()
	if err != nil {
		return nil, err
	}
	defer f.data.file.Close()
	if f.size, err = io.Copy(unpacked, in); err == nil {
		err = unpacked.Flush()
	}
	f.data.file = unpacked
	return head, err
}

func (f *File) openEtcd(ctx context.Context) (err error) {
	if !f.opts.SkipHashCheck {
		err := etcdfile.VerifySnapshot(f.stage(ctx, "Checking"), f.size)
		if errors.Is(err, etcdfile.ErrNoHash) {
			return fmt.Errorf("%w: it is cut short, or it is a copy of member/snap/db, which --skip-hash-check takes", err)
		}
		if err != nil {
			return err
		}
	}
	f.stage(ctx, "")
	if f.db, err = etcdfile.OpenDB(&f.data, f.size); err == nil {
		f.EtcdVersion = f.db.Version
	}
	return err
}

// IndexBound implements image.Bounded.
func (f *File) IndexBound(ctx context.Context) (int64, error) {
	if f.db == nil {
		return f.Header.IndexBound(), nil
	}
	bound, err := f.db.IndexBound(ctx)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", f.path, err)
	}
	return bound, nil
}

// Read implements image.Source.
func (f *File) Read(ctx context.Context, fn func(image.Record) error) (image.Summary, error) {
	if f.db == nil && f.Header.Kind == format.Header_CHANGES {
		return image.Summary{}, fmt.Errorf("%s: it holds only changes: name the directory or URL that it came from", f.path)
	}
	return f.read(ctx, fn)
}

func (f *File) read(ctx context.Context, fn func(image.Record) error) (s image.Summary, err error) {
	if in := f.stage(ctx, "Reading"); f.db != nil {
		s, err = f.db.Read(ctx, fn)
	} else {
		s, err = f.readBackup(ctx, in, fn)
	}
	if err != nil {
		return s, fmt.Errorf("%s: %w", f.path, err)
	}
	return s, nil
}

func (f *File) readBackup(ctx context.Context, in io.Reader, fn func(image.Record) error) (image.Summary, error) {
	r, err := format.NewReader(in)
	if err != nil {
		return image.Summary{}, err
	}
	tables, err := r.Read(ctx, f.opts.Key, fn)
	return tables.Apply(image.Summary{Revision: r.Header.Revision, Compacted: r.Header.Compacted}), err
}

// Inspect reads all of the file, also one that holds only changes.
func (f *File) Inspect(ctx context.Context) (Contents, error) {
	return readAll(ctx, image.SourceFunc(f.read))
}
