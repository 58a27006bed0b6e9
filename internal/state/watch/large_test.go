package watch

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state/kv"
)

// deletedInOne returns a world in which revision 3 has deleted five keys, and is too large for a batch.
func deletedInOne(t *testing.T) (*world, *client) {
	w := newWorld(t, false)
	w.limits = Limits{Whole: 2000, Message: 4000}
	w.put(strings.Repeat("x", 1000), "a", "b", "c", "d", "e")
	w.delete("a", noEnd)
	return w, w.open()
}

func fromThird(end string, fragment bool) *pb.WatchCreateRequest {
	return &pb.WatchCreateRequest{Key: []byte("a"), RangeEnd: []byte(end), StartRevision: 3, PrevKv: true, Fragment: fragment}
}

// fragment reads one, and describes it by its keys. Those with a previous value are in capitals.
func (w *world) fragment(l *Large, limit int) (text string, size int) {
	w.Helper()
	b, err := l.AppendFragment(w.view, nil, limit)
	w.must(err)
	var r pb.WatchResponse
	w.must(proto.Unmarshal(b, &r))
	if len(b) > l.MaxPiece(limit) || r.Fragment == l.Done() {
		w.Fatalf("a piece of %d bytes, of at most %d, has the flag %t", len(b), l.MaxPiece(limit), r.Fragment)
	}
	for _, e := range r.Events {
		text += map[bool]string{false: string(e.Kv.Key), true: strings.ToUpper(string(e.Kv.Key))}[e.PrevKv != nil]
	}
	r.Fragment = false
	return text, proto.Size(&r)
}

func TestALargeRevisionIsReadInPiecesWatchByWatch(t *testing.T) {
	for limit, want := range map[int]string{2500: "0:AB 0:CD 0:E 2:abcde 1:AB", 1: "0:A 0:B 0:C 0:D 0:E 2:a 2:b 2:c 2:d 2:e 1:A 1:B"} {
		w, c := deletedInOne(t)
		c.create(fromThird(noEnd, true))
		c.create(fromThird("c", false))
		c.create(&pb.WatchCreateRequest{Key: []byte("a"), RangeEnd: []byte(noEnd), StartRevision: 3})
		w.put("v", "a")
		w.advance()
		var got []string
		for len(got) == 0 {
			batch := c.step(1000)
			for _, r := range batch.Responses {
				left := r.Large.Size()
				for !r.Large.Done() {
					text, size := w.fragment(r.Large, limit)
					got, left = append(got, fmt.Sprint(r.WatchID, ":", text)), left-size
				}
				if left != 0 || batch.Bytes+batch.Need != 0 {
					t.Errorf("the size is off by %d, in the batch %+v", left, batch)
				}
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("at limit %d, got %q, want %q", limit, got, want)
		}
		c.expect("0: PUT a@4", "2: PUT a@4", "1: PUT a@4")
	}
}

func TestProgressWaitsUntilALargeRevisionHasBeenSent(t *testing.T) {
	w, c := deletedInOne(t)
	c.watch("a", 0)
	w.put(strings.Repeat("x", 3000), "a")
	w.advance()
	c.requestProgress()
	if responses := c.step(1000).Responses; len(responses) != 1 || responses[0].Large.Events() != 1 {
		t.Fatalf("got %+v", responses)
	}
	c.expect("-1: progress 4")
}

func TestACompactionBetweenFragments(t *testing.T) {
	w, c := deletedInOne(t)
	c.create(fromThird(noEnd, true))
	large := c.step(1000).Responses[0].Large
	first, _ := w.fragment(large, 2500)
	w.compact(3)
	if second, _ := w.fragment(large, 1); first != "AB" || second != "c" {
		t.Errorf("got %s, and after a compaction at that revision %s", first, second)
	}
	w.put("v", "a")
	w.compact(4)
	_, err := large.AppendFragment(w.view, nil, 1)
	if !errors.Is(err, kv.ErrCompacted) {
		t.Fatal(err)
	}
	if got := w.describe(c.stream.Abandon(w.view, large, err)); got != "0: compacted at 4" {
		t.Error(got)
	}
	w.advance()
	c.expect()
}

func TestARevisionThatNoMessageHoldsEndsOnlyAWatchThatNeedsOne(t *testing.T) {
	w, c := deletedInOne(t)
	c.create(fromThird(noEnd, false))
	c.create(fromThird(noEnd, true))
	responses := c.step(1000).Responses
	reason, ok := errors.AsType[*TooLargeError](responses[0].Err)
	if !ok || *reason != (TooLargeError{3, responses[1].Large.Size(), 4000}) || !responses[0].Canceled || c.stream.Len() != 1 {
		t.Fatalf("got %+v", responses)
	}
	again := w.open()
	if err := again.create(fromThird(noEnd, false)).Err; err == nil || err.Error() != reason.Error() {
		t.Errorf("a watch that resumes there gets %v", err)
	}
	w.must(again.create(fromThird("c", false)).Err)
	w.must(again.create(fromThird(noEnd, true)).Err)
}

func TestFragmentsGoOnInAStateThatCameBySnapshot(t *testing.T) {
	w, c := deletedInOne(t)
	c.create(fromThird(noEnd, true))
	large := c.step(1000).Responses[0].Large
	first, _ := w.fragment(large, 2500)
	replacement, _ := deletedInOne(t)
	replacement.put("v", "a")
	if rest, _ := replacement.fragment(large, plenty); first != "AB" || rest != "CDE" {
		t.Errorf("got %s, and then %s", first, rest)
	}
}
