package watch

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
)

const plenty = 1 << 30

// world is a real state machine and a hub, which advances only when told to.
type world struct {
	testing.TB
	machine *state.Machine
	view    *state.View
	hub     Hub
	limits  Limits
}

func newWorld(t testing.TB, linger bool, build ...func(*state.Builder) error) *world {
	w := &world{TB: t, limits: Limits{Whole: plenty, Message: plenty}}
	disk, err := pebblestore.Open(vfs.NewMem(), "state", pebblestore.Options{Deterministic: true, CacheBytes: 1 << 20})
	w.must(err)
	opts := state.Options{Linger: linger}
	builder := state.NewBuilder(disk, opts)
	builder.Members = []cluster.Member{{ID: 1, PeerURLs: []string{"http://a:1"}}}
	for _, step := range build {
		w.must(step(builder))
	}
	w.must(builder.Finish())
	w.machine, err = state.Open(disk, opts)
	w.must(err)
	w.view = w.machine.View()
	t.Cleanup(func() {
		w.view.Release()
		w.machine.Close()
		w.must(disk.Close())
	})
	return w
}

// withReader turns auth on, with a user "reader" who may read the keys "a" and "b".
func withReader(b *state.Builder) error {
	read := func(key string) *authpb.Permission { return &authpb.Permission{Key: []byte(key)} }
	return b.SetAuth(true, 1,
		[]*authpb.User{{Name: []byte("reader"), Roles: []string{"r"}}, {Name: []byte("root"), Roles: []string{"root"}}},
		[]*authpb.Role{{Name: []byte("r"), KeyPermission: []*authpb.Permission{read("a"), read("b")}}})
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) apply(cmd *command.Command) proto.Message {
	w.Helper()
	cmd.Caller = command.Internal()
	encoded, err := command.Encode(cmd)
	w.must(err)
	data := command.EncodeEntry(command.Header{Level: 1, Term: 1, Member: 1}, [][]byte{encoded})
	applied, err := w.machine.Apply([]*raftpb.Entry{{Index: new(w.view.Index() + 1), Term: new(uint64(1)), Data: data}})
	w.must(err)
	w.must(applied.Entries[0].Results[0].Err)
	w.refresh()
	return applied.Entries[0].Results[0].Response
}

func (w *world) refresh() {
	w.view.Release()
	w.view = w.machine.View()
}

// put writes all the keys in one revision.
func (w *world) put(value string, keys ...string) {
	txn := &pb.TxnRequest{}
	for _, key := range keys {
		put := &pb.PutRequest{Key: []byte(key), Value: []byte(value)}
		txn.Success = append(txn.Success, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}})
	}
	w.apply(&command.Command{Op: &command.Command_Txn{Txn: txn}})
}

func (w *world) delete(key, end string) {
	r := &pb.DeleteRangeRequest{Key: []byte(key), RangeEnd: []byte(end)}
	w.apply(&command.Command{Op: &command.Command_DeleteRange{DeleteRange: r}})
}

func (w *world) compact(revision int64) {
	w.apply(&command.Command{Op: &command.Command_Compact{Compact: &pb.CompactionRequest{Revision: revision}}})
	w.collect()
}

func (w *world) collect() {
	for more := true; more; {
		var err error
		more, err = w.machine.Collect()
		w.must(err)
		w.refresh()
	}
}

func (w *world) advance() {
	for w.hub.Advance(w.view) {
	}
}

// client is one stream, which looks for responses only when the contract says that it must.
type client struct {
	*world
	stream *Stream
	caller *command.Caller
	due    bool
}

func (w *world) open() *client {
	c := &client{world: w}
	c.stream = w.hub.Open(w.limits, func() { c.due = true })
	return c
}

func (c *client) create(r *pb.WatchCreateRequest) Response {
	c.due = true
	return c.stream.Create(c.view, c.caller, r)
}

func (c *client) watch(key string, start int64) {
	c.Helper()
	c.must(c.create(&pb.WatchCreateRequest{Key: []byte(key), StartRevision: start, PrevKv: true}).Err)
}

func (c *client) requestProgress() {
	c.due = true
	c.stream.RequestProgress(c.view)
}

func (c *client) step(allowance int) Batch {
	c.Helper()
	c.due = false
	batch, err := c.stream.Next(c.view, allowance)
	c.must(err)
	c.due = c.due || batch.More
	return batch
}

// expect drains the stream, and compares what came with one line for each response.
func (c *client) expect(want ...string) {
	c.Helper()
	var got []string
	for c.due {
		for _, r := range c.step(plenty).Responses {
			got = append(got, c.describe(r))
		}
	}
	if strings.Join(got, "\n") != strings.Join(want, "\n") {
		c.Fatalf("got responses %q, want %q", got, want)
	}
}

func (w *world) describe(r Response) string {
	decoded, err := r.Decode()
	w.must(err)
	line := fmt.Sprintf("%d:", decoded.WatchId)
	switch {
	case r.Err != nil:
		return fmt.Sprintf("%s %v", line, r.Err)
	case decoded.Canceled:
		return fmt.Sprintf("%s compacted at %d", line, decoded.CompactRevision)
	case len(decoded.Events) == 0:
		return fmt.Sprintf("%s progress %d", line, r.Revision)
	}
	for _, e := range decoded.Events {
		line += fmt.Sprintf(" %s %s@%d", e.Type, e.Kv.Key, e.Kv.ModRevision)
		if e.PrevKv != nil {
			line += fmt.Sprintf("(was %s)", e.PrevKv.Value)
		}
	}
	return line
}
