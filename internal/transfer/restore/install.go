package restore

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
)

// install builds a member's files, and puts them in the place of any that are there.
func install(opts datadir.Options, clusterID, memberID uint64, force bool, fill func(*state.Builder) error) (oldData string, err error) {
	owner := FindOwner(opts)
	staging, err := Stage(opts)
	if err != nil {
		return "", err
	}
	defer staging.Close()
	if !force { // another restore may have held the directory until now
		if err := checkVacant(opts); err != nil {
			return "", err
		}
	}
	release, err := holdOccupants(opts)
	if err != nil {
		return "", err
	}
	defer release()

	old, earlier := occupants(opts), interruption(opts)
	// Were this process killed, a service that then started would found an empty cluster here.
	needsMarker := len(old) == 0 && earlier == nil
	if needsMarker {
		err = beginRestore(opts, owner, "")
	}
	if err == nil {
		_, err = staging.Build(clusterID, memberID, fill)
	}
	if err == nil {
		err = owner.Give(staging.staged)
	}
	if err != nil {
		if needsMarker {
			err = errors.Join(err, datadir.EndRestore(opts))
		}
		return "", err
	}

	if len(old) > 0 {
		if oldData, err = SetAside(opts); err != nil {
			return "", err
		}
		if err := errors.Join(owner.give(oldData), beginRestore(opts, owner, oldData)); err != nil {
			return "", err
		}
		if err := moveInto(opts.Files(), oldData, old); err != nil {
			return "", err
		}
	} else if earlier != nil {
		oldData = earlier.SetAside
	}
	if err := staging.Commit(); err != nil {
		return "", err
	}
	return oldData, datadir.EndRestore(opts)
}

func beginRestore(opts datadir.Options, owner *Owner, oldData string) error {
	marker, err := datadir.BeginRestore(opts, oldData)
	if err != nil {
		return err
	}
	return owner.give(marker)
}

// interruption returns what an earlier restore has left unfinished, or nil.
func interruption(opts datadir.Options) *datadir.InterruptedError {
	_, err := datadir.Exists(opts)
	interrupted, _ := errors.AsType[*datadir.InterruptedError](err)
	return interrupted
}

// checkPaths fails where new files would be passed over, or be set aside with the old.
func checkPaths(opts datadir.Options) error {
	fsys := opts.Files()
	if !isReal(fsys) {
		return nil
	}
	dir, err := filepath.Abs(opts.Dir)
	if err != nil {
		return err
	}
	outer := datadir.Options{Dir: filepath.Dir(dir)}
	if held := occupants(outer); slices.Contains(held, dir) {
		if _, err := datadir.ReadIdentity(outer); err == nil || exists(fsys, filepath.Join(dir, "snap")) {
			return fmt.Errorf("%s is a part of the data directory %s: give that as --data-dir", opts.Dir, outer.Dir)
		}
	}
	if member := filepath.Join(dir, etcdfile.MemberDir); opts.LogDir != "" && exists(fsys, member) && within(member, opts.LogDir) {
		return fmt.Errorf("--wal-dir lies in %s, which would be set aside with the new log in it: move that directory away first", member)
	}
	return nil
}

// checkVacant fails if the data directory has data, or had some until a restore was interrupted. Only the first is
// ErrOccupied: in the second case there is nothing to start on.
func checkVacant(opts datadir.Options) error {
	if earlier := interruption(opts); earlier != nil && earlier.SetAside != "" {
		return earlier
	}
	if len(occupants(opts)) > 0 {
		return fmt.Errorf("%s %w: choose another --data-dir, or set that data aside with --force", opts.Dir, ErrOccupied)
	}
	return nil
}

// occupants returns the paths of Quoin's and etcd's data in a data directory. etcd's comes first, so that a crash
// while they are set aside cannot leave it alone there, to be converted.
func occupants(opts datadir.Options) []string {
	fsys := opts.Files()
	var paths []string
	for _, path := range []string{fsys.PathJoin(opts.Dir, etcdfile.MemberDir), datadir.Root(opts)} {
		if exists(fsys, path) || isLink(fsys, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// holdOccupants fails if a server is running on the data directory, and keeps Quoin from starting on it.
func holdOccupants(opts datadir.Options) (release func(), err error) {
	fsys := opts.Files()
	if isReal(fsys) {
		// Any other error is damage, which is what a restore is for.
		if _, err := etcdfile.Generation(opts.Dir); errors.Is(err, etcdfile.ErrInUse) {
			return nil, err
		}
	}
	if !exists(fsys, datadir.Root(opts)) {
		return func() {}, nil
	}
	lock, err := datadir.Hold(opts)
	if err != nil {
		return nil, err
	}
	return func() { lock.Close() }, nil
}
