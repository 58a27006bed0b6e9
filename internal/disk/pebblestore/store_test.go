package pebblestore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var quiet = Options{Deterministic: true}

// write commits a batch with a row of its own in each of two tables.
func write(s *Store, index uint64, size int) error {
	b := s.NewBatch()
	key := fmt.Appendf(nil, "%06d", index)
	b.Set(Leases, key, key)
	must(rand.NewChaCha8([32]byte{byte(index)}).Read(b.Reserve(Values, key, size)))
	b.SetPosition(Position{Index: index, Term: 1, Digest: b.TakeDigest()})
	return b.Commit()
}

func count(snap *Snapshot, table Table) (n uint64, err error) {
	err = snap.Scan(table, func(_, _ []byte) error { n++; return nil })
	return n, err
}

func stream(t testing.TB, s *Store) []byte {
	snap := must(s.Snapshot())
	defer snap.Close()
	var out bytes.Buffer
	if n := must(snap.WriteTo(&out)); n != int64(out.Len()) {
		t.Fatalf("wrote %d bytes, and said %d", out.Len(), n)
	}
	return out.Bytes()
}

// expectWhole checks that a store holds exactly the batches up to its position, and returns that.
func expectWhole(t *testing.T, fs vfs.FS) uint64 {
	t.Helper()
	s := must(Open(fs, "", Options{ReadOnly: true}))
	defer s.Close()
	check(t, s.Verify(t.Context()))
	snap := must(s.Snapshot())
	defer snap.Close()
	index := must(snap.Position()).Index
	if leases, values := must(count(snap, Leases)), must(count(snap, Values)); leases != index || values != index {
		t.Fatalf("at index %d there are %d and %d rows", index, leases, values)
	}
	return index
}

func TestCrashKeepsWholeBatchesUpToTheDurableIndex(t *testing.T) {
	fs := vfs.NewCrashableMem()
	s := must(Open(fs, "", Options{MemTableBytes: 128 << 10}))
	defer s.Close()
	for index := uint64(1); index <= 200; index++ {
		check(t, write(s, index, 8<<10))
		if index%50 == 0 {
			check(t, s.Flush())
		}
		if durable := must(s.DurableIndex()); index%50 == 0 && durable != index {
			t.Fatalf("durable to %d after a flush at %d", durable, index)
		} else if index%10 == 0 {
			if kept := expectWhole(t, fs.CrashClone(vfs.CrashCloneCfg{})); kept < durable {
				t.Fatalf("durable to %d, and a crash left %d", durable, kept)
			}
		}
	}
}

func TestSnapshotOutlivesChangesAndClose(t *testing.T) {
	s := must(Open(vfs.NewMem(), "", quiet))
	check(t, write(s, 1, 10))
	first := must(s.Snapshot())
	snap := first.Clone()
	check(t, errors.Join(first.Close(), first.Close()))
	b := s.NewBatch()
	b.Drop(Values, []byte("000001"), 10)
	check(t, errors.Join(b.Commit(), write(s, 2, 10), s.Compact(t.Context()), s.Close()))

	c := must(snap.Cursor(Values))
	for key, want := range map[string]bool{"000001": true, "00000": false, "000002": false} {
		if _, found, err := c.Get([]byte(key)); found != want || err != nil {
			t.Errorf("%s: found %v, %v", key, found, err)
		}
	}
	c.Close()
	check(t, snap.Close())
	<-s.Closed()
	if _, err := s.Snapshot(); !errors.Is(err, ErrClosed) || !errors.Is(s.Flush(), ErrClosed) || !errors.Is(b.Commit(), ErrClosed) {
		t.Fatal("a closed store was used")
	}
}

func TestEachFailedWriteOfAFlushIsAnErrorAndLosesNothing(t *testing.T) {
	for failAt := int64(1); ; failAt++ {
		mem := vfs.NewCrashableMem()
		var left atomic.Int64
		s := must(Open(errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
			switch op.Kind {
			case errorfs.OpCreate, errorfs.OpFileWrite, errorfs.OpFileSync, errorfs.OpFileSyncData:
				if left.Add(-1) == 0 {
					return errorfs.ErrInjected
				}
			}
			return nil
		})), "", quiet))
		check(t, errors.Join(write(s, 1, 10), s.Flush(), write(s, 2, 10)))
		left.Store(failAt)
		err := s.Flush()
		injected := left.Swap(0) <= 0
		if injected != (err != nil) || injected != (write(s, 3, 10) != nil) {
			t.Fatalf("write %d: injected %v, got %v", failAt, injected, err)
		}
		_ = s.Close() // it may repeat the failure
		if kept := expectWhole(t, mem.CrashClone(vfs.CrashCloneCfg{})); kept < 1 || !injected && kept != 2 {
			t.Fatalf("write %d: a crash left index %d", failAt, kept)
		}
		if !injected {
			return
		}
	}
}

func TestCommitThatWaitsForTheDiskHearsOfItsFailure(t *testing.T) {
	stuck, fail := make(chan struct{}, 1), make(chan struct{})
	s := must(Open(errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpCreate && strings.HasSuffix(op.Path, ".sst") {
			stuck <- struct{}{}
			<-fail
			return errorfs.ErrInjected
		}
		return nil
	})), "", Options{MemTableBytes: 64 << 10}))
	defer s.Close()
	check(t, errors.Join(write(s, 1, 10), s.FlushAsync()))
	<-stuck
	check(t, write(s, 2, 100<<10))
	result := make(chan error)
	go func() { result <- write(s, 3, 10) }()
	close(fail)
	if err := <-result; !errors.Is(err, errorfs.ErrInjected) {
		t.Fatalf("a commit beyond the backlog gave %v", err)
	}
}

func TestDamageIsReportedAndNeverServed(t *testing.T) {
	fs := vfs.NewMem()
	s := must(Open(fs, "", quiet))
	check(t, errors.Join(write(s, 1, 20<<10), s.Flush(), s.Close()))
	check(t, overwrite(fs, tableOfValues(t, fs), 1000))
	var heard atomic.Bool
	s = must(Open(fs, "", Options{Deterministic: true, OnDamage: func(error) { heard.Store(true) }}))
	defer s.Close()
	snap := must(s.Snapshot())
	defer snap.Close()
	c := must(snap.Cursor(Values))
	defer c.Close()
	_, _, getErr := c.Get([]byte("000001"))
	_, streamErr := snap.WriteTo(io.Discard)
	for i, err := range []error{getErr, streamErr, s.Verify(t.Context())} {
		if !errors.Is(err, ErrDamaged) || !heard.Load() {
			t.Errorf("read %d: got %v, OnDamage called: %v", i, err, heard.Load())
		}
	}
}

func TestDamageInAClosedStoreIsOnlyItsReadersNews(t *testing.T) {
	fs := vfs.NewMem()
	s := must(Open(fs, "", Options{Deterministic: true, OnDamage: func(err error) { t.Errorf("heard of %v", err) }}))
	check(t, errors.Join(write(s, 1, 20<<10), s.Flush()))
	snap := must(s.Snapshot())
	defer snap.Close()
	check(t, errors.Join(s.Close(), overwrite(fs, tableOfValues(t, fs), 1000)))
	if _, err := count(snap, Values); !errors.Is(err, ErrDamaged) {
		t.Errorf("the scan gave %v", err)
	}
}

func TestImportMakesADurableCopy(t *testing.T) {
	s := must(Open(vfs.NewMem(), "", quiet))
	defer s.Close()
	for index := range uint64(8) {
		check(t, write(s, index+1, frameBytes/3*int(index)))
	}
	fs, in := vfs.NewCrashableMem(), bytes.NewBuffer(append(stream(t, s), "next"...))
	if check(t, Import(fs, "", quiet, in)); in.String() != "next" {
		t.Fatalf("Import left %d bytes unread", in.Len())
	}
	imported := must(Open(fs.CrashClone(vfs.CrashCloneCfg{}), "", quiet))
	defer imported.Close()
	if !bytes.Equal(stream(t, imported), stream(t, s)) {
		t.Fatal("the copy differs")
	}
	if Import(fs, "", quiet, bytes.NewReader(stream(t, s))) == nil {
		t.Fatal("imported over a state")
	}
}

func smallStream(t testing.TB) []byte {
	s := must(Open(vfs.NewMem(), "", quiet))
	defer s.Close()
	check(t, write(s, 1, 5))
	return stream(t, s)
}

func TestEveryCutAndFlipOfAStreamIsFound(t *testing.T) {
	good := smallStream(t)
	for i := range good {
		flipped := bytes.Clone(good)
		flipped[i] ^= 0x10
		for _, bad := range [][]byte{good[:i], flipped} {
			if err := readFrames(bytes.NewReader(bad), func([]byte) error { return nil }); !errors.Is(err, errBadStream) {
				t.Fatalf("at byte %d: got %v", i, err)
			}
		}
	}
}

// FuzzImport frames its input too, or the checksum would keep it from the rows.
func FuzzImport(f *testing.F) {
	good := smallStream(f)
	f.Add(good)
	f.Add(good[len(streamMagic)+frameHeaderBytes : len(good)-frameHeaderBytes])
	f.Fuzz(func(t *testing.T, data []byte) {
		framed := bytes.NewBufferString(streamMagic)
		w := frameWriter{w: framed, frame: append(make([]byte, frameHeaderBytes), data...)}
		check(t, errors.Join(w.endFrame(), w.endFrame()))
		for _, in := range [][]byte{data, framed.Bytes()} {
			if err := Import(vfs.NewMem(), "", quiet, bytes.NewReader(in)); err != nil && !errors.Is(err, errBadStream) {
				t.Fatal(err)
			}
		}
	})
}

func TestVerifyEndsWithItsContext(t *testing.T) {
	s := must(Open(vfs.NewMem(), "", quiet))
	defer s.Close()
	check(t, errors.Join(write(s, 1, 100_000), s.Flush()))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := s.Verify(ctx); !errors.Is(err, context.Canceled) || errors.Is(err, ErrDamaged) {
		t.Errorf("Verify = %v, want the context's error and no damage", err)
	}
	check(t, s.Verify(t.Context()))
}

func TestVerifyReadsTheFilesAndNotTheCache(t *testing.T) {
	for name, spoil := range map[string]func(fs vfs.FS, table string) error{
		"a row": func(fs vfs.FS, table string) error { return overwrite(fs, table, 1000) },
		"the footer": func(fs vfs.FS, table string) error {
			return overwrite(fs, table, must(fs.Stat(table)).Size()-3)
		},
		"the whole file": vfs.FS.Remove,
	} {
		t.Run(name, func(t *testing.T) {
			fs := vfs.NewMem()
			s := must(Open(fs, "", quiet))
			defer s.Close()
			check(t, errors.Join(write(s, 1, 20<<10), s.Flush(), s.Verify(t.Context())))
			check(t, spoil(fs, tableOfValues(t, fs)))
			if err := s.Verify(t.Context()); !errors.Is(err, ErrDamaged) {
				t.Errorf("Verify = %v", err)
			}
		})
	}
}

func tableOfValues(t *testing.T, fs vfs.FS) string {
	names := must(fs.List(""))
	i := slices.IndexFunc(names, func(name string) bool { return must(fs.Stat(name)).Size() > 20<<10 })
	if i < 0 {
		t.Fatalf("none of %q holds the value", names)
	}
	return names[i]
}

func overwrite(fs vfs.FS, name string, offset int64) error {
	f := must(fs.OpenReadWrite(name, vfs.WriteCategoryUnspecified))
	_, err := f.WriteAt([]byte("rot"), offset)
	return errors.Join(err, f.Close())
}
