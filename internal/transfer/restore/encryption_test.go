package restore

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

func holds(t *testing.T, dir string, secret []byte) (found bool) {
	check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		found = found || bytes.Contains(content, secret)
		return err
	}))
	return found
}

func TestEncryptedFromTheFirstByte(t *testing.T) {
	source, value, hash := imagetest.Generate(20, 9), []byte(rand.Text()), []byte(rand.Text())
	source.Records[0].KV.Value, source.Auth.Users[1].Password = value, hash
	restore := func(name string, key *keyring.KeyFile) datadir.Options {
		opts := options(t.TempDir(), name)
		opts.Storage.State.KeyFile = key
		_, err := Run(t.Context(), source, opts)
		check(t, err)
		return opts.Storage
	}
	if plain := restore("a", nil).Dir; !holds(t, plain, value) || !holds(t, plain, hash) {
		t.Fatal("the search finds nothing even in plaintext")
	}
	withOld, err := keyring.ParseKeyFile(strings.Repeat("1", 64) + "\n" + strings.Repeat("2", 64))
	check(t, err)
	digests := map[uint64]bool{}
	for _, opts := range []datadir.Options{restore("a", testKey(t, "1")), restore("b", withOld)} {
		if holds(t, opts.Dir, value) || holds(t, opts.Dir, hash) {
			t.Error("a secret is on the disk in plaintext")
		}
		for _, opts.State.KeyFile = range []*keyring.KeyFile{nil, testKey(t, "2")} {
			if _, err := datadir.Open(opts); !errors.Is(err, keyring.ErrWrongKey) {
				t.Fatalf("without the key: %v", err)
			}
		}
		opts.State.KeyFile = testKey(t, "1")
		_, view := openWith(t, opts)
		imagetest.Equal(t, source, image.OfView(view))
		if digests[view.Digest()] = true; view.Cluster().Level() != command.KeyringLevel {
			t.Errorf("level %d", view.Cluster().Level())
		}
	}
	if len(digests) != 1 {
		t.Errorf("the members would disagree: %v", digests)
	}
}

func TestEachRestoreHasItsOwnDataKey(t *testing.T) {
	var encrypted []string
	for _, change := range []func(*Options){
		func(*Options) {},
		func(o *Options) { o.Token = "another" },
		func(o *Options) { o.Parent = &command.History_Parent{Index: 2} },
		func(o *Options) { o.Storage.State.KeyFile = testKey(t, "2") },
	} {
		opts := options(t.TempDir(), "a")
		opts.Storage.State.KeyFile = testKey(t, "1")
		change(&opts)
		_, err := Run(t.Context(), imagetest.Generate(1, 9), opts)
		check(t, err)
		_, view := openWith(t, opts.Storage)
		row := string(view.Keyring().EncryptRow(nil, pebblestore.Values, []byte("key"), []byte("value")))
		if slices.Contains(encrypted, row) {
			t.Errorf("restore %d has an earlier one's key", len(encrypted))
		}
		encrypted = append(encrypted, row)
	}
}
