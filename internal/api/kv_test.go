package api_test

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin"
)

// fill writes keys that are numbered from zero.
func (s *stubs) fill(prefix string, keys, valueBytes int) {
	s.t.Helper()
	var ops []*pb.RequestOp
	for i := range keys {
		ops = append(ops, putOp(fmt.Sprintf("%s%05d", prefix, i), strings.Repeat(string(rune('a'+i%26)), valueBytes)))
	}
	for chunk := range slices.Chunk(ops, min(128, 1+60_000/(valueBytes+20))) {
		got(s.Txn(s.ctx, &pb.TxnRequest{Success: chunk}))(s.t)
	}
}

func TestBadRequestsGetEtcdsErrorsAndChangeNothing(t *testing.T) {
	s := startOne(t, func(cfg *quoin.Config) { cfg.MaxRequestBytes = 100_000 })
	s.put("k", "1")
	revision := s.put("k", "2")
	got(s.Compact(s.ctx, &pb.CompactionRequest{Revision: revision}))(t)

	k := []byte("k")
	get := func(r *pb.RangeRequest) error { return failure(s.Range(s.ctx, r)) }
	put := func(r *pb.PutRequest) error { return failure(s.Put(s.ctx, r)) }
	txn := func(ops ...*pb.RequestOp) error { return failure(s.Txn(s.ctx, &pb.TxnRequest{Success: ops})) }
	times := func(n int, op *pb.RequestOp) []*pb.RequestOp { return slices.Repeat([]*pb.RequestOp{op}, n) }
	getK := rangeOp(&pb.RangeRequest{Key: k})
	for name, c := range map[string]struct{ err, want error }{
		"empty key":      {get(&pb.RangeRequest{}), rpctypes.ErrGRPCEmptyKey},
		"future":         {get(&pb.RangeRequest{Key: k, Revision: 99}), rpctypes.ErrGRPCFutureRev},
		"compacted":      {get(&pb.RangeRequest{Key: k, Revision: 2}), rpctypes.ErrGRPCCompacted},
		"sort":           {get(&pb.RangeRequest{Key: k, SortOrder: 9}), rpctypes.ErrGRPCInvalidSortOption},
		"lease":          {put(&pb.PutRequest{Key: k, Lease: 7}), rpctypes.ErrGRPCLeaseNotFound},
		"value given":    {put(&pb.PutRequest{Key: k, Value: k, IgnoreValue: true}), rpctypes.ErrGRPCValueProvided},
		"lease given":    {put(&pb.PutRequest{Key: k, Lease: 7, IgnoreLease: true}), rpctypes.ErrGRPCLeaseProvided},
		"missing key":    {put(&pb.PutRequest{Key: []byte("x"), IgnoreValue: true}), rpctypes.ErrGRPCKeyNotFound},
		"too large":      {put(&pb.PutRequest{Key: k, Value: make([]byte, 100_000)}), rpctypes.ErrGRPCRequestTooLarge},
		"delete nothing": {failure(s.DeleteRange(s.ctx, &pb.DeleteRangeRequest{})), rpctypes.ErrGRPCEmptyKey},
		"duplicate":      {txn(putOp("k", ""), txnOp(putOp("k", ""))), rpctypes.ErrGRPCDuplicateKey},
		"many ops":       {txn(times(129, getK)...), rpctypes.ErrGRPCTooManyOps},
		"many parts":     {txn(times(30, txnOp(times(30, txnOp(times(30, getK)...))...))...), rpctypes.ErrGRPCTooManyOps},
		"unset op":       {txn(&pb.RequestOp{}), rpctypes.ErrGRPCKeyNotFound},
		"compact again":  {failure(s.Compact(s.ctx, &pb.CompactionRequest{Revision: revision})), rpctypes.ErrGRPCCompacted},
	} {
		t.Run(name, func(t *testing.T) { wantStatus(t, c.err, c.want) })
	}
	if err := put(&pb.PutRequest{Key: k, Value: make([]byte, 1<<20)}); status.Code(err) != codes.ResourceExhausted {
		t.Errorf("a message over gRPC's limit got %v", err)
	}
	deep := getK
	for range 2000 {
		deep = txnOp(deep)
	}
	if txn(deep) == nil {
		t.Error("a txn that is 2000 deep was accepted")
	}
	if now := s.put("k", "3"); now != revision+1 {
		t.Errorf("refused requests moved the revision from %d to %d", revision, now-1)
	}
	s.awaitEmptyBudgets()
}

func TestATxnMayNotVisitKeysWithoutBound(t *testing.T) {
	s := startOne(t)
	s.fill("k", 3000, 0)
	filtered := under("k")
	filtered.MinModRevision = 1 << 40
	scans := slices.Repeat([]*pb.RequestOp{txnOp(slices.Repeat([]*pb.RequestOp{rangeOp(filtered)}, 60)...)}, 60)
	for _, ops := range [][]*pb.RequestOp{scans, append(scans, putOp("x", ""))} {
		if _, err := s.Txn(s.ctx, &pb.TxnRequest{Success: ops}); status.Code(err) != codes.ResourceExhausted {
			t.Errorf("got %v", err)
		}
	}
	got(s.Txn(s.ctx, &pb.TxnRequest{Success: scans[:1]}))(t)
}

func TestUnknownFieldsAreDropped(t *testing.T) {
	s := startOne(t)
	op := putOp("k", "v")
	for _, m := range []proto.Message{op, op.GetRequestPut()} {
		m.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1))
	}
	got(s.Put(s.ctx, op.GetRequestPut()))(t)
	got(s.Txn(s.ctx, &pb.TxnRequest{Success: []*pb.RequestOp{op}}))(t)
	if problems := got(s.Status(s.ctx, &pb.StatusRequest{}))(t).Errors; len(problems) > 0 {
		t.Fatal(problems)
	}
}

// A Range is encoded by hand, a txn's by protobuf, and a RangeStream is put together from parts.
func TestEveryWayOfReadingGivesTheSameReply(t *testing.T) {
	s := startOne(t, func(cfg *quoin.Config) { cfg.MaxRequestBytes = 400_000 })
	s.fill("k/a", 2500, 10)
	s.fill("k/b", 300, 3000)
	s.fill("k/c", 2, 300_000)
	old := s.put("k/a00007", "old")
	s.put("k/a00007", "new")

	for name, change := range map[string]func(*pb.RangeRequest){
		"all":         func(*pb.RangeRequest) {},
		"one":         func(r *pb.RangeRequest) { r.Key, r.RangeEnd = []byte("k/c00001"), nil },
		"none":        func(r *pb.RangeRequest) { r.Key = []byte("k/z") },
		"limit":       func(r *pb.RangeRequest) { r.Limit = 2700 },
		"exact limit": func(r *pb.RangeRequest) { r.Limit = 2802 },
		"no limit":    func(r *pb.RangeRequest) { r.Limit = -1 },
		"keys":        func(r *pb.RangeRequest) { r.KeysOnly, r.Limit = true, 3 },
		"count":       func(r *pb.RangeRequest) { r.CountOnly, r.Limit = true, 3 },
		"sorted":      func(r *pb.RangeRequest) { r.SortTarget, r.KeysOnly = pb.RangeRequest_MOD, true },
		"past":        func(r *pb.RangeRequest) { r.Revision, r.Serializable = old, true },
	} {
		t.Run(name, func(t *testing.T) {
			r := under("k/")
			change(r)
			inTxn := got(s.Txn(s.ctx, &pb.TxnRequest{Success: []*pb.RequestOp{rangeOp(r)}}))(t)
			want := inTxn.Responses[0].GetResponseRange()
			if want.Header = inTxn.Header; want.Header.ClusterId == 0 || want.Header.MemberId != s.member.ID() || want.Header.RaftTerm == 0 {
				t.Errorf("the header is %v", want.Header)
			}
			if reply := got(s.Range(s.ctx, r))(t); !proto.Equal(reply, want) {
				t.Errorf("Range has %d keys of %d, the txn %d of %d", len(reply.Kvs), reply.Count, len(want.Kvs), want.Count)
			}

			whole, stream := &pb.RangeResponse{}, got(s.RangeStream(s.ctx, r))(t)
			for {
				part, err := stream.Recv()
				if errors.Is(err, io.EOF) {
					break
				}
				if size := proto.Size(got(part, err)(t)); size > 400_100 || whole.Header != nil {
					t.Fatalf("a message of %d bytes, after the header %v", size, whole.Header)
				}
				proto.Merge(whole, part.RangeResponse)
			}
			if !proto.Equal(whole, want) {
				t.Errorf("the stream has %d keys of %d, the txn %d of %d", len(whole.Kvs), whole.Count, len(want.Kvs), want.Count)
			}
		})
	}
	s.awaitEmptyBudgets()
}

func TestRangeStreamLeavesSortsAndFiltersToRange(t *testing.T) {
	s := startOne(t)
	s.fill("k", 2, 1<<20)
	for _, r := range []*pb.RangeRequest{{SortOrder: pb.RangeRequest_DESCEND}, {MinModRevision: 1}, {SortTarget: pb.RangeRequest_MOD}} {
		r.Key, r.RangeEnd = []byte("k"), []byte("l")
		if _, err := got(s.RangeStream(s.ctx, r))(t).Recv(); status.Code(err) != codes.Unimplemented {
			t.Errorf("%v: got %v", r, err)
		}
	}
}

func TestWritesReturnLargePreviousValues(t *testing.T) {
	s := startOne(t)
	s.fill("k", 6, 1<<20)
	all := under("k")
	put := got(s.Put(s.ctx, &pb.PutRequest{Key: []byte("k00000"), Value: make([]byte, 1<<20), PrevKv: true}))(t)
	deleted := got(s.DeleteRange(s.ctx, &pb.DeleteRangeRequest{Key: all.Key, RangeEnd: all.RangeEnd, PrevKv: true}))(t)
	if string(put.PrevKv.Value) != strings.Repeat("a", 1<<20) || len(deleted.PrevKvs) != 6 ||
		string(deleted.PrevKvs[5].Value) != strings.Repeat("f", 1<<20) {
		t.Error("the previous values are wrong")
	}
	s.awaitEmptyBudgets()
}
