package keyring

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Bounds on a key file.
const (
	maxKeyFileKeys  = 16
	maxKeyFileBytes = 64 << 10
)

const fingerprintBytes = 8

var wrapContext = []byte("wrapped key")

// ErrWrongKey means that something was wrapped by a key-encryption key that is not at hand.
var ErrWrongKey = errors.New("the key-encryption key is missing or wrong")

// Fingerprint names a key-encryption key, and tells nothing about it.
type Fingerprint uint64

func (f Fingerprint) String() string { return fmt.Sprintf("%016x", uint64(f)) }

// KeyFile holds key-encryption keys. The first is the one to use; the rest are there while it replaces them.
// A nil *KeyFile holds none. It is safe for concurrent use.
type KeyFile struct {
	fingerprints []Fingerprint
	boxes        []*box
	// founding is what Found derives a data key from. It follows from the first key.
	founding []byte
}

// LoadKeyFile reads the file that --encryption-key-file names. For an empty path it returns nil.
func LoadKeyFile(path string) (*KeyFile, error) {
	if path == "" {
		return nil, nil
	}
	f, err := vfs.Default.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the encryption key file: %w", err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxKeyFileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read the encryption key file: %w", err)
	}
	keys, err := ParseKeyFile(string(text))
	if err != nil {
		return nil, fmt.Errorf("the encryption key file %s %w; `quoin keyring generate FILE` makes one", path, err)
	}
	return keys, nil
}

// ParseKeyFile reads keys of 32 bytes, one on each line in base64 or hex. It passes over empty lines and those that
// begin with #. Its errors quote nothing from the text.
func ParseKeyFile(text string) (*KeyFile, error) {
	if len(text) > maxKeyFileBytes {
		return nil, errors.New("is too large")
	}
	k := &KeyFile{}
	for i, line := range strings.Split(strings.TrimPrefix(text, "\uFEFF"), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		key, err := hex.DecodeString(line)
		if err != nil {
			key, err = base64.StdEncoding.DecodeString(line)
		}
		if err != nil || len(key) != KeyBytes {
			return nil, fmt.Errorf("has on line %d something other than %d bytes in base64 or hex", i+1, KeyBytes)
		}
		if k.founding == nil {
			k.founding = derive(key, "first data key")
		}
		k.fingerprints = append(k.fingerprints, Fingerprint(binary.BigEndian.Uint64(derive(key, "fingerprint"))))
		k.boxes = append(k.boxes, newBox(key))
	}
	if len(k.boxes) == 0 {
		return nil, errors.New("holds no key")
	}
	if len(k.boxes) > maxKeyFileKeys {
		return nil, fmt.Errorf("holds more than %d keys", maxKeyFileKeys)
	}
	return k, nil
}

// FormatKey returns a key as a line of a key file.
func FormatKey(key [KeyBytes]byte) string { return base64.StdEncoding.EncodeToString(key[:]) + "\n" }

// Fingerprints names the keys, in the file's order.
func (k *KeyFile) Fingerprints() []Fingerprint {
	if k == nil {
		return nil
	}
	return k.fingerprints
}

func (k *KeyFile) box(f Fingerprint) (*box, error) {
	if i := slices.Index(k.Fingerprints(), f); i >= 0 {
		return k.boxes[i], nil
	}
	if k == nil {
		return nil, fmt.Errorf("%w: the data is encrypted, so give --encryption-key-file, with key %v", ErrWrongKey, f)
	}
	return nil, fmt.Errorf("%w: the data is encrypted with key %v, and --encryption-key-file has only %v", ErrWrongKey, f, k.fingerprints)
}

// Admits returns why this file cannot unwrap a keyring with that Wrapper, or nil.
func (k *KeyFile) Admits(wrapper Fingerprint) (err error) {
	if wrapper != 0 {
		_, err = k.box(wrapper)
	}
	return err
}

// Wrap encrypts another key with the file's first.
func (k *KeyFile) Wrap(key []byte) ([]byte, error) {
	if k == nil {
		return nil, ErrWrongKey
	}
	return k.wrapWith(k.fingerprints[0], key)
}

func (k *KeyFile) wrapWith(f Fingerprint, key []byte) ([]byte, error) {
	b, err := k.box(f)
	if err != nil {
		return nil, err
	}
	return b.encrypt(binary.BigEndian.AppendUint64(nil, uint64(f)), wrapContext, key), nil
}

// IsCurrent reports whether the file's first key has wrapped a key.
func (k *KeyFile) IsCurrent(wrapped []byte) bool {
	return len(wrapped) >= fingerprintBytes && wrapperOf(wrapped) == k.fingerprints[0]
}

// Unwrap returns what Wrap was given, if any key of the file wrapped it.
func (k *KeyFile) Unwrap(wrapped []byte) ([]byte, error) {
	if len(wrapped) < fingerprintBytes {
		return nil, fmt.Errorf("a wrapped key %w", errNotAuthentic)
	}
	b, err := k.box(wrapperOf(wrapped))
	if err != nil {
		return nil, err
	}
	key, err := b.decrypt(nil, wrapContext, wrapped[fingerprintBytes:])
	if err != nil {
		return nil, fmt.Errorf("a wrapped key %w", err)
	}
	return key, nil
}

func wrapperOf(wrapped []byte) Fingerprint { return Fingerprint(binary.BigEndian.Uint64(wrapped)) }
