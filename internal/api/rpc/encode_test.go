package rpc

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state"
)

func TestValuesOnDiskAreTheSameWhetherTheirReadsOverlapOrNot(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	disk, err := pebblestore.Open(vfs.NewMem(), "state", pebblestore.Options{})
	check(err)
	defer disk.Close()
	opts := state.Options{MemoryBudget: 1}
	builder := state.NewBuilder(disk, opts)
	for n := range int64(200) {
		record := &mvccpb.KeyValue{
			Key: fmt.Append(nil, n*7919%200), Value: bytes.Repeat([]byte{byte(n)}, int(n*n%900)),
			CreateRevision: n + 2, ModRevision: n + 2, Version: 1,
		}
		check(builder.AddRecord(record, n+2, 0, false))
	}
	check(builder.Finish())
	machine, err := state.Open(disk, opts)
	check(err)
	defer machine.Close()
	everything := &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}}

	view := machine.View()
	defer view.Release()
	keys, err := view.Select(nil, everything)
	check(err)
	want, err := keys.AppendTo([]byte("header"))
	check(err)
	for _, slow := range []time.Duration{0, time.Hour} {
		if got, err := appendKeys([]byte("header"), keys, slow); err != nil || !keys.OnDisk() || !bytes.Equal(got, want) {
			t.Errorf("with reads slow from %v: %d bytes, %v; want the same %d", slow, len(got), err, len(want))
		}
	}

	machine.Close()
	closed := machine.View()
	defer closed.Release()
	keys, err = closed.Select(nil, everything)
	check(err)
	if _, err := appendKeys(nil, keys, 0); !errors.Is(err, pebblestore.ErrClosed) {
		t.Errorf("without a disk: %v", err)
	}
}

func TestTheReplyToPutsIsEncodedAsProtobufDoes(t *testing.T) {
	largest := &pb.ResponseHeader{ClusterId: math.MaxUint64, MemberId: math.MaxUint64, Revision: -1, RaftTerm: math.MaxUint64}
	txn := func(succeeded bool, puts ...*pb.PutResponse) *pb.TxnResponse {
		r := &pb.TxnResponse{Header: largest, Succeeded: succeeded}
		for _, put := range puts {
			r.Responses = append(r.Responses, &pb.ResponseOp{Response: &pb.ResponseOp_ResponsePut{ResponsePut: put}})
		}
		return r
	}
	empty, full := &pb.PutResponse{Header: &pb.ResponseHeader{}}, &pb.PutResponse{Header: largest}
	for _, r := range []reply{empty, full, txn(false), txn(true, full, full), txn(false, empty, full)} {
		want, _ := proto.Marshal(r)
		if size, ok := maxWriteReplySize(r); !ok || size < len(want) || !bytes.Equal(appendWriteReply(nil, r), want) {
			t.Errorf("%v: got %x, at most %d bytes, %t; want %x", r, appendWriteReply(nil, r), size, ok, want)
		}
	}
	withPrev := &pb.PutResponse{Header: largest, PrevKv: &mvccpb.KeyValue{}}
	withRange := &pb.TxnResponse{Header: largest, Responses: []*pb.ResponseOp{{Response: &pb.ResponseOp_ResponseRange{}}}}
	for _, r := range []reply{withPrev, txn(true, full, withPrev), txn(true, &pb.PutResponse{}), withRange, &pb.DeleteRangeResponse{Header: largest}} {
		if _, ok := maxWriteReplySize(r); ok {
			t.Errorf("%v is not left to protobuf", r)
		}
	}
}
