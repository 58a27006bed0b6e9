package pebblestore

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// layered returns a store whose newest file deletes and overwrites rows of its oldest, and what it holds.
func layered(t *testing.T, sizes ...int) (vfs.FS, map[string][]byte) {
	return layeredInSlices(t, nil, sizes...)
}

func layeredInSlices(t *testing.T, cuts [][]byte, sizes ...int) (vfs.FS, map[string][]byte) {
	fs, rows, random := vfs.NewMem(), map[string][]byte{}, rand.NewChaCha8([32]byte{})
	s, err := Open(fs, "state", Options{Deterministic: true})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	s.room.cuts.Store(&cuts)
	batch := s.NewBatch()
	for _, every := range []int{1, 3} {
		for i := 0; i < len(sizes); i += every {
			key, value := fmt.Sprintf("%04d", i), make([]byte, sizes[i])
			if every > 1 && i%2 == 1 {
				batch.Drop(Values, []byte(key), len(value))
				delete(rows, key)
				continue
			}
			if i%4 > 0 {
				_, _ = random.Read(value)
			}
			batch.Set(Values, []byte(key), value)
			rows[key] = value
		}
		if err := batch.Commit(); err != nil || s.Flush() != nil {
			t.Fatal(err)
		}
	}
	return fs, rows
}

func readRemains(t *testing.T, fs vfs.FS) (certain map[string][]byte, doubtful int, holes []Hole) {
	remains, err := Examine(fs, "state", 0)
	if err != nil || remains.Unlisted {
		t.Fatalf("%+v: %v", remains, err)
	}
	certain = map[string][]byte{}
	for row, err := range remains.Rows(Values) {
		if err != nil {
			t.Fatal(err)
		}
		if row.Doubtful {
			doubtful++
		} else {
			certain[string(row.Key)] = row.Value
		}
	}
	if holes, err = remains.Holes(Values); err != nil {
		t.Fatal(err)
	}
	return certain, doubtful, holes
}

// This fails if a new Pebble writes its manifest or its blocks in another way.
func TestTheRemainsOfASoundStoreAreAllOfIt(t *testing.T) {
	fs, want := layered(t, 9<<20, 0, 1<<20, 10, 300<<10, 5000, 70<<10, 1, 100, 100, 100)
	if got, doubtful, holes := readRemains(t, fs); !maps.EqualFunc(got, want, bytes.Equal) || doubtful > 0 || holes != nil {
		t.Errorf("%d of %d rows, %d doubtful ones, and the holes %q", len(got), len(want), doubtful, holes)
	}
}

func TestAnUnreadableSectorBringsNoOldRowBack(t *testing.T) {
	fs, want := layered(t, slices.Repeat([]int{500}, 600)...)
	names, _ := fs.List("state")
	newest := slices.Max(slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, ".sst") }))
	const bad = 3 * sectorBytes
	reads := 0
	got, doubtful, holes := readRemains(t, errorfs.Wrap(fs, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind != errorfs.OpFileReadAt || !strings.HasSuffix(op.Path, newest) {
			return nil
		}
		if reads++; reads == 1 || op.Offset == bad { // the first is of the whole file
			return syscall.EIO
		}
		return nil
	})))
	if len(holes) != 1 || doubtful == 0 || len(got) < len(want)*3/4 {
		t.Fatalf("%d of %d rows, %d doubtful ones, and the holes %q", len(got), len(want), doubtful, holes)
	}
	for key, value := range got {
		if expected, exists := want[key]; !exists || !bytes.Equal(value, expected) {
			t.Errorf("row %s is an old one", key)
		}
	}
	for key := range want {
		if got[key] == nil && !holes[0].Contains([]byte(key)) {
			t.Errorf("row %s is missing, and in no hole", key)
		}
	}
}

func TestAFileThatIsCutInsideATableCostsOnlyItsSlice(t *testing.T) {
	fs, want := layeredInSlices(t, [][]byte{[]byte("v0200"), []byte("v0400")}, slices.Repeat([]int{500}, 600)...)
	if got, doubtful, holes := readRemains(t, fs); !maps.EqualFunc(got, want, bytes.Equal) || doubtful > 0 || holes != nil {
		t.Errorf("%d of %d rows, %d doubtful ones, and the holes %q", len(got), len(want), doubtful, holes)
	}
	names, _ := fs.List("state")
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, ".sst") })
	if slices.Sort(names); len(names) != 6 || fs.Remove("state/"+names[4]) != nil {
		t.Fatalf("the files are %v", names)
	}
	got, _, holes := readRemains(t, fs)
	for key, value := range want {
		if inSlice := key > "0200" && key < "0400"; len(holes) != 1 || inSlice != holes[0].Contains([]byte(key)) || !inSlice && !bytes.Equal(got[key], value) {
			t.Fatalf("row %s, with the holes %q", key, holes)
		}
	}
	for key, value := range got {
		if !bytes.Equal(value, want[key]) {
			t.Errorf("row %s is an old one", key)
		}
	}
}
