package keyring

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"slices"
	"sync"
)

// KeyBytes is the size of a key of either kind.
const KeyBytes = 32

const (
	nonceBytes = 16
	tagBytes   = 16
	// boxOverhead is what encryption adds: the nonce, and GCM's tag.
	boxOverhead = nonceBytes + tagBytes
)

var errNotAuthentic = errors.New("fails authentication")

// box encrypts with AES-256-GCM under a synthetic nonce: an HMAC of the context and the plaintext. Apply may draw no
// random number, and a nonce counted from the revision would repeat after a forced new cluster. This one repeats only
// when all the input does, and then tells nothing new.
type box struct {
	aead      cipher.AEAD
	scratches sync.Pool // of *scratch
}

// scratch holds what is passed to an interface, and would otherwise be allocated for each call.
type scratch struct {
	mac     hash.Hash
	sum     [sha256.Size]byte
	context []byte
}

func derive(key []byte, purpose string) []byte {
	return must(hkdf.Key(sha256.New, key, nil, "quoin "+purpose, KeyBytes))
}

// must is for calls that fail only on a size or a type that this package has chosen.
func must[T any](v T, err error) T {
	if err != nil {
		panic(fmt.Sprintf("keyring: %v", err))
	}
	return v
}

func newBox(key []byte) *box {
	block, macKey := must(aes.NewCipher(derive(key, "cipher"))), derive(key, "nonce")
	b := &box{aead: must(cipher.NewGCMWithNonceSize(block, nonceBytes))}
	b.scratches.New = func() any { return &scratch{mac: hmac.New(sha256.New, macKey)} }
	return b
}

// encrypt appends the ciphertext to dst. It decrypts only in the same context, so it cannot be moved elsewhere.
// The plaintext may lie exactly nonceBytes past the end of dst, and is then overwritten.
func (b *box) encrypt(dst, context, plaintext []byte) []byte {
	s := b.scratches.Get().(*scratch)
	defer b.scratches.Put(s)
	s.context = append(s.context[:0], context...)
	s.mac.Reset()
	s.mac.Write(binary.AppendUvarint(s.sum[:0], uint64(len(context))))
	s.mac.Write(s.context)
	s.mac.Write(plaintext)
	nonce := s.mac.Sum(s.sum[:0])[:nonceBytes]
	return b.aead.Seal(append(slices.Grow(dst, len(plaintext)+boxOverhead), nonce...), nonce, plaintext, s.context)
}

// decrypt appends the plaintext to dst.
func (b *box) decrypt(dst, context, encrypted []byte) ([]byte, error) {
	if len(encrypted) < boxOverhead {
		return nil, errNotAuthentic
	}
	s := b.scratches.Get().(*scratch)
	defer b.scratches.Put(s)
	s.context = append(s.context[:0], context...)
	plaintext, err := b.aead.Open(dst, encrypted[:nonceBytes], encrypted[nonceBytes:], s.context)
	if err != nil {
		return nil, errNotAuthentic
	}
	return plaintext, nil
}
