package cli

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// unfinishedLife is for how long the same command line means the same undo or copy.
const unfinishedLife = time.Hour

// unfinished is what an undo, an import or a copy keeps while it writes, for the next run of the same command line.
type unfinished struct {
	// Source and Until are the revisions that it worked out. "-10m" has moved on since, and so has the present.
	Source int64 `json:"source_revision"`
	Until  int64 `json:"until_revision"`
	// First is where its writes began.
	First int64 `json:"first_revision"`
	// Prefix has all the keys that it writes.
	Prefix *string `json:"prefix"`
	// History is zero if it was not known.
	History uint64 `json:"history"`
}

// An unfinishedFile is the path of one. It is empty if the user has no home directory.
type unfinishedFile string

// unfinishedFile names the file after the cluster, and the flags as they were typed.
func (a *app) unfinishedFile(names ...string) unfinishedFile {
	dir := a.getenv("XDG_STATE_HOME")
	if home := a.getenv("HOME"); dir == "" && home != "" {
		dir = filepath.Join(home, ".local", "state")
	}
	if dir == "" {
		return ""
	}
	name := sha256.Sum256(fmt.Appendf(nil, "%q", names))
	return unfinishedFile(filepath.Join(dir, "quoin", fmt.Sprintf("unfinished-%x.json", name[:12])))
}

func (f unfinishedFile) load() (u unfinished, age time.Duration, found bool) {
	info, err := os.Stat(string(f))
	if err != nil {
		return u, 0, false
	}
	data, err := os.ReadFile(string(f))
	return u, time.Since(info.ModTime()), err == nil && json.Unmarshal(data, &u) == nil
}

func (f unfinishedFile) save(u unfinished) error {
	data, err := json.Marshal(u)
	if f == "" || err != nil {
		return cmp.Or(err, errors.New("there is no home directory"))
	}
	if err := os.MkdirAll(filepath.Dir(string(f)), 0o700); err != nil {
		return err
	}
	return os.WriteFile(string(f), data, 0o600)
}

func (f unfinishedFile) remove() {
	_ = os.Remove(string(f)) // one that is left only makes the next run find nothing to do
}
