package restore

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// spool is a nameless file. It is encrypted under a key that only this process has, because its blocks outlast it.
type spool struct {
	file  *os.File
	block cipher.Block
}

// newSpool copies content to the disk that holds the path near, or to the temporary directory if that is empty.
func newSpool(near string, content io.Reader) (_ *spool, size int64, err error) {
	for near != "" && !exists(vfs.Default, near) && near != filepath.Dir(near) {
		near = filepath.Dir(near)
	}
	var key [32]byte
	rand.Read(key[:])
	s := &spool{}
	if s.block, err = aes.NewCipher(key[:]); err != nil {
		return nil, 0, err
	}
	if s.file, err = os.CreateTemp(near, ".quoin-unpacked-"); err != nil {
		return nil, 0, err
	}
	if err = os.Remove(s.file.Name()); err == nil {
		size, err = io.Copy(cipher.StreamWriter{S: s.streamAt(0), W: s.file}, content)
	}
	if err != nil {
		s.Close()
		return nil, 0, err
	}
	return s, size, nil
}

func (s *spool) streamAt(offset int64) cipher.Stream {
	var counter, skipped [aes.BlockSize]byte
	binary.BigEndian.PutUint64(counter[8:], uint64(offset/aes.BlockSize))
	stream := cipher.NewCTR(s.block, counter[:])
	stream.XORKeyStream(skipped[:], skipped[:offset%aes.BlockSize])
	return stream
}

func (s *spool) ReadAt(p []byte, offset int64) (int, error) {
	n, err := s.file.ReadAt(p, offset)
	if n > 0 {
		s.streamAt(offset).XORKeyStream(p, p[:n])
	}
	return n, err
}

func (s *spool) Close() error { return s.file.Close() }
