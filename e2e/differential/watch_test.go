package differential

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/e2e/harness"
)

// wholeStream is the watch id of a reply that belongs to no one watch.
const wholeStream = -1

var progressRequest = &pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}}

func createRequest(r *pb.WatchCreateRequest) *pb.WatchRequest {
	return &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: r}}
}

// stream is one server's watch stream, and what each watch on it has been told.
// Events are recorded singly, as servers are free to batch them.
type stream struct {
	t        *testing.T
	client   pb.Watch_WatchClient
	cancel   context.CancelFunc
	replies  chan *pb.WatchResponse
	err      error // set before replies is closed
	told     map[int64][]object
	finished map[int64]int64 // the last revision that each live watch has had in full
}

func (s *side) openStream(caller string) *stream {
	ctx, cancel := context.WithCancel(s.t.Context())
	if token := s.tokens[caller]; token != "" {
		ctx = harness.WithToken(ctx, token)
	}
	client, err := s.Stubs().Watch.Watch(ctx)
	harness.Check(s.t, err)
	st := &stream{
		t: s.t, client: client, cancel: cancel, replies: make(chan *pb.WatchResponse),
		told: map[int64][]object{}, finished: map[int64]int64{},
	}
	go func() {
		defer close(st.replies)
		for {
			var reply *pb.WatchResponse
			if reply, st.err = client.Recv(); st.err != nil {
				return
			}
			select {
			case st.replies <- reply:
			case <-ctx.Done():
			}
		}
	}()
	return st
}

// ask sends the request and reads until a reply satisfies done. A progress
// request may go unanswered, and so is repeated.
func (s *stream) ask(request *pb.WatchRequest, done func(*pb.WatchResponse) bool) *pb.WatchResponse {
	s.t.Helper()
	again := time.NewTicker(20 * time.Millisecond)
	defer again.Stop()
	giveUp := time.After(harness.Patience)
	if request != nil {
		harness.Check(s.t, s.client.Send(request))
	}
	for {
		select {
		case reply, open := <-s.replies:
			if !open {
				s.t.Fatalf("the watch stream ended: %v", s.err)
			}
			s.record(reply)
			if done(reply) {
				return reply
			}
		case <-again.C:
			if request == progressRequest {
				harness.Check(s.t, s.client.Send(request))
			}
		case <-giveUp:
			s.t.Fatalf("no answer to %v", request)
		}
	}
}

func (s *stream) record(reply *pb.WatchResponse) {
	s.t.Helper()
	id := reply.WatchId
	if reply.Created || reply.Canceled {
		o := toObject(s.t, reply)
		normalize("Watch", nil, o)
		s.told[id] = append(s.told[id], o)
		s.finished[id] = 0
		if reply.Canceled {
			delete(s.finished, id)
		}
	}
	for _, event := range reply.Events {
		if revision := event.Kv.ModRevision; revision <= s.finished[id] || revision > reply.Header.Revision {
			s.t.Fatalf("watch %d had all of revision %d, and then got %v", id, s.finished[id], reply)
		}
		s.told[id] = append(s.told[id], toObject(s.t, event))
	}
	if n := len(reply.Events); n > 0 && !reply.Fragment {
		s.finished[id] = reply.Events[n-1].Kv.ModRevision
	}
}

// watches is a stream to each server, with the same watches on it.
type watches struct {
	p           *pair
	etcd, quoin *stream
	latestStart int64
}

// openWatches starts with one watch that stays, as a stream with none reports no progress.
func (p *pair) openWatches() *watches {
	w := &watches{p: p, etcd: p.etcd.openStream(p.caller), quoin: p.quoin.openStream(p.caller)}
	w.create(&pb.WatchCreateRequest{Key: []byte(noEnd), RangeEnd: []byte(noEnd), PrevKv: true})
	return w
}

func (w *watches) ask(request *pb.WatchRequest, done func(*pb.WatchResponse) bool) {
	w.p.t.Helper()
	w.p.note("Watch", request)
	w.etcd.ask(request, done)
	w.quoin.ask(request, done)
}

func (w *watches) create(r *pb.WatchCreateRequest) {
	w.p.t.Helper()
	w.latestStart = max(w.latestStart, r.StartRevision)
	w.ask(createRequest(r), (*pb.WatchResponse).GetCreated)
}

// watchAlone compares the fate of one watch on a stream of its own, up to the reply that satisfies done.
func (p *pair) watchAlone(r *pb.WatchCreateRequest, done func(*pb.WatchResponse) bool) {
	p.t.Helper()
	w := &watches{p: p, etcd: p.etcd.openStream(p.caller), quoin: p.quoin.openStream(p.caller)}
	defer w.etcd.cancel()
	defer w.quoin.cancel()
	w.ask(createRequest(r), done)
	w.compare()
}

func (w *watches) cancelOne(g *generator) {
	w.p.t.Helper()
	w.settle()
	ids := slices.Sorted(maps.Keys(w.etcd.finished))[1:]
	if len(ids) == 0 {
		return
	}
	id := pick(g, ids...)
	request := &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{WatchId: id}}}
	w.ask(request, func(reply *pb.WatchResponse) bool { return reply.Canceled && reply.WatchId == id })
}

// settle waits until both streams have delivered everything, and compares them.
func (w *watches) settle() {
	w.p.t.Helper()
	// Go past every watch's start, and to a revision that no earlier progress reply names.
	for target := max(w.latestStart, w.p.revision+1); w.p.revision < target; {
		w.p.must("Put", &pb.PutRequest{Key: []byte("b")})
	}
	w.ask(progressRequest, func(reply *pb.WatchResponse) bool {
		return reply.WatchId == wholeStream && !reply.Created && reply.Header.Revision == w.p.revision
	})
	w.compare()
}

func (w *watches) compare() {
	w.p.t.Helper()
	if diff := cmp.Diff(w.etcd.told, w.quoin.told); diff != "" {
		w.p.fail(diff)
	}
	clear(w.etcd.told)
	clear(w.quoin.told)
}

func TestFragments(t *testing.T) {
	t.Parallel()
	const count, size = 12, 200 << 10
	p := newPair(t, "--max-request-bytes=262144")
	for i := range count {
		p.must("Put", &pb.PutRequest{Key: fmt.Append(nil, "k", i), Value: []byte(strings.Repeat("v", size))})
	}
	p.must("DeleteRange", &pb.DeleteRangeRequest{Key: []byte("k"), RangeEnd: []byte("l")})

	for _, fragment := range []bool{false, true} {
		pieces := func(s *side) (counts []int) {
			request := &pb.WatchCreateRequest{Key: []byte("k"), RangeEnd: []byte("l"), StartRevision: p.revision, PrevKv: true, Fragment: fragment}
			s.openStream("").ask(createRequest(request), func(reply *pb.WatchResponse) bool {
				counts = append(counts, len(reply.Events))
				return !reply.Created && !reply.Fragment
			})
			return counts
		}
		if want, got := pieces(p.etcd), pieces(p.quoin); !slices.Equal(want, got) {
			t.Errorf("with fragment=%v the replies hold %v events, and etcd's %v", fragment, got, want)
		}
	}
}
