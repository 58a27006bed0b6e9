package api_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin"
	"github.com/quoinkv/quoin/quointest"
)

func TestNamingARevisionDoesNotLiftTheBoundOnVisits(t *testing.T) {
	s := startOne(t)
	before := s.put("x", "")
	s.fill("k", 3000, 0)
	after := s.put("x", "")
	try := func(want codes.Code, change func(*pb.RangeRequest), first ...*pb.RequestOp) {
		t.Helper()
		r := under("k")
		change(r)
		ranges := slices.Repeat([]*pb.RequestOp{txnOp(slices.Repeat([]*pb.RequestOp{rangeOp(r)}, 60)...)}, 60)
		if _, err := s.Txn(s.ctx, &pb.TxnRequest{Success: append(first, ranges...)}); status.Code(err) != want {
			t.Errorf("%v after %v: got %v, want %v", r, first, err, want)
		}
	}
	count := func(at int64) func(*pb.RangeRequest) {
		return func(r *pb.RangeRequest) { r.Revision, r.CountOnly = at, true }
	}
	page := func(at int64) func(*pb.RangeRequest) {
		return func(r *pb.RangeRequest) { r.Revision, r.Limit = at, 1 }
	}
	all := &pb.DeleteRangeRequest{Key: []byte("k"), RangeEnd: []byte("l")}

	try(codes.OK, count(0), putOp("x", ""))
	try(codes.OK, count(after))
	try(codes.OK, page(after))
	try(codes.ResourceExhausted, count(before))
	try(codes.ResourceExhausted, count(before), putOp("x", ""))
	try(codes.ResourceExhausted, page(before))
	try(codes.ResourceExhausted, func(r *pb.RangeRequest) { r.Revision = before })
	try(codes.ResourceExhausted, count(after+100), putOp("x", "")) // it may have come by the time of apply
	try(codes.ResourceExhausted, count(after), &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: all}})

	emptied := got(s.DeleteRange(s.ctx, all))(t).Header.Revision
	s.put("y", "")
	try(codes.ResourceExhausted, page(emptied)) // it passes over the deleted keys
	try(codes.OK, page(0))
}

// Unpaced, the puts would be packed into a few entries, and write more than those may.
func TestPutsThatRepeatALargeValueArePacedAndAllSucceed(t *testing.T) {
	s := startOne(t)
	const puts = 100
	first := s.put("k", strings.Repeat("v", 1<<20))
	entries := func() uint64 { return got(s.Status(s.ctx, &pb.StatusRequest{}))(t).RaftAppliedIndex }
	before := entries()
	var calls []func() (*pb.PutResponse, error)
	for range puts {
		calls = append(calls, async(func() (*pb.PutResponse, error) {
			return s.Put(s.ctx, &pb.PutRequest{Key: []byte("k"), IgnoreValue: true})
		}))
	}
	for _, wait := range calls {
		got(wait())(t)
	}
	if n := entries() - before; n < puts/10 || s.put("k", "") != first+puts+1 {
		t.Errorf("%d MiB were written by %d entries", puts, n)
	}
	s.awaitEmptyBudgets()
}

// The puts are measured while the value is small, and wait for a quorum behind the write that makes it large.
func TestPutsThatFillTheirEntryAreProposedAgain(t *testing.T) {
	// A call times out after two election timeouts and 5 s, in which a busy machine must restart a member and write 80 MiB.
	c := quointest.NewCluster(t, 2, func(cfg *quoin.Config) { cfg.ElectionTimeout = 10 * time.Second })
	s := dialStubs(t, c.Leader())
	const puts = 80
	first := s.put("k", "small")
	follower := slices.DeleteFunc(c.Members(), func(m *quointest.Member) bool { return m == s.member })
	c.Stop(follower...)

	var calls []func() (*pb.PutResponse, error)
	send := func(n int, r *pb.PutRequest) {
		for range n {
			calls = append(calls, async(func() (*pb.PutResponse, error) { return s.Put(s.ctx, r) }))
		}
		s.await("the puts are proposed", func() bool { return s.metric("etcd_server_proposals_pending") >= float64(len(calls)) })
	}
	send(1, &pb.PutRequest{Key: []byte("k"), Value: make([]byte, 1<<20)})
	send(puts, &pb.PutRequest{Key: []byte("k"), IgnoreValue: true})
	c.Start(follower...)
	for _, wait := range calls {
		got(wait())(t)
	}
	if last := s.put("k", ""); last != first+puts+2 {
		t.Errorf("%d puts took the revision from %d to %d", puts+2, first, last)
	}
}

func TestATxnMayNotRepeatValuesWithoutBound(t *testing.T) {
	s := startOne(t)
	s.fill("k", 33, 1<<20)
	txn := &pb.TxnRequest{}
	for i := range 33 {
		op := putOp(fmt.Sprintf("k%05d", i), "")
		op.GetRequestPut().IgnoreValue = true
		txn.Success = append(txn.Success, op)
	}
	if _, err := s.Txn(s.ctx, txn); status.Code(err) != codes.InvalidArgument {
		t.Errorf("got %v", err)
	}
	s.awaitEmptyBudgets()
}
