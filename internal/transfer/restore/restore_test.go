package restore

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile/etcdtest"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func options(dir, name string) Options {
	return Options{
		Storage: datadir.Options{Dir: dir}, Name: name, Token: "t",
		Founders: map[string][]string{"a": {"http://a:1"}, "b": {"http://b:1"}},
	}
}

func restoreFile(t *testing.T, content []byte, fileOpts FileOptions, opts Options) error {
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, content, 0o600))
	fileOpts.SpoolNear = opts.Storage.Dir
	f, err := OpenFile(t.Context(), path, fileOpts)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = Run(t.Context(), f, opts)
	return err
}

func open(t *testing.T, dir string) *state.View {
	_, view := openWith(t, datadir.Options{Dir: dir})
	return view
}

func openWith(t *testing.T, opts datadir.Options) (*datadir.Dir, *state.View) {
	t.Helper()
	s, err := datadir.Open(opts)
	check(t, err)
	view := s.View()
	t.Cleanup(func() {
		view.Release()
		check(t, s.Close())
	})
	return s, view
}

func gzipped(t *testing.T, content []byte) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, err := w.Write(content)
	check(t, errors.Join(err, w.Close()))
	return b.Bytes()
}

func testKey(t *testing.T, digit string) *keyring.KeyFile {
	key, err := keyring.ParseKeyFile(strings.Repeat(digit, 64))
	check(t, err)
	return key
}

func backupOf(t *testing.T, m imagetest.Image, key format.Key) []byte {
	var b bytes.Buffer
	check(t, format.WriteWhole(t.Context(), &b, &format.Header{Kind: format.Header_SAVED, Revision: m.Revision, Compacted: m.Compacted}, key, m))
	return b.Bytes()
}

func TestEveryKindOfFileGivesOneState(t *testing.T) {
	want := imagetest.Generate(50, 50)
	snapshot, key := etcdtest.Snapshot(t, want), testKey(t, "1")
	digests := map[uint64]bool{}
	for i, c := range []struct {
		content []byte
		opts    FileOptions
	}{
		{content: snapshot},
		{content: gzipped(t, snapshot)},
		{snapshot[:len(snapshot)-etcdfile.TrailerSize], FileOptions{SkipHashCheck: true}},
		{content: backupOf(t, want, nil)},
		{gzipped(t, backupOf(t, want, key)), FileOptions{Key: key}},
	} {
		dir := filepath.Join(t.TempDir(), "new", "data")
		check(t, restoreFile(t, c.content, c.opts, options(dir, []string{"a", "b"}[i%2])))
		view := open(t, dir)
		imagetest.Equal(t, want, image.OfView(view))
		digests[view.Digest()] = true
		if left, _ := os.ReadDir(dir); len(left) != 1 {
			t.Errorf("the data directory has %v", left)
		}
	}
	if len(digests) != 1 {
		t.Errorf("the members would disagree: %v", digests)
	}
}

func TestRefusalLeavesNothing(t *testing.T) {
	m := imagetest.Generate(50, 50)
	snapshot, saved, encrypted := etcdtest.Snapshot(t, m), backupOf(t, m, nil), backupOf(t, m, testKey(t, "1"))
	flip := func(b []byte) []byte {
		b = slices.Clone(b)
		b[len(b)/2] ^= 1
		return b
	}
	packed := gzipped(t, snapshot)
	for _, c := range []struct {
		want    string
		content []byte
		opts    FileOptions
	}{
		{want: "it is empty"},
		{want: "neither an etcd snapshot nor", content: []byte("<html>Not found</html>")},
		{want: "neither an etcd snapshot nor", content: gzipped(t, make([]byte, 1<<20))},
		{want: "unpack it", content: packed[:len(packed)/2]},
		{want: "--skip-hash-check", content: snapshot[:len(snapshot)/2]},
		{"cut short", snapshot[:len(snapshot)/2], FileOptions{SkipHashCheck: true}},
		{want: "does not match its hash", content: flip(snapshot)},
		{want: "cut short", content: saved[:len(saved)-1]},
		{want: "fails its checksum", content: flip(saved)},
		{want: "--encryption-key-file", content: encrypted},
		{"another key", encrypted, FileOptions{Key: testKey(t, "2")}},
	} {
		parent := t.TempDir()
		err := restoreFile(t, c.content, c.opts, options(filepath.Join(parent, "new", "data"), "a"))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
		if left, _ := os.ReadDir(parent); len(left) > 0 {
			t.Errorf("%s: left %v", c.want, left)
		}
	}
}

func TestForce(t *testing.T) {
	ctx, opts := t.Context(), options(t.TempDir(), "a")
	first, second := imagetest.Generate(3, 9), imagetest.Generate(6, 9)
	_, err := Run(ctx, first, opts)
	check(t, err)
	if _, err := Run(ctx, second, opts); !errors.Is(err, ErrOccupied) {
		t.Fatalf("without force: %v", err)
	}
	opts.Force = true
	running, err := datadir.Open(opts.Storage)
	check(t, err)
	if _, err := Run(ctx, second, opts); !errors.Is(err, datadir.ErrLocked) {
		t.Fatalf("while the member runs: %v", err)
	}
	check(t, running.Close())
	broken := image.SourceFunc(func(context.Context, func(image.Record) error) (image.Summary, error) {
		return image.Summary{}, format.ErrDamaged
	})
	if _, err := Run(ctx, broken, opts); !errors.Is(err, format.ErrDamaged) {
		t.Fatalf("from a damaged source: %v", err)
	}
	opts.DryRun, opts.Bump = true, 1000
	planned, err := Run(ctx, second, opts)
	if left, _ := os.ReadDir(opts.Storage.Dir); err != nil || len(left) != 1 || !planned.Replaces || planned.NewRevision != 1007 {
		t.Fatalf("dry run: %+v, %v, left %v", planned, err, left)
	}
	opts.DryRun = false
	result, err := Run(ctx, second, opts)
	check(t, err)
	imagetest.Equal(t, first, image.OfView(open(t, result.SetAside)))
	if view := open(t, opts.Storage.Dir); view.Revision() != 1007 || view.Compacted() != 1007 || view.KeyCount() == 0 {
		t.Errorf("revision %d, compacted %d, %d keys", view.Revision(), view.Compacted(), view.KeyCount())
	}
}

func TestOneRestoreAtATime(t *testing.T) {
	opts := options(t.TempDir(), "a")
	staging, err := Stage(opts.Storage)
	check(t, err)
	defer staging.Close()
	if _, err := Run(t.Context(), imagetest.Generate(1, 1), opts); err == nil || !exists(staging.fs, staging.staged.Dir) {
		t.Errorf("got %v", err)
	}
}
