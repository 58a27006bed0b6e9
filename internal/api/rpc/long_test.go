package rpc

import (
	"bytes"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/wire"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
)

const storedKeys = 4

var everyKey = &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}}

// onDisk is a state whose values are not cached, and each of which is a piece of a long reply.
type onDisk struct {
	*testing.T
	disk    *pebblestore.Store
	machine *state.Machine
}

func (s *onDisk) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *onDisk) open() {
	var err error
	s.disk, err = pebblestore.Open(vfs.NewMem(), "state", pebblestore.Options{Deterministic: true})
	s.check(err)
	opts := state.Options{MemoryBudget: 1}
	builder := state.NewBuilder(s.disk, opts)
	for n := range int64(storedKeys) {
		key := []byte{byte('a' + n)}
		record := &mvccpb.KeyValue{Key: key, Value: bytes.Repeat(key, wire.ChunkBytes), CreateRevision: n + 2, ModRevision: n + 2, Version: 1}
		s.check(builder.AddRecord(record, n+2, 0, false))
	}
	s.check(builder.Finish())
	s.machine, err = state.Open(s.disk, opts)
	s.check(err)
}

func (s *onDisk) close() {
	s.machine.Close()
	s.check(s.disk.Close())
}

func (s *onDisk) view() *state.View { return s.machine.View() }

func (s *onDisk) takeSnapshot() {
	s.close()
	s.open()
}

func (s *onDisk) deleteAndCompact() {
	var commands [][]byte
	for _, cmd := range []*command.Command{
		{Op: &command.Command_DeleteRange{DeleteRange: &pb.DeleteRangeRequest{Key: everyKey.Key, RangeEnd: everyKey.RangeEnd}}},
		{Op: &command.Command_Compact{Compact: &pb.CompactionRequest{Revision: storedKeys + 2}}},
	} {
		cmd.Caller = command.Internal()
		encoded, err := command.Encode(cmd)
		s.check(err)
		commands = append(commands, encoded)
	}
	view := s.view()
	entry := &raftpb.Entry{Index: new(view.Index() + 1), Term: new(uint64(1)), Data: command.EncodeEntry(command.Header{Level: 1, Term: 1}, commands)}
	view.Release()
	_, err := s.machine.Apply([]*raftpb.Entry{entry})
	for more := true; more && err == nil; {
		more, err = s.machine.Collect()
	}
	s.check(err)
}

func TestALongReplyKeepsItsViewForAMinute(t *testing.T) {
	const soon, late = maxHold - time.Second, maxHold + time.Second
	for name, test := range map[string]struct {
		event func(*onDisk)
		pause time.Duration
		want  error
	}{
		"a compaction, and a short pause": {(*onDisk).deleteAndCompact, soon, nil},
		"a snapshot, and a short pause":   {(*onDisk).takeSnapshot, soon, nil},
		"only a long pause":               {func(*onDisk) {}, late, nil},
		"a compaction, and a long pause":  {(*onDisk).deleteAndCompact, late, kv.ErrCompacted},
		"a snapshot, and a long pause":    {(*onDisk).takeSnapshot, late, kv.ErrReplaced},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &onDisk{T: t}
				s.open()
				defer s.close()
				view := s.view()
				want, err := view.Range(nil, everyKey)
				s.check(err)
				keys, err := view.Select(nil, everyKey)
				s.check(err)
				long, err := longReply(s.view, view, keys.Unread(want.Header))
				s.check(err)
				defer long.Release()
				view.Release()

				var sent []byte
				paused := false
				err = long.Encode(wire.Chunker{Size: long.Size, Send: func(piece []byte) error {
					if sent = append(sent, piece...); len(sent) > wire.ChunkBytes && !paused {
						paused = true
						test.event(s)
						time.Sleep(test.pause)
					}
					return nil
				}})
				if !errors.Is(err, test.want) || (len(sent) == long.Size) != (err == nil) {
					t.Fatalf("sent %d bytes of %d, and got %v, want %v", len(sent), long.Size, err, test.want)
				}
				var got pb.RangeResponse
				if err == nil && (proto.Unmarshal(sent, &got) != nil || !proto.Equal(&got, want)) {
					t.Error("the reply is not that of its view")
				}
			})
		})
	}
}
