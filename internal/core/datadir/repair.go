package datadir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/disk/raftlog"
)

// Repair gives a stopped member the state in a snapshot, and lifts its fence. The member keeps its vote, and every
// entry that the snapshot does not cover. The old state, which need not be readable, is moved to keptAt, which is
// empty if there was none.
func Repair(opts Options, snapshot io.Reader) (keptAt string, err error) {
	err = withLog(opts, false, func(d *directory, log *raftlog.Log) (err error) {
		keptAt, err = d.repair(log, snapshot)
		return err
	})
	return keptAt, err
}

func (d *directory) repair(log *raftlog.Log, snapshot io.Reader) (keptAt string, err error) {
	h, err := d.readSnapshotHeader(snapshot)
	if err != nil {
		return "", err
	}
	if base, _ := log.Bounds(); h.at.Index < base.Index {
		return "", fmt.Errorf("%w: it ends at index %d, and this member's log starts only at %d; take one from a member that is up to date",
			ErrBadSnapshot, h.at.Index, base.Index+1)
	}
	if h.at.Index <= log.HardState().Commit && !log.Holds(h.at) {
		return "", fmt.Errorf("%w: its last entry, %d of term %d, is not the one that this member committed; %s",
			ErrBadSnapshot, h.at.Index, h.at.Term, replaceAdvice)
	}
	if err := log.Resume(); err != nil {
		return "", err
	}
	old := log.Generation()
	last, err := d.lastGeneration(old)
	if err != nil {
		return "", err
	}
	if err := d.sweep(old); err != nil {
		return "", err
	}
	fresh, err := d.receive(last+1, h, snapshot)
	if err != nil {
		return "", err
	}
	if err := fresh.close(); err != nil {
		return "", err
	}
	if keptAt, err = d.replaceState(log, fresh.generation, h.at); err != nil {
		return "", err
	}
	// Last, so that no crash leaves the old state in use without its fence.
	return keptAt, durable.Remove(d.FS, d.path(fenceName))
}

// replaceState puts a durable generation in use, and keeps the old one.
func (d *directory) replaceState(log *raftlog.Log, generation uint64, at raftlog.Position) (keptAt string, err error) {
	old := log.Generation()
	if err := d.keepState(old); err == nil {
		keptAt = d.keptPath(old)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if err := swap(log, generation, at); err != nil {
		return "", err
	}
	return keptAt, d.sweep(generation)
}
