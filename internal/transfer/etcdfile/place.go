package etcdfile

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/etcdlog"
)

// ErrV2Keys refuses data that Quoin could not give back.
var ErrV2Keys = errors.New("etcd's v2 store has keys, and Quoin has no v2 store: delete them, or move all members at once, which drops them")

// Series returns the one that the file says the cluster runs. It is zero if the file does not say, as after a restore.
func (db *DB) Series() cluster.Series {
	if series := cluster.Series(db.minor); series.Check() == nil {
		return series
	}
	return 0
}

func (db *DB) place(r *membership, at Position, series cluster.Series) (state.Place, error) {
	alarms, err := db.Alarms()
	return state.Place{
		Index: at.Index, Term: at.Term, Series: series, Alarms: alarms,
		Members: etcdlog.ClusterMembers(r.list()), Removed: slices.Sorted(maps.Keys(r.removed)),
	}, err
}

// Place returns where the database stands in its cluster.
func (d *DataDir) Place() (state.Place, error) {
	at := Position{Index: d.DB.Index, Term: d.DB.Term}
	// Before 3.5 the database has no term, and a restore by a later version leaves none that counts.
	if term, known := d.WAL.TermAt(at.Index); known && (at.Term == 0 || at.Index <= d.WAL.Commit) {
		at.Term = term
	} else if at.Term == 0 {
		return state.Place{}, fmt.Errorf("etcd stopped before its log had entry %d, which its database has: start etcd again, and stop it cleanly", at.Index)
	}
	return d.DB.place(d.applied, at, d.DB.Series())
}

// PlaceIn returns where a database stands that came with a leader's Raft snapshot.
func (db *DB) PlaceIn(snap *raftpb.Snapshot) (state.Place, error) {
	meta := snap.GetMetadata()
	if db.Index > meta.GetIndex() { // its sender has just started, and is going over its log again
		return state.Place{}, fmt.Errorf("the database is at entry %d, past its snapshot's %d", db.Index, meta.GetIndex())
	}
	root, err := parseV2Store(snap.GetData())
	if err != nil && len(snap.GetData()) > 0 {
		return state.Place{}, fmt.Errorf("its v2 store cannot be read: %w", err)
	}
	if root.hasUsersKeys() {
		return state.Place{}, ErrV2Keys
	}
	series, err := cluster.ParseSeries(root.Children["0"].Children["version"].Value)
	if err != nil {
		series = db.Series()
	}
	r, err := db.membership()
	if err == nil && etcdlog.KeepsMembersInV2(series) {
		r, err = root.membership(meta.GetIndex())
	}
	if err != nil {
		return state.Place{}, err
	}
	r.takeLearners(meta.GetConfState())
	p, err := db.place(r, Position{Index: meta.GetIndex(), Term: meta.GetTerm()}, series)
	if conf := meta.GetConfState(); err == nil && !sameMembers(conf, cluster.ConfStateOf(p.Members)) {
		err = fmt.Errorf("it lists other members than Raft has, %x and the learners %x", conf.GetVoters(), conf.GetLearners())
	}
	return p, err
}

func sameMembers(a, sorted *raftpb.ConfState) bool {
	same := func(a, sorted []uint64) bool { return slices.Equal(slices.Sorted(slices.Values(a)), sorted) }
	return same(a.GetVoters(), sorted.GetVoters()) && same(a.GetLearners(), sorted.GetLearners())
}

// The series from which a database has its term and Raft's members, and from which it names its schema.
const (
	termSince           cluster.Series = 5
	storageVersionSince cluster.Series = 6
)

func (b buckets) addPlace(p state.Place) error {
	b.add(metaBucket, []byte(indexKey), be.AppendUint64(nil, p.Index))
	if p.Index == 0 {
		return nil
	}
	if p.Series >= termSince {
		b.add(metaBucket, []byte(termKey), be.AppendUint64(nil, p.Term))
		b.add(metaBucket, []byte(confStateKey), encodeJSON(cluster.ConfStateOf(p.Members)))
	}
	if p.Series >= storageVersionSince {
		b.add(metaBucket, []byte(storageVersionKey), []byte(p.Series.Version()))
	}
	b.add(clusterBucket, []byte(clusterVersionKey), []byte(p.Series.Version()))
	for _, m := range etcdlog.MembersOf(p.Members) {
		b.add(membersBucket, strconv.AppendUint(nil, m.ID, 16), encodeJSON(m))
	}
	for _, id := range p.Removed {
		b.add(removedBucket, strconv.AppendUint(nil, id, 16), []byte("removed"))
	}
	for _, a := range p.Alarms {
		key, err := proto.Marshal(a)
		if err != nil {
			return err
		}
		b.add(alarmBucket, key, nil)
	}
	return nil
}

// HasV2Keys reports whether users have keys in the v2 store of a member, which may be running.
func HasV2Keys(dir, walDir string) (bool, error) {
	w, err := ReadWAL(os.DirFS(cmp.Or(walDir, filepath.Join(dir, MemberDir, "wal"))))
	if err != nil {
		return false, err
	}
	found := false
	if w.snapshot.Index > 0 {
		root, _, err := readV2Store(os.DirFS(filepath.Join(dir, MemberDir, "snap")), w.snapshot)
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // 3.7 has no such store
			return false, err
		}
		found = root.hasUsersKeys()
	}
	err = w.Entries(max(w.snapshot.Index, w.base.Index), func(e *raftpb.Entry) error {
		_, writesKey := etcdlog.IsV2(e.GetData())
		found = found || writesKey && e.GetType() == raftpb.EntryNormal
		return nil
	})
	return found, err
}
