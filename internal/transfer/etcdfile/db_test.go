package etcdfile_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile/etcdtest"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func load(file []byte) (imagetest.Image, error) {
	db, err := etcdfile.OpenDB(bytes.NewReader(file), int64(len(file)))
	if err != nil {
		return imagetest.Image{}, err
	}
	return imagetest.Load(db)
}

func bumped(t *testing.T, source imagetest.Image, by int64) imagetest.Image {
	summary, err := source.Bump(by)
	check(t, err)
	source.Summary = summary
	return source
}

func TestSnapshotRoundTrip(t *testing.T) {
	history := imagetest.Generate(80, 400)
	empty := imagetest.Image{Summary: image.Summary{Revision: 1, Compacted: image.NeverCompacted, Auth: image.Auth{Revision: 1}}}
	for _, want := range []image.Source{history, bumped(t, history, 1000), empty} {
		file := etcdtest.Snapshot(t, want)
		check(t, etcdfile.VerifySnapshot(bytes.NewReader(file), int64(len(file))))
		got, err := load(file)
		check(t, err)
		imagetest.Equal(t, want, got)
	}
}

func revisionKey(revision uint64) string {
	return string(binary.BigEndian.AppendUint64(nil, revision)) + "_" + string(make([]byte, 8))
}

func loadWith(t *testing.T, rows ...[3]string) (imagetest.Image, error) {
	dir := etcdtest.DataDir(t, imagetest.Generate(5, 10), 1, nil, etcdtest.NewWAL(1))
	etcdtest.Update(t, dir, func(tx *bbolt.Tx) error {
		for _, row := range rows {
			check(t, tx.Bucket([]byte(row[0])).Put([]byte(row[1]), []byte(row[2])))
		}
		return nil
	})
	file, err := os.ReadFile(filepath.Join(dir, "member", "snap", "db"))
	check(t, err)
	return load(file)
}

func TestBumpByEtcdutl(t *testing.T) {
	got, err := loadWith(t, [3]string{"key", revisionKey(1006), ""}, [3]string{"meta", "scheduledCompactRev", revisionKey(1006)})
	check(t, err)
	imagetest.Equal(t, bumped(t, imagetest.Generate(5, 10), 1000), got)
}

func TestBadRowsAreRefused(t *testing.T) {
	for want, row := range map[string][3]string{
		"is not a revision":         {"key", "short", "x"},
		"revision 9 cannot be read": {"key", revisionKey(9), "\x0a\x01k\x10\x02\x18\x08\x20\x01"},
		"auth setting":              {"auth", "authEnablex", "\x01"},
		"lease":                     {"lease", "12345678", "\x08\x01"},
		"user":                      {"authUsers", "eve", "\x0a\x04root"},
		`from etcd "3.8.0"`:         {"meta", "storageVersion", "3.8.0"},
	} {
		if _, err := loadWith(t, row); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func memberIDs(t *testing.T, dir string) (ids []uint64) {
	d, err := etcdfile.OpenDataDir(dir, "")
	check(t, err)
	defer d.Close()
	for _, m := range d.Members {
		if m.Learner {
			t.Errorf("member %d is a learner", m.ID)
		}
		ids = append(ids, m.ID)
	}
	return ids
}

func TestMembersFollowTheLog(t *testing.T) {
	saved := []etcdfile.Member{{ID: 1, PeerURLs: []string{"a"}}, {ID: 2, PeerURLs: []string{"b"}}}
	wal := etcdtest.NewWAL(1).
		Change(1, 1, raftpb.ConfChangeAddNode, 1, `{"peerURLs":["a"]}`).
		Change(1, 2, raftpb.ConfChangeAddLearnerNode, 3, `{"peerURLs":["c"],"isLearner":true}`).
		Change(1, 3, raftpb.ConfChangeAddNode, 3, `{"isPromote":true}`).
		Change(1, 4, raftpb.ConfChangeAddNode, 4, `{"peerURLs":["c"]}`). // refused: the URL is taken
		Change(1, 5, raftpb.ConfChangeAddNode, 5, `{"peerURLs":["e"]}`).
		Change(1, 6, raftpb.ConfChangeRemoveNode, 5, "").
		Change(1, 7, raftpb.ConfChangeAddNode, 5, `{"peerURLs":["e"]}`) // refused: it was removed
	dir := etcdtest.DataDir(t, imagetest.Generate(1, 1), 1, saved, wal)
	if got := memberIDs(t, dir); !slices.Equal(got, []uint64{1, 2, 3}) {
		t.Errorf("got %v", got)
	}
	// Before 3.6 the bucket can hold members of the cluster that a snapshot came from.
	etcdtest.Update(t, dir, func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte("cluster")).Put([]byte("clusterVersion"), []byte("3.5.0"))
	})
	if got := memberIDs(t, dir); !slices.Equal(got, []uint64{1, 3}) {
		t.Errorf("before 3.6: got %v", got)
	}
}

func TestDataDirInUse(t *testing.T) {
	dir := etcdtest.DataDir(t, imagetest.Generate(1, 1), 0, nil, etcdtest.NewWAL(1))
	etcdtest.Update(t, dir, func(*bbolt.Tx) error {
		if _, err := etcdfile.OpenDataDir(dir, ""); !errors.Is(err, etcdfile.ErrInUse) {
			t.Errorf("got %v", err)
		}
		return nil
	})
}

func TestDatabaseThatALeaderSent(t *testing.T) {
	dir := etcdtest.DataDir(t, imagetest.Generate(1, 1), 1, nil, etcdtest.NewWAL(1).Entry(1, 1, nil).Snapshot(2, 0x50).Commit(0x50))
	if _, err := etcdfile.OpenDataDir(dir, ""); err == nil || !strings.Contains(err.Error(), "entries between are lost") {
		t.Fatalf("without the leader's database: %v", err)
	}
	want := imagetest.Generate(9, 9)
	sent := etcdtest.DataDir(t, want, 0x50, []etcdfile.Member{{ID: 1}}, etcdtest.NewWAL(2))
	check(t, os.Rename(filepath.Join(sent, "member/snap/db"), filepath.Join(dir, "member/snap/0000000000000050.snap.db")))
	d, err := etcdfile.OpenDataDir(dir, "")
	check(t, err)
	defer d.Close()
	imagetest.Equal(t, want, d.DB)
}

func FuzzDB(f *testing.F) {
	f.Add(etcdtest.Snapshot(f, imagetest.Generate(10, 20)))
	f.Fuzz(func(t *testing.T, file []byte) {
		got, err := load(file)
		if err != nil {
			return
		}
		var prev image.Record
		for _, r := range got.Records {
			if !r.Follows(prev) || r.Revision > got.Revision {
				t.Fatalf("revision %d follows %d, of %d", r.Revision, prev.Revision, got.Revision)
			}
			prev = r
		}
	})
}
