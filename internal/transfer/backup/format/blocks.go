// Package format is Quoin's backup file. It is frozen: later releases read every version that was ever written.
//
//	file  = "QUOINBAK" version(4) frame(Header) frame(block)...
//	frame = size(4) payload checksum(4)
//
// Numbers are big-endian. A checksum is the CRC-32C of all the file's bytes before it, other than checksums. A block is
// at most 1 MiB of the body, compressed with zstd. The body is a series of Items, each behind its size as a varint,
// and its last is End, so a file that is truncated is never taken for complete.
//
// In an encrypted file each compressed block is encrypted with AES-256-GCM, under a key of the file's own. The nonce is
// the block's number, and the associated data is the SHA-256 of the encoded header.
package format

//go:generate go run ../../../tools/protogen format.proto

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/klauspost/compress/zstd"
)

const (
	magic = "QUOINBAK"
	// Version is the format that is written.
	Version = 1

	blockSize = 1 << 20
	// maxFrameSize leaves room for a block that compression and encryption have made larger.
	maxFrameSize = 2 * blockSize
	maxItemSize  = 256 << 20
	fileKeySize  = 32
)

// The reasons for which a file is refused.
var (
	ErrNotBackup = errors.New("it is not a Quoin backup")
	ErrDamaged   = errors.New("the backup is damaged")
	ErrEncrypted = errors.New("the backup is encrypted, and needs its key file (--encryption-key-file)")
	ErrWrongKey  = errors.New("the backup was encrypted with another key")
)

// Key is a key-encryption key.
type Key interface {
	Wrap(key []byte) ([]byte, error)
	// IsCurrent reports whether Wrap would use the key that wrapped this.
	IsCurrent(wrapped []byte) bool
	Unwrap(wrapped []byte) ([]byte, error)
}

// HeadSize is how many of a file's first bytes Recognize needs.
const HeadSize = len(magic)

// Recognize reports whether head is the start of a backup.
func Recognize(head []byte) bool { return len(head) >= HeadSize && string(head[:HeadSize]) == magic }

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// encrypter encrypts or decrypts a file's blocks, in order.
type encrypter struct {
	aead       cipher.AEAD
	headerHash [sha256.Size]byte
	block      uint64
}

func newEncrypter(fileKey, header []byte) (*encrypter, error) {
	c, err := aes.NewCipher(fileKey)
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCM(c)
	return &encrypter{aead: aead, headerHash: sha256.Sum256(header)}, err
}

func (s *encrypter) nextNonce() []byte {
	nonce := be.AppendUint64(make([]byte, 4, 12), s.block)
	s.block++
	return nonce
}

// blockWriter cuts the body into blocks.
type blockWriter struct {
	out           io.Writer
	sum           uint32
	encoder       *zstd.Encoder
	encrypter     *encrypter
	plain, packed []byte
	frame         []byte
}

func (w *blockWriter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		n := min(len(rest), blockSize-len(w.plain))
		w.plain, rest = append(w.plain, rest[:n]...), rest[n:]
		if len(w.plain) == blockSize {
			if err := w.flush(); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

func (w *blockWriter) flush() error {
	if len(w.plain) == 0 {
		return nil
	}
	w.packed, w.plain = w.encoder.EncodeAll(w.plain, w.packed[:0]), w.plain[:0]
	if s := w.encrypter; s != nil {
		w.packed = s.aead.Seal(w.packed[:0], s.nextNonce(), w.packed, s.headerHash[:])
	}
	return w.writeFrame(nil, w.packed)
}

func (w *blockWriter) writeFrame(prefix, payload []byte) error {
	w.frame = append(w.frame[:0], prefix...)
	w.frame = append(be.AppendUint32(w.frame, uint32(len(payload))), payload...)
	w.sum = crc32.Update(w.sum, castagnoli, w.frame)
	w.frame = be.AppendUint32(w.frame, w.sum)
	_, err := w.out.Write(w.frame)
	return err
}

// blockReader joins the blocks into the body. It gives out no byte of a block that fails a check.
type blockReader struct {
	in           io.Reader
	offset       int64
	sum          uint32
	decoder      *zstd.Decoder
	encrypter    *encrypter
	frame, plain []byte
	unread       []byte
	// err is why the body ended, which is kept apart because the decoder of items has errors of its own.
	err error
}

func (r *blockReader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		if r.err == nil {
			r.err = r.nextBlock()
		}
		if r.err != nil {
			return 0, r.err
		}
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *blockReader) nextBlock() error {
	at := r.offset
	packed, err := r.readFrame()
	if err != nil {
		return err
	}
	if s := r.encrypter; s != nil {
		if packed, err = s.aead.Open(packed[:0], s.nextNonce(), packed, s.headerHash[:]); err != nil {
			return damaged("the block at byte %d has been altered", at)
		}
	}
	if r.plain, err = r.decoder.DecodeAll(packed, r.plain[:0]); err != nil {
		return damaged("the block at byte %d cannot be unpacked", at)
	}
	r.unread = r.plain
	return nil
}

// readFrame returns the next payload, or io.EOF if the file ends between two frames.
func (r *blockReader) readFrame() ([]byte, error) {
	var word [4]byte
	if _, err := io.ReadFull(r.in, word[:]); errors.Is(err, io.EOF) {
		return nil, io.EOF
	} else if err != nil {
		return nil, truncated(err)
	}
	size := int(min(be.Uint32(word[:]), maxFrameSize+1))
	if size > maxFrameSize {
		return nil, damaged("the block at byte %d is too large", r.offset)
	}
	r.frame = slices.Grow(r.frame[:0], size+4)[:size+4]
	if _, err := io.ReadFull(r.in, r.frame); err != nil {
		return nil, truncated(err)
	}
	r.sum = crc32.Update(crc32.Update(r.sum, castagnoli, word[:]), castagnoli, r.frame[:size])
	if r.sum != be.Uint32(r.frame[size:]) {
		return nil, damaged("the block at byte %d fails its checksum", r.offset)
	}
	r.offset += int64(len(word) + len(r.frame))
	return r.frame[:size], nil
}

func truncated(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return damaged("it is cut short")
	}
	return err
}
