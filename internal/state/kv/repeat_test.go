package kv

import (
	"errors"
	"fmt"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

func again(key string) *pb.PutRequest { return &pb.PutRequest{Key: []byte(key), IgnoreValue: true} }

func txnOf(puts ...*pb.PutRequest) *pb.TxnRequest {
	txn := &pb.TxnRequest{}
	for _, put := range puts {
		txn.Success = append(txn.Success, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}})
	}
	return txn
}

func TestAnEntryRepeatsBoundedBytes(t *testing.T) {
	k, _ := emptyKeyspace(t)
	large := &pb.PutRequest{Key: []byte("large"), Value: make([]byte, 1<<20)}
	must(k.Put(large, nil, false))
	must(k.Put(&pb.PutRequest{Key: []byte("small"), Value: make([]byte, 4<<10)}, nil, false))
	for i := range 70 {
		var err, want error
		if i%2 == 0 {
			_, err = k.Put(again("large"), nil, false)
		} else {
			_, err = k.Txn(txnOf(again("large")), nil, false)
		}
		if i >= 64 {
			want = ErrEntryFull
		}
		if !errors.Is(err, want) {
			t.Fatalf("repeat %d of 1 MiB: got %v, want %v", i, err, want)
		}
	}
	if k.revision != 3+64 {
		t.Errorf("revision %d", k.revision)
	}
	must(k.Put(large, nil, false))
	must(k.Put(again("small"), nil, false))
	k.StartEntry()
	must(k.Put(again("large"), nil, false))
}

func TestATxnRepeatsBoundedBytesOrOneValue(t *testing.T) {
	k, _ := emptyKeyspace(t)
	for i, size := range []int{32<<20 + 1, 1} {
		must(k.Put(&pb.PutRequest{Key: fmt.Append(nil, i), Value: make([]byte, size)}, nil, false))
	}
	for range 3 {
		if _, err := k.Txn(txnOf(again("0"), again("1")), nil, false); !errors.Is(err, ErrRepeatsTooMuch) || k.revision != 3 {
			t.Fatalf("got %v at revision %d", err, k.revision)
		}
	}
	must(k.Txn(txnOf(again("0"), &pb.PutRequest{Key: []byte("1")}), nil, false))
}
