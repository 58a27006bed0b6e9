package kv

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"weak"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state/lease"
)

func TestASortByValueIsTheSameInAnyMemory(t *testing.T) {
	k, leases := emptyKeyspace(t)
	random := rand.New(rand.NewPCG(1, 1))
	for i := range 100 {
		must(k.Put(&pb.PutRequest{Key: fmt.Appendf(nil, "k%03d", i), Value: bytes.Repeat([]byte{byte(random.IntN(5))}, random.IntN(4))}, leases, false))
	}
	r := &pb.RangeRequest{Key: []byte("k"), RangeEnd: []byte{0}}
	all := must(must(k.Select(r)).KeyValues())
	r.SortTarget = pb.RangeRequest_VALUE
	for order, sign := range map[pb.RangeRequest_SortOrder]int{pb.RangeRequest_ASCEND: 1, pb.RangeRequest_DESCEND: -1} {
		want := slices.Clone(all)
		slices.SortStableFunc(want, func(a, b *mvccpb.KeyValue) int { return sign * bytes.Compare(a.Value, b.Value) })
		for _, k.budget.Shared = range []int64{0, 8 * 500, 8 << 20} {
			for _, r.Limit = range []int64{1, 7, 99, 100, 101} {
				r.SortOrder = order
				s := must(k.Select(r))
				same := slices.EqualFunc(must(s.KeyValues()), want[:min(r.Limit, 100)], func(a, b *mvccpb.KeyValue) bool { return proto.Equal(a, b) })
				if !same || s.More != (r.Limit < 100) || s.Count != 100 {
					t.Errorf("%v in %d bytes: %+v", r, k.budget.Shared/8, s)
				}
			}
		}
	}
}

func TestTheRepliesOfARoundHoldABoundedAmount(t *testing.T) {
	k, leases := emptyKeyspace(t)
	const keys = 30
	for i := range keys {
		must(k.Put(&pb.PutRequest{Key: []byte{byte(i + 1)}, Value: make([]byte, minReadBytes/10)}, leases, false))
	}
	read := 0
	for i := range keys {
		_, err := k.DeleteRange(&pb.DeleteRangeRequest{Key: []byte{byte(i + 1)}, PrevKv: true}, true)
		unread, ok := errors.AsType[*Unread](err)
		if !ok {
			read++
		} else if err := k.Fill(unread); err != nil || len(unread.Response.(*pb.DeleteRangeResponse).PrevKvs[0].Value) != minReadBytes/10 {
			t.Fatal(err)
		}
	}
	if read != 9 || k.KeyCount() != 0 {
		t.Errorf("%d replies were read, and %d keys are left", read, k.KeyCount())
	}
	must(k.Put(&pb.PutRequest{Key: []byte("a"), Value: make([]byte, minReadBytes)}, leases, false))
	k.replies.unread = minUnreadBytes + 1
	if _, err := k.Put(&pb.PutRequest{Key: []byte("a"), PrevKv: true}, leases, true); !errors.Is(err, ErrReplyDropped) || !errors.Is(err, errTooManyUnread) {
		t.Error(err)
	}
	if k.get([]byte("a"), k.revision).version != 2 {
		t.Error("the put whose reply was dropped had no effect")
	}
}

func TestAReplyIsNotReadFromAViewThatMayLackItsValues(t *testing.T) {
	k, leases := emptyKeyspace(t)
	for _, key := range []string{"kept", "replaced"} {
		must(k.Put(&pb.PutRequest{Key: []byte(key), Value: []byte("v")}, leases, false))
	}
	kept, replaced := must(k.Select(&pb.RangeRequest{Key: []byte("kept")})), must(k.Select(&pb.RangeRequest{Key: []byte("replaced")}))
	must(k.Put(&pb.PutRequest{Key: []byte("replaced")}, leases, false))
	k.RaiseFloor(k.revision)
	must(k.Adopt(kept))
	if _, err := k.Adopt(replaced); !errors.Is(err, ErrCompacted) {
		t.Error(err)
	}
	other, _ := emptyKeyspace(t)
	if _, err := other.Adopt(kept); !errors.Is(err, ErrReplaced) {
		t.Error(err)
	}
}

func TestAReplyThatWaitsForItsClientKeepsNoViewInMemory(t *testing.T) {
	k, leases := emptyKeyspace(t)
	leases.Set(k.batch, lease.Lease{ID: 1, TTL: 5})
	must(k.Put(&pb.PutRequest{Key: []byte("a"), Value: []byte("v"), Lease: 1}, leases, false))
	view := k.Publish(k.disk)
	encoding := must(must(view.Select(&pb.RangeRequest{Key: []byte("a")})).Unread(nil).Encode())
	leased, old := view.LeaseKeys(1), weak.Make(view)
	if runtime.GC(); old.Value() != nil {
		t.Error("the view is still in memory")
	}
	read := slices.Collect(leased)
	for piece := range encoding.Pieces(1) {
		if piece.Keys != nil {
			read = append(read, must(must(k.Adopt(piece.Keys)).KeyValues())[0].Value)
		}
	}
	if got := fmt.Sprintf("%s", read); got != "[a v]" {
		t.Errorf("read %s", got)
	}
}
