package etcdfile

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/state/etcdlog"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile/bolt"
)

// MemberDir is the directory, within a data directory, that holds all of etcd's files.
const MemberDir = "member"

// Errors of OpenDataDir.
var (
	ErrInUse = errors.New("etcd is still running on it")
	// ErrNotReplayable means that the log ends in an entry whose effect only etcd can tell.
	ErrNotReplayable = errors.New("cannot be replayed")
)

// DataDir is the data directory of an etcd member that has stopped, cleanly or not.
type DataDir struct {
	DB  *DB
	WAL *WAL
	// Members is the membership at the end of the log, in order of ID.
	Members []Member
	// HasV2Keys says that users have written to the v2 store.
	HasV2Keys bool

	// applied is the membership as of the database.
	applied *membership
	files   []*os.File
}

// OpenDataDir reads a data directory, and keeps etcd from starting on it until Close. walDir is etcd's --wal-dir,
// or empty.
func OpenDataDir(dir, walDir string) (_ *DataDir, err error) {
	d := &DataDir{}
	defer func() {
		if err != nil {
			d.Close()
		}
	}()
	snapDir := filepath.Join(dir, MemberDir, "snap")
	if walDir == "" {
		walDir = filepath.Join(dir, MemberDir, "wal")
	}
	if err := d.openDB(filepath.Join(snapDir, "db")); err != nil {
		return nil, err
	}
	if d.WAL, err = ReadWAL(os.DirFS(walDir)); err != nil {
		return nil, fmt.Errorf("%s: %w", walDir, err)
	}
	if snap := d.WAL.snapshot; snap.Index > d.DB.Index {
		// etcd may have stopped between receiving a leader's database and moving it into place.
		err := d.openDB(filepath.Join(snapDir, fmt.Sprintf("%016x.snap.db", snap.Index)))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	if !d.WAL.HoldsAfter(d.DB.Index) {
		return nil, fmt.Errorf("the database ends at entry %d and the write-ahead log starts at %d: the entries between are lost",
			d.DB.Index, d.WAL.base.Index+1)
	}
	if err := d.readMembers(os.DirFS(snapDir)); err != nil {
		return nil, err
	}
	return d, nil
}

func (d *DataDir) openDB(path string) error {
	file, size, err := openLocked(path)
	if err != nil {
		return err
	}
	d.files = append(d.files, file)
	db, err := OpenDB(file, size)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	d.DB = db
	return nil
}

// openLocked opens a database under a shared lock. A running etcd holds an exclusive one.
func openLocked(path string) (*os.File, int64, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	var info fs.FileInfo
	if err = syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		err = ErrInUse
	} else if err == nil {
		info, err = file.Stat()
	}
	if err != nil {
		file.Close()
		return nil, 0, fmt.Errorf("%s: %w", path, err)
	}
	return file, info.Size(), nil
}

func (d *DataDir) readMembers(snapDir fs.FS) error {
	saved, err := d.DB.membership()
	if err != nil {
		return err
	}
	r := saved.clone()
	// Before 3.6 the database has only a copy of the membership, which the restore of those versions leaves wrong.
	if d.DB.minor < 6 || len(saved.members) == 0 {
		var store v2Node
		var conf *raftpb.ConfState
		snap := d.WAL.snapshot
		if snap.Index > 0 {
			if store, conf, err = readV2Store(snapDir, snap); err != nil {
				return err
			}
		}
		d.HasV2Keys = store.hasUsersKeys()
		if r, err = store.membership(snap.Index); err != nil {
			return err
		}
		r.takeLearners(conf)
	}
	err = d.WAL.Entries(r.index, func(e *raftpb.Entry) error {
		if e.GetType() == raftpb.EntryNormal {
			_, writesKey := etcdlog.IsV2(e.GetData())
			d.HasV2Keys = d.HasV2Keys || writesKey
			return nil
		}
		if e.GetIndex() > d.DB.Index && d.applied == nil {
			d.applied = r.clone()
		}
		if err := r.apply(e, saved); err != nil {
			return fmt.Errorf("entry %d of etcd's log %w: %w", e.GetIndex(), ErrNotReplayable, err)
		}
		return nil
	})
	d.applied = cmp.Or(d.applied, r)
	d.applied.takeNames(saved)
	r.takeNames(saved)
	d.Members = r.list()
	return err
}

// Last returns the last entry that the member has, in its log or in its database.
func (d *DataDir) Last() Position {
	// etcd can apply an entry that a quorum holds before it has written it to its own log.
	last := d.WAL.Last()
	last.Index = max(last.Index, d.DB.Index)
	return last
}

// Restored reports whether the directory is as `etcdutl snapshot restore` left it. That writes the members' entries
// and a snapshot of them, all in term 1, which no election has.
func (d *DataDir) Restored() bool {
	return d.WAL.snapshot.Term == 1 && d.Last() == d.WAL.snapshot
}

// Close releases the files.
func (d *DataDir) Close() {
	for _, f := range d.files {
		f.Close()
	}
}

// Generation returns a number that changes whenever etcd runs on a data directory: that of the last transaction
// in its database, to which etcd commits as it starts.
func Generation(dir string) (uint64, error) {
	path := filepath.Join(dir, MemberDir, "snap", "db")
	file, size, err := openLocked(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	r, err := bolt.Open(file, size)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", path, err)
	}
	return r.Transaction(), nil
}
