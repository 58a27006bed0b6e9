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
	// boxOverhead is what encryption adds: the nonce, and GCM's tag.
	boxOverhead = nonceBytes + 16
)

var errNotAuthentic = errors.New("fails authentication")

// box encrypts with AES-256-GCM under a synthetic nonce: an HMAC of the context and the plaintext. Apply may draw no
// random number, and a nonce counted from the revision would repeat after a forced new cluster. This one repeats only
// when all the input does, and then tells nothing new.
type box struct {
	aead cipher.AEAD
	macs sync.Pool // of *nonceMAC
}

type nonceMAC struct {
	hash.Hash
	scratch [sha256.Size]byte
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
	b.macs.New = func() any { return &nonceMAC{Hash: hmac.New(sha256.New, macKey)} }
	return b
}

// encrypt appends the ciphertext to dst. It decrypts only in the same context, so it cannot be moved elsewhere.
func (b *box) encrypt(dst, context, plaintext []byte) []byte {
	mac := b.macs.Get().(*nonceMAC)
	defer b.macs.Put(mac)
	mac.Reset()
	mac.Write(binary.AppendUvarint(mac.scratch[:0], uint64(len(context))))
	mac.Write(context)
	mac.Write(plaintext)
	nonce := mac.Sum(mac.scratch[:0])[:nonceBytes]
	return b.aead.Seal(append(slices.Grow(dst, len(plaintext)+boxOverhead), nonce...), nonce, plaintext, context)
}

// decrypt appends the plaintext to dst.
func (b *box) decrypt(dst, context, encrypted []byte) ([]byte, error) {
	if len(encrypted) < boxOverhead {
		return nil, errNotAuthentic
	}
	plaintext, err := b.aead.Open(dst, encrypted[:nonceBytes], encrypted[nonceBytes:], context)
	if err != nil {
		return nil, errNotAuthentic
	}
	return plaintext, nil
}
