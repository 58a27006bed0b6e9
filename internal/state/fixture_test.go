package state

import (
	"bytes"
	"errors"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
)

const (
	self     = 1
	testTerm = 2
)

var testStore = pebblestore.Options{Deterministic: true}

// fixture is a machine on a disk in memory.
type fixture struct {
	*Machine
	t     testing.TB
	fs    *vfs.MemFS
	quota int64
	// saved is what saveIndex wrote last.
	saved []byte
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// newFixture founds a cluster of one. Fill, if given, adds to its first state.
func newFixture(t testing.TB, opts Options, fill ...func(*Builder)) *fixture {
	t.Helper()
	f := &fixture{t: t, fs: vfs.NewCrashableMem()}
	s := must(pebblestore.Open(f.fs, "", testStore))
	b := NewBuilder(s, opts)
	b.Members = []cluster.Member{{ID: self, Name: "one", PeerURLs: []string{"http://one:2380"}}}
	for _, fn := range fill {
		fn(b)
	}
	check(t, b.Finish())
	f.Machine = must(Open(s, opts))
	t.Cleanup(f.stop)
	return f
}

// stop also finds views and snapshots that were never released.
func (f *fixture) stop() {
	f.Close()
	check(f.t, f.store.Close())
	select {
	case <-f.store.Closed():
	default:
		if !f.t.Failed() {
			f.t.Error("something still holds the store open")
		}
	}
}

func (f *fixture) saveIndex() {
	var file bytes.Buffer
	f.view(func(v *View) { check(f.t, v.SavedIndex().Write(&file, kv.Owner{})) })
	check(f.t, f.store.Flush())
	f.saved = file.Bytes()
}

// reopen loses all that was not flushed. It starts from the saved index, if there is one.
func (f *fixture) reopen(opts Options) {
	f.stop()
	f.fs = f.fs.CrashClone(vfs.CrashCloneCfg{})
	s := must(pebblestore.Open(f.fs, "", testStore))
	var saved *kv.SavedIndex
	if f.saved != nil {
		saved = must(kv.ReadSavedIndex(bytes.NewReader(f.saved), int64(len(f.saved)), kv.Owner{}))
		disk := must(s.Snapshot())
		check(f.t, saved.Fit(disk))
		check(f.t, disk.Close())
	}
	f.Machine = must(OpenFrom(s, opts, saved))
}

func (f *fixture) restart() {
	check(f.t, f.store.Flush())
	f.reopen(f.opts)
}

// view calls fn with the current view.
func (f *fixture) view(fn func(*View)) {
	v := f.View()
	defer v.Release()
	fn(v)
}

func (f *fixture) hash() (hash uint64) {
	f.t.Helper()
	f.view(func(v *View) {
		var err error
		hash, err = v.Hash(f.t.Context())
		check(f.t, err)
	})
	return hash
}

func (f *fixture) collectAll() {
	for more := true; more; {
		more = must(f.Collect())
	}
}

// rows counts what is on disk.
func (f *fixture) rows(table pebblestore.Table) (n int) {
	f.view(func(v *View) {
		check(f.t, v.disk.Scan(table, func(_, _ []byte) error { n++; return nil }))
	})
	return n
}

func entryOf(index uint64, h command.Header, commands ...*command.Command) *raftpb.Entry {
	var encoded [][]byte
	for _, c := range commands {
		encoded = append(encoded, must(command.Encode(c)))
	}
	e := &raftpb.Entry{Index: &index, Term: new(uint64(testTerm)), Data: command.EncodeEntry(h, encoded)}
	if len(commands) > 0 && commands[0].GetMemberChange() != nil {
		e.Type, e.Data = raftpb.EntryConfChange.Enum(), must(proto.Marshal(&raftpb.ConfChange{Context: e.Data}))
	}
	return e
}

func (f *fixture) entryHeader() command.Header {
	return command.Header{Level: 1, Term: testTerm, Member: self, QuotaBytes: f.quota}
}

// run applies one entry.
func (f *fixture) run(commands ...*command.Command) Outcome {
	f.t.Helper()
	applied, err := f.Apply([]*raftpb.Entry{entryOf(f.position.Index+1, f.entryHeader(), commands...)})
	check(f.t, err)
	return applied.Entries[0]
}

func parse[M proto.Message](m M, text string) M {
	if err := prototext.Unmarshal([]byte(text), m); err != nil {
		panic(err)
	}
	return m
}

func commandOf(text string) *command.Command { return parse(new(command.Command), text) }

// do applies commands, given in protobuf's text form, that must succeed. It returns the last one's reply.
func (f *fixture) do(texts ...string) (resp proto.Message) {
	f.t.Helper()
	for _, text := range texts {
		result := f.run(commandOf(text)).Results[0]
		if result.Err != nil {
			f.t.Fatalf("%s: %v", text, result.Err)
		}
		resp = result.Response
	}
	return resp
}

// refuse applies a command that must fail, and change no key.
func (f *fixture) refuse(want error, text string) {
	f.t.Helper()
	before := f.keys.Revision()
	if err := f.run(commandOf(text)).Results[0].Err; !errors.Is(err, want) || f.keys.Revision() != before {
		f.t.Fatalf("%s: got %v at revision %d, want %v at %d", text, err, f.keys.Revision(), want, before)
	}
}

// expect checks a Range, with both messages in text form.
func (f *fixture) expect(request, want string) {
	f.t.Helper()
	f.view(func(v *View) {
		f.t.Helper()
		got, err := v.Range(command.Internal(), parse(new(pb.RangeRequest), request))
		check(f.t, err)
		got.Header = nil
		same(f.t, request, got, parse(new(pb.RangeResponse), want))
	})
}

func same(t testing.TB, what any, got, want proto.Message) {
	t.Helper()
	if !proto.Equal(got, want) {
		t.Fatalf("%v:\n got %v\nwant %v", what, got, want)
	}
}

func putOf(key string, value []byte) *command.Command {
	return &command.Command{Op: &command.Command_Put{Put: &pb.PutRequest{Key: []byte(key), Value: value}}}
}

func readTxn(v *View, c *command.Caller, req *pb.TxnRequest) (*pb.TxnResponse, error) {
	reply, err := v.SelectTxn(c, req)
	if err != nil {
		return nil, err
	}
	return reply.Build()
}
