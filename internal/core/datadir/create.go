package datadir

import (
	"errors"
	"fmt"

	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/state"
)

// Exists reports whether the data directory holds a member's files. It fails with an *InterruptedError if a restore
// has yet to put them there.
func Exists(opts Options) (bool, error) {
	found, err := opts.exists(Root(opts))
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
	return create(opts, id, func(d *directory) error {
		at, digest, err := d.buildState(fill)
		if err == nil {
			err = d.createLog(at)
		}
		if err != nil {
			return err
		}
		return d.writeFirstOrigin(digest)
	})
}

// create has contents make the state and the log.
func create(opts Options, id Identity, contents func(*directory) error) error {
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
	if err := d.build(contents); err != nil {
		return errors.Join(err, d.FS.RemoveAll(d.logPath()), d.FS.RemoveAll(d.root))
	}
	if err := durable.Rename(d.FS, d.root, Root(opts)); err != nil {
		return fmt.Errorf("create the data directory: %w", err)
	}
	return nil
}

func (d *directory) requireNew() error {
	found, err := Exists(d.Options)
	if found {
		return fmt.Errorf("the data directory %s %w", d.Dir, errExists)
	}
	return err
}

func (d *directory) build(contents func(*directory) error) error {
	// An earlier attempt may have been interrupted.
	err := errors.Join(d.FS.RemoveAll(d.statePath(firstGeneration)), d.FS.RemoveAll(d.logPath()))
	if err == nil {
		if err = contents(d); err != nil {
			return err
		}
		err = d.writeIdentity()
	}
	if err != nil {
		return fmt.Errorf("create the data directory: %w", err)
	}
	return nil
}

func (d *directory) createLog(after raftlog.Position) error {
	if err := durable.MkdirAll(d.FS, d.logPath()); err != nil {
		return fmt.Errorf("create the Raft log: %w", err)
	}
	return raftlog.Create(d.logOptions(), raftlog.Swap{Generation: firstGeneration, At: after})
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
	h, err := describe(st)
	return h.at, h.digest, err
}
