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

// An undoRecord is the path of the file that holds an unfinished undo's window. It is empty if the user has no home.
type undoRecord string

type undoWindow struct {
	To    int64 `json:"to_revision"`
	Until int64 `json:"until_revision"`
}

// undoRecord names the file after the cluster, and the flags as they were typed.
func (a *app) undoRecord(cluster *timelinepb.Point, flags ...string) undoRecord {
	dir := a.getenv("XDG_STATE_HOME")
	if home := a.getenv("HOME"); dir == "" && home != "" {
		dir = filepath.Join(home, ".local", "state")
	}
	if dir == "" {
		return ""
	}
	name := sha256.Sum256(fmt.Appendf(nil, "%x %x %q", cluster.ClusterId, cluster.History, flags))
	return undoRecord(filepath.Join(dir, "quoin", fmt.Sprintf("undo-%x.json", name[:12])))
}

func (r undoRecord) load() (w undoWindow, age time.Duration, found bool) {
	info, err := os.Stat(string(r))
	if err != nil {
		return w, 0, false
	}
	data, err := os.ReadFile(string(r))
	return w, time.Since(info.ModTime()), err == nil && json.Unmarshal(data, &w) == nil && w.To > 0
}

func (r undoRecord) save(to, until int64) error {
	data, err := json.Marshal(undoWindow{to, until})
	if r == "" || err != nil {
		return cmp.Or(err, errors.New("there is no home directory"))
	}
	if err := os.MkdirAll(filepath.Dir(string(r)), 0o700); err != nil {
		return err
	}
	return os.WriteFile(string(r), data, 0o600)
}

func (r undoRecord) remove() {
	_ = os.Remove(string(r)) // one that is left only makes the next run find nothing to do
}
