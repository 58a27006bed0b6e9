// Package spool keeps what is too large for memory in a nameless file, for as long as one task runs.
package spool

import (
	"bufio"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	bufferBytes = 64 << 10
	// measureBytes is how much is written between two looks at the free space.
	measureBytes = 8 << 20
)

// ErrFull means that a File may grow no further.
var ErrFull = errors.New("there is too little free disk space for a temporary file")

// Place says where files are made. The zero Place is the temporary directory.
type Place struct {
	// Near is a path on the disk to use. It need not exist yet.
	Near string
	// KeepFree is the space that files must leave on that disk.
	KeepFree uint64
}

// File is appended to, and then read. It is encrypted under a key that only this process has, because its blocks
// outlast it.
type File struct {
	file     *os.File
	block    cipher.Block
	out      *bufio.Writer
	keepFree uint64
	// measured is the size at the last look at the free space.
	size, measured int64
}

// Create returns an empty File, which must be closed.
func (p Place) Create() (_ *File, err error) {
	dir := p.Near
	for ; dir != "" && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(dir); err == nil {
			break
		}
	}
	var key [32]byte
	rand.Read(key[:])
	f := &File{keepFree: p.KeepFree, measured: -measureBytes}
	if f.block, err = aes.NewCipher(key[:]); err != nil {
		return nil, err
	}
	if f.file, err = os.CreateTemp(dir, ".quoin-spool-"); err != nil {
		return nil, fmt.Errorf("make a temporary file: %w", err)
	}
	if err := os.Remove(f.file.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	f.out = bufio.NewWriterSize(cipher.StreamWriter{S: f.streamAt(0), W: f.file}, bufferBytes)
	return f, nil
}

// Write appends. Nothing can be read before a Flush.
func (f *File) Write(p []byte) (int, error) {
	if f.keepFree > 0 && f.size-f.measured >= measureBytes {
		disk, err := vfs.Default.GetDiskUsage(filepath.Dir(f.file.Name()))
		if err != nil {
			return 0, err
		}
		if f.measured = f.size; disk.AvailBytes < f.keepFree+measureBytes {
			return 0, fmt.Errorf("%w: it has taken %d MiB, and must leave %d MiB", ErrFull, f.size>>20, f.keepFree>>20)
		}
	}
	n, err := f.out.Write(p)
	f.size += int64(n)
	return n, err
}

// Flush lets all that was written be read.
func (f *File) Flush() error { return f.out.Flush() }

// Size returns the bytes written.
func (f *File) Size() int64 { return f.size }

// Section returns a reader of the bytes from one offset up to another.
func (f *File) Section(from, to int64) *bufio.Reader {
	return bufio.NewReaderSize(io.NewSectionReader(f, from, to-from), bufferBytes)
}

// ReadAt implements io.ReaderAt.
func (f *File) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.file.ReadAt(p, offset)
	if n > 0 {
		f.streamAt(offset).XORKeyStream(p, p[:n])
	}
	return n, err
}

func (f *File) streamAt(offset int64) cipher.Stream {
	var counter, skipped [aes.BlockSize]byte
	binary.BigEndian.PutUint64(counter[8:], uint64(offset/aes.BlockSize))
	stream := cipher.NewCTR(f.block, counter[:])
	stream.XORKeyStream(skipped[:], skipped[:offset%aes.BlockSize])
	return stream
}

// Close gives the space back.
func (f *File) Close() error { return f.file.Close() }
