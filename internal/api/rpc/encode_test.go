package rpc

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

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
