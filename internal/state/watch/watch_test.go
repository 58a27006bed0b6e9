package watch

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/state/command"
)

func TestRefusalsAndIDs(t *testing.T) {
	c := newWorld(t, false).open()
	for i, step := range []struct {
		request *pb.WatchCreateRequest
		id      int64
		err     error
	}{
		{&pb.WatchCreateRequest{WatchId: 1}, 1, nil},
		{&pb.WatchCreateRequest{}, 0, nil},
		{&pb.WatchCreateRequest{StartRevision: -1}, NoID, ErrNegativeStart},
		{&pb.WatchCreateRequest{Key: []byte("b"), RangeEnd: []byte("b")}, NoID, ErrEmptyRange},
		{&pb.WatchCreateRequest{WatchId: 1}, NoID, ErrDuplicateID},
		{&pb.WatchCreateRequest{WatchId: NoID}, NoID, ErrDuplicateID},
		{&pb.WatchCreateRequest{Key: []byte("b"), RangeEnd: []byte{0}}, 2, nil},
	} {
		r := c.create(step.request)
		if r.WatchID != step.id || !errors.Is(r.Err, step.err) || !r.Created || r.Canceled != (step.err != nil) {
			t.Errorf("request %d: got %+v, want ID %d and error %v", i, r, step.id, step.err)
		}
	}
	if _, replied := c.stream.Cancel(c.view, 7); replied {
		t.Error("the cancel of an unknown watch got a reply")
	}
}

func TestIdleWatchOutlivesCompaction(t *testing.T) {
	w := newWorld(t, false)
	c := w.open()
	c.watch("idle", 0)
	c.expect()
	for range 10 {
		w.put("v", "busy")
		w.advance()
	}
	w.compact(11)
	w.advance()
	if c.due {
		t.Fatal("changes of other keys woke the stream")
	}
	w.put("v", "idle")
	w.advance()
	c.expect("0: PUT idle@12")
}

func TestSlowWatchIsCompactedButFutureOneIsNot(t *testing.T) {
	w := newWorld(t, false)
	c := w.open()
	c.watch("a", 0)
	c.watch("a", 5)
	c.expect()
	for i := range 4 {
		w.put(fmt.Sprint(i), "a")
	}
	w.compact(4) // the hub has seen none of this, as after a snapshot
	w.advance()
	c.expect("0: compacted at 4", "1: PUT a@5(was 2)")
	if _, replied := c.stream.Cancel(w.view, 0); !replied {
		t.Error("the cancel of a compacted watch got no reply")
	}
}

func TestCompactionSparesAWatchThatIsAMomentLate(t *testing.T) {
	w := newWorld(t, true)
	c := w.open()
	c.watch("a", 0)
	w.put("1", "a")
	w.put("2", "a")
	w.compact(3)
	w.advance()
	c.expect("0: PUT a@2 PUT a@3(was 1)")

	// New watches see the compaction as etcd's would.
	c.watch("a", 2)
	c.watch("a", 3)
	c.expect("1: compacted at 3", "2: PUT a@3")
}

func TestProgress(t *testing.T) {
	w := newWorld(t, false)
	c := w.open()
	c.requestProgress()
	c.expect()

	c.watch("a", 0)
	w.put("1", "a")
	w.put("1", "other")
	c.requestProgress() // the hub is behind
	c.expect("0: PUT a@2", "-1: progress 3")
	w.advance()
	c.expect()

	c.watch("a", 4)
	c.requestProgress()
	c.expect("0: progress 3")
	w.put("1", "other")
	c.requestProgress()
	c.expect("-1: progress 4")
}

func TestPeriodicProgressIsForQuietWatchesThatAsked(t *testing.T) {
	w := newWorld(t, false)
	c := w.open()
	c.watch("b", 0)
	for _, r := range []*pb.WatchCreateRequest{{Key: []byte("a")}, {Key: []byte("b")}, {Key: []byte("b"), StartRevision: 9}} {
		r.ProgressNotify = true
		c.create(r)
	}
	w.put("1", "a")
	w.advance()
	for _, want := range [][]string{{"1: PUT a@2", "2: progress 2"}, {"1: progress 2", "2: progress 2"}} {
		c.stream.EndInterval(w.view)
		c.due = true
		c.expect(want...)
	}
}

func TestRevokedWatchGetsNoLaterEvent(t *testing.T) {
	w := newWorld(t, false, withReader)
	c := w.open()
	c.caller = &command.Caller{Proof: command.Caller_CERTIFICATE, User: "reader"}
	if r := c.create(&pb.WatchCreateRequest{Key: []byte("c")}); r.Err == nil {
		t.Fatal("a watch of a forbidden key was created")
	}
	c.watch("a", 0)
	c.watch("b", 0)
	c.expect()
	revoke := func(key string) {
		change := &pb.AuthRoleRevokePermissionRequest{Role: "r", Key: []byte(key)}
		w.apply(&command.Command{Op: &command.Command_Auth{Auth: &command.AuthChange{
			Change: &command.AuthChange_RoleRevokePermission{RoleRevokePermission: change},
		}}})
	}
	revoke("a")
	w.put("secret", "a", "b")
	w.advance()
	c.expect("0: permission denied", "1: PUT b@2")

	revoke("b") // with no event to wake the stream
	w.advance()
	c.expect("1: permission denied")
}

func TestAllowanceNeverSplitsARevision(t *testing.T) {
	w := newWorld(t, false)
	c := w.open()
	c.create(&pb.WatchCreateRequest{Key: []byte("a"), RangeEnd: []byte{0}})
	w.put("small", "a")
	w.put(strings.Repeat("x", 1000), "a", "b", "c")
	w.advance()

	first := c.step(2000)
	if len(first.Responses) != 1 || len(first.Responses[0].Events) != 1 || first.Need < 3000 || !first.More {
		t.Fatalf("got %+v, want one event and the need of the next three", first)
	}
	if short := c.step(first.Need - 1); len(short.Responses) != 0 || short.Need != first.Need {
		t.Fatalf("with too little, got %+v", short)
	}
	if rest := c.step(first.Need); len(rest.Responses) != 1 || len(rest.Responses[0].Events) != 3 || rest.More {
		t.Fatalf("with enough, got %+v", rest)
	}
}

func TestCatchUpIsBoundedAndDoesNotHoldUpALiveWatch(t *testing.T) {
	w := newWorld(t, false)
	for range 2*maxRevisions + 1 {
		w.put("v", "old")
	}
	c := w.open()
	c.watch("new", 0)
	c.watch("old", 1)
	var order []string
	for step := 0; c.due; step++ {
		if step == 1 {
			w.put("v", "new")
			w.advance()
		}
		for _, r := range c.step(plenty).Responses {
			order = append(order, fmt.Sprintf("%d×%d", r.WatchID, len(r.Events)))
		}
	}
	if want := []string{"1×1000", "0×1", "1×1000", "1×1"}; !slices.Equal(order, want) {
		t.Fatalf("got responses %q, want %q", order, want)
	}
}

func TestFragments(t *testing.T) {
	w := newWorld(t, false)
	c := w.open()
	c.create(&pb.WatchCreateRequest{Key: []byte("a"), RangeEnd: []byte{0}, Fragment: true})
	c.create(&pb.WatchCreateRequest{Key: []byte("a"), RangeEnd: []byte{0}})
	w.put(strings.Repeat("x", 1000), "a", "b", "c", "d", "e")
	w.advance()
	responses := c.step(plenty).Responses
	for limit, want := range map[int]string{2500: "0:2+ 0:2+ 0:1 1:5", 10: "0:1+ 0:1+ 0:1+ 0:1+ 0:1 1:5", 9000: "0:5 1:5"} {
		var got []string
		for _, r := range responses {
			for piece := range r.Fragments(limit) {
				if size := len(piece.AppendTo(nil)); size > piece.MaxSize() {
					t.Errorf("a piece of %d bytes claims at most %d", size, piece.MaxSize())
				}
				got = append(got, fmt.Sprintf("%d:%d%s", piece.WatchID, len(piece.Events), map[bool]string{true: "+"}[piece.Fragment]))
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("at limit %d, got %q, want %q", limit, got, want)
		}
	}
}

func TestAllWatchesShareOneEncoding(t *testing.T) {
	w := newWorld(t, false)
	var clients []*client
	for range 10 {
		c := w.open()
		for range 100 {
			c.watch("a", 0)
		}
		clients = append(clients, c)
	}
	w.put("v", "a")
	w.advance()
	encodings := map[*byte]int{}
	for _, c := range clients {
		for _, r := range c.step(plenty).Responses {
			encodings[&r.Events[0].kv[0]]++
		}
	}
	for _, watches := range encodings {
		if watches != 1000 {
			t.Fatalf("there are %d encodings, and one serves %d watches", len(encodings), watches)
		}
	}
	if len(encodings) == 0 {
		t.Fatal("no watch got the event")
	}
}

func TestWatchMemoryIsBounded(t *testing.T) {
	w := newWorld(t, false)
	c, key := w.open(), make([]byte, 1<<20)
	// As if both were nearly full.
	c.stream.bytes, w.hub.bytes = maxStreamBytes-3<<19, maxHubBytes-5<<19
	other := w.open()
	for i, step := range []struct {
		*client
		err error
	}{{c, nil}, {c, ErrStreamFull}, {other, nil}, {other, ErrMemberFull}} {
		if r := step.create(&pb.WatchCreateRequest{Key: key}); !errors.Is(r.Err, step.err) {
			t.Fatalf("watch %d: got %v, want %v", i, r.Err, step.err)
		}
	}
	c.stream.Close()
	w.must(other.create(&pb.WatchCreateRequest{Key: key}).Err)
}

// BenchmarkPutWithIdleWatches measures what the hub adds to a put that no watch wants.
func BenchmarkPutWithIdleWatches(b *testing.B) {
	for _, watches := range []int{1, 10_000, 100_000} {
		b.Run(fmt.Sprint(watches), func(b *testing.B) {
			w := newWorld(b, false)
			c := w.open()
			for i := range watches {
				r := &pb.WatchCreateRequest{Key: fmt.Appendf(nil, "/idle/%06d/", i)}
				if i%2 == 0 {
					r.RangeEnd = fmt.Appendf(nil, "/idle/%06d0", i)
				}
				w.must(c.create(r).Err)
			}
			for range 1000 {
				w.put("v", "/idle/004999x")
			}
			for b.Loop() {
				w.hub.seen = 1
				w.advance()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/1000, "ns/put")
		})
	}
}
