package setup

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/quoinkv/quoin/internal/net/tlsconf"
)

// A File holds at least one certificate.
type File struct {
	Path         string
	Certificates []*x509.Certificate
	holdsKey     bool
}

var errOnlyKey = errors.New("holds a private key, and no certificate")

func readFile(path string) (File, error) {
	certs, holdsKey, err := tlsconf.ReadCertificates(path)
	if err == nil && len(certs) == 0 {
		err = fmt.Errorf("%s %w", path, errOnlyKey)
	}
	return File{path, certs, holdsKey}, err
}

func (f File) checkReplaceable() error {
	if f.holdsKey {
		return fmt.Errorf("%s holds a private key too, which would be lost: keep the key in a file of its own", f.Path)
	}
	return nil
}

// A KeyState is what is wrong with the key of a File, or empty.
type KeyState string

// The states of a key.
const (
	KeyMismatch   KeyState = "key-mismatch"
	KeyMissing    KeyState = "key-missing"
	KeyUnreadable KeyState = "key-unreadable"
)

// KeyState checks the key in the file or beside it. Only in a member's or a client's folder must there be one.
func (f File) KeyState() KeyState {
	keyFile, first := keyBeside(f.Path), f.Certificates[0]
	if _, err := os.Stat(keyFile); err != nil && f.holdsKey {
		keyFile = f.Path
	}
	has := func(name string) bool {
		_, err := os.Stat(filepath.Join(filepath.Dir(f.Path), name))
		return err == nil
	}
	ours := slices.Contains([]string{serverPair + certSuffix, peerPair + certSuffix, clientPair + certSuffix}, filepath.Base(f.Path))
	switch err := tlsconf.CheckKey(first, keyFile); {
	case errors.Is(err, fs.ErrNotExist) && ours && (has(ConfigFile) || has(EnvFile)):
		return KeyMissing
	case err == nil, errors.Is(err, fs.ErrNotExist):
		return ""
	case errors.Is(err, fs.ErrPermission):
		return KeyUnreadable
	case first.IsCA && slices.ContainsFunc(f.Certificates, func(c *x509.Certificate) bool { return tlsconf.CheckKey(c, keyFile) == nil }):
		return ""
	}
	return KeyMismatch
}

// Find reads the files that paths name, and the .crt and .pem files in the folders that they name, each once.
func Find(paths []string) ([]File, error) {
	var all []File
	seen := map[string]bool{}
	for _, path := range paths {
		files, err := findUnder(path)
		if err != nil {
			return nil, err
		}
		for _, f := range files {
			if target := resolve(f.Path); !seen[target] {
				all, seen[target] = append(all, f), true
			}
		}
	}
	return all, nil
}

func findUnder(root string) (files []File, _ error) {
	if info, err := os.Stat(root); err != nil {
		return nil, err
	} else if !info.IsDir() {
		f, err := readFile(root)
		return []File{f}, err
	}
	// With the slash, a link to a folder is followed.
	err := filepath.WalkDir(root+"/", func(path string, entry fs.DirEntry, err error) error {
		switch hidden := path != root+"/" && strings.HasPrefix(filepath.Base(path), "."); {
		case errors.Is(err, fs.ErrNotExist): // a running member has deleted it from its data
			return nil
		case err != nil:
			return err
		case hidden && entry.IsDir():
			return fs.SkipDir
		case hidden || entry.IsDir() || !slices.Contains([]string{certSuffix, ".pem"}, filepath.Ext(path)):
			return nil
		}
		f, err := readFile(path)
		if errors.Is(err, errOnlyKey) {
			return nil
		}
		files = append(files, f)
		return err
	})
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("%s has no certificate in a .crt or .pem file", root)
	}
	return files, err
}

// resolve returns one spelling for all paths that lead to the same place. Hard links stay apart, as a rename parts them.
func resolve(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return path
}
