package convert

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/crypto/bcrypt"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile/etcdtest"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

type request = pb.InternalRaftRequest

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// base is every test's database: revision 6, with auth on at auth revision 9.
func base() imagetest.Image { return imagetest.Generate(5, 10) }

func as(user string, authRevision uint64, r *request) *request {
	r.Header = &pb.RequestHeader{Username: user, AuthRevision: authRevision}
	return r
}

func asRoot(r *request) *request { return as("root", 9, r) }

func put(key string) *request { return &request{Put: &pb.PutRequest{Key: []byte(key)}} }

func putOp(key string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put(key).Put}}
}

func txn(ops ...*pb.RequestOp) *request { return &request{Txn: &pb.TxnRequest{Success: ops}} }

// stateOf returns a converted directory's content, and whether it has any.
func stateOf(t *testing.T, dir string) (imagetest.Image, bool) {
	s, err := datadir.Open(datadir.Options{Dir: dir})
	check(t, err)
	defer s.Close()
	view := s.View()
	defer view.Release()
	if id := s.Identity(); id.ClusterID != etcdtest.ClusterID {
		t.Errorf("identity %+v", id)
	}
	m, err := imagetest.Load(image.OfView(view))
	check(t, err)
	return m, view.Index() > 0
}

// changes lists what followed the base.
func changes(m imagetest.Image) string {
	var list []string
	for _, r := range m.Records {
		if r.Revision > base().Revision {
			list = append(list, fmt.Sprintf("%d%s%s", r.Revision, map[bool]string{false: "+", true: "-"}[r.Deleted], r.KV.Key))
		}
	}
	return strings.Join(list, " ")
}

// lone returns the directory of a single member whose database lacks these requests, which lie past its commit index.
func lone(t *testing.T, tail ...*request) string {
	wal := etcdtest.NewWAL(1).Requests(1, 1, asRoot(put("in the database"))).Commit(1).Requests(1, 2, tail...)
	return etcdtest.DataDir(t, base(), 1, []etcdfile.Member{{ID: 1, Name: "a", PeerURLs: []string{"http://a"}}}, wal)
}

func run(t *testing.T, dir string) error {
	return New(Options{Storage: datadir.Options{Dir: dir}}).Run(t.Context())
}

func TestReplay(t *testing.T) {
	alarm := func(action pb.AlarmRequest_AlarmAction) *request {
		return &request{Alarm: &pb.AlarmRequest{Action: action, MemberID: 1, Alarm: pb.AlarmType_NOSPACE}}
	}
	dir := lone(t,
		asRoot(put("a")),
		as("app", 9, put("denied")),
		put("anonymous"),
		&request{LeaseGrant: &pb.LeaseGrantRequest{ID: 5, TTL: 1}},
		&request{LeaseGrant: &pb.LeaseGrantRequest{ID: 6, TTL: 60}},
		asRoot(&request{Put: &pb.PutRequest{Key: []byte("held"), Lease: 6}}),
		asRoot(&request{Put: &pb.PutRequest{Key: []byte("no such lease"), Lease: 99}}),
		as("app", 9, &request{LeaseRevoke: &pb.LeaseRevokeRequest{ID: 6}}),
		asRoot(txn(putOp("b"), putOp("c"))),
		asRoot(&request{LeaseRevoke: &pb.LeaseRevokeRequest{ID: 6}}),
		&request{LeaseCheckpoint: &pb.LeaseCheckpointRequest{Checkpoints: []*pb.LeaseCheckpoint{{ID: 1 << 62}}}},
		alarm(pb.AlarmRequest_ACTIVATE),
		asRoot(put("no space")),
		asRoot(&request{DeleteRange: &pb.DeleteRangeRequest{Key: []byte("a")}}),
		alarm(pb.AlarmRequest_DEACTIVATE),
		&request{Compaction: &pb.CompactionRequest{Revision: 3}},
		&request{Compaction: &pb.CompactionRequest{Revision: 2}},
		asRoot(&request{AuthUserAdd: &pb.AuthUserAddRequest{Name: "clear", Password: "secret"}}),
		asRoot(&request{AuthUserAdd: &pb.AuthUserAddRequest{Name: "hashed", HashedPassword: base64.StdEncoding.EncodeToString([]byte("h"))}}),
		asRoot(put("stale token")),
		as("root", 11, put("d")),
	)
	check(t, run(t, dir))
	got, _ := stateOf(t, dir)
	if want := "7+a 8+held 9+b 9+c 10-held 11-a 12+d"; changes(got) != want || got.Compacted != 3 {
		t.Errorf("got %s, compacted at %d; want %s", changes(got), got.Compacted, want)
	}
	if want := fmt.Sprint([]image.Lease{{ID: 5, TTL: 2}, {ID: 7, TTL: 600}, {ID: 1 << 62, TTL: 900}}); fmt.Sprint(got.Leases) != want {
		t.Errorf("leases %v", got.Leases)
	}
	users := got.Auth.Users
	if len(users) != 4 || bcrypt.CompareHashAndPassword(users[1].Password, []byte("secret")) != nil || string(users[2].Password) != "h" {
		t.Errorf("users %v", users)
	}
}

func TestWhatCannotBeReplayedIsRefused(t *testing.T) {
	deleteAll := &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte("a"), RangeEnd: []byte{0}}}}
	nested := &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: txn(putOp("a")).Txn}}
	for name, r := range map[string]*request{
		"unknown kind":          {ID: 1},
		"put within a delete":   asRoot(txn(deleteAll, putOp("b"))),
		"nested, without leave": as("app", 9, txn(nested)),
	} {
		dir := lone(t, r)
		err := run(t, dir)
		if !errors.Is(err, etcdfile.ErrNotReplayable) || !strings.Contains(err.Error(), "entry 2") || !strings.Contains(err.Error(), "start etcd again") {
			t.Errorf("%s: got %v", name, err)
		}
		if left, _ := os.ReadDir(dir); len(left) != 1 {
			t.Errorf("%s: left %v", name, left)
		}
	}
}

func TestStartsOverAfterACrashAndNoticesEtcd(t *testing.T) {
	dir := lone(t)
	for _, leftover := range []string{"quoin/state-1", "quoin.new/state-1", "scratch-state"} {
		check(t, os.MkdirAll(filepath.Join(dir, "quoin.staging", leftover), 0o700))
	}
	check(t, run(t, dir))
	check(t, run(t, dir))
	got, _ := stateOf(t, dir)
	imagetest.Equal(t, base(), got)

	etcdtest.Update(t, dir, func(*bbolt.Tx) error { return nil })
	if err := run(t, dir); err == nil || !strings.Contains(err.Error(), "etcd has run") {
		t.Errorf("got %v", err)
	}
	check(t, os.RemoveAll(filepath.Join(dir, "member")))
	check(t, run(t, dir))
}
