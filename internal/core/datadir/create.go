package datadir

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/state"
)

// restoringName is the file in a data directory that says that a restore has begun and not ended. It holds the name
// of the directory that the old data goes to, if there was any.
const restoringName = "quoin.restoring"

// InterruptedError refuses a data directory that lacks a member's files only because a restore has not finished.
type InterruptedError struct {
	// SetAside is where the restore moves the old data. It is empty if there was none.
	Dir, SetAside string
	mark          string
}

func (e *InterruptedError) Error() string {
	found := fmt.Sprintf("a restore into %s has not finished: unless it is still running, run that `quoin restore` again", e.Dir)
	if e.SetAside == "" {
		return fmt.Sprintf("%s. To start with no data instead, delete %s", found, e.mark)
	}
	return fmt.Sprintf("%s, with --force. To go back to the old data instead, move what is in %s to %s, and delete %s",
		found, e.SetAside, e.Dir, e.mark)
}

// BeginRestore keeps the data directory from passing for an empty one, until EndRestore. It returns the file that it
// wrote. setAside is the directory within it that the old data will be moved to, or empty.
func BeginRestore(opts Options, setAside string) (path string, err error) {
	d := newDirectory(opts, restoringName)
	if setAside != "" {
		setAside = d.FS.PathBase(setAside)
	}
	return d.root, durable.WriteFile(d.FS, d.root, []byte(setAside))
}

// EndRestore undoes BeginRestore, if there was one.
func EndRestore(opts Options) error {
	d := newDirectory(opts, restoringName)
	if found, err := d.exists(d.root); !found {
		return err
	}
	if err := d.FS.Remove(d.root); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return durable.SyncDir(d.FS, d.Dir)
}

func checkRestoreEnded(opts Options) error {
	d := newDirectory(opts, restoringName)
	name, err := durable.ReadFile(d.FS, d.root, maxSmallFileBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("read the data directory: %w", err)
	}
	interrupted := &InterruptedError{Dir: d.Dir, mark: d.root}
	if len(name) > 0 {
		interrupted.SetAside = d.FS.PathJoin(d.Dir, string(name))
	}
	return interrupted
}

// LogPath returns the directory that holds a member's Raft log.
func LogPath(opts Options) (path string, err error) {
	d := newDirectory(opts, rootName)
	d.id, err = d.readIdentity()
	return d.logPath(), err
}

// Exists reports whether the data directory holds a member's files. It fails with an *InterruptedError if a restore
// has yet to put them there.
func Exists(opts Options) (bool, error) {
	d := newDirectory(opts, rootName)
	found, err := d.exists(d.root)
	if err != nil {
		return false, fmt.Errorf("read the data directory: %w", err)
	}
	if !found {
		return false, checkRestoreEnded(opts)
	}
	return true, nil
}

// Create makes a member's files, all or none. The first state is what fill builds. With no fill it is empty, for a
// member that will be sent a snapshot.
func Create(opts Options, id Identity, fill func(*state.Builder) error) error {
	if id.MemberID == 0 || id.Incarnation == 0 {
		return errors.New("a member's ID and incarnation must not be zero")
	}
	d := newDirectory(opts, newRootName)
	d.id = id
	if err := d.requireNew(); err != nil {
		return err
	}
	if err := durable.MkdirAll(d.FS, d.root); err != nil {
		return fmt.Errorf("create the data directory: %w", err)
	}
	if err := d.takeLock(false); err != nil {
		return err
	}
	defer d.lock.Close()
	if err := d.requireNew(); err != nil { // another process may have held the lock until now
		return errors.Join(err, d.FS.RemoveAll(d.root))
	}
	if err := d.build(fill); err != nil {
		return errors.Join(err, d.FS.RemoveAll(d.logPath()), d.FS.RemoveAll(d.root))
	}
	if err := durable.Rename(d.FS, d.root, d.FS.PathJoin(d.Dir, rootName)); err != nil {
		return fmt.Errorf("create the data directory: %w", err)
	}
	return nil
}

func (d *directory) requireNew() error {
	found, err := Exists(d.Options)
	if found {
		return fmt.Errorf("the data directory %s %w", d.Dir, ErrExists)
	}
	return err
}

func (d *directory) build(fill func(*state.Builder) error) error {
	// An earlier attempt may have been cut short.
	if err := errors.Join(d.FS.RemoveAll(d.statePath(firstGeneration)), d.FS.RemoveAll(d.logPath())); err != nil {
		return fmt.Errorf("create the data directory: %w", err)
	}
	at, digest, err := d.buildState(fill)
	if err != nil {
		return err
	}
	if err := durable.MkdirAll(d.FS, d.logPath()); err != nil {
		return fmt.Errorf("create the Raft log: %w", err)
	}
	if err := raftlog.Create(d.logOptions(), raftlog.Swap{Generation: firstGeneration, At: at}); err != nil {
		return err
	}
	if err := errors.Join(d.writeFirstOrigin(digest), d.writeIdentity()); err != nil {
		return fmt.Errorf("create the data directory: %w", err)
	}
	return nil
}

func (d *directory) buildState(fill func(*state.Builder) error) (at raftlog.Position, digest uint64, err error) {
	st, err := pebblestore.Open(d.FS, d.statePath(firstGeneration), d.Store)
	if err != nil {
		return at, 0, err
	}
	defer func() { err = errors.Join(err, st.Close()) }()
	if fill == nil {
		return at, 0, nil
	}
	builder := state.NewBuilder(st, d.State)
	if err := fill(builder); err != nil {
		return at, 0, err
	}
	if err := builder.Finish(); err != nil {
		return at, 0, err
	}
	p, _, err := describe(st)
	return raftlog.Position{Index: p.Index, Term: p.Term}, p.Digest, err
}
