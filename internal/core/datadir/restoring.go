package datadir

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/quoinkv/quoin/internal/disk/durable"
)

// restoringName is the file in a data directory that says that a restore has begun and not ended. It holds the name
// of the directory that the old data goes to, if there was any.
const restoringName = "quoin.restoring"

// InterruptedError refuses a data directory that lacks a member's files only because a restore has not finished.
type InterruptedError struct {
	// SetAside is where the restore moves the old data. It is empty if there was none.
	Dir, SetAside string
	marker        string
}

func (e *InterruptedError) Error() string {
	found := fmt.Sprintf("a restore into %s has not finished: unless it is still running, run that `quoin restore` again", e.Dir)
	if e.SetAside == "" {
		return fmt.Sprintf("%s. To start with no data instead, delete %s", found, e.marker)
	}
	return fmt.Sprintf("%s, with --force. To go back to the old data instead, move what is in %s to %s, and delete %s",
		found, e.SetAside, e.Dir, e.marker)
}

func (o Options) restoreMarker() string { return o.Files().PathJoin(o.Dir, restoringName) }

// BeginRestore keeps the data directory from passing for an empty one, until EndRestore. It returns the file that it
// wrote. oldData is the directory within it that the old data will be moved to, or empty.
func BeginRestore(opts Options, oldData string) (marker string, err error) {
	if oldData != "" {
		oldData = opts.Files().PathBase(oldData)
	}
	return opts.restoreMarker(), durable.WriteFile(opts.Files(), opts.restoreMarker(), []byte(oldData))
}

// EndRestore undoes BeginRestore, if there was one.
func EndRestore(opts Options) error {
	if found, err := opts.exists(opts.restoreMarker()); !found {
		return err
	}
	return durable.Remove(opts.Files(), opts.restoreMarker())
}

func checkRestoreEnded(opts Options) error {
	name, err := durable.ReadFile(opts.Files(), opts.restoreMarker(), maxSmallFileBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("read the data directory: %w", err)
	}
	interrupted := &InterruptedError{Dir: opts.Dir, marker: opts.restoreMarker()}
	if len(name) > 0 {
		interrupted.SetAside = opts.Files().PathJoin(opts.Dir, string(name))
	}
	return interrupted
}
