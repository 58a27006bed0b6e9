package bolt

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.etcd.io/bbolt"
)

type content map[string]map[string]string

func generate(rng *rand.Rand, rows, keySize, maxValue int) content {
	c := content{"empty": {}, "small": {"a": "1"}, "rows": {}}
	for i := range rows {
		c["rows"][fmt.Sprintf("%0*d", keySize, i)] = string(bytes.Repeat([]byte{byte(i)}, rng.IntN(maxValue)))
	}
	return c
}

func (c content) fill(w *Writer) error {
	for _, name := range slices.Sorted(maps.Keys(c)) {
		err := w.Bucket(name, func(put Put) error {
			for _, key := range slices.Sorted(maps.Keys(c[name])) {
				if err := put([]byte(key), []byte(c[name][key])); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c content) equal(other content) bool { return maps.EqualFunc(c, other, maps.Equal) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t testing.TB, c content) []byte {
	layout, err := Measure(c.fill)
	check(t, err)
	var file bytes.Buffer
	check(t, Write(&file, layout, c.fill))
	if int64(file.Len()) != layout.Size() {
		t.Fatalf("wrote %d bytes, measured %d", file.Len(), layout.Size())
	}
	return file.Bytes()
}

func read(file []byte) (content, error) {
	r, err := Open(bytes.NewReader(file), int64(len(file)))
	if err != nil {
		return nil, err
	}
	c := content{}
	for name := range r.buckets {
		c[name] = map[string]string{}
		if err := r.Scan(name, func(k, v []byte) error { c[name][string(k)] = string(v); return nil }); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func readWithLibrary(t *testing.T, db *bbolt.DB) content {
	c := content{}
	check(t, db.View(func(tx *bbolt.Tx) error {
		for err := range tx.Check() {
			t.Error(err)
		}
		return tx.ForEach(func(name []byte, b *bbolt.Bucket) error {
			c[string(name)] = map[string]string{}
			return b.ForEach(func(k, v []byte) error { c[string(name)][string(k)] = string(v); return nil })
		})
	}))
	return c
}

// The library reads what we write, and changes it until nothing is left; we read each of its versions.
func TestAgreesWithTheLibrary(t *testing.T) {
	shapes := [][3]int{{0, 8, 1}, {1, 8, 1}, {3000, 17, 40}, {200, 17, 9000}, {5, 8, 300_000}, {12, 20_000, 10}}
	// Long keys make deep trees, and each count leaves the last branches differently full.
	for rows := 1; rows < 70; rows += 2 {
		shapes = append(shapes, [3]int{rows, 1300, 2700})
	}
	rng := rand.New(rand.NewPCG(1, 1))
	for i, shape := range shapes {
		want := generate(rng, shape[0], shape[1], shape[2])
		path := filepath.Join(t.TempDir(), fmt.Sprint(i))
		check(t, os.WriteFile(path, write(t, want), 0o600))
		db, err := bbolt.Open(path, 0o600, &bbolt.Options{NoSync: true, NoGrowSync: true})
		check(t, err)
		for keys := slices.Sorted(maps.Keys(want["rows"])); ; {
			file, err := os.ReadFile(path)
			check(t, err)
			got, err := read(file)
			check(t, err)
			if !got.equal(want) || !readWithLibrary(t, db).equal(want) {
				t.Fatalf("shape %v differs with %d rows left", shape, len(keys))
			}
			if len(keys) == 0 {
				break
			}
			keep := len(keys) * 2 / 3
			check(t, db.Update(func(tx *bbolt.Tx) error {
				for _, key := range keys[keep:] {
					delete(want["rows"], key)
					check(t, tx.Bucket([]byte("rows")).Delete([]byte(key)))
				}
				want["small"]["b"] = fmt.Sprint(keep)
				return tx.Bucket([]byte("small")).Put([]byte("b"), []byte(want["small"]["b"]))
			}))
			keys = keys[:keep]
		}
		check(t, db.Close())
	}
}

func TestLittleOfAFileIsPadding(t *testing.T) {
	c := content{"rows": {}}
	for i := range 500 {
		c["rows"][fmt.Sprintf("%017d", i)] = string(make([]byte, 2100))
	}
	if size := len(write(t, c)); size > 500*2100*5/4 {
		t.Errorf("%d bytes of values took %d", 500*2100, size)
	}
}

func TestWriteNoticesChangedContent(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	layout, err := Measure(generate(rng, 1, 8, 10).fill)
	check(t, err)
	if Write(&bytes.Buffer{}, layout, generate(rng, 1000, 8, 10).fill) == nil {
		t.Error("a file was written with the wrong layout")
	}
}

// Keys and values have no checksum, and those of the last page name the buckets. Damage to the structure of any other
// must not drop a row in silence.
func TestDamageNeverLosesRows(t *testing.T) {
	want := generate(rand.New(rand.NewPCG(1, 1)), 40, 8, 400)
	file := write(t, want)
	for page := 0; page < len(file); page += pageSize {
		if _, err := read(file[:page]); !errors.Is(err, ErrDamaged) {
			t.Fatalf("cut to %d bytes: %v", page, err)
		}
		for at := page; at < page+96; at++ {
			for _, bit := range []byte{1, 2, 0x80} {
				file[at] ^= bit
				got, err := read(file)
				file[at] ^= bit
				if rows := got["rows"]; err == nil && len(rows) != len(want["rows"]) && page < len(file)-pageSize {
					t.Fatalf("bit %#x of byte %d left %d rows", bit, at, len(rows))
				}
			}
		}
	}
}

func TestACycleIsDamage(t *testing.T) {
	file := write(t, generate(rand.New(rand.NewPCG(1, 1)), 40, 8, 400))
	for page := 0; page < len(file); page += pageSize {
		if le.Uint16(file[page+8:]) == branchPage {
			le.PutUint64(file[page+pageHeaderSize+8:], uint64(page/pageSize))
		}
	}
	if _, err := read(file); !errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(write(f, generate(rand.New(rand.NewPCG(1, 1)), 30, 8, 300)))
	f.Fuzz(func(t *testing.T, file []byte) {
		c, err := read(file)
		for name, rows := range c {
			size := 0
			for k, v := range rows {
				size += len(k) + len(v)
			}
			if err == nil && size > len(file) {
				t.Errorf("bucket %q has %d bytes, and the file %d", name, size, len(file))
			}
		}
	})
}
