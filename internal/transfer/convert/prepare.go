package convert

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"golang.org/x/sys/unix"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
	"github.com/quoinkv/quoin/internal/transfer/mixed"
	"github.com/quoinkv/quoin/internal/transfer/restore"
)

const (
	preparedName = "quoin.prepared"
	manifestName = "MANIFEST"
	keysName     = "keys"
)

// manifest says what a prepared state is of.
type manifest struct {
	Cluster uint64         `json:"cluster,string"`
	Member  uint64         `json:"member,string"`
	Index   uint64         `json:"index"`
	Series  cluster.Series `json:"series"`
	// IndexBytes is the size of its key index. The start may have another budget than `prepare` was told.
	IndexBytes int64 `json:"indexBytes"`
	// Inode and Changed are those of member/. A restore may have the same IDs and indexes, but not these.
	Inode   uint64 `json:"inode,string"`
	Changed int64  `json:"changed,string"`
}

func (d directory) prepared(names ...string) string {
	return filepath.Join(d.Dir, preparedName, filepath.Join(names...))
}

// stamp sets what shows that member/ is still the same directory. etcd changes it only as it starts.
func (d directory) stamp(m *manifest) error {
	var member unix.Stat_t
	if err := unix.Stat(d.member(), &member); err != nil {
		return fmt.Errorf("read %s: %w", d.member(), err)
	}
	m.Inode, m.Changed = member.Ino, time.Unix(member.Mtim.Unix()).UnixNano()
	return nil
}

// PrepareOptions say what Prepare builds.
type PrepareOptions struct {
	Storage    datadir.Options
	IndexLimit int64
	// Snapshot takes one from the member that has these IDs.
	Snapshot            func() (io.ReadCloser, error)
	ClusterID, MemberID uint64
}

// Prepared is what Prepare built.
type Prepared struct {
	Path           string
	Revision, Keys int64
}

// Prepare builds most of Quoin's state beside the files of a running etcd. The takeover then needs only etcd's log since.
func Prepare(ctx context.Context, o PrepareOptions) (result Prepared, err error) {
	d, m := directory{o.Storage}, manifest{Cluster: o.ClusterID, Member: o.MemberID}
	if err := cmp.Or(d.checkEtcdsOwn(m), d.stamp(&m)); err != nil {
		return result, err
	}
	owner := restore.OwnerOf(d.member())
	staging, err := restore.Stage(o.Storage)
	if err != nil {
		return result, err
	}
	defer staging.Close()
	spool, err := os.OpenFile(staging.Scratch("db"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return result, err
	}
	defer spool.Close()
	db, err := spoolSnapshot(spool, o.Snapshot)
	if err != nil {
		return result, fmt.Errorf("read etcd's snapshot: %w", err)
	}
	if alarms, err := db.Alarms(); err != nil || len(alarms) > 0 {
		return result, cmp.Or(err, errors.New("an alarm is up: see `etcdctl alarm list`"))
	}
	if err := checkIndex(ctx, db, o.IndexLimit); err != nil {
		return result, err
	}
	built := staging.Scratch(preparedName)
	if err := cmp.Or(os.RemoveAll(d.prepared()), durable.MkdirAll(d.Files(), built)); err != nil {
		return result, err
	}
	m.Index, m.Series = db.Index, db.Series()
	err = d.withStore(filepath.Join(built, keysName), func(s *pebblestore.Store) error {
		if err := mixed.BuildKeys(ctx, s, db); err != nil {
			return err
		}
		machine, err := state.Open(s, d.State)
		if err != nil {
			return err
		}
		defer machine.Close()
		view := machine.View()
		defer view.Release()
		m.IndexBytes = view.IndexBytes()
		result = Prepared{Path: d.prepared(), Revision: view.Revision(), Keys: int64(view.KeyCount())}
		return cmp.Or(os.Remove(spool.Name()), spool.Truncate(0), d.checkRoom(view, o.IndexLimit))
	})
	if err != nil {
		return result, err
	}
	text, _ := json.Marshal(m) // it cannot fail
	if err := cmp.Or(durable.WriteFile(d.Files(), filepath.Join(built, manifestName), text), owner.GiveTree(d.Dir, built)); err != nil {
		return result, err
	}
	return result, durable.Rename(d.Files(), built, d.prepared())
}

// checkEtcdsOwn makes sure that the directory is that of the member which the snapshot will come from.
func (d directory) checkEtcdsOwn(m manifest) error {
	if hasQuoin, err := datadir.Exists(d.Options); err != nil || hasQuoin {
		return cmp.Or(err, fmt.Errorf("%s is Quoin's already", d.Dir))
	}
	walDirs := d.walDirs()
	wal, err := etcdfile.ReadWAL(os.DirFS(walDirs[len(walDirs)-1]))
	switch {
	case err != nil:
		return fmt.Errorf("read etcd's log in %s: %w; give the member's --data-dir and --wal-dir", walDirs[len(walDirs)-1], err)
	case wal.ClusterID != m.Cluster || wal.MemberID != m.Member:
		return fmt.Errorf("%s is of member %x, and the endpoint is member %x: give the endpoint of the member on this machine", d.Dir, wal.MemberID, m.Member)
	}
	return nil
}

func spoolSnapshot(spool *os.File, take func() (io.ReadCloser, error)) (*etcdfile.DB, error) {
	snapshot, err := take()
	if err != nil {
		return nil, err
	}
	defer snapshot.Close()
	size, err := io.Copy(spool, snapshot)
	if err != nil {
		return nil, err
	}
	return openSnapshot(spool, size)
}

func openSnapshot(file io.ReaderAt, size int64) (*etcdfile.DB, error) {
	if err := etcdfile.VerifySnapshot(io.NewSectionReader(file, 0, size), size); err != nil {
		return nil, err
	}
	return etcdfile.OpenDB(file, size-etcdfile.TrailerSize)
}

// usePrepared returns the prepared store, and its place before that of etcd's database. It is good for one try.
func (d directory) usePrepared(data *etcdfile.DataDir, place state.Place) (keys string, _ state.Place, err error) {
	if _, place, err = d.readPrepared(data, place); err != nil {
		return "", place, err
	}
	return d.prepared(keysName), place, durable.Remove(d.Files(), d.prepared(manifestName))
}

// readPrepared returns the prepared state's manifest and place, or why it is of no use.
func (d directory) readPrepared(data *etcdfile.DataDir, place state.Place) (m manifest, _ state.Place, err error) {
	text, err := os.ReadFile(d.prepared(manifestName))
	if err == nil {
		err = json.Unmarshal(text, &m)
	}
	if err != nil {
		return m, place, err
	}
	now := m
	now.Cluster, now.Member = data.WAL.ClusterID, data.WAL.MemberID
	if err := d.stamp(&now); err != nil || now != m {
		return m, place, cmp.Or(err, errors.New("etcd has been restarted or restored since, or it is of another member"))
	}
	term, known := data.WAL.TermAt(m.Index)
	if last, _ := data.WAL.TermAt(place.Index); !known || m.Index > place.Index || last != place.Term {
		return m, place, errors.New("etcd's log no longer goes back to it")
	}
	err = data.WAL.Entries(m.Index, func(e *raftpb.Entry) error {
		if e.GetType() != raftpb.EntryNormal {
			return errors.New("the members have changed since")
		}
		return nil
	})
	if err != nil {
		return m, place, err
	}
	place.Index, place.Term, place.Series = m.Index, term, cmp.Or(m.Series, place.Series)
	return m, place, nil
}
