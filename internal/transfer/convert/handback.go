package convert

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
	"github.com/quoinkv/quoin/internal/transfer/restore"
)

// newSuffix marks etcd's files while they are being written.
const newSuffix = ".new"

// handBack writes etcd's files from those of a stopped member at level 0, with all of Raft's promises. etcd cannot start
// without its log, so the rename of that is the commit point.
func (d directory) handBack(ctx context.Context, dryRun bool) (result BackResult, err error) {
	// A member that joined has no record.
	r, err := d.readRecord()
	if err != nil || r != nil && !r.Rolling {
		return result, datadir.ErrNotMixed
	}
	owner := restore.OwnerOf(d.root())
	if !dryRun {
		// Neither server could read what root writes here.
		defer func() {
			err = errors.Join(err, owner.GiveEach(d.Dir, etcdfile.MemberDir, memberPath("", walName), memberPath("", snapName), filepath.Join(filepath.Base(d.root()), recordName)))
		}()
	}
	err = datadir.ReadMixed(d.Options, dryRun, func(id datadir.Identity, view *state.View, log datadir.Log) (err error) {
		result = BackResult{Series: view.Cluster().EtcdSeries(), Revision: view.Revision()}
		// As in settleTakeover.
		whole := slices.ContainsFunc(d.walDirs(), hasSegments)
		switch ours := exists(d.returning()) || r != nil && r.Rolling && r.Aside == ""; {
		case whole && !ours && !d.halfMoved(r) && !d.holdsRestore():
			return fmt.Errorf("%s holds files of etcd's that are not from this member's last run as Quoin: if the whole cluster has been "+
				"restored, keep them, and move %s away; otherwise move them away, and run this again", d.member(), d.root())
		case dryRun:
			return log.Entries(func(*raftpb.Entry) error { return nil })
		case d.halfMoved(r): // Quoin has yet to run, and etcd may have run again
			if err := d.moveBack(r); err != nil {
				return err
			}
		case !whole:
			if err := d.writeEtcds(ctx, owner, id, view, log); err != nil {
				return err
			}
		}
		if d.LogDir != "" {
			result.LogLeft, _ = datadir.LogPath(d.Options) // its identity has just been read
		}
		if result.SetAside, err = restore.SetAside(d.Options, d.root()); err != nil {
			return err
		}
		return d.unguardLog()
	})
	switch {
	case errors.Is(err, datadir.ErrLocked):
		err = fmt.Errorf("the data directory %s %w: stop Quoin on this member, and then run this again", d.Dir, datadir.ErrLocked)
	case errors.Is(err, datadir.ErrPledged):
		err = fmt.Errorf("%w; %s", err, exportAdvice)
	}
	return result, err
}

func (d directory) isMixed() bool {
	return datadir.ReadMixed(d.Options, true, func(datadir.Identity, *state.View, datadir.Log) error { return nil }) == nil
}

// holdsRestore reports whether member/ is as `etcdutl snapshot restore` left it.
func (d directory) holdsRestore() bool {
	data, err := d.openEtcd()
	if err != nil {
		return false
	}
	defer data.Close()
	return data.Restored()
}

func (d directory) writeEtcds(ctx context.Context, owner *restore.Owner, id datadir.Identity, view *state.View, log datadir.Log) (err error) {
	if err := cmp.Or(d.undoHandBack(), d.guardLog()); err != nil {
		return err
	}
	walDirs, fsys := d.walDirs(), d.Files()
	walDir, snap := walDirs[len(walDirs)-1], d.member(snapName+newSuffix)
	segment := filepath.Join(walDir, guardName+newSuffix)
	defer func() {
		if err != nil && !hasSegments(walDir) {
			err = errors.Join(err, d.undoHandBack())
		}
	}()
	database, err := etcdfile.NewDatabase(ctx, view)
	if err != nil {
		return err
	}
	name, content, err := etcdfile.SnapFile(view.Place())
	if err != nil {
		return err
	}
	for _, step := range []func() error{
		func() error { return durable.MkdirAll(fsys, snap) },
		func() error {
			return d.stream(filepath.Join(snap, "db"), func(out io.Writer) error { _, err := database.Write(ctx, out); return err })
		},
		func() error {
			if view.Index() == 0 {
				return durable.SyncDir(fsys, snap)
			}
			return durable.WriteFile(fsys, filepath.Join(snap, name), content)
		},
		func() error {
			return d.stream(segment, func(out io.Writer) error { return etcdfile.WriteWAL(out, id, view.Place(), log) })
		},
		func() error { return durable.WriteFile(fsys, d.returning(), nil) },
		func() error {
			return errors.Join(owner.GiveEach(snap, ".", "db", name), owner.GiveEach(walDir, ".", filepath.Base(segment)), owner.GiveEach(d.root(), returningName))
		},
		func() error { return durable.Remove(fsys, d.member(snapName)) },
		func() error { return durable.Rename(fsys, snap, d.member(snapName)) },
		func() error { return durable.Rename(fsys, segment, filepath.Join(walDir, etcdfile.FirstSegment)) },
	} {
		if err := step(); err != nil {
			return fmt.Errorf("write etcd's files: %w", err)
		}
	}
	return nil
}

// stream writes and syncs a file that is too large for memory.
func (d directory) stream(path string, write func(io.Writer) error) error {
	file, err := d.Files().Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(file, 1<<20)
	if err = cmp.Or(write(out), out.Flush()); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// undoHandBack removes what a hand-back has written short of its commit point.
func (d directory) undoHandBack() error {
	err := d.Files().RemoveAll(d.member(snapName + newSuffix))
	for _, dir := range d.walDirs() {
		err = errors.Join(err, durable.Remove(d.Files(), filepath.Join(dir, guardName+newSuffix)))
	}
	if err != nil || !exists(d.returning()) {
		return err
	}
	if !d.databaseGuarded() {
		if err := cmp.Or(d.Files().RemoveAll(d.member(snapName)), d.guardDatabase()); err != nil {
			return err
		}
	}
	return durable.Remove(d.Files(), d.returning())
}
