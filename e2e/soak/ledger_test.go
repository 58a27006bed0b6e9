package soak

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/e2e/harness"
)

// versionsKept is how far back the ledger knows each key. An answer about an older version is checked only by itself.
const versionsKept = 256

// A violation is a wrong answer. Any other error of a call is put down to the faults.
type violation struct{ error }

func violated(format string, args ...any) error { return violation{fmt.Errorf(format, args...)} }

// valueAt returns what a key holds at a version. So every value can be checked, and none need be kept.
func valueAt(key int, version int64) []byte {
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], uint64(key))
	binary.BigEndian.PutUint64(seed[8:], uint64(version))
	source := rand.NewChaCha8(seed)
	size := 16 + source.Uint64()%1024
	if source.Uint64()%500 == 0 {
		size *= 100
	}
	value := make([]byte, size)
	_, _ = source.Read(value) // it never fails
	return value
}

// ledger checks linearizability without a history. Each key has one writer, which writes its versions in turn, and the
// revisions give the order of all calls. It is enough that this order agrees with real time, and that every answer
// agrees with every other on the revisions at which a version was current.
type ledger struct {
	mu sync.Mutex
	// revision is the highest that any answer has had.
	revision int64
	keys     [keyCount]keyRecord
}

type keyRecord struct {
	// sent is the highest version that the writer has asked for, and seen the highest that an answer has had.
	sent, seen int64
	spans      [versionsKept]span
}

// span says that a version was written at one revision, and was still current at another. Version 0 is the absent key.
type span struct{ version, written, current int64 }

// floor returns the revision that a linearizable call which begins now must not fall behind.
func (l *ledger) floor() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.revision
}

// next returns the version for a key's writer to send.
func (l *ledger) next(key int) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	k := &l.keys[key]
	k.sent = k.seen + 1
	return k.sent
}

// observe takes what an answer says of a key.
func (l *ledger) observe(key int, s span) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	k := &l.keys[key]
	if s.version > k.sent || s.written > s.current {
		return violated("key %d: nobody wrote %+v", key, s)
	}
	// The latest version is always known, so this finds a loss of any length.
	for _, version := range []int64{s.version - 1, s.version, s.version + 1, k.seen} {
		switch known := k.spans[max(version, 0)%versionsKept]; {
		case known.version != version:
		case version < s.version && known.current >= s.written,
			version == s.version && known.written != s.written,
			version > s.version && known.written <= s.current:
			return violated("key %d: one answer had %+v, and another %+v", key, known, s)
		}
	}
	if slot := &k.spans[s.version%versionsKept]; slot.version < s.version || slot.version == s.version && slot.current < s.current {
		*slot = s
	}
	k.seen, l.revision = max(k.seen, s.version), max(l.revision, s.current)
	return nil
}

// observeValue takes a key as it was at a revision. A nil kv is an absent key.
func (l *ledger) observeValue(key int, kv *mvccpb.KeyValue, revision int64) error {
	if kv != nil && !bytes.Equal(kv.Value, valueAt(key, kv.Version)) {
		return violated("key %d has the wrong value at version %d", key, kv.Version)
	}
	return l.observe(key, span{kv.GetVersion(), kv.GetModRevision(), revision})
}

// mirror is a group's keys at a revision, as a list gave them and a watch keeps them.
type mirror struct {
	*ledger
	group    int
	revision int64
	kvs      [groupKeys]*mvccpb.KeyValue
}

// listed checks the list of a group at a revision, which must be floor or later.
func (l *ledger) listed(group int, kvs []*mvccpb.KeyValue, revision, floor int64) (*mirror, error) {
	if revision < floor {
		return nil, violated("a read had revision %d, after an answer with %d", revision, floor)
	}
	m := &mirror{ledger: l, group: group, revision: revision}
	for _, kv := range kvs {
		m.kvs[keyNumber(kv.Key)%groupKeys] = kv
	}
	for i, kv := range m.kvs {
		if err := l.observeValue(group*groupKeys+i, kv, revision); err != nil {
			return nil, err
		}
	}
	return m, nil
}

// follow checks the next response of a watch that began after the mirror's revision.
func (m *mirror) follow(r *pb.WatchResponse) error {
	switch {
	case r.CompactRevision > m.revision+1:
		return rpctypes.ErrCompacted
	case r.Canceled:
		return violated("a watch at revision %d was cancelled: %v", m.revision, r)
	case r.Created:
		return nil
	case len(r.Events) == 0:
		return m.advance(r.Header.Revision)
	}
	for _, e := range r.Events {
		kv := &m.kvs[keyNumber(e.Kv.Key)%groupKeys]
		// A compaction may have taken the previous value.
		if e.Kv.ModRevision <= m.revision || e.Kv.Version != (*kv).GetVersion()+1 || e.PrevKv != nil && !proto.Equal(e.PrevKv, *kv) {
			return violated("a watch at revision %d, with %s at version %d, got version %d after %d at revision %d",
				m.revision, e.Kv.Key, (*kv).GetVersion(), e.Kv.Version, e.PrevKv.GetVersion(), e.Kv.ModRevision)
		}
		*kv = e.Kv
		if err := cmp.Or(m.observeValue(keyNumber(e.Kv.Key), e.Kv, e.Kv.ModRevision), m.advance(e.Kv.ModRevision)); err != nil {
			return err
		}
	}
	return nil
}

// advance takes the watch's word that it has sent everything up to a revision.
func (m *mirror) advance(revision int64) error {
	if revision < m.revision {
		return violated("a watch went back from revision %d to %d", m.revision, revision)
	}
	m.revision = revision
	for i, kv := range m.kvs {
		if err := m.observe(m.group*groupKeys+i, span{kv.GetVersion(), kv.GetModRevision(), revision}); err != nil {
			return fmt.Errorf("a watch missed an event: %w", err)
		}
	}
	return nil
}

func TestTheLedgerCanFail(t *testing.T) {
	kv := func(key int, version, revision int64) *mvccpb.KeyValue {
		return &mvccpb.KeyValue{Key: keyName(key), Version: version, ModRevision: revision, Value: valueAt(key, version)}
	}
	a1, b1, a2 := kv(0, 1, 2), kv(1, 1, 3), kv(0, 2, 4)
	list := func(revision, floor int64, kvs ...*mvccpb.KeyValue) func(*ledger) error {
		return func(l *ledger) error { return errorOf(l.listed(0, kvs, revision, floor)) }
	}
	watch := func(r *pb.WatchResponse, kvs ...*mvccpb.KeyValue) func(*ledger) error {
		for _, kv := range kvs {
			r.Events = append(r.Events, &mvccpb.Event{Kv: kv})
		}
		return func(l *ledger) error { return (&mirror{ledger: l, revision: 1}).follow(r) }
	}
	for name, test := range map[string]struct {
		check func(*ledger) error
		wrong bool
	}{
		"a read":                 {list(4, 4, a2, b1), false},
		"a read of the past":     {list(2, 0, a1), false},
		"a watch":                {watch(&pb.WatchResponse{}, a1, b1, a2), false},
		"a compacted watch":      {watch(&pb.WatchResponse{Canceled: true, CompactRevision: 3}), false},
		"a stale read":           {list(3, 4, a1, b1), true},
		"a lost write":           {list(4, 4, a1, b1), true},
		"a lost key":             {list(4, 4, a2), true},
		"a write that moved":     {list(5, 4, kv(0, 2, 5), b1), true},
		"a write from nobody":    {list(5, 4, kv(0, 3, 5), b1), true},
		"a wrong value":          {list(2, 0, &mvccpb.KeyValue{Key: a1.Key, Version: 1, ModRevision: 2}), true},
		"a gap":                  {watch(&pb.WatchResponse{}, a1, a2), true},
		"a repeat":               {watch(&pb.WatchResponse{}, a1, a1), true},
		"false progress":         {watch(&pb.WatchResponse{Header: &pb.ResponseHeader{Revision: 2}}), true},
		"a cancel with no cause": {watch(&pb.WatchResponse{Canceled: true, CompactRevision: 2}), true},
	} {
		l := new(ledger)
		for _, written := range []*mvccpb.KeyValue{a1, b1, a2} {
			l.next(keyNumber(written.Key))
			harness.Check(t, l.observeValue(keyNumber(written.Key), written, written.ModRevision))
		}
		if err := test.check(l); errors.As(err, new(violation)) != test.wrong {
			t.Errorf("%s: %v", name, err)
		}
	}
}
