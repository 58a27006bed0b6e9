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

	"github.com/quoinkv/quoin/internal/transfer/timeline/timelinepb"
)

// undoRecordLife is for how long the same command line means the same undo.
const undoRecordLife = time.Hour

// An undoRecord is the file that holds an unfinished undo's window.
type undoRecord struct {
	// path is empty if the user has no home directory.
	path    string
	history uint64
}

type undoWindow struct {
	To    int64 `json:"to_revision"`
	Until int64 `json:"until_revision"`
	// History is zero if the cluster had none yet.
	History uint64 `json:"history"`
}

// undoRecord names the file after the cluster, and the flags as they were typed.
func (a *app) undoRecord(cluster *timelinepb.Point, flags ...string) undoRecord {
	dir := a.getenv("XDG_STATE_HOME")
	if home := a.getenv("HOME"); dir == "" && home != "" {
		dir = filepath.Join(home, ".local", "state")
	}
	if dir == "" {
		return undoRecord{}
	}
	name := sha256.Sum256(fmt.Appendf(nil, "%x %q", cluster.ClusterId, flags))
	return undoRecord{filepath.Join(dir, "quoin", fmt.Sprintf("undo-%x.json", name[:12])), cluster.History}
}

func (r undoRecord) load() (w undoWindow, age time.Duration, found bool) {
	info, err := os.Stat(r.path)
	if err != nil {
		return w, 0, false
	}
	data, err := os.ReadFile(r.path)
	return w, time.Since(info.ModTime()), err == nil && json.Unmarshal(data, &w) == nil && w.To > 0 && (w.History == 0 || w.History == r.history)
}

func (r undoRecord) save(to, until int64) error {
	data, err := json.Marshal(undoWindow{to, until, r.history})
	if r.path == "" || err != nil {
		return cmp.Or(err, errors.New("there is no home directory"))
	}
	if err := os.MkdirAll(filepath.Dir(r.path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(r.path, data, 0o600)
}

func (r undoRecord) remove() {
	_ = os.Remove(r.path) // one that is left only makes the next run find nothing to do
}
