package osfs

import (
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quoinkv/quoin/internal/disk/durable"
)

const (
	roomPause = 50 * time.Millisecond
	// compaction is how Pebble marks a compaction's output.
	compaction vfs.DiskWriteCategory = "pebble-compaction"
)

// Patient is a file system on which a write waits while the disk is full, where its failure would stop the member. A
// failed sync is never tried again. Nor is the output of a compaction, which must give back the room that it has taken.
type Patient struct {
	vfs.FS
	log     *slog.Logger
	waits   atomic.Bool
	waiting atomic.Int32
}

// NewPatient returns a Patient that does not wait yet.
func NewPatient(fs vfs.FS, log *slog.Logger) *Patient { return &Patient{FS: fs, log: log} }

// SetWaiting turns the waiting on, or ends it: a start and a shutdown must not hang.
func (p *Patient) SetWaiting(on bool) { p.waits.Store(on) }

// retry is given the error of a first attempt.
func (p *Patient) retry(err error, again func() error) error {
	if !durable.Full(err) || !p.waits.Load() {
		return err
	}
	if p.waiting.Add(1) == 1 {
		p.log.Error("the disk is full, and a write waits for room", "error", err)
	}
	defer p.waiting.Add(-1)
	for durable.Full(err) && p.waits.Load() {
		time.Sleep(roomPause)
		err = again()
	}
	return err
}

func (p *Patient) do(op func() error) error { return p.retry(op(), op) }

func (p *Patient) open(open func() (vfs.File, error)) (vfs.File, error) {
	var f vfs.File
	if err := p.do(func() (err error) { f, err = open(); return err }); err != nil {
		return nil, err
	}
	return patientFile{f, p}, nil
}

// Create implements vfs.FS.
func (p *Patient) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if category == compaction {
		return p.FS.Create(path, category)
	}
	return p.open(func() (vfs.File, error) { return p.FS.Create(path, category) })
}

// OpenReadWrite implements vfs.FS.
func (p *Patient) OpenReadWrite(path string, category vfs.DiskWriteCategory, opts ...vfs.OpenOption) (vfs.File, error) {
	return p.open(func() (vfs.File, error) { return p.FS.OpenReadWrite(path, category, opts...) })
}

// MkdirAll implements vfs.FS.
func (p *Patient) MkdirAll(path string, mode os.FileMode) error {
	return p.do(func() error { return p.FS.MkdirAll(path, mode) })
}

// Rename implements vfs.FS.
func (p *Patient) Rename(from, to string) error {
	return p.do(func() error { return p.FS.Rename(from, to) })
}

// GetDiskUsage reports no room while a write waits for some: a quota or a lack of inodes need not show otherwise.
func (p *Patient) GetDiskUsage(path string) (vfs.DiskUsage, error) {
	usage, err := p.FS.GetDiskUsage(path)
	if p.waiting.Load() > 0 {
		usage.AvailBytes = 0
	}
	return usage, err
}

// Unwrap implements vfs.FS.
func (p *Patient) Unwrap() vfs.FS { return p.FS }

type patientFile struct {
	vfs.File
	fs *Patient
}

func (f patientFile) Write(b []byte) (int, error) {
	n, err := f.File.Write(b)
	err = f.fs.retry(err, func() error {
		more, err := f.File.Write(b[n:])
		n += more
		return err
	})
	return n, err
}

func (f patientFile) WriteAt(b []byte, offset int64) (int, error) {
	n, err := f.File.WriteAt(b, offset)
	err = f.fs.retry(err, func() (err error) {
		n, err = f.File.WriteAt(b, offset)
		return err
	})
	return n, err
}
