package restore

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
)

// install builds a member's files, and puts them in the place of any that are there.
func install(opts datadir.Options, clusterID, memberID uint64, force bool, fill func(*state.Builder) error) (aside string, err error) {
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

	old := occupants(opts)
	// Were this process killed, a service that then started would found an empty cluster here.
	marks := len(old) == 0 && interruption(opts) == nil
	if marks {
		err = beginRestore(opts, owner, "")
	}
	if err == nil {
		_, err = staging.Build(clusterID, memberID, fill)
	}
	if err == nil {
		err = owner.giveMember(staging.staged)
	}
	if err != nil {
		if marks {
			err = errors.Join(err, datadir.EndRestore(opts))
		}
		return "", err
	}

	if len(old) > 0 {
		if aside, err = makeAside(opts); err != nil {
			return "", err
		}
		if err := errors.Join(owner.give(aside), beginRestore(opts, owner, aside)); err != nil {
			return "", err
		}
		if err := moveInto(opts, aside, old); err != nil {
			return "", err
		}
	} else if earlier := interruption(opts); earlier != nil {
		aside = earlier.SetAside
	}
	if err := staging.Commit(); err != nil {
		return "", err
	}
	return aside, datadir.EndRestore(opts)
}

func beginRestore(opts datadir.Options, owner *Owner, aside string) error {
	mark, err := datadir.BeginRestore(opts, aside)
	if err != nil {
		return err
	}
	return owner.give(mark)
}

// interruption returns what an earlier restore has left unfinished, or nil.
func interruption(opts datadir.Options) *datadir.InterruptedError {
	_, err := datadir.Exists(opts)
	interrupted, _ := errors.AsType[*datadir.InterruptedError](err)
	return interrupted
}

// checkPlace fails where new files would be passed over, or be set aside with the old.
func checkPlace(opts datadir.Options) error {
	fsys := filesOf(opts)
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
	fsys := filesOf(opts)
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
	fsys := filesOf(opts)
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

// SetAside moves files, in order, into a new directory within the data directory, and returns its path.
func SetAside(opts datadir.Options, paths ...string) (string, error) {
	aside, err := makeAside(opts)
	if err == nil {
		err = moveInto(opts, aside, paths)
	}
	if err != nil {
		return "", err
	}
	return aside, nil
}

func makeAside(opts datadir.Options) (string, error) {
	fsys, now := filesOf(opts), time.Now().UTC().Format("20060102T150405Z")
	names, err := fsys.List(opts.Dir)
	if err != nil {
		return "", err
	}
	for n := 1; ; n++ {
		if name := fmt.Sprintf("replaced-%s-%d", now, n); !slices.Contains(names, name) {
			aside := fsys.PathJoin(opts.Dir, name)
			return aside, durable.MkdirAll(fsys, aside)
		}
	}
}

func moveInto(opts datadir.Options, dir string, paths []string) error {
	fsys := filesOf(opts)
	for _, path := range paths {
		if err := durable.Rename(fsys, path, fsys.PathJoin(dir, fsys.PathBase(path))); err != nil {
			return err
		}
	}
	return nil
}
