package salvage

import (
	"context"
	"errors"
	"fmt"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/restore"
)

// ErrOtherHistory refuses backups that hold other writes than the member made.
var ErrOtherHistory = errors.New("the backups are of another history than this member's")

// Backups is a whole backup of the member's history and the changes after it, all of them intact.
type Backups struct {
	image.Source
	First, Last *format.Header
	Bytes       int64
}

// FindBackups returns a member's backups, or nil if it has none. Its state stood at index.
type FindBackups func(ctx context.Context, member backup.Writer, index uint64) (*Backups, error)

// InLocation finds backups in a directory or at a URL.
func InLocation(store backup.Store) FindBackups {
	return func(ctx context.Context, member backup.Writer, index uint64) (*Backups, error) {
		location, err := store.List(ctx)
		if err != nil {
			return nil, err
		}
		plan, err := store.OwnPlan(ctx, location, member, index)
		if errors.Is(err, backup.ErrNoBackup) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		b := &Backups{Source: store.Source(plan, image.Cut{}), Bytes: plan.Files.Size()}
		if b.First, err = store.Header(ctx, plan.Files[0]); err == nil {
			b.Last, err = store.Header(ctx, plan.Files.Last())
		}
		return b, err
	}
}

// InFile finds them in one file.
func InFile(file *restore.File) FindBackups {
	return func(ctx context.Context, member backup.Writer, _ uint64) (*Backups, error) {
		if file.Header == nil {
			return nil, errors.New("an etcd snapshot does not say which history it is of, so it can only be restored")
		}
		if !member.Wrote(file.Header) {
			return nil, ErrOtherHistory
		}
		_, err := file.Read(ctx, func(image.Record) error { return nil })
		return &Backups{Source: file, First: file.Header, Last: file.Header}, err
	}
}

// findBackups checks what it can of them without the records. Those are compared as they are merged.
func (r *run) findBackups(ctx context.Context) (err error) {
	if r.Backups == nil {
		return nil
	}
	id, index := r.files.Identity(), r.last.Index
	if r.placed && len(r.lost) == 0 {
		index = r.at.Index
	}
	member := backup.Writer{
		ClusterID: id.ClusterID, MemberID: id.MemberID, History: r.history(), Members: []cluster.Member{{ID: id.MemberID, Incarnation: id.Incarnation}},
	}
	if r.backups, err = r.Backups(ctx, member, index); err != nil {
		return fmt.Errorf("%w; to do without the backups, add --no-backup", err)
	}
	if r.backups == nil {
		r.note("The backup location has no intact backup of this member's history.")
		return nil
	}
	last := r.backups.Last
	switch {
	case last.Index > r.last.Index:
		return fmt.Errorf("the backups reach index %d, and this member's log only %d, so they are the better copy: use `quoin restore --force`",
			last.Index, r.last.Index)
	case r.placed && (last.Index <= r.at.Index && last.Revision > r.revision || last.Index >= r.at.Index && last.Revision < r.revision),
		r.placed && last.Index == r.at.Index && last.Digest != 0 && last.Digest != state.Conceal(r.at.Digest):
		return contradiction(last.Revision)
	}
	if r.remains.Unlisted && r.backupsMeetLog() {
		r.tables.damaged[pebblestore.Auth] = true // a missing file may have taken a right away
	}
	if r.tables.anyDamaged() || r.lostWithin(r.at.Index, last.Index) {
		if last.Index > r.at.Index && r.placed {
			r.unplace() // the keys too are then taken up to where the backups' users and leases are
		}
		if r.backedUp, err = r.backups.Read(ctx, func(image.Record) error { return nil }); err != nil {
			return err
		}
	}
	return r.checkRoom()
}

func contradiction(revision int64) error {
	return fmt.Errorf("%w: they differ at revision %d; to do without them, add --no-backup", ErrOtherHistory, revision)
}

// backupsMeetLog reports whether the log has every entry after the backups.
func (r *run) backupsMeetLog() bool { return r.backups != nil && r.backups.Last.Index >= r.base.Index }

// backedUpThrough returns the revision up to which the backups have every record that the state needs, or zero.
func (r *run) backedUpThrough() int64 {
	if r.backups == nil || r.backups.First.Compacted > r.compacted {
		return 0
	}
	return r.backups.Last.Revision
}
