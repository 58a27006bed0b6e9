package datadir

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

const (
	testTerm = 2
	// learnerIndex is the one entry of the tests' history that changes the membership. All others are puts.
	learnerIndex = 6
)

var testID = Identity{ClusterID: 0xc1, MemberID: 1, Incarnation: 0x1ca}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func options(fs vfs.FS) Options {
	return Options{FS: fs, Dir: "data", Store: pebblestore.Options{Deterministic: true}, SnapshotCount: 5, CatchupEntries: 2, SegmentBytes: 1500}
}

func member(id uint64) cluster.Member {
	return cluster.Member{ID: id, Name: fmt.Sprint("m", id), PeerURLs: []string{fmt.Sprintf("http://m%d.test:2380", id)}}
}

func founders(b *state.Builder) error {
	b.Members = []cluster.Member{member(1), member(2), member(3)}
	return nil
}

func open(t testing.TB, opts Options) *Dir {
	t.Helper()
	s, err := Open(opts)
	must(t, err)
	t.Cleanup(func() { _ = s.Abandon() })
	return s
}

func found(t testing.TB, opts Options) *Dir {
	t.Helper()
	must(t, Create(opts, testID, founders))
	return open(t, opts)
}

func entryOf(index uint64, cmd *command.Command) *raftpb.Entry {
	cmd.Caller = command.Internal()
	encoded, err := command.Encode(cmd)
	e := &raftpb.Entry{Index: new(index), Term: new(uint64(testTerm)), Type: raftpb.EntryNormal.Enum()}
	e.Data = command.EncodeEntry(command.Header{Level: 1, Term: testTerm}, [][]byte{encoded})
	if err == nil && cmd.GetMemberChange() != nil {
		e.Type = raftpb.EntryConfChange.Enum()
		e.Data, err = proto.Marshal(&raftpb.ConfChange{Type: raftpb.ConfChangeUpdateNode.Enum(), Context: e.Data})
	}
	if err != nil {
		panic(err)
	}
	return e
}

func put(index uint64, value []byte) *raftpb.Entry {
	return entryOf(index, &command.Command{Op: &command.Command_Put{Put: &pb.PutRequest{Key: fmt.Append(nil, "key", index%7), Value: value}}})
}

// history returns entries from and to of the one history that all tests share.
func history(from, to uint64) (entries []*raftpb.Entry) {
	for i := from; i <= to; i++ {
		e := put(i, fmt.Appendf(nil, "%0200d", i))
		if i == learnerIndex {
			change := &command.MemberChange{Kind: command.MemberChange_ADD_LEARNER, Id: 4, PeerUrls: member(4).PeerURLs}
			e = entryOf(i, &command.Command{Op: &command.Command_MemberChange{MemberChange: change}})
		}
		entries = append(entries, e)
	}
	return entries
}

func appendMessage(commit uint64, entries []*raftpb.Entry) []*raftpb.Message {
	return []*raftpb.Message{{Term: new(uint64(testTerm)), Vote: new(uint64(3)), Commit: new(commit), Entries: entries}}
}

func lastIndex(s *Dir) uint64 {
	last, _ := s.Raft().LastIndex()
	return last
}

func firstIndex(s *Dir) uint64 {
	first, _ := s.Raft().FirstIndex()
	return first
}

func applied(s *Dir) uint64 { return s.state().position().Index }

// appendUpTo extends the log. As in Raft, the commit index that it writes lags.
func appendUpTo(t testing.TB, s *Dir, to uint64) {
	t.Helper()
	_, err := s.Append(appendMessage(applied(s), history(lastIndex(s)+1, to)))
	must(t, err)
}

// applyLog applies what the log holds, as read back from it.
func applyLog(t testing.TB, s *Dir) {
	t.Helper()
	if applied(s) < lastIndex(s) {
		entries, err := s.Raft().Entries(applied(s)+1, lastIndex(s)+1, math.MaxUint64)
		must(t, err)
		_, err = s.Apply(entries)
		must(t, err)
	}
}

func maintain(t testing.TB, s *Dir, keepFrom uint64) {
	t.Helper()
	for step, more := 0, false; more || step < 2; step++ { // the second sees the first one's flush
		var err error
		more, err = s.Maintain(keepFrom)
		must(t, err)
		must(t, s.Prune())
		more = more || slices.ContainsFunc(s.retired, (*loaded).released)
	}
}

func advance(t testing.TB, s *Dir, to uint64) {
	t.Helper()
	for lastIndex(s) < to {
		appendUpTo(t, s, lastIndex(s)+1)
		applyLog(t, s)
		maintain(t, s, 0)
	}
}

func stream(t testing.TB, s *Dir) []byte {
	t.Helper()
	out, err := s.OpenSnapshot()
	must(t, err)
	var b bytes.Buffer
	_, err = out.WriteTo(&b)
	must(t, errors.Join(err, out.Close()))
	return b.Bytes()
}

func snapshotAt(t testing.TB, index uint64) []byte {
	t.Helper()
	s := found(t, options(vfs.NewMem()))
	advance(t, s, index)
	return stream(t, s)
}

func install(t testing.TB, s *Dir, snapshot []byte) {
	t.Helper()
	staged, err := s.Stage(bytes.NewReader(snapshot))
	must(t, err)
	msgs := appendMessage(staged.GetMetadata().GetIndex(), nil)
	msgs[0].Snapshot = staged
	_, err = s.Append(msgs)
	must(t, errors.Join(err, s.Discard(staged)))
}

// summary is all that two states at one index must share.
type summary struct {
	Index, Digest, Hash uint64
	Revision            int64
	Members             int
}

func summarize(t testing.TB, s *Dir) summary {
	t.Helper()
	view := s.View()
	defer view.Release()
	hash, err := view.Hash(t.Context())
	must(t, err)
	return summary{view.Index(), view.Digest(), hash, view.Revision(), len(view.Cluster().Members())}
}

// summaries returns the right state at each index up to last.
func summaries(t testing.TB, last uint64) map[uint64]summary {
	s, want := found(t, options(vfs.NewMem())), map[uint64]summary{}
	for i := uint64(1); i <= last; i++ {
		advance(t, s, i)
		want[i] = summarize(t, s)
	}
	return want
}

// files returns the content of every file under dir, by path.
func files(t testing.TB, fs vfs.FS, dir string) map[string]string {
	t.Helper()
	all := map[string]string{}
	for dirs := []string{dir}; len(dirs) > 0; dirs = dirs[1:] {
		names, err := fs.List(dirs[0])
		must(t, err)
		for _, name := range names {
			path := fs.PathJoin(dirs[0], name)
			info, err := fs.Stat(path)
			must(t, err)
			if info.IsDir() {
				dirs = append(dirs, path)
				continue
			}
			data, err := durable.ReadFile(fs, path, math.MaxInt32)
			must(t, err)
			all[path] = string(data)
		}
	}
	return all
}

func memWith(t testing.TB, content map[string]string) vfs.FS {
	fs := vfs.NewMem()
	for path, data := range content {
		must(t, errors.Join(fs.MkdirAll(fs.PathDir(path), 0o700), durable.WriteFile(fs, path, []byte(data))))
	}
	return fs
}

func requireStates(t testing.TB, opts Options, prefix string, want ...uint64) {
	t.Helper()
	got, err := newDirectory(opts, rootName).generations(prefix)
	if err != nil || !slices.Equal(got, want) {
		t.Fatalf("%s directories: got %v, %v; want %v", prefix, got, err, want)
	}
}
