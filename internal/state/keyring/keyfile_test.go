package keyring

import (
	"bytes"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func testKey(n byte) [KeyBytes]byte { return [KeyBytes]byte(bytes.Repeat([]byte{n}, KeyBytes)) }

func testKeyFile(t testing.TB, keys ...byte) *KeyFile {
	t.Helper()
	var text string
	for _, n := range keys {
		text += FormatKey(testKey(n))
	}
	file, err := ParseKeyFile(text)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func TestKeyFileAsPeopleWriteIt(t *testing.T) {
	key := testKey(7)
	line, want := strings.TrimSpace(FormatKey(key)), testKeyFile(t, 7).Fingerprints()[0]
	for _, text := range []string{line, "\uFEFF" + line + "\r\n", "# prod\n\n  " + line + "  \n", hex.EncodeToString(key[:])} {
		file, err := ParseKeyFile(text)
		if err != nil || len(file.Fingerprints()) != 1 || file.Fingerprints()[0] != want {
			t.Errorf("%q: got %v, %v", text, file.Fingerprints(), err)
		}
	}
}

func TestBadKeyFileIsRefusedWithoutQuotingIt(t *testing.T) {
	line := FormatKey(testKey(7))
	for text, want := range map[string]string{
		"":                       "holds no key",
		"# hunter2\n":            "holds no key",
		line + "hunter2\n":       "line 2",
		line[:20]:                "line 1",
		strings.Repeat(line, 17): "more than 16",
		strings.Repeat("#", 1e6): "too large",
	} {
		path := filepath.Join(t.TempDir(), "key")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := LoadKeyFile(path)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) ||
			strings.Contains(err.Error(), "hunter2") || strings.Contains(err.Error(), line[:20]) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestWrap(t *testing.T) {
	secret := testKey(9)
	wrapped, err := testKeyFile(t, 1, 2).Wrap(secret[:])
	if err != nil || bytes.Contains(wrapped, secret[:8]) {
		t.Fatalf("wrapped: %x, %v", wrapped, err)
	}
	if got, err := testKeyFile(t, 3, 1).Unwrap(wrapped); err != nil || !bytes.Equal(got, secret[:]) {
		t.Errorf("a file with the key on its second line: %x, %v", got, err)
	}
	for _, other := range []*KeyFile{nil, testKeyFile(t, 2)} {
		if _, err := other.Unwrap(wrapped); !errors.Is(err, ErrWrongKey) {
			t.Errorf("a file without the key: %v", err)
		}
	}
	file := testKeyFile(t, 1)
	for i := range wrapped {
		flipped := bytes.Clone(wrapped)
		flipped[i] ^= 1
		for _, damaged := range [][]byte{flipped, wrapped[:i]} {
			if _, err := file.Unwrap(damaged); err == nil {
				t.Fatalf("damage at byte %d went unnoticed", i)
			}
		}
	}
}

func TestNonceDependsOnContextAndPlaintext(t *testing.T) {
	key := testKey(1)
	b, seen := newBox(key[:]), map[string]bool{}
	for _, in := range [][2]string{{"a", "bc"}, {"ab", "c"}, {"a", "bd"}, {"b", "bc"}, {"", "abc"}} {
		encrypted := b.encrypt(nil, []byte(in[0]), []byte(in[1]))
		if nonce := string(encrypted[:nonceBytes]); seen[nonce] {
			t.Errorf("%q repeats a nonce", in)
		} else {
			seen[nonce] = true
		}
		if _, err := b.decrypt(nil, []byte("elsewhere"), encrypted); err == nil {
			t.Errorf("%q opens in another context", in)
		}
	}
}
