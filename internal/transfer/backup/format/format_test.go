package format

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func testKey(t testing.TB, fill byte) Key {
	key, err := keyring.ParseKeyFile(hex.EncodeToString(bytes.Repeat([]byte{fill}, keyring.KeyBytes)))
	check(t, err)
	return key
}

func write(t testing.TB, m imagetest.Image, key Key) []byte {
	var file bytes.Buffer
	h := &Header{Kind: Header_FULL, ClusterId: 0xc1, Index: 5, Revision: m.Revision, Compacted: m.Compacted, TimeMs: 1e12}
	check(t, WriteWhole(context.Background(), &file, h, key, m))
	return file.Bytes()
}

func read(file []byte, key Key) (imagetest.Image, error) {
	return imagetest.Load(image.SourceFunc(func(ctx context.Context, fn func(image.Record) error) (image.Summary, error) {
		r, err := NewReader(bytes.NewReader(file))
		if err != nil {
			return image.Summary{}, err
		}
		tables, err := r.Read(ctx, key, fn)
		return tables.Apply(image.Summary{Revision: r.Header.Revision, Compacted: r.Header.Compacted}), err
	}))
}

// frames returns where each frame of a file ends.
func frames(file []byte) (ends []int) {
	for at := HeadSize + 4; at+8 <= len(file); {
		if at += 8 + int(be.Uint32(file[at:])); at <= len(file) {
			ends = append(ends, at)
		}
	}
	return ends
}

// resum makes a file's checksums fit it again, as somebody who altered it on purpose would.
func resum(file []byte) []byte {
	file = slices.Clone(file)
	start, sum := 0, uint32(0)
	for _, end := range frames(file) {
		sum = crc32.Update(sum, castagnoli, file[start:end-4])
		be.PutUint32(file[end-4:], sum)
		start = end
	}
	return file
}

func TestRoundTripOverSeveralBlocks(t *testing.T) {
	want := imagetest.Generate(20, 300_000)
	for _, key := range []Key{nil, testKey(t, 1)} {
		file := write(t, want, key)
		got, err := read(file, key)
		check(t, err)
		if again := write(t, got, nil); !bytes.Equal(again, write(t, want, nil)) {
			t.Fatal("the content changed")
		}
		ends := frames(file)
		if len(ends) < 4 {
			t.Fatalf("%d frames", len(ends))
		}
		for _, end := range ends[:len(ends)-1] {
			if _, err := read(file[:end], key); !errors.Is(err, ErrDamaged) {
				t.Errorf("cut between blocks at %d: %v", end, err)
			}
		}
		if plaintext := bytes.Contains(file, want.Records[0].KV.Value[:32]); plaintext != (key == nil) {
			t.Errorf("encrypted: %t; a plaintext value: %t", key != nil, plaintext)
		}
	}
}

// The samples were written by the first release. They must never be regenerated.
func TestVersion1StaysReadable(t *testing.T) {
	for name, key := range map[string]Key{"testdata/v1.full": nil, "testdata/v1-sealed.full": testKey(t, 1)} {
		file, err := os.ReadFile(name)
		check(t, err)
		got, err := read(file, key)
		check(t, err)
		imagetest.Equal(t, imagetest.Generate(12, 16), got)
	}
}

func TestEveryCutAndFlipIsRefused(t *testing.T) {
	file := write(t, imagetest.Generate(3, 8), nil)
	refused := func(file []byte) bool {
		_, err := read(file, nil)
		return errors.Is(err, ErrDamaged) || errors.Is(err, ErrNotBackup)
	}
	for at := range file {
		flipped := slices.Clone(file)
		flipped[at] ^= 1 << (at % 8)
		if !refused(file[:at]) || !refused(flipped) {
			t.Fatalf("damage at byte %d was not refused", at)
		}
	}
	if !refused(append(slices.Clone(file), 0)) || !refused(slices.Concat(file, file)) {
		t.Error("bytes after the end were not refused")
	}
}

func TestEncryptedFile(t *testing.T) {
	key := testKey(t, 1)
	file := write(t, imagetest.Generate(3, 8), key)
	if _, err := read(file, nil); !errors.Is(err, ErrEncrypted) {
		t.Errorf("with no key: %v", err)
	}
	if _, err := read(file, testKey(t, 2)); !errors.Is(err, ErrWrongKey) {
		t.Errorf("with another key: %v", err)
	}
	for _, at := range []int{bytes.IndexByte(file, 0xc1), len(file) - 10} { // the cluster's ID, and the body
		altered := slices.Clone(file)
		altered[at]++
		if _, err := read(resum(altered), key); err == nil || !strings.Contains(err.Error(), "altered") {
			t.Errorf("altered at %d: %v", at, err)
		}
	}
}

func TestNewerVersionSaysSo(t *testing.T) {
	file := write(t, imagetest.Generate(1, 1), nil)
	be.PutUint32(file[HeadSize:], Version+1)
	if _, err := read(resum(file), nil); err == nil || !strings.Contains(err.Error(), "use a newer one") {
		t.Errorf("got %v", err)
	}
}

func TestChangesMustHaveEveryRevision(t *testing.T) {
	all := imagetest.Generate(5, 8)
	for missing := int64(2); missing <= all.Revision; missing++ {
		m := all
		m.Records = slices.DeleteFunc(slices.Clone(all.Records), func(r image.Record) bool { return r.Revision == missing })
		var file bytes.Buffer
		check(t, WriteWhole(t.Context(), &file, &Header{Kind: Header_CHANGES, FromIndex: 1, Index: 9, FromRevision: 1, Revision: m.Revision}, nil, m))
		if _, err := read(file.Bytes(), nil); !errors.Is(err, ErrDamaged) {
			t.Errorf("without revision %d: %v", missing, err)
		}
	}
}

func TestDiffThenApply(t *testing.T) {
	before := image.Summary{Leases: []image.Lease{{ID: 1, TTL: 5}, {ID: 2, TTL: 5}, {ID: 3, TTL: 5}}}
	after := image.Summary{Leases: []image.Lease{{ID: -4, TTL: 5}, {ID: 1, TTL: 5}, {ID: 3, TTL: 5, RemainingMs: 1}}, Auth: image.Auth{Enabled: true}}
	diff := Diff(before, after)
	imagetest.Equal(t, imagetest.Image{Summary: after}, imagetest.Image{Summary: diff.Apply(before)})
	if len(diff.Leases) != 2 || !Diff(after, after).Empty() {
		t.Errorf("the difference is not the least: %+v", diff)
	}
}

// FuzzRead repairs the checksums, or the fuzzer would get no further than they.
func FuzzRead(f *testing.F) {
	key := testKey(f, 1)
	f.Add(write(f, imagetest.Generate(5, 8), nil))
	f.Add(write(f, imagetest.Generate(5, 8), key))
	f.Fuzz(func(t *testing.T, file []byte) {
		got, err := read(resum(file), key)
		if err != nil {
			return
		}
		again, err := read(write(t, got, nil), nil)
		check(t, err)
		if len(again.Records) != len(got.Records) {
			t.Errorf("%d records became %d", len(got.Records), len(again.Records))
		}
	})
}
